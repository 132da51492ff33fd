"""Which engines a command is for, going by `--engine` and by the targets that it names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from mefpub.config.engines import ENGINE_FIELD, identity, place_of
from mefpub.config.settings import Config
from mefpub.errors import ConfigError

Chosen = list[tuple[Config, tuple[str, ...]]]


class _Choice(Protocol):
    @property
    def config(self) -> Config: ...
    @property
    def engines(self) -> tuple[Config, ...]: ...


def chosen_engines(site: Config, names: Sequence[str]) -> tuple[Config, ...]:
    return tuple(map(site.for_engine, dict.fromkeys(names)) if names else site.each_engine())


def with_targets(choice: _Choice, words: Sequence[str]) -> Chosen:
    """Each chosen engine that has one of the targets in `words`, with those that it has.

    A place that is no engine's is the only chosen engine's. Among several it comes with the site's settings,
    which do for a command that needs no spool, and which any other refuses.
    """
    site, engines = choice.config, choice.engines
    if not (site.engines and words):
        return [(config, tuple(words)) for config in engines]
    wanted: dict[str | None, list[str]] = {config.engine: [] for config in engines}
    for word in words:
        if ENGINE_FIELD in word:
            for config in engines:
                wanted[config.engine].append(place_of(config.engine or "", word))
            continue
        owners = _owners(site, word)
        if owners and not wanted.keys() & owners:
            what = f"the target {word}" if word in site.targets else identity(word, Path.cwd())
            raise ConfigError(f"{what} is only for {', '.join(owners)}; change --engine, or leave it out")
        if not owners and len(engines) > 1:
            wanted.setdefault(None, []).append(word)
        for config in engines:
            if config.engine in owners or (not owners and len(engines) == 1):
                wanted[config.engine].append(word)
    return [(config, tuple(own)) for config in (*engines, site) if (own := wanted.get(config.engine))]


def _owners(site: Config, word: str) -> list[str]:
    engines = {name: site.for_engine(name).targets for name in site.engines}
    if word in site.targets:
        return [name for name, targets in engines.items() if word in targets]
    place = identity(word, Path.cwd())
    return [
        name
        for name, targets in engines.items()
        if any(identity(target.url, site.folder) == place for target in targets.values())
    ]
