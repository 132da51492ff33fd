"""One pass on one target: its lease, its ledger and its journal, kept in step."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from types import TracebackType
from typing import Self

from mefpub.backend import TransientError
from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError, TargetError
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import header_findings
from mefpub.ledger.journal import journal_of
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.ownership import Ownership, remember_target
from mefpub.publish.space import note_space
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.report.orphans import orphan_findings
from mefpub.storage.lease_record import read_lease
from mefpub.storage.target import Target
from mefpub.system.retry import RetryBudget

# A pass that changed nothing is noted in the ledger no more often than this, since each note syncs.
_NOTE_EVERY = 20.0


class Session:
    """A `MefpubError` ends the `with` block, and is then in `result`. See `publish/api.py` for its use."""

    ledger: Ledger
    result: TargetResult

    def __init__(
        self, target: Target, state: StateFolder, config: Config | None, ownership: Ownership | None = None
    ) -> None:
        """A caller that supplies the `ownership` keeps the lease afterwards, and releases it itself."""
        self.target, self.state, self.config = target, state, config
        self.spool = config.spool.path if config else None
        self.seal_key = (config.seal.key if config else None) or target.seal_key
        self.keeps_lease = ownership is not None
        self._ownership = ownership or Ownership(target, config)
        self.lease, self.journal = self._ownership.lease, self._ownership.journal
        self.pace = self._ownership.pace
        self.summary = PassSummary(target)
        self.is_adopting = self.needs_resync = self.has_reconciled = self._has_finished = False
        self.last_mef: str | None = None
        """The MEF that the pass before this one reported last."""
        self.folders: set[str] = set()
        """Those on the target that this session has made, or has seen to exist."""
        self._resources = ExitStack()
        self._file = state.ledger(target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        try:
            with ledger_errors(self._file), self._resources:
                if not isinstance(error, MefpubError | None):
                    raise error
                self.result = self.summary.result(error)
                if hasattr(self, "ledger"):
                    self._finish()
        except MefpubError as failure:
            self.result = self.summary.result(failure)
        if not self.keeps_lease:
            # The service would say it on every pass. It has the skew in the result.
            self.summary.warn_of_skew()
        self.target.plugins.announce(self.result.findings)
        return True

    def attempts(
        self, *, rezone: bool = False, adopt: bool = False
    ) -> Iterator[AbstractContextManager[None]]:
        """Each has the lease. After a write whose outcome is unknown, the next starts from a fresh look."""
        self._resources.enter_context(self.state.turn(self.target))
        self.ledger = self._resources.enter_context(closing(Ledger(self._file)))
        self.is_adopting, budget = adopt, self.target.connection.budget()
        while not self._has_finished:
            is_taken = False
            with self._retried(budget):
                self._ownership.take(self.ledger, rezone=rezone, adopt=adopt)
                is_taken = True
            if is_taken:
                yield self._attempt(budget)

    @property
    def has_forced_commits(self) -> bool:
        """The journal names a commit that no report line can show to have ended."""
        journal = self.journal.record
        return journal is not None and any(
            entry.forced for entry in (*journal.committing, *journal.awaiting_done)
        )

    def advance(self, records: Sequence[Record]) -> None:
        """Save records as a step that the target also shows, which proves that the lease is still ours.

        A backup of the ledger from before the step then no longer matches the target, and is rebuilt. So
        this comes before any MEF is made visible, and before a committing MEF's staged copy is removed.
        A drained target shows the step in its journal, and any other in its lease.
        """
        journal = self.journal.record
        header = self.ledger.header.advanced(journal.ledger if journal else self.lease.record.ledger)
        with self.ledger.transaction():
            self.ledger.save(records)
            self.ledger.save_header(header)
        if self.target.settings.drained:
            self.journal.write(journal_of(self.ledger))
        else:
            self.lease.advance(header.mark)

    def record_delivered(
        self, records: Sequence[Record], evidence: Evidence | None = Evidence.ANSWERED, *, sent: bool = True
    ) -> None:
        if not records:
            return
        now = self.target.clock.time()
        for record in records:
            record.state, record.time, record.evidence = State.DELIVERED, now, evidence
            record.token = record.note = record.atomic = None
            self.summary.has_resent |= record.forced
            if record.path == record.name:
                record.path = None
            if not (record.done or record.reported):
                # It was not staged with one: it was there already, or is older than the setting.
                record.done = self.target.layout.done_path(record.staged.name)
            if not record.done:
                record.target_time, record.witness, record.forced = None, None, False
                record.reported |= bool(record.resend)
        with self.ledger.transaction():
            self.ledger.save(records)
            self.ledger.cover(record.mef.gtcs for record in records)
        for record in records:
            self.summary.failures.pop(record.name, None)
        if sent:
            self.summary.published += len(records)
            self.summary.events += sum(record.events or 0 for record in records)
            self.summary.bytes += sum(record.size or 0 for record in records)
            self.summary.trimmed.update((each.name, each.dropped) for each in records if each.dropped)

    @contextmanager
    def _attempt(self, budget: RetryBudget) -> Iterator[None]:
        target, summary, ownership = self.target, self.summary, self._ownership
        with self._retried(budget), self.lease.kept_alive():
            self.needs_resync, ownership.is_clean = not ownership.is_clean, False
            self.has_reconciled, summary.skew = False, self.lease.reading.skew
            yield
            if self.has_reconciled:
                found = self.ledger.unreported(State.FOUND)
                summary.add_findings(orphan_findings(target.name, (record.name for record in found)))
            note_space(target, self.ledger, has_reconciled=self.has_reconciled)
            summary.add_findings(header_findings(target, self.ledger.header))
            summary.skew = self.lease.reading.skew
            ownership.is_clean = self._has_finished = True

    @contextmanager
    def _retried(self, budget: RetryBudget) -> Iterator[None]:
        before = self.summary.published
        try:
            with ledger_errors(self._file):
                yield
        except TransientError as error:
            if self.summary.published > before:
                budget.reset()
            self.target.close()
            if not budget.retry(error):
                raise TargetError(f"{self.target.name}: {error}") from error

    def _finish(self) -> None:
        result = self.result
        if isinstance(result.error, BusyError):
            self._ownership.has_lease = False
        # A target that cannot be reached would only make us wait through the same timeouts again.
        if not self.keeps_lease and self.lease.target.connection.is_open:
            self._ownership.release()
        header, now = self.ledger.header, self.target.clock.time()
        error = str(result.error) if result.error else None
        is_stale = not error and not 0 <= now - (header.last_success or 0) < _NOTE_EVERY
        if is_stale or error != header.last_error:
            success = header.last_success if error else now
            skew = header.skew if result.skew is None else result.skew
            header = replace(header, is_standby=isinstance(result.error, BusyError))
            self.ledger.save_header(replace(header, last_success=success, last_error=error, skew=skew))
        self.ledger.reserve_room()


def observe(target: Target, state: StateFolder) -> None:
    """Learn which target this is without taking it, so that an empty mount point never passes for it."""
    file = state.ledger(target)
    with state.turn(target), ledger_errors(file), closing(Ledger(file)) as ledger:
        if ledger.header.target_id is None:
            remember_target(ledger, read_lease(target))
