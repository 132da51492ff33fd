"""Puts transactions that come slightly out of order back into runs. It does no I/O."""

from collections.abc import Iterator, Sequence

from mefpub.backend import Transaction
from mefpub.formats.ranges import GtcSet
from mefpub.tree.runs import (
    Run,
    gtcs_of,
    highest,
    is_run,
    only,
    touches,
)

_MAX_WAITING_TEXT = 16 * 1024 * 1024


class Sorter:
    """A transaction is let out once the GTC before it is `known`, or when it has waited long enough.

    At most `window` transactions wait, each for at most `wait` seconds. Known ones are skipped.
    """

    def __init__(self, known: GtcSet, window: int, wait: float) -> None:
        self.known = known
        self.highest = highest(known)
        """Of the known and the waiting GTCs."""
        self.skipped = 0
        self._window = window
        self._wait = wait
        self.waiting: dict[int, Transaction] = {}
        self._text = 0
        # The first GTC of each waiting run, and since when any of the run has waited.
        self._heads: dict[int, float] = {}

    def push(self, batch: Sequence[Transaction], now: float) -> Iterator[Run]:
        if batch and not self.waiting and self.knows(batch[0].gtc - 1) and is_run(batch):
            gtcs = gtcs_of(batch)
            if not touches(self.known, gtcs):
                self.known.add(gtcs)
                self.highest = max(self.highest, gtcs.max_gtc)
                yield batch
                return
        for transaction in batch:
            self._enqueue(transaction, now)
        overdue = max((gtc for gtc, since in self._heads.items() if now - since >= self._wait), default=-1)
        for head in sorted(self._heads):
            is_full = len(self.waiting) > self._window or self._text > _MAX_WAITING_TEXT
            if is_full or head <= overdue or self.knows(head - 1):
                yield self._release(head)

    def longest_wait(self, now: float) -> float:
        return now - min(self._heads.values(), default=now)

    def drain(self) -> Iterator[Run]:
        return map(self._release, sorted(self._heads))

    def knows(self, gtc: int) -> bool:
        return self.known.covers(only(gtc))

    def _enqueue(self, transaction: Transaction, now: float) -> None:
        gtc = transaction.gtc
        if gtc in self.waiting or self.knows(gtc):
            self.skipped += 1
            return
        self.waiting[gtc] = transaction
        self.highest = max(self.highest, gtc)
        self._text += _weight(transaction)
        since = self._heads.pop(gtc + 1, now)
        if gtc - 1 not in self.waiting:
            self._heads[gtc] = since

    def _release(self, head: int) -> Run:
        del self._heads[head]
        run: list[Transaction] = []
        while transaction := self.waiting.pop(head + len(run), None):
            run.append(transaction)
        self._text -= sum(map(_weight, run))
        self.known.add(gtcs_of(run))
        return run


def _weight(transaction: Transaction) -> int:
    # An event costs memory even when it is empty.
    return sum(map(len, transaction.events)) + 50 * len(transaction.events)
