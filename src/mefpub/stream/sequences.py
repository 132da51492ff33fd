"""`stream new-sequence` and `stream same-sequence`: the two ways to end a GTC reset."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from mefpub.config.load import load_config
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import StreamName
from mefpub.generate.consumption import Consumption, file_key
from mefpub.generate.handover import Handover, open_handover
from mefpub.generate.resets import Judgement, judge, side_store, side_tree, without_copies
from mefpub.storage.layout import unique
from mefpub.storage.location import locate
from mefpub.stream.write import ENDED, write_batches
from mefpub.stream.writer import DryRunWriter, Writer
from mefpub.system import disk
from mefpub.tree.files import EventFile, TreeListing, gtcs_in
from mefpub.tree.locks import names_lock, own_folder
from mefpub.tree.runs import (
    Run,
    touches,
)
from mefpub.tree.store import EventStore, open_store, stream_path


@dataclass(frozen=True)
class SequenceResult:
    gtcs: tuple[GtcRange, ...]
    """The GTCs that went to the new tree, or that joined the old one."""
    originals: Path | None
    """The folder with the files that left the tree and the archive."""
    findings: tuple[Finding, ...]


class _Reset(NamedTuple):
    handover: Handover | None
    listing: TreeListing
    archived: list[EventFile]
    judgement: Judgement
    aside: list[EventFile]
    """The files of the side tree, and of its own side tree after a second reset."""
    has_side_tree: bool


def begin_sequence(
    config: Config, next_file: Path, *, first: int | None = None, dry_run: bool = False
) -> SequenceResult:
    """Move the events that were kept at a GTC reset to the tree that `next_file` configures.

    `first` is the new sequence's first GTC, where it begins amid the old one. An interrupted run can be
    repeated, since the new tree skips what it has.
    """
    following, root = load_config(next_file), stream_path(config)
    if len(following.engines) > 1:
        raise ConfigError(f"{next_file}: has several engines; keep only the new sequence's in this copy")
    [following] = following.each_engine()
    _require_apart(config, following, next_file)
    with open_store(config, dry_run=dry_run) as store, _examined(store) as reset:
        files = _new_files(reset, first)
        if not (files or reset.has_side_tree):
            raise ConfigError(f"{root}: has no GTC reset; a new sequence just needs `-c {next_file}`")
        local = [file for file in files if file.is_local]
        distinct = [*local, *without_copies(local, [file for file in files if not file.is_local])]
        distinct.sort(key=lambda file: file.gtcs)
        earlier = [GtcRange(0, first - 1)] if first else []
        runs = (run for file in (*distinct, *reset.aside) for run in _read(store, file, earlier))
        stored = write_batches(replace(store, config=following), runs)
        if dry_run:
            return SequenceResult(stored.gtcs, None, stored.findings)
        disk.replace_file(own_folder(root) / ENDED, os.fsencode(next_file.absolute()) + b"\n")
        originals = _originals(root)
        # The files that show the reset go last, so that generate never takes the others for old ones.
        others = set(reset.judgement.files("other"))
        for file in sorted(files, key=lambda file: (file in others, file.is_local, -file.gtcs.min_gtc)):
            _take_out(file, root, originals)
        _conclude(reset, root, originals)
    return SequenceResult(stored.gtcs, originals, stored.findings)


def continue_sequence(config: Config, *, dry_run: bool = False) -> SequenceResult:
    """Take the other events for repeats of the billed ones. Only those under new GTCs will go into MEFs."""
    with open_store(config, dry_run=dry_run) as store, _examined(store) as reset:
        with closing(DryRunWriter(store) if dry_run else Writer(store)) as writer:
            # With no side tree there is nothing to store, and the tree may be an engine's.
            known = writer.resume() if reset.has_side_tree else GtcSet()
            for file in reset.aside:
                for run in () if known.covers(file.gtcs) else _read(store, file, list(known)):
                    writer.write(run, store.clock.monotonic())
                known.add(file.gtcs)
            writer.finish()
        if dry_run:
            return SequenceResult(tuple(writer.stored), None, ())
        if reset.handover:
            keys = map(file_key, reset.judgement.verdicts)
            archived = {file_key(file) for file in reset.judgement.files("other") if not file.is_local}
            accepted = tuple(sorted(archived.union(reset.handover.state.accepted)))
            reset.handover.update(verdicts=dict.fromkeys((*keys, *accepted), "same"), accepted=accepted)
        originals = _originals(store.root) if reset.has_side_tree else None
        _conclude(reset, store.root, originals)
    return SequenceResult(tuple(writer.stored), originals, tuple(writer.findings))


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
def _examined(store: EventStore) -> Iterator[_Reset]:
    """All files with their verdicts, while no other command can change them."""
    own, generates = store.require_own(), store.config.generate.enabled and store.config.spool.path
    with (
        store.lock("write"),
        store.lock("archive"),
        open_handover(store) if generates else nullcontext() as handover,
    ):
        listing, side, aside = own.list(), store, []
        archived = [file for tree in store.archives for file in tree.list().files]
        while (side := side_store(side)).root.is_dir():
            aside += side.own.list().files
        for file in (*listing.files, *aside):
            if file.state == "writing":
                raise StateError(
                    f"{file}: is open; stop its writer, or run `mefpub stream write < /dev/null`"
                )
        state = handover.state if handover else Consumption()
        # These are read again, to learn where they begin to differ.
        kept = {key: verdict for key, verdict in state.verdicts.items() if verdict != "other"}
        files = [*listing.files, *without_copies(listing.files, archived)]
        judgement = judge(store, structs.replace(state, verdicts=kept), files)
        if judgement.failures:
            raise judgement.failures[0]
        judgement.verdicts |= {s: "other" for s in files if state.verdicts.get(file_key(s)) == "other"}
        yield _Reset(handover, listing, archived, judgement, aside, side_tree(store.root).is_dir())


def _new_files(reset: _Reset, first: int | None) -> list[EventFile]:
    """The new sequence's files in the tree and the archive."""
    judgement, consumed = reset.judgement, reset.handover.state.consumed if reset.handover else ()
    others, same = judgement.files("other"), set(judgement.files("same"))
    if not others and (reset.has_side_tree or not judgement.shortfall(reset.listing, consumed)):
        return []
    if first is None:
        _require_clean_start(reset)
    differing, local = gtcs_in(others), reset.listing.files
    rest = [file for file in local if file not in same and file not in others]
    if same.intersection(local) or any(touches(differing, file.gtcs) for file in rest):
        # The tree still has old files, and those that tell nothing themselves go by their age.
        began = min((file.mtime for file in others if file.is_local), default=float("inf"))
        rest = [file for file in rest if file.mtime >= began]
    files = [file for file in (*others, *rest) if file.gtcs.max_gtc >= (first or 0)]
    copied = {file.name for file in files if file.state == "archived"}
    copies = (file for file in reset.archived if file.name in copied and file not in files)
    return [*files, *copies]


def _require_clean_start(reset: _Reset) -> None:
    """An engine that went back to a checkpoint keeps the billed events before it, and only it knows where."""
    judgement = reset.judgement
    differing = sorted(gtcs for found in judgement.differences for gtcs in found.other)
    differing = differing or sorted(file.gtcs for file in judgement.files("other"))
    if not differing:
        return
    start = differing[0]
    is_amid = any(
        file.is_local and file.gtcs.max_gtc < start.min_gtc for file in judgement.files("same")
    ) or any(gtcs.min_gtc <= start.max_gtc for found in judgement.differences for gtcs in found.same)
    if is_amid:
        raise ConfigError(
            f"the tree begins with the billed events, and has others by the GTCs {start}; find the first GTC "
            "that the engine gave out again, and run this command with that as --from"
        )


def _read(store: EventStore, file: EventFile, skip: list[GtcRange]) -> Iterator[Run]:
    left = sum(gtcs.width for gtcs in GtcSet(skip).missing(file.gtcs))
    with store.reader() as reader:
        for run in reader.read([file], skip):
            left -= len(run)
            yield run
    if reader.failures:
        raise reader.failures[0]
    if left:
        raise DamagedFileError(f"{file}: cannot be read whole; move it out of its tree, and run this again")


def _originals(root: Path) -> Path:
    folder = own_folder(root) / f"originals-{unique()}"
    disk.make_folder(folder)
    return folder


def _take_out(file: EventFile, root: Path, originals: Path) -> None:
    """A file may have old events too, so it is moved and not deleted."""
    tree, place = file.tree, originals / ("tree" if file.is_local else "archive") / file.path
    disk.make_folder(place.parent)
    if file.is_local:
        with names_lock(root):
            disk.rename(root / file.path, place)
    elif stream := tree.open(file):
        with stream:
            disk.write_file(place, stream)
        disk.sync_folder(place.parent)
        tree.fs.rm(file.path)
    folder = os.path.dirname(file.path)
    if StreamName.parse_folder(folder) and not tree.entries(folder):
        tree.fs.rmdir(folder)


def _conclude(reset: _Reset, root: Path, originals: Path | None) -> None:
    if originals:
        with suppress(FileNotFoundError):
            disk.rename(side_tree(root), originals / "new-sequence")
    if reset.handover:
        reset.handover.update(findings=())
