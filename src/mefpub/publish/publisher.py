"""One pass on one target: take the lease, settle the past, do the work, reconcile, let go."""

import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Self

from mefpub.backend import Visibility
from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError, StateError, TargetError
from mefpub.publish import rebuilding
from mefpub.publish.books import Books
from mefpub.publish.ledger import Ledger, ledger_errors
from mefpub.publish.records import Standing, State
from mefpub.publish.settling import check_unconfirmed, settle
from mefpub.publish.state import StateFolder
from mefpub.report.purging import is_expired
from mefpub.report.reconciling import orphan_findings, purge_meta_files, reconcile
from mefpub.report.survey import Survey
from mefpub.report.sweep import survey_and_sweep
from mefpub.report.tally import Tally, TargetResult
from mefpub.target.attempts import give_back, with_attempts
from mefpub.target.connection import Target
from mefpub.target.lease import Lease, choose_zone
from mefpub.target.lease_record import FoundLease, read_lease
from mefpub.target.own_names import unique
from mefpub.target.target_time import Calendar

log = logging.getLogger(__name__)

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
                self._work(Books(self._lease, ledger, tally), work, full=full, purge=purge)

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

    def _take_lease(self, ledger: Ledger, *, rezone: bool, adopt: bool) -> None:
        lease, standing = self._lease, ledger.standing
        was_clean, self._clean = self._clean and not lease.needs_fence, False
        found = read_lease(self.target)
        record = found.record if found else None
        zone = choose_zone(self.target, record, rezone=rezone)
        mark = record.ledger if record else None
        if self._holding and was_clean and lease.is_ours(found) and mark == standing.mark and not rezone:
            lease.keep()
            self._clean = True
            return
        self._holding = False
        if not adopt:
            require_known(self.target, ledger, standing, found)
        _remember_target(ledger, found)
        standing = ledger.standing
        holder = record.holder if record else None
        # Whoever used this ledger before us has let go of the local lock, and so has ended.
        was_us = holder and mark and holder.has_ledger and mark.id == standing.id
        if not (was_us and holder and (standing.continues(mark) or holder.host == os.uname().nodename)):
            lease.require_free(found)
        if not standing.continues(mark):
            # Saved first: once the lease names this ledger, nothing else shows that it is behind.
            counter = max(standing.counter, mark.counter if mark else 0)
            standing = replace(
                standing, counter=counter, token=unique(), previous_token=None, needs_rebuild=True
            )
            ledger.save_standing(standing)
        elif mark and mark != standing.mark:
            check_unconfirmed(self.target, ledger, mark)
            standing = ledger.standing
        lease.take(found, zone, standing.mark, target_id=None if adopt else standing.target_id)
        self._holding = True
        self._clean = not (lease.record.unfinished or lease.needs_fence or standing.needs_rebuild)
        if standing.target_id != lease.record.target_id:
            ledger.save_standing(replace(standing, target_id=lease.record.target_id))

    def _work(self, books: Books, work: Callable[[Books], None] | None, *, full: bool, purge: bool) -> None:
        ledger, tally, lease = books.ledger, books.tally, self._lease
        was_clean, self._clean = self._clean, False
        tally.skew = lease.reading.skew
        surveyed = full or not was_clean
        if surveyed:
            self._reconcile(books, afresh=full, purge=purge)
        else:
            settle(books, list(ledger.unreported(State.COMMITTING)))
            books.report()
        if work:
            work(books)
        calendar, settings = lease.calendar, self.target.settings
        standing = ledger.standing
        age = self.target.clock.time() - standing.reconciled_at
        is_due = not surveyed and not 0 <= age < settings.reconcile_every
        wrote_expired = purge and any(is_expired(meta, calendar.now, settings) for meta in tally.meta_files)
        if is_due or wrote_expired or standing.reconciled_for != _occasion(calendar):
            self._reconcile(books, afresh=False, purge=purge)
            surveyed = True
        if surveyed:
            tally.add_findings(
                orphan_findings(self.target.name, (r.name for r in ledger.unreported(State.FOUND)))
            )
        tally.skew = lease.reading.skew
        self._clean = True

    def _reconcile(self, books: Books, *, afresh: bool, purge: bool) -> None:
        target, ledger, lease = self.target, books.ledger, self._lease
        drained, is_rebuild = target.settings.drained, ledger.standing.needs_rebuild
        log.info("%s: %s", target.name, "rebuilding the ledger" if is_rebuild else "reconciling")
        if is_rebuild:
            rebuilding.distrust(ledger, drained=drained)
        committing = list(ledger.unreported(State.COMMITTING))
        spared = {record.token for record in committing if record.token}
        try:
            survey = Survey(target, self.state.survey(target), afresh=afresh or is_rebuild)
        except OSError as error:
            raise StateError(f"{error.filename}: cannot be replaced: {error.strerror}") from None
        with survey:
            survey_and_sweep(lease, survey, spared=spared)
            self._abort_uploads(survey, spared)
            if is_rebuild:
                rebuilding.require_readable(survey)
            settle(books, committing, is_listed=survey.is_listed)
            survey.disregard(record.name for record in ledger.unreported(State.CONFLICT) if record.meta)
            unreported = list(ledger.unreported(State.DELIVERED))
            survey.hear(rebuilding.testimony(ledger, drained=drained))
            calendar = lease.calendar
            reports = reconcile(survey, calendar, lease, books.tally)
            with ledger.transaction():
                rebuilding.learn(ledger, survey, calendar, rebuilding=is_rebuild)
                if reports is not None:
                    ledger.save_reports(reports, all_there_are=True)
                    ledger.mark_reported(record.name for record in unreported)
                now, occasion = target.clock.time(), _occasion(calendar)
                ledger.save_standing(
                    replace(ledger.standing, needs_rebuild=False, reconciled_at=now, reconciled_for=occasion)
                )
            if reports is not None:
                books.announce((record, record.entry) for record in unreported)
                if purge:
                    purge_meta_files(survey, calendar, lease, books.tally)

    def _abort_uploads(self, survey: Survey, spared: set[str]) -> None:
        """The sweep, for a store whose staged copies are unfinished uploads that no listing shows."""
        target, backend = self.target, self.target.backend
        if not (
            target.settings.drained
            and backend.visibility is Visibility.PUT
            and backend.abilities.staged_uploads
        ):
            return
        names = [sighting.mef for sighting in survey.sightings(unpublished_only=True)]
        if stale := [upload for upload in target.staged_uploads(names) if upload.token not in spared]:
            self._lease.check()
            target.discard(stale)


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
        "Is it mounted? If it was emptied or replaced on purpose, run `mefpub report --adopt`"
    )


def _occasion(calendar: Calendar) -> str:
    return f"{calendar.today} {calendar.zone.key} {len(calendar.former_zones)} {calendar.trusted}"
