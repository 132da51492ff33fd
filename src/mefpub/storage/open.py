"""Makes targets from URLs, filesystems and the configuration."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from mefpub.backend import Location
from mefpub.config.schema import build, suggestion
from mefpub.config.settings import Config, TargetSettings
from mefpub.errors import ConfigError, UnsetError
from mefpub.formats.days import zone_named
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.bandwidth import Limiter
from mefpub.storage.connection import Connection
from mefpub.storage.location import is_url, locate
from mefpub.storage.sharing import active_sharing
from mefpub.storage.target import Target
from mefpub.system.clock import Clock

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


def open_target(
    url: str | os.PathLike[str],
    *,
    filesystem: "AbstractFileSystem | None" = None,
    name: str | None = None,
    timezone: str | ZoneInfo | None = None,
    plugins: Sequence[object] = (),
    clock: Clock | None = None,
    seal_key: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Target:
    """A target at a URL or path, or at a path of a `filesystem` that the caller supplies and closes.

    `settings` are those of a `[targets.NAME]` table. `plugins` are objects with hook implementations,
    used beside the installed ones. `seal_key` is the setting `[seal] key`. Nothing is connected until the
    target is used.
    """
    target = make_target(
        build(TargetSettings, {"url": os.fspath(url), **settings}),
        name=name,
        timezone=zone_named(timezone) if isinstance(timezone, str) else timezone,
        filesystem=filesystem,
        plugins=Registry(plugins) if plugins else None,
        clock=clock,
    )
    target.seal_key = None if seal_key is None else Path(seal_key)
    return target


def configured_targets(config: Config, wanted: Sequence[str] = ()) -> list[Target]:
    """The targets that `wanted` gives by name, URL or path; without any, every configured one."""
    if not wanted:
        config.require_one_engine()
    if not wanted and not config.targets:
        raise UnsetError("no target is given; name a URL or path, or add [targets.NAME] to mefpub.toml")
    targets: dict[str, Target] = {}
    for word in wanted or config.targets:
        target = _resolve(config, word)
        target.seal_key = config.seal.key
        other = targets.setdefault(target.url, target)
        if other.name != target.name:
            raise ConfigError(f"the targets {other.name} and {target.name} are the same place; remove one")
    controls = [target.control.url for target in targets.values() if target.control is not target]
    for target in targets.values():
        url = target.control.url
        if target.control is not target and (controls.count(url) > 1 or url in targets):
            raise ConfigError(f"{target.name}: control: {url} is in use already; give it a place of its own")
    return list(targets.values())


def _resolve(config: Config, word: str) -> Target:
    name = word if word in config.targets else None
    if name is None:
        # A configured target keeps its settings when given by URL: ignoring `drained` would be unsafe.
        url = locate(word, folder=Path.cwd()).url
        places = {
            locate(each.url, folder=config.folder).url: key
            for engine in config.each_engine()
            for key, each in engine.targets.items()
        }
        name = places.get(url) or _linked(url, places)
    if name is not None:
        config.require_one_engine()
        return make_target(config.targets[name], name=name, timezone=config.timezone, folder=config.folder)
    if config.targets and not is_url(word) and os.sep not in word and not os.path.exists(word):
        raise ConfigError(f"{word!r} is no configured target and no path; {suggestion(word, config.targets)}")
    target = make_target(TargetSettings(url=word), timezone=config.timezone)
    target.has_settings = False
    return target


def _linked(url: str, places: dict[str, str]) -> str | None:
    """The configured target that a path leads to through a symbolic link."""
    if is_url(url):
        return None
    real = os.path.realpath(url)
    return next(
        (name for at, name in places.items() if not is_url(at) and os.path.realpath(at) == real), None
    )


def make_target(
    settings: TargetSettings,
    *,
    name: str | None = None,
    timezone: ZoneInfo | None = None,
    folder: Path | None = None,
    filesystem: "AbstractFileSystem | None" = None,
    plugins: Registry | None = None,
    clock: Clock | None = None,
) -> Target:
    plugins, folder, clock = plugins or installed(), folder or Path.cwd(), clock or Clock()
    try:
        url = settings.url if filesystem is None else _url_on(filesystem, settings.url)
        location = locate(url, folder=folder, timeout=settings.timeout, drained=settings.drained)
        name, control = name or location.url, None
        kind = plugins.backend_for(location.scheme, filesystem, options=settings.options)
        if settings.file_mode is not None and not kind.applies_file_mode:
            raise ConfigError(f"file_mode: the {kind.name} backend's files have no modes; remove the setting")
        options = build(kind.Options, settings.options, where="options", folder=folder)
        location = replace(location, file_mode=settings.file_mode)
        if filesystem is None and (shared := active_sharing()):
            make_backend = shared.backends(name, kind, options, settings, clock)
            connection = Connection(name, location, make_backend, settings.retries, clock)
            connection.limiter = shared.limiter(name, settings, timezone, clock)
        else:
            connection = Connection(
                name, location, lambda place: kind(place, options, filesystem), settings.retries, clock
            )
            connection.limiter = Limiter(clock, settings.bandwidth, timezone)
        if settings.control:
            own = _control_settings(settings, location, folder, plugins)
            control = make_target(
                own, name=name, timezone=timezone, folder=folder, plugins=plugins, clock=clock
            )
            control.connection.name = f"{name}: control"
            if is_url(control.url):
                control.connection.limiter = connection.limiter
        return Target(connection, replace(settings, url=location.url), timezone, plugins, control)
    except ConfigError as error:
        raise ConfigError(f"{name}: {str(error).removeprefix(f'{name}: ')}" if name else str(error)) from None


def _control_settings(
    settings: TargetSettings, mefs: Location, folder: Path, plugins: Registry
) -> TargetSettings:
    """The control place is a target of its own, without what applies only to MEFs."""
    try:
        place = locate(settings.control or "", folder=folder)
        kind = plugins.backend_for(place.scheme, options=settings.control_options)
        build(kind.Options, settings.control_options, where="control_options", folder=folder)
    except ConfigError as error:
        raise ConfigError(f"control: {error}") from None
    if place.url == mefs.url:
        raise ConfigError("control: this is the target itself; name another place, or remove the setting")
    return replace(
        settings,
        url=settings.control or "",
        options=settings.control_options,
        control=None,
        control_options={},
        drained=False,
        upload="staged",
        bandwidth=(),
        file_mode=settings.file_mode if kind.applies_file_mode else None,
        mtime_offset=settings.mtime_offset if (place.scheme, place.host) == (mefs.scheme, mefs.host) else 0.0,
    )


def _url_on(filesystem: "AbstractFileSystem", path: str) -> str:
    from urllib.parse import quote

    if is_url(path):
        return path
    protocol = filesystem.protocol if isinstance(filesystem.protocol, str) else filesystem.protocol[0]
    return f"{protocol}://{quote(filesystem._strip_protocol(path))}"
