"""`stream write`: transactions into event files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import CURRENT
from mefpub.generate.resets import side_finding, side_tree
from mefpub.registry.plugins import Registry, installed
from mefpub.stream.parser import Intake
from mefpub.stream.repeats import Repeats
from mefpub.stream.sorter import Sorter
from mefpub.stream.writer import Writer
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.locks import command_lock, own_folder
from mefpub.tree.reader import Run, gtcs_of, is_run
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import own_tree, stream_path

log = logging.getLogger(__name__)

ENDED = "ended"
"""In a tree's own folder, this file names the configuration of the sequence that follows."""
_BUSY = "another `mefpub stream write` is running; to fill a gap beside it, use `mefpub stream fill --log`"


@dataclass(frozen=True)
class WriteResult:
    stored: int
    """How many transactions are on the disk that were not before."""
    skipped: int
    """How many the tree already had."""
    rejected: int
    gtcs: tuple[GtcRange, ...]
    """The GTCs that were stored."""
    files: int
    sealed: tuple[str, ...]
    rejected_file: Path | None
    findings: tuple[Finding, ...]
    corrected: tuple[GtcRange, ...] = ()
    """The invalid transactions that were corrected."""


def write_stream(
    config: Config,
    source: BinaryIO,
    *,
    dry_run: bool = False,
    on_stored: Callable[[GtcRange], object] | None = None,
    stop: Callable[[], bool] = lambda: False,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> WriteResult:
    """Store the JSON Lines of `source` in the tree, until they end or `stop` returns true.

    `on_stored` is told first of what the tree already knows, so that a sender can see where to go on,
    and then of each range once it is on the disk.
    """
    root = stream_path(config)
    layouts_of(config, plugins)
    with disk.disk_errors(root), Intake(None if dry_run else own_folder(root)) as intake:
        stored = store(config, intake.batches(source, stop), plugins, clock or Clock(), dry_run, on_stored)
    findings = (*stored.findings, *intake.findings)
    if not dry_run:
        (plugins or installed()).announce(findings)
    return replace(stored, rejected=intake.rejected, rejected_file=intake.rejected_file, findings=findings)


def write_lock(root: Path) -> AbstractContextManager[None]:
    return command_lock(root, "write", _BUSY)


def side_config(config: Config) -> Config:
    stream = replace(config.stream, path=side_tree(stream_path(config)), archive=None)
    return replace(config, stream=stream, generate=replace(config.generate, enabled=False))


def store(
    config: Config,
    batches: Iterable[Sequence[Transaction]],
    plugins: Registry | None,
    clock: Clock,
    dry_run: bool = False,
    on_stored: Callable[[GtcRange], object] | None = None,
) -> WriteResult:
    root = stream_path(config)
    if (ended := own_folder(root) / ENDED).exists():
        raise ConfigError(f"{root}: its GTC sequence has ended; write with `-c {ended.read_text().strip()}`")
    with (
        nullcontext() if dry_run else write_lock(root),
        closing(_Sequence(config, plugins, clock, dry_run, on_stored)) as first,
    ):
        first.resume()
        if on_stored and not dry_run:
            *_, last = first.chain()
            for gtcs in last.sorter.known:
                on_stored(gtcs)
        for batch in batches:
            first.push(batch)
        parts = list(first.chain())
        for part in parts:
            part.finish()
    if uncompared := sum(part.uncompared for part in parts):
        log.warning("%d transactions were skipped without comparing, since the tree's are gone", uncompared)
    stored = [gtcs for part in parts for gtcs in part.stored]
    writers = [part.writer for part in parts if part.writer]
    planned = sum(-(-gtcs.width // config.stream.gtcs_per_file) for gtcs in stored)
    return WriteResult(
        stored=sum(gtcs.width for gtcs in stored),
        skipped=sum(part.skipped + part.sorter.skipped for part in parts),
        rejected=0,
        gtcs=tuple(GtcSet(stored)),
        files=planned if dry_run else sum(writer.files for writer in writers),
        sealed=tuple(name for writer in writers for name in writer.sealed),
        rejected_file=None,
        findings=(
            *([side_finding(root)] if first.next else []),
            *(finding for writer in writers for finding in writer.salvage.findings),
            *first.repeats.findings,
        ),
        corrected=tuple(first.repeats.corrected),
    )


class _Sequence:
    """The input's way into one tree. From the first other event under a known GTC on, it goes to `next`."""

    def __init__(
        self,
        config: Config,
        plugins: Registry | None,
        clock: Clock,
        dry_run: bool,
        on_stored: Callable[[GtcRange], object] | None,
    ) -> None:
        self._config, self._plugins, self._clock, self._on_stored = config, plugins, clock, on_stored
        self._root = stream_path(config)
        if not dry_run:
            disk.make_folder(self._root / CURRENT)
            disk.make_folder(own_folder(self._root))
        self.writer = None if dry_run else Writer(config, layouts_of(config, plugins), on_stored, plugins)
        self.repeats = Repeats(config, plugins, clock, dry_run=dry_run)
        self.sorter = Sorter(GtcSet(), 0, 0)
        self.next: _Sequence | None = None
        self.stored = self.writer.stored if self.writer else GtcSet()
        self.skipped = self.uncompared = 0
        self._highest = -1

    def chain(self) -> Iterator["_Sequence"]:
        yield self
        yield from self.next.chain() if self.next else ()

    def resume(self) -> None:
        settings = self._config.stream
        if self.writer:
            self.sorter = Sorter(self.writer.resume(), settings.reorder_window, settings.reorder_wait)
        elif self._root.exists():
            self.sorter = Sorter(own_tree(self._config, self._plugins).list().known(), 0, 0)
        self._highest = max((gtcs.max_gtc for gtcs in self.sorter.known), default=-1)
        if side_tree(self._root).is_dir():
            self._divert()

    def push(self, batch: Sequence[Transaction]) -> None:
        if not self.next and (not batch or (batch[0].gtc > self._highest and is_run(batch))):
            self._take(batch)
            return
        for part in _without_repeats(batch):
            self._sort_out(part)

    def finish(self) -> None:
        self._store(self.sorter.drain(), self._clock.monotonic())
        if self.writer:
            self.writer.finish()

    def close(self) -> None:
        for part in self.chain():
            part.repeats.close()
            if part.writer:
                part.writer.close()

    def _sort_out(self, batch: Sequence[Transaction]) -> None:
        known = [each for each in batch if self.sorter.knows(each.gtc)]
        if known and self.writer:
            self.writer.sync()
        same = self.repeats.compare(known, corrects=not self.next) if known else {}
        for each in batch:
            if waiting := self.sorter.waiting(each.gtc):
                same[each.gtc] = waiting.events == each.events
        if not self.next:
            at = next((at for at, each in enumerate(batch) if same.get(each.gtc) is False), len(batch))
            self.uncompared += sum(self.sorter.knows(e.gtc) and e.gtc not in same for e in batch[:at])
            self._take(batch[:at])
            if not (batch := batch[at:]):
                return
            self._divert()
            log.warning("GTC %d has other events than the tree's: %s", batch[0].gtc, side_finding(self._root))
        assert self.next is not None
        # A sender may repeat the old sequence too, and its events must not be billed again.
        new = [each for each in batch if not (each.events and same.get(each.gtc))]
        self.skipped += len(batch) - len(new)
        self.next.push(new)

    def _take(self, batch: Sequence[Transaction]) -> None:
        now = self._clock.monotonic()
        self._highest = max([self._highest, *[each.gtc for each in batch]])
        self._store(self.sorter.push(batch, now), now)
        if self.writer:
            self.writer.tick(now, is_idle=not batch)

    def _store(self, runs: Iterable[Run], now: float) -> None:
        for run in runs:
            if self.writer:
                self.writer.store(run, now)
            else:
                self.stored.add(gtcs_of(run))

    def _divert(self) -> None:
        self.finish()
        config = side_config(self._config)
        self.next = _Sequence(config, self._plugins, self._clock, not self.writer, self._on_stored)
        self.next.resume()


def _without_repeats(batch: Sequence[Transaction]) -> Iterator[Sequence[Transaction]]:
    """The batch in parts that have no GTC twice."""
    start = 0
    seen: set[int] = set()
    for at, each in enumerate(batch):
        if each.gtc in seen:
            yield batch[start:at]
            start, seen = at, set()
        seen.add(each.gtc)
    yield batch[start:]
