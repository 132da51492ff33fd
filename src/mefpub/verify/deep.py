"""The deep part of a verification: every MEF is read, and its count goes into the inventory."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from mefpub.config.settings import EventSettings
from mefpub.errors import TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_batches
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target
from mefpub.system.processes import cores
from mefpub.verify.checkpoint import Checkpoint, open_checkpoint
from mefpub.verify.cluster import Cluster
from mefpub.verify.digests import Digests
from mefpub.verify.inventory import Inventory
from mefpub.verify.mefs import find_mefs, name_at
from mefpub.verify.recount import Recount
from mefpub.verify.workers import on_cores

_MIB = 1024 * 1024
# Less than this is counted before a process would have started.
_FEW_FILES, _FEW_BYTES = 200, _MIB
_BATCH_FILES, _BATCH_BYTES = 256, 8 * _MIB
# A cluster's worker connects anew for each batch.
_CLUSTER_FILES, _CLUSTER_BYTES = 4096, 128 * _MIB
# Enough batches that the last one keeps the other workers waiting only briefly.
_BATCHES_EACH = 16


@dataclass
class DeepRun:
    """One pass over the inventory's MEFs. Its counts grow as it goes."""

    target: Target
    inventory: Inventory
    rule: EventSettings
    digests: Digests
    report: Callable[[Iterable[Finding]], None]
    progress: Callable[[int, int], None] | None
    recounted: int = 0
    resumed: int = 0
    events: int = 0
    encrypted: Counter[str] = field(default_factory=Counter)
    """The ciphertexts, by what each was checked by."""
    denied: int = 0
    _read: int = 0

    def run(
        self, checkpoint: str | os.PathLike[str] | None, workers: int | None, scheduler: str | None
    ) -> None:
        self._files, self._bytes = self.inventory.mef_totals()
        with ExitStack() as stack:
            kept = None
            if checkpoint is not None:
                kept = stack.enter_context(open_checkpoint(Path(checkpoint), self.target.url, self.rule))
            pending = self._pending(kept)
            if scheduler is not None:
                cluster = stack.enter_context(closing(Cluster(scheduler, self.target, self.rule)))
                answers = cluster.recount(
                    self._batches(pending, cluster.threads(), _CLUSTER_FILES, _CLUSTER_BYTES)
                )
            else:
                little = self._files <= _FEW_FILES and self._bytes <= _FEW_BYTES
                workers = max(1, min(workers or (1 if little else cores()), self._files))
                batches = self._batches(pending, workers, _BATCH_FILES, _BATCH_BYTES)
                answers = on_cores(self.target, self.rule, batches, workers)
            for counts in stack.enter_context(closing(answers)):
                self._take(counts, kept)

    def _batches(
        self, files: Iterable[FileInfo], workers: int, most: int, size: int
    ) -> Iterator[list[FileInfo]]:
        shares = workers * _BATCHES_EACH
        return in_batches(files, min(most, self._files // shares + 1), min(size, self._bytes // shares + 1))

    def _pending(self, checkpoint: Checkpoint | None) -> Iterator[FileInfo]:
        for file in self.inventory.mefs():
            outcome = checkpoint.count_of(file) if checkpoint else None
            if outcome is None:
                yield file
            else:
                self._note(file, outcome)
                self.resumed += 1

    def _note(self, file: FileInfo, outcome: int | str) -> None:
        if isinstance(outcome, str):
            self.encrypted[outcome] += 1
            return
        self.inventory.set_count(name_at(file.name), outcome)
        self.recounted += 1
        self.events += outcome

    def _take(self, counts: list[Recount], checkpoint: Checkpoint | None) -> None:
        read = [each for each in counts if each.events is not None or each.digest]
        valid: list[tuple[FileInfo, int | str]] = []
        for each, (check, finding) in zip(read, self.digests.compare(read), strict=True):
            outcome = check if each.events is None else each.events
            self._note(each.file, outcome)
            if finding:
                self.report([finding])
            else:
                valid.append((each.file, outcome))
        if checkpoint:
            checkpoint.keep(valid)
        self.report(each.finding for each in counts if each.finding)
        self.denied += sum(each.is_denied for each in counts)
        gone = [name_at(each.file.name) for each in counts if each == Recount(each.file)]
        # A worker without the target's mount finds nothing, which must not pass for a consumer's work.
        if there := find_mefs(self.target, gone):
            raise TargetError(
                f"{self.target.name}: {min(there)}: is there, but a worker cannot find it; "
                f"make {self.target.url} the same place on every worker"
            )
        for name in gone:
            self.inventory.forget_mef(name)
        self._read += len(counts)
        if self.progress:
            self.progress(self.resumed + self._read, self._files)
