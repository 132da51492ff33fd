"""Polls a consumer's folder for receipts. The publish task, which has the lease, records them."""

import time
from collections.abc import Iterator
from concurrent.futures import Future

from mefpub.errors import TargetError
from mefpub.formats.wording import counted
from mefpub.receipts.folder import ReceiptFolder
from mefpub.receipts.poll import Job, Poll
from mefpub.receipts.standing import receipt_status
from mefpub.service.election import LeaseState
from mefpub.service.log import FindingLog, log_event
from mefpub.service.publish_task import PublishTask
from mefpub.service.tasks import Context, Task


class ReceiptTask(Task):
    """It has a connection of its own, so that a folder that is down or hangs delays no MEF."""

    def __init__(self, context: Context, publisher: PublishTask) -> None:
        self._publisher, self._target = publisher, publisher.target
        super().__init__(f"receipts {self._target.name}", context)
        self._folder = ReceiptFolder(self.config, self._target) if self._target.settings.receipts else None
        self._findings = FindingLog(context.plugins, self.clock, 3 * self._target.settings.reconcile_every)
        self._jobs: Iterator[Job] | None = None
        self._submitted: Future[None] | None = None
        self._cpu_seconds = 0.0
        if self._folder:
            self._folder.place.connection.timeout_listeners.append(self.note_timeout)
        self.election.subscribers.append(self.woken)

    def step(self) -> float:
        every, start = self._target.settings.receipts_every, time.thread_time()
        is_ours = self.election.leases[self._target.name] is LeaseState.OURS
        if not is_ours or (self._submitted and not self._submitted.done()):
            return every
        jobs, submitted = self._jobs or self._poll(), self._submitted
        # After a failure the next step starts a new poll.
        self._jobs = self._submitted = None
        if submitted:
            submitted.result()
        job = next(jobs, None)
        self._cpu_seconds += time.thread_time() - start
        if job:
            self._jobs, self._submitted = jobs, self._publisher.submit(job)
            self._submitted.add_done_callback(lambda _: self.woken.set())
            return every
        # A large CSV file that keeps changing takes no more than a twentieth of one core.
        pause = max(every, min(20 * self._cpu_seconds, self._target.settings.reconcile_every))
        self._cpu_seconds = 0.0
        return pause

    def close(self) -> None:
        if self._folder:
            self._folder.close()

    def _poll(self) -> Iterator[Job]:
        poll, name = Poll(self.config, self._target), self._target.name
        try:
            yield from poll.if_behind()
            if self._folder:
                yield from poll.folder(self._folder)
            yield from poll.confirmations()
        except TargetError:
            # A folder that is down is just when receipts become overdue.
            self._log_findings(poll)
            raise
        self._log_findings(poll)
        if new := poll.new:
            log_event("receipts", f"{name}: took in {counted(new, 'receipt')}", target=name, receipts=new)
        if proved := len(poll.resolved):
            message = f"{name}: receipts proved the delivery of {counted(proved, 'MEF')}"
            log_event("receipted", message, target=name, files=proved)

    def _log_findings(self, poll: Poll) -> None:
        with poll.ledger() as ledger:
            status = receipt_status(self._target, ledger, self.clock.time())
        self._findings.update((*poll.findings, *(status.findings if status else ())))
