"""The trees that the settings name: the engine's own, the archive and those to fill from."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mefpub.backend import RecordLayout
from mefpub.config.settings import Config, TargetSettings
from mefpub.errors import ConfigError, StateError, TargetError, UnsetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcSet
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.location import is_url, locate
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.system.disk import disk_errors
from mefpub.tree.files import EventFile, Tree
from mefpub.tree.locks import BUSY, command_lock
from mefpub.tree.reader import Reader
from mefpub.tree.record_layout import layouts_of


@dataclass(eq=False, repr=False)
class EventStore:
    """What one command works with. Make it with `open_store`. Each tree is connected when first used."""

    config: Config
    plugins: Registry
    clock: Clock
    dry_run: bool
    supplied_archive: Target | None
    connections: ExitStack

    @cached_property
    def root(self) -> Path:
        return stream_path(self.config)

    @cached_property
    def layouts(self) -> list[RecordLayout]:
        return layouts_of(self.config, self.plugins)

    @cached_property
    def own(self) -> Tree:
        """If it is missing, it fails when it is listed, as any other tree does."""
        return self._connect(_target(self.config, os.fspath(self.root), self.plugins, self.clock), self.root)

    @cached_property
    def archive(self) -> Tree:
        if self.supplied_archive:
            return Tree(self.supplied_archive)
        return self._connect(open_archive(self.config, plugins=self.plugins, clock=self.clock))

    @property
    def archives(self) -> list[Tree]:
        """The archive, if one is set."""
        return [self.archive] if self.config.stream.archive else []

    @cached_property
    def others(self) -> list[Tree]:
        """The archive if one is set, and then the trees to fill from."""
        trees = self.archives
        for url in self.config.stream.fill_from:
            tree = self._connect(_target(self.config, url, self.plugins, self.clock))
            trees += [tree] if all(tree.url != each.url for each in trees) else []
        return trees

    def require_own(self) -> Tree:
        require_tree(self.config)
        return self.own

    def tree_at(self, place: str | os.PathLike[str] | None) -> Tree:
        """The tree at a path or URL, with its options if the settings know it. None is the engine's own."""
        if place is None:
            return self.require_own()
        config, word = self.config, os.fspath(place)
        if word == "archive" and config.stream.archive:
            return self.archive
        url = locate(word, folder=Path.cwd()).url
        for known in filter(None, (config.stream.archive, *config.stream.fill_from)):
            if locate(known, folder=config.folder).url == url:
                return self._connect(_target(config, known, self.plugins, self.clock))
        return self._connect(make_target(TargetSettings(url=word), plugins=self.plugins))

    def billing_target(self, name: str) -> Target:
        config, plugins, clock = self.config, self.plugins, self.clock
        return make_target(
            config.targets[name],
            name=name,
            timezone=config.timezone,
            folder=config.folder,
            plugins=plugins,
            clock=clock,
        )

    def reader(self) -> Reader:
        return Reader(self.layouts)

    def lock(self, command: str) -> AbstractContextManager[None]:
        return nullcontext() if self.dry_run else command_lock(self.root, command, BUSY[command])

    def announce(self, findings: Iterable[Finding]) -> None:
        if not self.dry_run:
            self.plugins.announce(findings)

    def _connect(self, target: Target, root: Path | None = None) -> Tree:
        return Tree(self.connections.enter_context(target), root)


@contextmanager
def open_store(
    config: Config,
    plugins: Registry | None = None,
    clock: Clock | None = None,
    archive: Target | None = None,
    dry_run: bool = False,
) -> Iterator[EventStore]:
    """`archive` is the caller's connection, which stays open."""
    with disk_errors(config.stream.path or Path()), ExitStack() as connections:
        yield EventStore(config, plugins or installed(), clock or Clock(), dry_run, archive, connections)


def list_files(trees: Iterable[Tree], skip: GtcSet) -> tuple[list[EventFile], list[TargetError]]:
    """The files that may have GTCs outside `skip`, and the errors of the trees that did not answer."""
    files, failures = [], []
    for tree in trees:
        try:
            files += tree.list(lambda folder: not skip.covers(folder.gtcs)).files
        except TargetError as error:
            failures.append(error)
    return files, failures


def stream_path(config: Config) -> Path:
    config.require_one_engine()
    if config.stream.path is None:
        raise UnsetError("no stream_events tree is set; set path under [stream] in mefpub.toml")
    return config.stream.path


def require_tree(config: Config) -> None:
    if not os.path.isdir(root := stream_path(config)):
        raise StateError(f"{root}: the tree does not exist; mount it, or begin it with `mefpub stream write`")


def open_archive(config: Config, *, plugins: Registry | None = None, clock: Clock | None = None) -> Target:
    """The archive, not yet connected. A service keeps it open and passes it as `archive` to each call."""
    if config.stream.archive is None:
        raise ConfigError("no archive is set; set archive under [stream] in mefpub.toml")
    target = _target(config, config.stream.archive, plugins, clock)
    if config.stream.path and target.url == os.path.normpath(config.stream.path):
        raise ConfigError("stream.archive is the same place as stream.path; name the shared storage")
    return target


def _target(config: Config, url: str, plugins: Registry | None, clock: Clock | None) -> Target:
    options: Mapping[str, Any] = config.stream.fill_options if is_url(url) else {}
    options = config.stream.archive_options if url == config.stream.archive else options
    # The active and the standby share an archive, and neither may clear away the other's uploads.
    owner = zlib.crc32(os.fsencode(f"{os.uname().nodename}:{config.stream.path}"))
    settings = TargetSettings(url=url, options=options, staging_prefix=f".mefpub-{owner:08x}")
    return make_target(settings, folder=config.folder, plugins=plugins, clock=clock)
