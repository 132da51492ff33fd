"""Stages each batch, which may set out while the one before it is being committed."""

from collections.abc import Sequence
from dataclasses import dataclass

from mefpub.backend import PermanentError, Staged, StorageError, Upload
from mefpub.publish.books import Books
from mefpub.publish.spool import SpoolFile
from mefpub.target.connection import Begun

# A larger batch gains little by setting out early.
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


class Staging:
    """For the batches of one pass, in turn."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._target = books.target
        self._ahead: tuple[Begun, Start] | None = None
        self._following: Sequence[SpoolFile] = ()
        self._was_declined = False
        self._is_due = False
        """What is ahead is for the next call of `stage`."""

    def begin(self, files: Sequence[SpoolFile]) -> None:
        """Send files that are likely to be wanted. They stay hidden, so a wrong guess only costs time."""
        if files and not self._was_declined and sum(file.size for file in files) <= _AHEAD_BYTES:
            start = self._now()
            begun = self._target.stage_ahead(self._uploads(files), gives_way=True)
            self._ahead = (begun, start) if begun else None
            self._was_declined = not begun

    def next_batch(self, following: Sequence[SpoolFile]) -> None:
        """Go on to the batch that was begun, if one was. `following` may set out once it is staged."""
        self._following, self._is_due = following, True

    def stage(self, wanted: Sequence[SpoolFile]) -> tuple[dict[str, Staged | StorageError], Start]:
        """The answers for `wanted`, and for any other file of this batch that was begun."""
        target, start = self._target, self._now()
        answers: dict[str, Staged | StorageError] = {}
        if self._is_due and self._ahead:
            (begun, start), self._ahead = self._ahead, None
            for upload, answer in zip(begun.uploads, target.stage(begun.uploads, begun), strict=True):
                # The disk may have had no room for it beside the batch before.
                if not isinstance(answer, PermanentError):
                    answers[upload.name] = answer
        rest = self._uploads([file for file in wanted if file.name not in answers])
        answers.update(zip((upload.name for upload in rest), target.stage(rest), strict=True))
        if self._is_due:
            self._is_due = False
            sent = sum(file.size for file in wanted if isinstance(answers[file.name], Staged))
            if self._would_arrive_soon(sent, target.clock.monotonic() - start.monotonic):
                self.begin(self._following)
        return answers, start

    def call_off(self) -> None:
        ahead, self._ahead = self._ahead, None
        self._target.call_off(ahead[0] if ahead else None)

    def _would_arrive_soon(self, sent: int, seconds: float) -> bool:
        allowed = min(_AHEAD_SECONDS, self._target.settings.lease * _AHEAD_SHARE_OF_LEASE)
        return sent > 0 and sum(file.size for file in self._following) * seconds <= sent * allowed

    def _now(self) -> Start:
        clock = self._target.clock
        return Start(clock.time(), self._books.lease.calendar.now, clock.monotonic())

    def _uploads(self, files: Sequence[SpoolFile]) -> list[Upload]:
        target, once = self._target, self._target.settings.drained
        return [target.upload(file.name, file.path, file.size, once=once) for file in files]
