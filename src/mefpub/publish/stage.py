"""Stages each batch, which may start while the one before it is being committed."""

from collections.abc import Sequence
from dataclasses import dataclass

from mefpub.backend import PermanentError, Staged, StorageError, Upload
from mefpub.ledger.rows import State
from mefpub.publish.session import Session
from mefpub.spool.folder import SpoolFile
from mefpub.storage.small_files import stage_file
from mefpub.storage.uploads import EarlyStaging

# A larger batch gains little by starting early.
_AHEAD_BYTES = 128 * 1024 * 1024
# A commit's requests queue behind the next batch on the link, and the lease is not renewed meanwhile. So
# that batch must be able to arrive within this time, and within this share of the lease.
_AHEAD_SECONDS = 5.0
_AHEAD_SHARE_OF_LEASE = 0.1


@dataclass(frozen=True)
class Start:
    """A moment before a batch's staged copies were made."""

    time: float
    target_time: float
    monotonic: float
    witness: str | None


class Stager:
    """For the batches of one pass, in turn."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._target = session.target
        self._ahead: tuple[EarlyStaging, Start, Sequence[SpoolFile]] | None = None
        self._following: Sequence[SpoolFile] = ()
        self._was_declined = False
        self._witness: Staged | None = None
        self._is_due = False
        """What is ahead is for the next call of `stage`."""

    def start(self, files: Sequence[SpoolFile]) -> None:
        """Send files that are likely to be wanted. They stay hidden, so a wrong guess only costs time."""
        if files and not self._was_declined and sum(file.size for file in files) <= _AHEAD_BYTES:
            start = self._now(files)
            early = self._target.uploads.stage_next_batch(self._uploads(files))
            self._ahead = (early, start, files) if early else None
            self._was_declined = not early

    def next_batch(self, following: Sequence[SpoolFile]) -> None:
        """Go on to the batch that was early, if one was. `following` may start once it is staged."""
        self._following, self._is_due = following, True

    def stage(self, wanted: Sequence[SpoolFile]) -> tuple[dict[str, Staged | StorageError], Start]:
        """The answers for `wanted`, and for any other file of this batch that was started."""
        target, start = self._target, self._now(wanted)
        answers: dict[str, Staged | StorageError] = {}
        if self._is_due and self._ahead:
            (early, start, files), self._ahead = self._ahead, None
            for file, answer in zip(files, target.uploads.stage(early.uploads, early), strict=True):
                # The disk may have had no room for it beside the batch before.
                if not isinstance(answer, PermanentError):
                    answers[file.name] = answer
        rest = [file for file in wanted if file.name not in answers]
        answers.update(
            zip((file.name for file in rest), target.uploads.stage(self._uploads(rest)), strict=True)
        )
        if self._is_due:
            self._is_due = False
            sent = sum(file.size for file in wanted if isinstance(answers[file.name], Staged))
            if self._would_arrive_soon(sent, target.clock.monotonic() - start.monotonic):
                self.start(self._following)
        return answers, start

    def cancel(self) -> None:
        ahead, self._ahead = self._ahead, None
        self._target.uploads.cancel(ahead[0] if ahead else None)

    def check_witness(self, token: str) -> bool:
        """Whether it is still there. If not, later copies get a new one."""
        [is_there] = self._target.uploads.find([Staged(self._target.layout.witness, token)])
        if not is_there and self._witness and self._witness.token == token:
            self._witness = None
            self.cancel()
        return bool(is_there)

    def finish(self) -> None:
        """After the last report. The witness stays for as long as a commit has not ended."""
        self.cancel()
        if self._witness and not any(self._session.ledger.unreported(State.COMMITTING)):
            self._target.uploads.abandon([self._witness])

    def _would_arrive_soon(self, sent: int, seconds: float) -> bool:
        allowed = min(_AHEAD_SECONDS, self._target.settings.lease * _AHEAD_SHARE_OF_LEASE)
        return sent > 0 and sum(file.size for file in self._following) * seconds <= sent * allowed

    def _now(self, files: Sequence[SpoolFile]) -> Start:
        """For copies of these files. On a drained target, a witness is staged before the first of them."""
        target = self._target
        if files and target.settings.drained and self._witness is None:
            self._witness = stage_file(
                target, target.uploads.new("mef", target.layout.witness, b"\n", once=True)
            )
        witness = self._witness.token if self._witness else None
        return Start(target.clock.time(), self._session.lease.calendar.now, target.clock.monotonic(), witness)

    def _uploads(self, files: Sequence[SpoolFile]) -> list[Upload]:
        target, once = self._target, self._target.settings.drained
        return [
            target.uploads.new("mef", target.layout.mef_path(file.name), file.path, file.size, once=once)
            for file in files
        ]
