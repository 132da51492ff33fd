"""The installed plugins. A broken one is disabled, with its cause, and the others keep working."""

import functools
import importlib.util
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from importlib.metadata import EntryPoint, PackageNotFoundError, distribution, entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from mefpub.backend import hooks
from mefpub.backend.base import API_VERSION, Backend
from mefpub.backend.event_format import EventFormat
from mefpub.backend.record_layout import RecordLayout
from mefpub.config.schema import suggestion
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.registry.validation import backend_fault, cause_of, instance_fault, plugin_faults

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

log = logging.getLogger(__name__)

_GROUP = "mefpub"
_FAILURES = (Exception, SystemExit)


@dataclass(frozen=True)
class PluginProblem:
    """Why a plugin, or one thing that it offers, is not in use."""

    plugin: str
    cause: str

    def __str__(self) -> str:
        return f"plugin {self.plugin}: {self.cause}"


class Registry:
    """The plugins of the entry-point group, and any `extra` ones that a caller supplies as objects.

    Any other backend wins a scheme over a shipped one, so that a new shipped backend displaces no plugin.
    Otherwise the earlier wins a name or scheme: mefpub's own, the installed ones by name, and then `extra`.
    """

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.problems: list[PluginProblem] = []
        self.backends: list[type[Backend]] = []
        self._plugins = pluggy.PluginManager(_GROUP)
        self._plugins.add_hookspecs(hooks)
        # The schemes that a broken plugin was probably meant for. No catch-all may step in for it.
        self._reserved: set[str] = set()
        own, others = self._entry_points()
        # mefpub's own plugins come in its wheel, and `extra` in the caller's program, so only the others
        # can be of another version without saying so.
        for point in own:
            self._load(point.name, point.load, API_VERSION)
        own_names = {name for name, _ in self._plugins.list_name_plugin()}
        for point in others:
            self._load(point.name, point.load, None)
        for plugin in extra:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            self._load(name, functools.partial(lambda same: same, plugin), API_VERSION)
        self._shipped: list[type[Backend]] = []
        self._schemes: dict[str, type[Backend]] = {}
        for plugin_name, backend in self._collect("mefpub_backends"):
            self._add_backend(plugin_name, backend)
            if plugin_name in own_names:
                self._shipped = list(self.backends)
        self.event_formats: list[EventFormat] = self._named("mefpub_event_formats", EventFormat)
        self.record_layouts: list[RecordLayout] = self._named("mefpub_record_layouts", RecordLayout)

    def backend_for(
        self, scheme: str, filesystem: "AbstractFileSystem | None" = None, *, options: Collection[str] = ()
    ) -> type[Backend]:
        """The backend that serves a URL scheme, or a filesystem of that protocol.

        `options` are the names in the target's `options`. A target that was set up for a backend that
        claims the scheme stays with that one, though a shipped backend now lists the scheme.
        """
        candidates = self._candidates(scheme, filesystem)
        found = next(candidates, None)
        if found is None:
            known = (known for backend in self.backends for known in backend.schemes)
            hints = [] if scheme in self._reserved else [suggestion(scheme, known)]
            hints += [f"not in use: {problem}" for problem in self.problems]
            raise ConfigError("; ".join([f"no backend serves the scheme {scheme!r}", *hints]))
        if found in self._shipped and _unknown(options, found):
            found = min([found, *candidates], key=functools.partial(_unknown, options))
        for module, requirement in missing_modules(found).items():
            raise ConfigError(f"the {found.name} backend needs {module}; run: pip install '{requirement}'")
        return found

    def schemes_of(self, backend: type[Backend]) -> tuple[str, ...]:
        """Those that no plugin has taken from it."""
        return tuple(scheme for scheme in backend.schemes if self._schemes[scheme] is backend)

    def notify(self, hook: str, **arguments: Any) -> None:
        """Tell each listener in turn. One that fails is logged, and stops nothing."""
        for listener in getattr(self._plugins.hook, hook).get_hookimpls():
            optional = {name: arguments[name] for name in listener.kwargnames if name in arguments}
            try:
                listener.function(*(arguments[name] for name in listener.argnames), **optional)
            except _FAILURES as error:
                log.warning("plugin %s: %s failed: %s", listener.plugin_name, hook, cause_of(error))

    def has_listeners(self, hook: str) -> bool:
        return bool(getattr(self._plugins.hook, hook).get_hookimpls())

    def announce(self, findings: Iterable[Finding]) -> None:
        if self.has_listeners("mefpub_finding"):
            for finding in findings:
                self.notify("mefpub_finding", finding=finding)

    def _disable(self, plugin: str, cause: str) -> None:
        problem = PluginProblem(plugin, cause)
        self._reserved.add(plugin)
        if problem not in self.problems:
            self.problems.append(problem)
            log.warning("%s", problem)

    def _entry_points(self) -> tuple[list[EntryPoint], list[EntryPoint]]:
        try:
            own = list(distribution("mefpub").entry_points.select(group=_GROUP))
        except PackageNotFoundError:
            own = []
        try:
            found = {(point.name, point.value): point for point in entry_points(group=_GROUP)}
        except Exception as error:
            self._disable("*", f"an installed package's entry points cannot be read: {cause_of(error)}")
            found = {}
        others = sorted(found.keys() - {(point.name, point.value) for point in own})
        return own, [found[key] for key in others]

    def _load(self, name: str, load: Callable[[], object], default_version: int | None) -> None:
        label, count = name, 1
        while self._plugins.has_plugin(label):
            count += 1
            label = f"{name} ({count})"
        try:
            plugin = load()
            faults = plugin_faults(plugin, self._plugins, default_version)
            if not faults and not self._plugins.is_registered(plugin):
                self._plugins.register(plugin, label)
                self._plugins.check_pending()
        except _FAILURES as error:
            faults = [f"cannot be loaded: {cause_of(error)}"]
            if self._plugins.has_plugin(label):
                self._plugins.unregister(name=label)
        for fault in faults:
            self._disable(label, fault)

    def _collect(self, hook: str) -> Iterator[tuple[str, Any]]:
        # In the order of loading: `tryfirst` must not let a plugin take another's scheme.
        order = [name for name, _ in self._plugins.list_name_plugin()]
        implementations = getattr(self._plugins.hook, hook).get_hookimpls()
        for implementation in sorted(implementations, key=lambda each: order.index(each.plugin_name)):
            name = implementation.plugin_name
            try:
                offered = implementation.function()
                is_list = isinstance(offered, Iterable) and not isinstance(offered, str | bytes)
                items = list(offered) if is_list else None
            except _FAILURES as error:
                self._disable(name, f"{hook} failed: {cause_of(error)}")
                continue
            if items is None:
                self._disable(name, f"{hook} must return a list, not {type(offered).__name__}")
            yield from ((name, item) for item in items or ())

    def _add_backend(self, plugin: str, backend: Any) -> None:
        fault = backend_fault(backend) or next(self._clashes(backend), None)
        if fault is None:
            self._schemes |= dict.fromkeys(backend.schemes, backend)
            self.backends = [each for each in self.backends if self.schemes_of(each) or not each.schemes]
            self.backends.append(backend)
            return
        self._disable(plugin, fault)
        if isinstance(schemes := getattr(backend, "schemes", None), tuple | list):
            self._reserved.update(map(str, schemes))

    def _clashes(self, backend: type[Backend]) -> Iterator[str]:
        for other in self.backends:
            shared = [scheme for scheme in backend.schemes if scheme in self.schemes_of(other)]
            if shared and other not in self._shipped:
                yield f"the scheme {shared[0]!r} is taken by the {other.name} backend; choose another"
            # One that takes a shipped backend's place may have its name too.
            if other.name == backend.name and not shared:
                yield f"the backend name {backend.name!r} is taken; choose another"

    def _named(self, hook: str, kind: type) -> list[Any]:
        items: dict[str, Any] = {}
        for plugin, item in self._collect(hook):
            if fault := instance_fault(item, kind, hook):
                self._disable(plugin, fault)
            elif items.setdefault(item.name, item) is not item:
                self._disable(plugin, f"the {kind.__name__} name {item.name!r} is taken; choose another")
        return list(items.values())

    def _candidates(self, scheme: str, filesystem: "AbstractFileSystem | None") -> Iterator[type[Backend]]:
        listing = self._schemes.get(scheme)
        if listing and (filesystem is None or _ask(listing, "accepts", filesystem)):
            yield listing
        # The last first, so that an installed plugin's claim goes before mefpub's own catch-all.
        for backend in reversed(self.backends):
            if filesystem is not None and not backend.schemes:
                if _ask(backend, "accepts", filesystem):
                    yield backend
            elif scheme not in self._reserved and _ask(backend, "claims", scheme):
                yield backend


def _unknown(options: Collection[str], backend: type[Backend]) -> int:
    return len(set(options) - {field.name for field in fields(backend.Options)})


def _ask(backend: type[Backend], question: str, subject: object) -> bool:
    try:
        return bool(getattr(backend, question)(subject))
    except _FAILURES as error:
        log.warning("the %s backend: %s() failed: %s", backend.name, question, cause_of(error))
        return False


def missing_modules(backend: type[Backend]) -> dict[str, str]:
    """The part of `requires` that is not installed."""

    def is_missing(module: str) -> bool:
        try:
            return importlib.util.find_spec(module) is None
        except (ImportError, ValueError):
            return True

    return {module: requirement for module, requirement in backend.requires.items() if is_missing(module)}


@functools.cache
def installed() -> Registry:
    return Registry()
