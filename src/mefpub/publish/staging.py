"""Stages a batch, which may have set out while the one before it was being committed."""

from collections.abc import Sequence

from mefpub.backend import Staged, StorageError, Upload
from mefpub.publish.books import Books
from mefpub.publish.spool import SpoolFile
from mefpub.target.connection import Begun

# A larger batch gains little by a head start, and would use up `staging_grace` while it waits.
_AHEAD_BYTES = 128 * 1024 * 1024


class Staging:
    """For one batch. `began` and `began_on_target` are no later than the copies that `finish` last gave."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._begun: Begun | None = None
        self._note_time()

    def begin(self, files: Sequence[SpoolFile]) -> None:
        """Send files that are likely to be wanted. They stay hidden, so a wrong guess only costs time."""
        if sum(file.size for file in files) <= _AHEAD_BYTES:
            self._note_time()
            self._begun = self._books.target.stage_ahead(self._uploads(files))

    def finish(self, wanted: Sequence[SpoolFile]) -> dict[str, Staged | StorageError]:
        """The answers for `wanted`, and for any other file that was begun."""
        target, begun, self._begun = self._books.target, self._begun, None
        answers: dict[str, Staged | StorageError] = {}
        if begun:
            names = [upload.name for upload in begun.uploads]
            answers.update(zip(names, target.stage(begun.uploads, begun), strict=True))
        else:
            self._note_time()
        rest = self._uploads([file for file in wanted if file.name not in answers])
        answers.update(zip((upload.name for upload in rest), target.stage(rest), strict=True))
        return answers

    def call_off(self) -> None:
        begun, self._begun = self._begun, None
        self._books.target.call_off(begun)

    def _note_time(self) -> None:
        self.began = self._books.target.clock.time()
        self.began_on_target = self._books.lease.calendar.now

    def _uploads(self, files: Sequence[SpoolFile]) -> list[Upload]:
        target = self._books.target
        return [
            target.upload(file.name, file.path, file.size, once=target.settings.drained) for file in files
        ]
