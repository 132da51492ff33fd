"""The installed plugins. A broken one is set aside with its cause, and the others keep working."""

import functools
import importlib.util
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from mefpub.backend import hooks
from mefpub.backend.base import API_VERSION, Backend
from mefpub.backend.event_format import EventFormat
from mefpub.backend.record_layout import RecordLayout
from mefpub.config.schema import suggestion
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PluginProblem:
    plugin: str
    cause: str

    def __str__(self) -> str:
        return f"plugin {self.plugin}: {self.cause}"


class Registry:
    """The plugins of the entry-point group, and any `extra` ones that a program holds as objects."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.problems: list[PluginProblem] = []
        self.backends: list[type[Backend]] = []
        self._plugins = pluggy.PluginManager("mefpub")
        self._plugins.add_hookspecs(hooks)
        for point in entry_points(group="mefpub"):
            try:
                self._plugins.register(point.load(), point.name)
            except Exception as error:
                self.problems.append(PluginProblem(point.name, f"cannot be loaded: {error}"))
        for plugin in extra:
            self._plugins.register(plugin)
        for name, backend in self._collect("mefpub_backends"):
            if getattr(backend, "api_version", 1) == API_VERSION:
                self.backends.append(backend)
            else:
                self.problems.append(PluginProblem(name, "was written for another API version"))
        self.event_formats: list[EventFormat] = [item for _, item in self._collect("mefpub_event_formats")]
        self.record_layouts: list[RecordLayout] = [item for _, item in self._collect("mefpub_record_layouts")]

    def backend_for(self, scheme: str, filesystem: "AbstractFileSystem | None" = None) -> type[Backend]:
        """The backend that serves a URL scheme, or a filesystem of that protocol."""
        listed = [backend for backend in self.backends if scheme in backend.schemes]
        if filesystem is not None:
            listed = [backend for backend in listed if backend.accepts(filesystem)]
        found = next(iter(listed), None) or next((b for b in self.backends if b.claims(scheme)), None)
        if found is None:
            known = (known for backend in self.backends for known in backend.schemes)
            raise ConfigError(f"no backend serves the scheme {scheme!r}; {suggestion(scheme, known)}")
        for module, requirement in found.requires.items():
            if importlib.util.find_spec(module) is None:
                raise ConfigError(f"the {found.name} backend needs {module}; install {requirement}")
        return found

    def notify(self, hook: str, **arguments: Any) -> None:
        """Tell each listener in turn. One that fails is logged, and stops nothing."""
        for listener in getattr(self._plugins.hook, hook).get_hookimpls():
            try:
                listener.function(*(arguments[name] for name in listener.argnames))
            except (Exception, SystemExit) as error:
                log.warning("plugin %s failed in %s: %s", listener.plugin_name, hook, type(error).__name__)

    def announce(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.notify("mefpub_finding", finding=finding)

    def _collect(self, hook: str) -> Iterator[tuple[str, Any]]:
        for implementation in getattr(self._plugins.hook, hook).get_hookimpls():
            for item in implementation.function():
                yield implementation.plugin_name, item


@functools.cache
def installed() -> Registry:
    return Registry()
