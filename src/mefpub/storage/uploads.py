"""Stages files on a target and commits them. Staging is retried; a commit gets one attempt."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mefpub.backend import (
    Backend,
    CutOffError,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TransientError,
    Upload,
    Visibility,
)
from mefpub.errors import MefpubError, TargetError
from mefpub.storage.bandwidth import Pacer
from mefpub.storage.connection import Connection
from mefpub.storage.layout import Layout, StagedKind

# The lease must not queue behind MEFs, so files of ours up to this size are only counted.
_NEVER_WAITS = 16 * 1024


@dataclass
class EarlyStaging:
    """Staging that is under way on one connection, beside other requests."""

    uploads: Sequence[Upload]
    backend: Backend | None
    """None once its answers were taken, or it was cancelled."""
    finish: Callable[[], Sequence[Staged | StorageError]]


class Uploads:
    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection = connection
        self._layout = layout
        self._next_batch: EarlyStaging | None = None
        self._was_full = False
        self.may_be_denied = False
        """A denied look finds nothing, and a copy that may not be removed stays. Neither proves anything."""

    def new(
        self,
        kind: StagedKind,
        name: str,
        source: Path | bytes,
        size: int | None = None,
        *,
        once: bool = False,
    ) -> Upload:
        if size is None:
            size = len(source) if isinstance(source, bytes) else source.stat().st_size
        limiter, pacer = self._connection.limiter, None
        if kind != "mef" and size <= _NEVER_WAITS:
            limiter.count(size)
        elif limiter.timetable or limiter.on_sent:
            pacer = Pacer(limiter)
        return Upload(name, source, size, self._layout.staging(kind), once, pacer)

    def renamed(self, upload: Upload) -> Upload:
        """The same upload under a new hidden name, since none is used twice."""
        return replace(upload, staging_name=self._layout.another_staging(upload.staging_name))

    def stage_ahead(self, uploads: Sequence[Upload]) -> EarlyStaging | None:
        """Start staging beside other work, if the backend can. Give the result to `stage` or `cancel`."""
        if not uploads:
            return None
        backend = self._connection.backend
        if not (
            backend.visibility is Visibility.RENAME or (backend.abilities.staged_uploads and uploads[0].once)
        ):
            return None
        try:
            finish = backend.stage_ahead(uploads)
        except Exception:
            # On the new connection `stage` starts afresh, and removes what this left.
            self._connection.close()
            finish = list
        return EarlyStaging(uploads, backend, finish) if finish else None

    def stage_next_batch(self, uploads: Sequence[Upload]) -> EarlyStaging | None:
        """Like `stage_ahead`, but `make_room` may undo it, and `stage` then starts afresh."""
        # Under a limit the link is full anyway, and the next batch would only delay this one's commit.
        self._next_batch = (
            None if self._was_full or self._connection.limiter.limit else self.stage_ahead(uploads)
        )
        return self._next_batch

    def make_room(self) -> bool:
        """After a refused write, remove what may have filled the disk. Whether there was any."""
        if self._next_batch is None:
            return False
        self._was_full = True
        # The errors may have ended the connection, and `cancel` makes none.
        _ = self._connection.backend
        self.cancel(self._next_batch)
        return True

    def cancel(self, early: EarlyStaging | None) -> None:
        """Remove what was staged ahead, if that is easy. Otherwise the next full reconcile does."""
        if early is None:
            return
        connection, copies = self._connection, []
        if self._claim(early) is connection.current:
            answers = connection.batch_once(early.uploads, lambda backend, some: early.finish())
            copies = [each for each in answers if isinstance(each, Staged) and each.token]
        if connection.is_open and connection.current.visibility is Visibility.RENAME:
            self._remove([upload.staging_name for upload in early.uploads])
        elif connection.is_open:
            connection.batch_once(copies, lambda backend, some: backend.discard(some))

    def stage(
        self, uploads: Sequence[Upload], early: EarlyStaging | None = None
    ) -> list[Staged | StorageError]:
        """Stage each file. What a failed attempt left is removed, and its hidden name is not reused."""
        used = {upload.name: upload.staging_name for upload in uploads} if early else {}
        remains: list[str] = []
        started_on = self._claim(early) if early else None

        def attempt(backend: Backend, some: Sequence[Upload]) -> Sequence[Staged | StorageError]:
            if early and started_on is backend:
                return early.finish()
            fresh = [self.renamed(upload) if upload.name in used else upload for upload in some]
            remains.extend(used[upload.name] for upload in some if upload.name in used)
            used.update((upload.name, upload.staging_name) for upload in fresh)
            return backend.stage(fresh)

        answers = self._connection.batch(uploads, attempt)
        remains += [used[u.name] for u, a in zip(uploads, answers, strict=True) if not isinstance(a, Staged)]
        if remains and self._connection.current.visibility is Visibility.RENAME:
            self._remove(remains)
        _make_up(answer.upload for answer in answers if isinstance(answer, Staged) and answer.token)
        return answers

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        """One attempt to make each file visible. Only the caller knows how to find out what happened."""
        return self._once(staged, lambda backend: backend.commit(staged))

    def write_directly(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        """Like `commit`, for files that were not staged and are written under their final names."""
        return self._once(
            staged, lambda backend: backend.write_directly([file.upload for file in staged if file.upload])
        )

    def _once(
        self, staged: Sequence[Staged], request: Callable[[Backend], list[StorageError | None]]
    ) -> list[StorageError | None]:
        if not staged:
            return []
        backend, began = self._connection.backend, self._connection.clock.monotonic()
        try:
            answers = request(backend)
        except Exception as error:
            # Whatever its kind, an error that ends a batch midway says nothing of each file's fate.
            answers = [TransientError(str(backend.classify(error)))] * len(staged)
        self._connection.note_timeout(began, answers)
        _make_up(
            file.upload for file, error in zip(staged, answers, strict=True) if not (error or file.token)
        )
        return answers

    def find(self, staged: Sequence[Staged]) -> list[bool | None]:
        """Whether each copy is still staged. None if a cut-off commit used it up, or we may not look."""
        answers = self._connection.batch(staged, lambda backend, some: backend.find_staged(some))
        self._require_answers("look for", staged, answers)
        return [_is_staged(answer) for answer in answers]

    def discard(self, staged: Sequence[Staged]) -> None:
        copies = [file for file in staged if file.token is not None]
        answers = self._connection.batch(copies, lambda backend, some: backend.discard(some))
        self._require_answers("remove", copies, answers)

    def abandon(self, staged: Sequence[Staged]) -> None:
        """Discard the copies if that is easy. Otherwise the next full reconcile does."""
        with suppress(MefpubError):
            self.discard(staged)

    def unfinished(self, names: Sequence[str]) -> list[Staged]:
        try:
            return self._connection.call(lambda b: b.staged_uploads(names), "list unfinished uploads")
        except TargetError as error:
            if self.may_be_denied and isinstance(error.__cause__, PermanentError):
                return []
            raise

    def _claim(self, early: EarlyStaging) -> Backend | None:
        """The backend that has its answers, which can be asked for only once."""
        if early is self._next_batch:
            self._next_batch = None
        backend, early.backend = early.backend, None
        return backend

    def _remove(self, names: Sequence[str]) -> None:
        """What stays behind here goes with the next full reconcile."""
        self._connection.batch_once(names, lambda backend, some: backend.remove(some))

    def _require_answers(self, verb: str, staged: Sequence[Staged], answers: Sequence[object]) -> None:
        expected = PermanentError if self.may_be_denied else NotFoundError
        for file, answer in zip(staged, answers, strict=True):
            if isinstance(answer, StorageError) and not isinstance(answer, expected):
                raise self._connection.failure(f"{verb} the staged copy of {file.name}", answer)


def _is_staged(answer: bool | StorageError) -> bool | None:
    if isinstance(answer, bool):
        return answer
    return False if isinstance(answer, NotFoundError) and not isinstance(answer, CutOffError) else None


def _make_up(sent: Iterable[Upload | None]) -> None:
    for upload in sent:
        if upload and isinstance(upload.on_read, Pacer):
            upload.on_read.make_up(upload.size)
