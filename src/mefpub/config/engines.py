"""A site's settings, as `[engines.NAME]` gives them, turned into ordinary settings for each engine."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mefpub.config.schema import suggestion
from mefpub.config.settings import (
    Config,
    EngineSettings,
    SpoolSettings,
    StreamSettings,
    TargetSettings,
    engine_name,
)
from mefpub.errors import ConfigError

ENGINE_FIELD = "{engine}"
_SECTIONS = ("spool", "stream", "generate", "events")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:([^/:@]*)(?::[^/]*)?@)?([^/]*)(.*)", re.DOTALL)


def checked_site(config: Config, written: Mapping[str, Any]) -> Config:
    """Fill in each engine's sections from the top-level ones. `written` is the table that gave `config`."""
    if "engines" in written and not config.engines:
        raise ConfigError("engines: is empty; add [engines.NAME] with a spool or a stream, or remove it")
    if config.engines and config.engine:
        raise ConfigError("engine: remove it, since [engines.NAME] names each engine")
    for name, target in config.targets.items():
        _check_target(config, name, target)
    if not config.engines:
        return config
    engines = {
        name: _with_defaults(config, name, engine, written["engines"][name])
        for name, engine in config.engines.items()
    }
    site = replace(config, engines=engines, spool=SpoolSettings(), stream=StreamSettings())
    _check_places(site)
    return site


def engine_config(site: Config, name: str) -> Config:
    if not site.engines:
        if name != site.engine:
            known = f"it is for the engine {site.engine!r}" if site.engine else "it has no [engines.NAME]"
            raise ConfigError(f"the configuration has no engine {name!r}; {known}")
        return site
    if name not in site.engines:
        raise ConfigError(f"the configuration has no engine {name!r}; {suggestion(name, site.engines)}")
    engine, stream = site.engines[name], site.engines[name].stream
    state = engine.state or site.state
    if state and not engine.state and ENGINE_FIELD not in str(state):
        state /= name
    return replace(
        site,
        engine=name,
        engines={},
        is_of_site=True,
        state=_path_of(name, state),
        spool=replace(engine.spool, path=_path_of(name, engine.spool.path)),
        stream=replace(
            stream,
            path=_path_of(name, stream.path),
            archive=stream.archive and place_of(name, stream.archive),
            fill_from=tuple(place_of(name, place) for place in stream.fill_from),
        ),
        generate=engine.generate,
        events=engine.events,
        targets={
            key: _target_of(name, target, engine.start_gtc.get(key))
            for key, target in site.targets.items()
            if name in _engines_of(site, target)
        },
        # One file has the metrics of the whole site.
        service=replace(site.service, metrics_file=None),
    )


def place_of(engine: str, place: str) -> str:
    return place.replace(ENGINE_FIELD, engine)


def identity(place: str | Path, folder: Path) -> str:
    """The same for two spellings of one place, and without a password."""
    if url := _URL.fullmatch(str(place)):
        scheme, user, host, path = url[1].lower(), url[2], url[3].lower(), unquote(url[4])
        if scheme != "file" or host not in ("", "localhost"):
            return f"{scheme}://{f'{user}@' if user else ''}{host}{os.path.normpath(path or '/').rstrip('/')}"
        place = path
    return os.path.realpath(folder / os.path.expanduser(str(place).replace("\0", "")))


def _path_of(engine: str, path: Path | None) -> Path | None:
    return path and Path(place_of(engine, str(path)))


def _engines_of(site: Config, target: TargetSettings) -> tuple[str, ...]:
    return tuple(site.engines) if target.engines is None else target.engines


def _target_of(engine: str, target: TargetSettings, start_gtc: int | None) -> TargetSettings:
    return replace(
        target,
        url=place_of(engine, target.url),
        control=target.control and place_of(engine, target.control),
        receipts=target.receipts and place_of(engine, target.receipts),
        engines=None,
        start_gtc=target.start_gtc if start_gtc is None else start_gtc,
        accepted=tuple(each for each in target.accepted if each.engine in (None, engine)),
    )


def _with_defaults(site: Config, name: str, engine: EngineSettings, written: Any) -> EngineSettings:
    try:
        engine_name(name)
    except ValueError as error:
        raise ConfigError(f"engines.{name}: {error}") from None
    if isinstance(written, Mapping):
        sections: dict[str, Any] = {}
        for section in _SECTIONS:
            own, keys = getattr(engine, section), written.get(section, {})
            is_table = isinstance(keys, Mapping)
            changes = {key: getattr(own, key) for key in keys} if is_table else vars(own)
            sections[section] = replace(getattr(site, section), **changes)
        engine = replace(engine, **sections)
    if not (engine.spool.path or engine.stream.path):
        raise ConfigError(f'engines.{name}: has no spool or stream; add spool = {{ path = "DIR" }}')
    targets = [key for key, target in site.targets.items() if name in _engines_of(site, target)]
    if site.targets and not (targets or engine.stream.path):
        raise ConfigError(
            f"engines.{name}: no target takes its MEFs; add it to a target's engines, or remove it"
        )
    for key in engine.start_gtc:
        if key not in targets:
            raise ConfigError(
                f"engines.{name}.start_gtc.{key}: is none of its targets; {suggestion(key, targets)}"
            )
    return engine


def _check_target(site: Config, name: str, target: TargetSettings) -> None:
    where, users = f"targets.{name}", _engines_of(site, target)
    known = list(site.engines) or list(filter(None, [site.engine]))
    if target.engines == ():
        raise ConfigError(f"{where}.engines: is empty; name an engine, or leave it out for all of them")
    for engine in users:
        if engine not in known:
            raise ConfigError(f"{where}.engines: there is no [engines.{engine}]; {suggestion(engine, known)}")
    # An object store would take it as a prefix, and every MEF would go again once it is filled in.
    if ENGINE_FIELD in target.url and not site.engines:
        raise ConfigError(f"{where}.url: only [engines.NAME] fills in {ENGINE_FIELD}; write the name instead")
    is_shared = len(set(users)) > 1
    for at, accepted in enumerate(target.accepted):
        if accepted.engine is None and is_shared:
            raise ConfigError(
                f'{where}.accepted[{at}]: each engine has GTCs of its own; add engine = "NAME" to say whose'
            )
        if accepted.engine not in (None, *(users or known)):
            raise ConfigError(
                f"{where}.accepted[{at}].engine: is none of this target's engines; "
                f"{suggestion(accepted.engine or '', users or known)}"
            )
    if not is_shared:
        return
    if target.start_gtc is not None:
        raise ConfigError(
            f"{where}.start_gtc: each engine has GTCs of its own; "
            f"write start_gtc = {{ {name} = GTC }} under [engines.NAME] instead"
        )
    for setting in ("url", "control"):
        if (place := getattr(target, setting)) and ENGINE_FIELD not in place:
            raise ConfigError(
                f"{where}.{setting}: several engines use this target, and each needs a place of its own; "
                f'put {ENGINE_FIELD} in it, as in ".../{ENGINE_FIELD}", or set engines = ["NAME"]'
            )


def _check_places(site: Config) -> None:
    """Two engines in one place would mix their GTCs."""
    users: dict[str, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    for name in site.engines:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise ConfigError(f"engines: {other} and {name} differ only in case; rename one")
        for what, place in _places(engine_config(site, name)):
            other, its = users.setdefault(key := identity(place, site.folder), (name, what))
            if other != name:
                raise ConfigError(
                    f"{key} is both the {its} of the engine {other} and the {what} of the engine {name}; "
                    "give each engine its own"
                )


def _places(config: Config) -> Iterator[tuple[str, str | Path]]:
    places = {
        "spool": config.spool.path,
        "state directory": config.state_folder,
        "tree": config.stream.path,
        "archive": config.stream.archive,
    }
    for name, target in config.targets.items():
        places[f"target {name}"] = target.url
        places[f"control place of {name}"] = target.control
    return ((what, place) for what, place in places.items() if place)
