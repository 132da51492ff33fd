"""The installed backends and what each declares."""

from collections.abc import Sequence
from dataclasses import dataclass

from mefpub.backend.base import Backend
from mefpub.backend.declarations import Abilities, MtimeSemantics, Visibility
from mefpub.registry.plugins import PluginProblem, Registry, installed, missing_modules


@dataclass(frozen=True)
class BackendInfo:
    """A backend's declarations, before a target's options or its server refine them."""

    name: str
    schemes: tuple[str, ...]
    visibility: Visibility | None
    """None where each target's options say."""
    mtime: MtimeSemantics
    abilities: Abilities
    install: tuple[str, ...]
    """What to `pip install` before it can be used."""


@dataclass(frozen=True)
class BackendList:
    backends: tuple[BackendInfo, ...]
    problems: tuple[PluginProblem, ...]


def list_backends(plugins: Sequence[object] = ()) -> BackendList:
    """The installed backends and those of `plugins`, and why any plugin is not in use. Connects nowhere."""
    registry = Registry(plugins) if plugins else installed()
    in_order = sorted(registry.backends, key=lambda backend: (not backend.schemes, backend.name))
    described = (_describe(backend, registry.schemes_of(backend)) for backend in in_order)
    return BackendList(tuple(described), tuple(registry.problems))


def _describe(backend: type[Backend], schemes: tuple[str, ...]) -> BackendInfo:
    return BackendInfo(
        backend.name,
        schemes,
        backend.visibility if isinstance(backend.visibility, Visibility) else None,
        backend.mtime_semantics,
        backend.abilities,
        tuple(dict.fromkeys(missing_modules(backend).values())),
    )
