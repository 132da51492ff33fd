"""One pass on one target: take the lease, settle the past, do the work, reconcile, let go."""

import os
import shlex
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Self
from zoneinfo import ZoneInfo

from mefpub.backend import TransientError
from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError, TargetError
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import standing_findings
from mefpub.ledger.rows import Standing, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.books import Books
from mefpub.publish.consumer import has_gone
from mefpub.publish.full_target import remove_staged, require_expired
from mefpub.publish.resolve import check_unconfirmed, settle
from mefpub.publish.resync import occasion, resync
from mefpub.report.purge import is_expired
from mefpub.report.reconcile import orphan_findings
from mefpub.report.tally import Tally, TargetResult
from mefpub.storage.attempts import give_back, with_attempts
from mefpub.storage.journal import Journal, last_mark, read_journal
from mefpub.storage.layout import unique
from mefpub.storage.lease import Lease, choose_zone
from mefpub.storage.lease_record import FoundLease, read_lease, require_engine
from mefpub.storage.risks import risk_findings
from mefpub.storage.small_files import WriteRefusedError
from mefpub.storage.target import Target

# A pass that changed nothing is noted in the ledger no more often than this, since each note syncs.
_NOTE_EVERY = 20.0


class Publisher:
    """Runs passes on one target with its ledger. With `stay`, it keeps the lease until `release`."""

    def __init__(
        self, target: Target, state: StateFolder, *, stay: bool = False, config: Config | None = None
    ) -> None:
        """Without a `config` it has no spool and no engine, and may only report and purge."""
        self.target = target
        self.state = state
        self._config = config
        self._stay = stay
        self._lease = Lease(target)
        self._journal = Journal(self._lease)
        self._holding = False
        self._clean = False
        """Nothing of an earlier pass or holder can be left on the target."""

    @classmethod
    def of(cls, config: Config, target: Target, *, stay: bool = False) -> Self:
        return cls(target, StateFolder.of(config), stay=stay, config=config)

    def observe(self) -> None:
        """Learn which target this is without taking it, so that an empty mount point never passes for it."""
        file = self.state.ledger(self.target)
        with self.state.turn(self.target), ledger_errors(file), closing(Ledger(file)) as ledger:
            if ledger.standing.target_id is None:
                _remember_target(ledger, read_lease(self.target))

    def run(
        self,
        work: Callable[[Books], None] | None = None,
        *,
        full: bool = False,
        purge: bool = True,
        rezone: bool = False,
        adopt: bool = False,
    ) -> TargetResult:
        """One pass. `work` may be started again after a failure. What goes wrong is in the result.

        `full` reconciles before the work, reading every meta file and report afresh. `adopt` accepts a
        target that is not the one that the ledger knows.
        """
        tally = Tally(self.target)
        file = self.state.ledger(self.target)

        def attempt(ledger: Ledger) -> None:
            self._take_lease(ledger, rezone=rezone, adopt=adopt)
            with self._lease.kept_alive():
                books = Books(self._lease, ledger, tally, self._journal)
                self._work(books, work, full=full, purge=purge, adopt=adopt)

        try:
            with self.state.turn(self.target), ledger_errors(file), closing(Ledger(file)) as ledger:
                try:
                    with ledger_errors(file):
                        with_attempts(self.target, lambda: attempt(ledger), lambda: tally.published)
                    result = tally.result()
                except MefpubError as error:
                    result = tally.result(error)
                self._finish(ledger, result)
        except MefpubError as error:
            result = tally.result(error)
        if not self._stay:
            # A publisher that stays would say it on every pass. Its caller has the skew in the result.
            tally.warn_of_skew()
        self.target.plugins.announce(result.findings)
        return result

    def release(self) -> None:
        """Give up a lease that `stay` kept."""
        if self._holding:
            with suppress(MefpubError), self.state.turn(self.target):
                self._release()

    def _release(self) -> None:
        self._holding = False
        give_back(self._lease, unfinished=not self._clean)

    def _finish(self, ledger: Ledger, result: TargetResult) -> None:
        if isinstance(result.error, BusyError):
            self._holding = False
        # A target that cannot be reached would only make us wait through the same timeouts again.
        if self._holding and not self._stay and self.target.is_connected:
            self._release()
        standing, now = ledger.standing, self.target.clock.time()
        error = str(result.error) if result.error else None
        is_stale = not error and not 0 <= now - (standing.last_success or 0) < _NOTE_EVERY
        if is_stale or error != standing.last_error:
            success = standing.last_success if error else now
            skew = standing.skew if result.skew is None else result.skew
            ledger.save_standing(replace(standing, last_success=success, last_error=error, skew=skew))
        ledger.reserve_room()

    def _take_lease(self, ledger: Ledger, *, rezone: bool, adopt: bool) -> None:
        target, lease, journal = self.target, self._lease, self._journal
        was_clean, self._clean = self._clean and not lease.needs_fence, False
        found = read_lease(target)
        record = found.record if found else None
        zone = choose_zone(target, record, rezone=rezone)
        is_unchanged = lease.is_ours(found) and last_mark(record, journal.found) == ledger.standing.mark
        if self._holding and was_clean and is_unchanged and not rezone:
            lease.keep()
            self._clean = True
            return
        self._holding = False
        if not adopt:
            require_known(target, ledger, ledger.standing, found)
        if self._config:
            require_engine(target, record, self._config.engine)
        _remember_target(ledger, found)
        target.treat_as_drained(bool(record and record.drained and not adopt))
        has_journal = target.settings.drained or (record and record.drained)
        journal.found = read_journal(target, record) if has_journal else None
        try:
            self._take_from(ledger, found, zone, adopt=adopt)
        except WriteRefusedError:
            if not (was_us := self._was_us(ledger, found)):
                require_expired(target, found)
            if not remove_staged(target, ledger, journal.record, keep_witness=was_us):
                raise
            raise TransientError("the target was full of staged files") from None
        self._holding = True
        if not target.settings.drained:
            journal.found = None
        lacks_journal = target.settings.drained and journal.record is None
        self._clean = not (
            lease.record.unfinished or lease.needs_fence or ledger.standing.needs_rebuild or lacks_journal
        )
        self._update_standing(ledger, adopt=adopt)

    def _was_us(self, ledger: Ledger, found: FoundLease | None) -> bool:
        """Whoever used this ledger before us has let go of the local lock, and so has ended."""
        record, standing = found.record if found else None, ledger.standing
        if not (record and record.holder and record.holder.has_ledger and record.ledger):
            return False
        is_current = standing.continues(last_mark(record, self._journal.found))
        return record.ledger.id == standing.id and (is_current or record.holder.host == os.uname().nodename)

    def _take_from(self, ledger: Ledger, found: FoundLease | None, zone: ZoneInfo, *, adopt: bool) -> None:
        if not self._was_us(ledger, found):
            self._lease.require_free(found)
        mark, standing = last_mark(found.record if found else None, self._journal.found), ledger.standing
        if not standing.continues(mark):
            # Saved first: once the lease names this ledger, nothing else shows that it is behind.
            counter = max(standing.counter, mark.counter if mark else 0)
            ledger.save_standing(
                replace(standing, counter=counter, token=unique(), previous_token=None, needs_rebuild=True)
            )
        elif mark and mark != standing.mark:
            check_unconfirmed(self.target, ledger, mark, self._journal.record)
        self._journal.remove_if_outdated()
        self._lease.take(
            found,
            zone,
            ledger.standing.mark,
            target_id=None if adopt else standing.target_id,
            engine=self._config.engine if self._config else None,
            adopt=adopt,
        )

    def _update_standing(self, ledger: Ledger, *, adopt: bool) -> None:
        ledger.supply_evidence(drained=self.target.settings.drained)
        before = ledger.standing
        standing = replace(before, target_id=self._lease.record.target_id)
        if adopt:
            now = self.target.clock.time()
            standing = replace(standing, has_undeclared_consumer=False, watched_since=now, last_mef=None)
        if standing != before:
            ledger.save_standing(standing)

    def _work(
        self, books: Books, work: Callable[[Books], None] | None, *, full: bool, purge: bool, adopt: bool
    ) -> None:
        target, ledger, tally, lease = self.target, books.ledger, books.tally, self._lease
        spool = self._config.spool.path if self._config else None
        reconcile = partial(resync, books, self.state.survey(target), spool, purge=purge, adopt=adopt)
        was_clean, self._clean = self._clean, False
        tally.skew = lease.reading.skew
        surveyed = full or not was_clean
        if surveyed:
            reconcile(afresh=full)
        else:
            settle(books, list(ledger.unreported(State.COMMITTING)))
            books.report()
        last_mef = ledger.standing.last_mef
        if work:
            work(books)
        calendar, settings, standing = lease.calendar, target.settings, ledger.standing
        age = target.clock.time() - standing.reconciled_at
        is_due = not surveyed and (
            not 0 <= age < settings.reconcile_every or has_gone(books, last_mef, may_ask=not self._stay)
        )
        wrote_expired = purge and any(is_expired(meta, calendar.now, settings) for meta in tally.meta_files)
        if is_due or wrote_expired or standing.reconciled_for != occasion(calendar):
            reconcile(afresh=False)
            surveyed = True
        if surveyed:
            tally.add_findings(orphan_findings(target.name, (r.name for r in ledger.unreported(State.FOUND))))
        tally.add_findings(standing_findings(target, ledger.standing))
        if work:
            tally.add_findings(risk_findings(target))
        tally.skew = lease.reading.skew
        self._clean = True


def _remember_target(ledger: Ledger, found: FoundLease | None) -> None:
    if found and found.record and ledger.standing.target_id is None:
        ledger.save_standing(replace(ledger.standing, target_id=found.record.target_id))


def require_known(target: Target, ledger: Ledger, standing: Standing, found: FoundLease | None) -> None:
    """Stop at an empty mount point, or at another target in this one's place."""
    if standing.target_id is None or (
        found and (not found.record or found.record.target_id == standing.target_id)
    ):
        return
    # Any engine's target has reports of the same names, so those only vouch for one without a lease.
    report = None if found else ledger.last_report()
    landmarks = [name for name in (standing.last_meta, report, report and f"cmr{report[3:]}") if name]
    if any(target.stat(landmarks)):
        return
    target.files(prefixes=(target.own.stem,))
    raise TargetError(
        f"{target.name}: this is not the target that was here before: its lease and files are gone. "
        "Is it mounted? If it was emptied or replaced on purpose, "
        f"run `mefpub report --adopt {shlex.quote(target.name)}`"
    )
