"""Takes the batches of a pass through `batch.py`: again after a failure, and two at a time where it may."""

from collections.abc import Sequence
from functools import partial

from mefpub.publish import batch
from mefpub.publish.outgoing import commit_files
from mefpub.publish.overlaps import cut_at_overlaps
from mefpub.publish.ready import Ready
from mefpub.publish.select import Selector
from mefpub.publish.session import Session
from mefpub.publish.side_commit import SideConnection, may_prepare_early
from mefpub.publish.stage import Stager
from mefpub.spool.folder import SpoolFile


class Sender:
    def __init__(self, session: Session, selector: Selector, stager: Stager) -> None:
        self._session, self._stager = session, stager
        self._prepare = partial(batch.prepare, session, selector, stager)
        self._side = SideConnection(session.target)
        self._next: batch.Prepared | None = None

    @property
    def has_prepared(self) -> bool:
        """The following batch is recorded as committing, and must be delivered next."""
        return self._next is not None

    def deliver(self, files: Sequence[SpoolFile], following: Sequence[SpoolFile]) -> None:
        """Deliver and report what can be. The rest ends as a finding or a failure in the summary."""
        target = self._session.target
        if not may_prepare_early(target, files, following):
            following = ()
        for part in cut_at_overlaps(target, files):
            self._deliver(part, following)

    def cancel(self) -> None:
        """Only this process knows that nothing of the prepared batch was sent."""
        prepared, self._next = self._next, None
        if prepared:
            self._session.ledger.save([each.record.put_back() for each in prepared.window])

    def close(self) -> None:
        self._side.close()

    def _deliver(self, files: Sequence[SpoolFile], following: Sequence[SpoolFile]) -> None:
        session = self._session
        summary, budget = session.summary, session.target.connection.budget()
        early, self._next = self._next, None
        commit = partial(self._commit_aside, following) if early or following else self._commit
        while files:
            before = summary.published
            prepared = early or self._prepare(files)
            batch.send(session, self._stager, prepared, commit)
            early, commit, unsent = None, self._commit, prepared.unsent
            causes = unsent.refused | unsent.transient
            # What was delivered may have been taken by now, and have made room.
            again = causes if summary.published > before else unsent.transient
            if len(again) < len(files):
                budget.reset()
            files = [file for file in files if file.name in again]
            if files and not budget.retry(again[files[0].name]):
                files = []
            retried = {file.name for file in files}
            summary.failures.update((name, str(why)) for name, why in causes.items() if name not in retried)
        if not self._next:
            batch.report(session)

    def _commit(self, window: Sequence[Ready]) -> batch.Failed:
        answers = commit_files(self._session.target, [each.staged for each in window])
        return batch.record_answers(self._session, window, answers)

    def _commit_aside(self, following: Sequence[SpoolFile], window: Sequence[Ready]) -> batch.Failed:
        """Meanwhile report the batch before, and prepare the following. The window is a whole batch."""
        session = self._session
        wait = self._side.start_commit([each.staged for each in window])
        try:
            batch.report(session)
            self._next = self._prepare(following) if following else None
        except Exception:
            # Not on an interrupt, which must end the process at once.
            batch.record_answers(session, window, wait())
            raise
        return batch.record_answers(session, window, wait())
