"""Opens the trees that the settings name: the engine's own, the archive and those to fill from."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from mefpub.config.settings import Config, TargetSettings
from mefpub.errors import ConfigError, StateError
from mefpub.formats.stream_names import StreamName
from mefpub.registry.plugins import Registry
from mefpub.storage.location import is_url, locate
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.tree.listing import Listing, TreeFile, list_tree

_MOVES = 5


@dataclass(frozen=True)
class Tree:
    target: Target
    root: Path | None = None
    """Set for the engine's own tree, whose files are read where they lie."""

    def list(self, wanted: Callable[[StreamName], bool] | None = None) -> Listing:
        return list_tree(self.target, wanted)

    def open(self, file: TreeFile) -> BinaryIO | None:
        """A listed file, also if it has moved on in its lifecycle since. None if it is gone."""
        first = file.gtcs.min_gtc
        for _ in range(_MOVES):
            if stream := self._open(file.path):
                return stream
            listing = self.list(lambda folder: first in folder.gtcs)
            moved = [each for each in listing.files if each.gtcs.min_gtc == first]
            if not moved:
                break
            file = moved[-1]
        return None

    def _open(self, path: str) -> BinaryIO | None:
        if self.root:
            try:
                return (self.root / path).open("rb")
            except FileNotFoundError:
                return None
        # A copy, since the target can only start a broken transfer again from its first byte.
        with ExitStack() as unless_fetched:
            copy = unless_fetched.enter_context(tempfile.TemporaryFile())
            if not self.target.stream(path, lambda stream: _copy_over(stream, copy)):
                return None
            unless_fetched.pop_all()
        return copy


def _copy_over(stream: BinaryIO, copy: BinaryIO) -> bool:
    copy.seek(0)
    copy.truncate()
    shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return True


@dataclass(frozen=True, slots=True)
class Source:
    """One event file in one tree."""

    tree: Tree
    file: TreeFile

    def __str__(self) -> str:
        return f"{self.tree.target.url}/{self.file.path}"


def sources_in(tree: Tree, listing: Listing) -> list[Source]:
    return [Source(tree, file) for file in listing.files]


def stream_path(config: Config) -> Path:
    if config.stream.path is None:
        raise ConfigError("no stream_events tree is set; set path under [stream] in mefpub.toml")
    return config.stream.path


def own_tree(
    config: Config, plugins: Registry | None, clock: Clock | None = None, *, required: bool = True
) -> Tree:
    """Unless it is `required`, a missing tree fails only when it is listed, as any other does."""
    root = stream_path(config)
    if required and not os.path.isdir(root):
        raise StateError(f"{root}: the tree does not exist; mount it, or begin it with `mefpub stream write`")
    return Tree(_target(config, os.fspath(root), {}, plugins, clock), root)


def open_archive(config: Config, *, plugins: Registry | None = None, clock: Clock | None = None) -> Target:
    """The archive, not yet connected. A service keeps it open and passes it as `archive` to each call."""
    if config.stream.archive is None:
        raise ConfigError("no archive is set; set archive under [stream] in mefpub.toml")
    target = _target(config, config.stream.archive, config.stream.archive_options, plugins, clock)
    if config.stream.path and target.url == os.path.normpath(config.stream.path):
        raise ConfigError("stream.archive is the same place as stream.path; name the shared storage")
    return target


@contextmanager
def archive_tree(
    config: Config, held: Target | None, plugins: Registry | None, clock: Clock | None = None
) -> Iterator[Tree]:
    """The archive on the caller's connection, or on one that is closed afterwards."""
    if held:
        yield Tree(held)
        return
    with open_archive(config, plugins=plugins, clock=clock) as target:
        yield Tree(target)


@contextmanager
def other_trees(
    config: Config, held: Target | None, plugins: Registry | None, clock: Clock | None, *, fill_from: bool
) -> Iterator[list[Tree]]:
    """The archive if one is set, and then the trees to fill from."""
    with ExitStack() as stack:
        trees = []
        if config.stream.archive:
            trees.append(stack.enter_context(archive_tree(config, held, plugins, clock)))
        for url in config.stream.fill_from if fill_from else ():
            target = stack.enter_context(_target(config, url, _options(config, url), plugins, clock))
            if all(target.url != tree.target.url for tree in trees):
                trees.append(Tree(target))
        yield trees


def tree_at(config: Config, place: str | os.PathLike[str] | None, plugins: Registry | None) -> Target:
    """The tree at a path or URL, with its options if the settings know it. None is the engine's own."""
    if place is None:
        return own_tree(config, plugins).target
    word = os.fspath(place)
    if word == "archive" and config.stream.archive:
        return open_archive(config, plugins=plugins)
    url = locate(word, folder=Path.cwd()).url
    for known in filter(None, (config.stream.archive, *config.stream.fill_from)):
        if locate(known, folder=config.folder).url == url:
            return _target(config, known, _options(config, known), plugins)
    return make_target(TargetSettings(url=word), plugins=plugins)


def _options(config: Config, url: str) -> Mapping[str, Any]:
    if url == config.stream.archive:
        return config.stream.archive_options
    return config.stream.fill_options if is_url(url) else {}


def _target(
    config: Config, url: str, options: Mapping[str, Any], plugins: Registry | None, clock: Clock | None = None
) -> Target:
    # The active and the standby share an archive, and neither may clear away the other's uploads.
    owner = zlib.crc32(os.fsencode(f"{os.uname().nodename}:{config.stream.path}"))
    settings = TargetSettings(url=url, options=options, staging_prefix=f".mefpub-{owner:08x}")
    return make_target(settings, folder=config.folder, plugins=plugins, clock=clock)
