"""`stream new-sequence` and `stream same-sequence`: the two ways to end a GTC reset."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from mefpub.config.load import load_config
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT, StreamName
from mefpub.generate.consumption import Consumption, file_key
from mefpub.generate.handover import Handover, open_handover
from mefpub.generate.resets import Judgement, judge, side_tree, without_copies
from mefpub.registry.plugins import Registry
from mefpub.storage.layout import unique
from mefpub.storage.location import locate
from mefpub.stream.archive import BUSY
from mefpub.stream.write import ENDED, side_config, store, write_lock
from mefpub.stream.writer import Writer
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.listing import Listing
from mefpub.tree.locks import command_lock, names_lock, own_folder
from mefpub.tree.reader import Reader, Run, touches
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, other_trees, own_tree, sources_in, stream_path


@dataclass(frozen=True)
class SequenceResult:
    gtcs: tuple[GtcRange, ...]
    """The GTCs that went to the new tree, or that joined the old one."""
    originals: Path | None
    """The folder with the files that left the tree and the archive."""
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class _Reset:
    handover: Handover | None
    listing: Listing
    local: list[Source]
    archived: list[Source]
    judgement: Judgement
    aside: list[list[Source]]
    """The files of the side tree, and of its own side tree after a second reset."""


def begin_sequence(
    config: Config,
    next_file: Path,
    *,
    first: int | None = None,
    dry_run: bool = False,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> SequenceResult:
    """Move the events that were kept at a GTC reset to the tree that `next_file` configures.

    `first` is the new sequence's first GTC, where it begins amid the old one. An interrupted run can be
    repeated, since the new tree skips what it has.
    """
    following, root, clock = load_config(next_file), stream_path(config), clock or Clock()
    _require_apart(config, following, next_file)
    with _examined(config, dry_run, plugins, clock) as reset:
        files, first = _new_files(reset, first)
        if not (files or side_tree(root).is_dir()):
            raise ConfigError(f"{root}: has no GTC reset; a new sequence just needs `-c {next_file}`")
        local = [source for source in files if source.tree.root]
        distinct = [*local, *without_copies(local, [source for source in files if not source.tree.root])]
        distinct.sort(key=lambda source: source.file.gtcs)
        runs = _runs(config, [*distinct, *(each for tree in reset.aside for each in tree)], first, plugins)
        stored = store(following, runs, plugins, clock, dry_run)
        if dry_run:
            return SequenceResult(stored.gtcs, None, stored.findings)
        disk.replace_file(own_folder(root) / ENDED, os.fsencode(next_file.absolute()) + b"\n")
        originals = _originals(root)
        # The files that show the reset go last, so that generate never takes the others for old ones.
        others = set(reset.judgement.files("other"))
        for source in sorted(files, key=lambda s: (s in others, bool(s.tree.root), -s.file.gtcs.min_gtc)):
            _take_out(source, root, originals)
        _conclude(reset, root, originals)
    return SequenceResult(stored.gtcs, originals, stored.findings)


def continue_sequence(
    config: Config, *, dry_run: bool = False, clock: Clock | None = None, plugins: Registry | None = None
) -> SequenceResult:
    """Take the other events for repeats of the billed ones. Only those under new GTCs will go into MEFs."""
    root, clock, joined = stream_path(config), clock or Clock(), GtcSet()
    with (
        _examined(config, dry_run, plugins, clock) as reset,
        closing(Writer(config, layouts_of(config, plugins), None, plugins)) as writer,
    ):
        known = reset.listing.known()
        # With no side tree there is nothing to store, and the tree may be an engine's.
        if reset.aside and not dry_run:
            disk.make_folder(root / CURRENT)
            known = writer.resume()
        for source in (each for tree in reset.aside for each in tree):
            lacking = known.missing(source.file.gtcs)
            for run in _read(config, source, list(known), plugins) if lacking and not dry_run else ():
                writer.store(run, clock.monotonic())
            for gtcs in lacking:
                known.add(gtcs)
                joined.add(gtcs)
        if dry_run:
            return SequenceResult(tuple(joined), None, ())
        writer.finish()
        if reset.handover:
            keys = (file_key(source.file) for source in reset.judgement.verdicts)
            archived = {file_key(each.file) for each in reset.judgement.files("other") if not each.tree.root}
            accepted = tuple(sorted(archived.union(reset.handover.state.accepted)))
            reset.handover.update(verdicts=dict.fromkeys((*keys, *accepted), "same"), accepted=accepted)
        originals = _originals(root) if reset.aside else None
        _conclude(reset, root, originals)
    return SequenceResult(tuple(joined), originals, tuple(writer.salvage.findings))


def _require_apart(old: Config, new: Config, file: Path) -> None:
    if new.engine is None or new.engine == old.engine:
        raise ConfigError(
            f'{file}: needs an engine name of its own; set one at its top, as in engine = "east-2"'
        )
    if new.stream.path is None:
        raise ConfigError(f"{file}: needs a tree of its own; set path under [stream]")
    taken = set(_places(old).values())
    if shared := [setting for setting, place in _places(new).items() if place in taken]:
        raise ConfigError(f"{file}: shares {', '.join(shared)} with the old sequence; give each a new folder")


def _places(config: Config) -> dict[str, str]:
    given = {
        "stream.path": config.stream.path,
        "stream.archive": config.stream.archive,
        "spool.path": config.spool.path,
        "state": config.state,
        **{f"stream.fill_from[{at}]": url for at, url in enumerate(config.stream.fill_from)},
        **{f"targets.{name}.url": target.url for name, target in config.targets.items()},
    }
    urls = {key: locate(os.fspath(place), folder=config.folder).url for key, place in given.items() if place}
    return {key: os.path.realpath(url) if os.path.isabs(url) else url for key, url in urls.items()}


@contextmanager
def _examined(config: Config, dry_run: bool, plugins: Registry | None, clock: Clock) -> Iterator[_Reset]:
    """All files with their verdicts, while no other command can change them."""
    own, root = own_tree(config, plugins), stream_path(config)
    with disk.disk_errors(root), ExitStack() as stack:
        if not dry_run:
            stack.enter_context(write_lock(root))
            stack.enter_context(command_lock(root, "archive", BUSY))
        generates = config.generate.enabled and config.spool.path
        handover = stack.enter_context(open_handover(config, clock, dry_run)) if generates else None
        trees = stack.enter_context(other_trees(config, None, plugins, clock, fill_from=False))
        listing, aside, side = own.list(), [], side_config(config)
        local = sources_in(own, listing)
        archived = [source for tree in trees for source in sources_in(tree, tree.list())]
        while stream_path(side).is_dir():
            tree = own_tree(side, plugins)
            aside.append(sources_in(tree, tree.list()))
            side = side_config(side)
        for source in (each for files in (local, *aside) for each in files):
            if source.file.state == "writing":
                raise StateError(
                    f"{source}: is open; stop its writer, or run `mefpub stream write < /dev/null`"
                )
        state = handover.state if handover else Consumption()
        # These are read again, to learn where they begin to differ.
        kept = {key: verdict for key, verdict in state.verdicts.items() if verdict != "other"}
        sources = [*local, *without_copies(local, archived)]
        judgement = judge(config, replace(state, verdicts=kept), sources, plugins, clock)
        if judgement.failures:
            raise judgement.failures[0]
        judgement.verdicts |= {s: "other" for s in sources if state.verdicts.get(file_key(s.file)) == "other"}
        yield _Reset(handover, listing, local, archived, judgement, aside)


def _new_files(reset: _Reset, first: int | None) -> tuple[list[Source], int]:
    """The new sequence's files in the tree and the archive, and the GTC from which they count."""
    judgement, consumed = reset.judgement, reset.handover.state.consumed if reset.handover else ()
    others, same = judgement.files("other"), set(judgement.files("same"))
    if not others and (reset.aside or not judgement.shortfall(reset.listing, consumed)):
        return [], first or 0
    if first is None:
        _require_clean_start(reset)
    differing = GtcSet(source.file.gtcs for source in others)
    rest = [source for source in reset.local if source not in same and source not in others]
    is_mixed = any(source in same for source in reset.local) or any(
        touches(differing, source.file.gtcs) for source in rest
    )
    if is_mixed:
        # The tree still has old files, and those that tell nothing themselves go by their age.
        began = min((source.file.mtime for source in others if source.tree.root), default=float("inf"))
        rest = [source for source in rest if source.file.mtime >= began]
    files = [source for source in (*others, *rest) if source.file.gtcs.max_gtc >= (first or 0)]
    copied = {source.file.name for source in files if source.file.state == "archived"}
    copies = (source for source in reset.archived if source.file.name in copied and source not in files)
    return [*files, *copies], first or 0


def _require_clean_start(reset: _Reset) -> None:
    """An engine that went back to a checkpoint keeps the billed events before it, and only it knows where."""
    judgement = reset.judgement
    differing = sorted(gtcs for found in judgement.differences for gtcs in found.other)
    differing = differing or sorted(source.file.gtcs for source in judgement.files("other"))
    if not differing:
        return
    start = differing[0]
    is_amid = any(
        source.tree.root and source.file.gtcs.max_gtc < start.min_gtc for source in judgement.files("same")
    ) or any(gtcs.min_gtc <= start.max_gtc for found in judgement.differences for gtcs in found.same)
    if is_amid:
        raise ConfigError(
            f"the tree begins with the billed events, and has others by the GTCs {start}; find the first GTC "
            "that the engine gave out again, and run this command with that as --from"
        )


def _runs(config: Config, sources: Sequence[Source], first: int, plugins: Registry | None) -> Iterator[Run]:
    for source in sources:
        yield from _read(config, source, [GtcRange(0, first - 1)] if first else [], plugins)


def _read(config: Config, source: Source, skip: list[GtcRange], plugins: Registry | None) -> Iterator[Run]:
    left = sum(gtcs.width for gtcs in GtcSet(skip).missing(source.file.gtcs))
    with Reader(layouts_of(config, plugins)) as reader:
        for run in reader.read([source], skip):
            left -= len(run)
            yield run
    if reader.failures:
        raise reader.failures[0]
    if left:
        raise DamagedFileError(f"{source}: cannot be read whole; move it out of its tree, and run this again")


def _originals(root: Path) -> Path:
    folder = own_folder(root) / f"originals-{unique()}"
    disk.make_folder(folder)
    return folder


def _take_out(source: Source, root: Path, originals: Path) -> None:
    """A file may hold old events too, so it is moved and not deleted."""
    target, path = source.tree.target, source.file.path
    place = originals / ("tree" if source.tree.root else "archive") / path
    disk.make_folder(place.parent)
    if source.tree.root:
        with names_lock(root):
            disk.rename(root / path, place)
    elif stream := source.tree.open(source.file):
        with stream, place.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            os.fsync(copy.fileno())
        disk.sync_folder(place.parent)
        target.remove([path])
    folder = os.path.dirname(path)
    if StreamName.parse(folder, folder=True) and not target.files(folder):
        target.remove_folder(folder)


def _conclude(reset: _Reset, root: Path, originals: Path | None) -> None:
    if originals:
        with suppress(FileNotFoundError):
            disk.rename(side_tree(root), originals / "new-sequence")
    if reset.handover:
        reset.handover.update(findings=())
