"""What is wrong with a plugin, or with something that it offers. Each answer says what to fix."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping

import pluggy

from mefpub.backend import hooks
from mefpub.backend.base import API_VERSION, Backend
from mefpub.backend.declarations import Abilities, MtimeClock, MtimeSemantics, StampedAt, Visibility
from mefpub.config.schema import suggestion

_HOOKS = {name: spec for name, spec in vars(hooks).items() if name.startswith("mefpub_")}
_VERSION = "mefpub_api_version"


def cause_of(error: BaseException) -> str:
    """An error from a plugin in one line. A URL is cut down to its host, since the rest may be a secret."""
    try:
        text = " ".join(str(error).split())
    except Exception:
        text = ""
    text = re.sub(r"(://)(?:[^\s/]*@)?([^\s/?#'\"]+)[^\s'\"]*", r"\1\2", text)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def plugin_faults(plugin: object, manager: pluggy.PluginManager, default_version: int | None) -> list[str]:
    stated = getattr(plugin, _VERSION, default_version)
    if stated is not None and stated != API_VERSION:
        # Its hooks may be right for its own version, so they are not judged.
        return [
            f"was written for API version {stated!r}, and this mefpub has version {API_VERSION}; "
            "install a release of the plugin that matches"
        ]
    faults = list(_hook_faults(plugin, manager))
    if stated is None:
        faults.append(f"does not state its API version; add `{_VERSION} = {API_VERSION}` to its module")
    return faults


def _hook_faults(plugin: object, manager: pluggy.PluginManager) -> Iterator[str]:
    for attribute in dir(plugin):
        options = manager.parse_hookimpl_opts(plugin, attribute)
        if options is None:
            if attribute.startswith("mefpub_") and inspect.isroutine(getattr(plugin, attribute)):
                yield f"{attribute} lacks the decorator @hookimpl"
            continue
        name, function = options.get("specname") or attribute, getattr(plugin, attribute)
        if name not in _HOOKS:
            if not options.get("optionalhook"):
                yield f"there is no hook {name}; {suggestion(name, _HOOKS)}"
            continue
        if options.get("wrapper") or options.get("hookwrapper") or inspect.iscoroutinefunction(function):
            yield f"{name} must be a plain function, not async and not a wrapper"
        known = inspect.signature(_HOOKS[name]).parameters
        for argument in inspect.signature(function).parameters.values():
            if argument.name not in known and argument.default is argument.empty:
                yield f"{name} has no argument {argument.name!r}; {suggestion(argument.name, known)}"


def backend_fault(backend: object) -> str | None:
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        return f"mefpub_backends must give subclasses of Backend, not {_described(backend)}"
    lacking = "; ".join(_lacking(backend))
    return f"{backend.__name__} must declare {lacking}" if lacking else None


def _lacking(backend: type[Backend]) -> Iterator[str]:
    if not _is_name(getattr(backend, "name", None)):
        yield "name, a string"
    schemes = getattr(backend, "schemes", None)
    if not isinstance(schemes, tuple | list) or not all(
        isinstance(scheme, str) and re.fullmatch("[a-z][a-z0-9+.-]*", scheme) for scheme in schemes
    ):
        yield 'schemes, a tuple of lower-case URL schemes such as ("ftp",)'
    if not isinstance(
        getattr(backend, "visibility", None), Visibility | property | functools.cached_property
    ):
        yield "visibility, Visibility.RENAME or Visibility.PUT (there is no default)"
    semantics = getattr(backend, "mtime_semantics", None)
    if not (
        isinstance(semantics, MtimeSemantics)
        and isinstance(semantics.clock, MtimeClock)
        and isinstance(semantics.stamped_at, StampedAt)
        and isinstance(semantics.resolution, int | float)
        and semantics.resolution >= 0
    ):
        yield "mtime_semantics, a MtimeSemantics with a MtimeClock, a StampedAt and a resolution in seconds"
    if not isinstance(backend.abilities, Abilities):
        yield "abilities, an Abilities"
    if not (isinstance(backend.Options, type) and dataclasses.is_dataclass(backend.Options)):
        yield "Options, a dataclass"
    if not isinstance(backend.requires, Mapping) or not all(map(_is_name, backend.requires)):
        yield "requires, a dict from a module's name to what to install"
    if backend.connect is Backend.connect and backend.start is Backend.start:
        yield "connect(), which makes its filesystem"


def instance_fault(item: object, kind: type, hook: str) -> str | None:
    if not isinstance(item, kind):
        return f"{hook} must give instances of {kind.__name__}, not {_described(item)}"
    return None if _is_name(getattr(item, "name", None)) else f"{type(item).__name__} must declare name"


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _described(value: object) -> str:
    return (
        f"the class {value.__name__}" if isinstance(value, type) else f"an instance of {type(value).__name__}"
    )
