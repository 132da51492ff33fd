"""`stream write`: transactions into event files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.resets import side_finding, side_store, side_tree
from mefpub.registry.plugins import Registry
from mefpub.stream.parser import InputParser
from mefpub.stream.repeats import Repeats
from mefpub.stream.sorter import Sorter
from mefpub.stream.writer import DryRunWriter, OnStored, Writer
from mefpub.system.clock import Clock
from mefpub.tree.locks import own_folder
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.runs import is_run
from mefpub.tree.store import EventStore, open_store

log = logging.getLogger(__name__)

ENDED = "ended"
"""In a tree's own folder, this file names the configuration of the sequence that follows."""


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
    on_stored: OnStored | None = None,
    stop: Callable[[], bool] = lambda: False,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> WriteResult:
    """Store the JSON Lines of `source` in the tree, until they end or `stop` returns true.

    `on_stored` is told first of what the tree already knows, so that a sender can see where to go on,
    and then of each range once it is on the disk.
    """
    with (
        open_store(config, plugins, clock, dry_run=dry_run) as store,
        closing(InputParser(None if dry_run else own_folder(store.root), "stream write <")) as parser,
    ):
        stored = write_batches(store, parser.batches(source, stop), None if dry_run else on_stored)
    findings = (*stored.findings, *parser.findings)
    store.announce(findings)
    return replace(stored, rejected=parser.rejected, rejected_file=parser.rejected_file, findings=findings)


def write_batches(
    store: EventStore, batches: Iterable[Sequence[Transaction]], on_stored: OnStored | None = None
) -> WriteResult:
    root = store.root
    # An unknown layout is an error before any folder is made.
    layouts_of(store.config, store.plugins)
    if (ended := own_folder(root) / ENDED).exists():
        raise ConfigError(f"{root}: its GTC sequence has ended; write with `-c {ended.read_text().strip()}`")
    with store.lock("write"), closing(_Sequence(store, on_stored)) as first:
        if on_stored:
            for gtcs in first.chain()[-1].sorter.known:
                on_stored(gtcs)
        for batch in batches:
            first.push(batch)
        parts = first.chain()
        for part in parts:
            part.finish()
    if uncompared := sum(part.uncompared for part in parts):
        log.warning("%d transactions were skipped without comparing, since the tree's are gone", uncompared)
    stored = [gtcs for part in parts for gtcs in part.writer.stored]
    damaged = [finding for part in parts for finding in part.writer.findings]
    return WriteResult(
        stored=sum(gtcs.width for gtcs in stored),
        skipped=sum(part.skipped + part.sorter.skipped for part in parts),
        rejected=0,
        gtcs=tuple(GtcSet(stored)),
        files=sum(part.writer.files for part in parts),
        sealed=tuple(name for part in parts for name in part.writer.sealed),
        rejected_file=None,
        findings=(*([side_finding(root)] if first.next else []), *damaged, *first.repeats.findings),
        corrected=tuple(first.repeats.corrected),
    )


class _Sequence:
    """The input's way into one tree. From the first other event under a known GTC on, it goes to `next`."""

    def __init__(self, store: EventStore, on_stored: OnStored | None) -> None:
        self._store, self._on_stored = store, on_stored
        self.writer = DryRunWriter(store) if store.dry_run else Writer(store, on_stored)
        self.repeats = Repeats(store)
        settings = store.config.stream
        self.sorter = Sorter(self.writer.resume(), settings.reorder_window, settings.reorder_wait)
        self.skipped = self.uncompared = 0
        self.next = _Sequence(side_store(store), on_stored) if side_tree(store.root).is_dir() else None

    def chain(self) -> list["_Sequence"]:
        return [self, *(self.next.chain() if self.next else ())]

    def push(self, batch: Sequence[Transaction]) -> None:
        if not self.next and (not batch or (batch[0].gtc > self.sorter.highest and is_run(batch))):
            self._write(batch)
            return
        for part in _without_repeats(batch):
            self._route(part)

    def finish(self) -> None:
        for run in self.sorter.drain():
            self.writer.write(run, self._store.clock.monotonic())
        self.writer.finish()

    def close(self) -> None:
        for part in self.chain():
            part.repeats.close()
            part.writer.close()

    def _route(self, batch: Sequence[Transaction]) -> None:
        known = [each for each in batch if self.sorter.knows(each.gtc)]
        if known:
            self.writer.sync()
        same = self.repeats.compare(known)
        if not self.next:
            different = [each for each in known if same.get(each.gtc) is False]
            same |= dict.fromkeys(self.repeats.correct(different), True)
        for each in batch:
            if waiting := self.sorter.waiting.get(each.gtc):
                same[each.gtc] = waiting.events == each.events
        if not self.next:
            at = next((at for at, each in enumerate(batch) if same.get(each.gtc) is False), len(batch))
            self.uncompared += sum(self.sorter.knows(e.gtc) and e.gtc not in same for e in batch[:at])
            self._write(batch[:at])
            if not (batch := batch[at:]):
                return
            self.finish()
            self.next = _Sequence(side_store(self._store), self._on_stored)
            finding = side_finding(self._store.root)
            log.warning("GTC %d has other events than the tree's: %s", batch[0].gtc, finding)
        # A sender may repeat the old sequence too, and its events must not be billed again.
        new = [each for each in batch if not (each.events and same.get(each.gtc))]
        self.skipped += len(batch) - len(new)
        self.next.push(new)

    def _write(self, batch: Sequence[Transaction]) -> None:
        now = self._store.clock.monotonic()
        waited = self.sorter.longest_wait(now)
        for run in self.sorter.push(batch, now):
            self.writer.write(run, now, waited)
        self.writer.tick(now)
        if not batch:
            # The input is idle, so nothing is gained by waiting.
            self.writer.sync()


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
