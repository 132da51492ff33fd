"""What object stores share: keys under a prefix, requests side by side, and conditional puts."""

import io
import posixpath
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, cast

from mefpub.backend.base import Answer, Backend, Item
from mefpub.backend.body import Body
from mefpub.backend.declarations import Visibility
from mefpub.backend.errors import (
    AlreadyExistsError,
    ChangedError,
    NotFoundError,
    PermanentError,
    StorageError,
    TooLargeError,
    TransientError,
)
from mefpub.backend.files import Content, FileInfo, Location, Staged, Upload
from mefpub.errors import ConfigError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from fsspec import AbstractFileSystem

# `pipe_file` needs a file in memory, so larger ones take turns.
_LARGEST_SIDE_BY_SIDE = 2**22


class NoAnswerError(TransientError):
    """The server could not be reached, or its reply did not arrive whole."""

    @classmethod
    def from_aiohttp(cls, error: Exception, server: str) -> StorageError:
        """Without the error's text, which can contain a secret. A failure of the `Body` stays what it is."""
        import aiohttp

        if isinstance(error.__cause__, StorageError):
            return error.__cause__
        cause = getattr(error, "certificate_error", None) or getattr(error, "strerror", None)
        cause = "timed out" if isinstance(error, TimeoutError) else cause or "the connection was closed"
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return cls(f"cannot reach {server}: the proxy answered {error.status}", refused=True)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return cls(f"cannot reach {server}: {cause}", refused=True)
        return cls(f"no whole reply from {server}: {cause}")


class NoBucketError(PermanentError):
    """Not a `NotFoundError`, so that it cannot pass for an absent file."""


class ObjectStore(Backend):
    """A backend for `SCHEME://BUCKET/PREFIX`, on an asynchronous fsspec filesystem.

    A subclass names its `library`, has the option `concurrency`, and implements `connect`, `pages`,
    `download` and `put`. The last three are called from many threads.
    """

    ABSENT: ClassVar[str] = "*"
    """The version of an object that does not exist."""
    WORTH_A_PAGE: ClassVar[int] = 12
    """A listing is billed like a dozen look-ups, so it has to answer for more names to be worth it."""
    library: ClassVar[str]
    """The package of the filesystem, such as "s3fs"."""
    most_unanswered: ClassVar[int] = 3
    """So many `NoAnswerError`s in a row end a batch, in which each item would wait for its timeout."""
    visibility = Visibility.PUT

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        super().__init__(location, options, filesystem)
        folder = location.path.strip("/")
        if folder and {"", ".", ".."} & set(folder.split("/")):
            raise ConfigError("the URL's prefix has an empty part, . or ..; write it out plainly")
        self.prefix = posixpath.join(folder, "")
        """A file's key is this and its name."""
        self.is_stock = filesystem is None or self._is_of_the_library(type(filesystem))
        """False for a caller's subclass of the filesystem, which must get every write by `pipe`."""
        if not self.is_stock:
            self.abilities = replace(self.abilities, staged_uploads=False, put_once=False)
        self._large_file = threading.Lock()
        self._closing = threading.Event()
        self._ahead: Future[list[Staged | StorageError]] | None = None
        self._ahead_thread: int | None = None

    def change_folder(self, location: Location) -> None:
        self.location = replace(self.location, url=location.url, path=location.path)
        self.prefix = posixpath.join(location.path.strip("/"), "")

    def pages(self, prefix: str) -> Iterator[list[FileInfo]]:
        """The objects and folders whose key has the prefix and no later `/`, a request at a time.

        Each is named by its whole key, which for a folder ends in `/`. There is at least one page.
        """
        raise NotImplementedError

    def download(self, key: str) -> Iterator[Content]:
        """An object in one or more pieces, each with its version, or `NotFoundError`.

        `ChangedError` if it is replaced between two pieces.
        """
        raise NotImplementedError

    def put(self, file: Staged, version: str | None) -> str | None:
        """Show a file with one attempt, and return its new version if the reply has that.

        `ChangedError` if a version is given and the object has another.
        """
        raise NotImplementedError

    def stage_copy(self, upload: Upload) -> Staged:
        """With `staged_uploads`: send an upload that has `once`, unseen, and give its token."""
        return Staged(upload.name, None, upload)

    def delete(self, key: str) -> None:
        """Only a stock filesystem may take another way than this."""
        self.fs.rm_file(f"{self.location.host}/{key}")

    def run(self, coroutine: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Wait for a coroutine on the filesystem's loop.

        A caller's filesystem has retries of its own, so it gets the target's `timeout` for them all.
        """
        from fsspec.asyn import sync

        return sync(self.fs.loop, coroutine, *arguments, timeout=self._timeout, **keywords)

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Like `run`, for a blocking method of the filesystem.

        That is bound to the library's coroutine, so a caller's own version of the coroutine is run instead.
        """
        theirs = [self.fs, *(kind for kind in type(self.fs).__mro__ if not self._is_of_the_library(kind))]
        if any(f"_{method}" in vars(each) for each in theirs):
            return self.run(getattr(self.fs, f"_{method}"), *arguments, **keywords)
        return getattr(self.fs, method)(*arguments, timeout=self._timeout, **keywords)

    def pipe(self, upload: Upload, **settings: Any) -> None:
        """Write by the filesystem's `pipe_file`, which may repeat a put: declare `put_once=False`."""
        with self._large_file if upload.size > _LARGEST_SIDE_BY_SIDE else nullcontext():
            self.fs.pipe_file(self.path(upload.name), b"".join(Body(upload)), **settings)

    @staticmethod
    @contextmanager
    def before_the_commit() -> Iterator[None]:
        """For the requests in `put` that come first. However they fail, nothing has become visible."""
        try:
            yield
        except TransientError as error:
            error.refused = True
            raise

    @staticmethod
    def content_type(name: str) -> str:
        kinds = {".gz": "application/gzip", ".txt": "text/plain"}
        return kinds.get(posixpath.splitext(name)[1], "application/octet-stream")

    @staticmethod
    def is_mef(name: str) -> bool:
        """Whether a name or key is a MEF's, plain or encrypted. A done file's is not."""
        return posixpath.basename(name).startswith("mef_") and name.endswith((".gz", ".gpg"))

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        return any(map(cls._is_of_the_library, type(filesystem).__mro__)) and not filesystem.asynchronous

    @property
    def root(self) -> str:
        return f"{self.location.host}/{self.prefix}".rstrip("/")

    def close(self) -> None:
        self._closing.set()
        ahead, self._ahead = self._ahead, None
        answers = ahead.result() if ahead and not ahead.exception() else []
        self._closing = threading.Event()
        # Nobody else knows these tokens. A store that does not answer would only make us wait again.
        copies = [answer for answer in answers if isinstance(answer, Staged) and answer.token]
        if copies and not any(isinstance(answer, NoAnswerError) for answer in answers):
            with suppress(StorageError):
                self.discard(copies)
        if threads := vars(self).pop("_threads", None):
            threads.shutdown()
        super().close()

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        self.start()
        skipped = TransientError("not tried, since the connection seems lost", refused=True)
        answers: list[Answer | StorageError] = [skipped] * len(items)
        places = iter(range(len(items)))
        unanswered, closing = 0, self._closing
        # Staging ahead leaves half of the threads to the commits.
        at_once = self.options.concurrency // (2 if threading.get_ident() == self._ahead_thread else 1)

        def work() -> None:
            nonlocal unanswered
            while unanswered < self.most_unanswered and not closing.is_set():
                if (at := next(places, None)) is None:
                    return
                try:
                    answers[at] = action(items[at])
                except Exception as error:
                    answers[at] = self.classify(error)
                unanswered = unanswered + 1 if isinstance(answers[at], NoAnswerError) else 0

        try:
            others = [self._threads.submit(work) for _ in items[1:at_once]]
            work()
            # One that still waits for a thread has nothing left to do.
            for other in [other for other in others if not other.cancel()]:
                other.result()
        finally:
            # After an interrupt, the other threads must find nothing more to start.
            list(places)
        return answers

    def all(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer]:
        """Like `each`, but the first failure is raised."""
        answers = self.each(items, action)
        if error := next((answer for answer in answers if isinstance(answer, StorageError)), None):
            raise error
        return cast("list[Answer]", answers)

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        base, cut = self.prefix + posixpath.join(folder, ""), len(self.prefix)
        widest = {own for own in prefixes if not any(own != p and own.startswith(p) for p in prefixes)}
        listings = [self.pages(base + own) for own in sorted(widest)]
        # Most have one page, so the first ones are asked for side by side.
        for first, rest in zip(self.each(listings, next), listings, strict=True):
            if isinstance(first, StorageError):
                raise NotFoundError(str(first)) if isinstance(first, NoBucketError) else first
            for info in chain(first, chain.from_iterable(rest)):
                # Some tools mark a folder with an empty object of its name.
                if info.name not in (base, f"{base}/"):
                    name = info.name[cut:].rstrip("/")
                    yield FileInfo(name, info.size, info.mtime_ns, info.is_folder, info.revision)

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        def read_one(name: str) -> Content:
            data = io.BytesIO()
            for piece in self._contents_as_they_arrive(name):
                if data.tell() + len(piece.data) > limit:
                    raise TooLargeError(f"larger than the limit of {limit} bytes")
                data.write(piece.data)
            return Content(data.getvalue(), piece.version)

        return self.each(names, read_one)

    def open(self, name: str) -> BinaryIO:
        return io.BufferedReader(_Download(self._contents_as_they_arrive(name)), 2**18)

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        if not self.abilities.staged_uploads:
            return super().stage(uploads)
        copies = iter(self.each([upload for upload in uploads if upload.once], self.stage_copy))
        return [next(copies) if upload.once else Staged(upload.name, None, upload) for upload in uploads]

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        # A caller's filesystem outlives `close`. A batch that goes out all at once has little to gain.
        if self._ahead or self.borrowed or not 1 < self.options.concurrency < len(uploads):
            return None

        def stage() -> list[Staged | StorageError]:
            self._ahead_thread = threading.get_ident()
            try:
                return self.stage(uploads)
            finally:
                self._ahead_thread = None

        def finish() -> list[Staged | StorageError]:
            answers, self._ahead = ahead.result(), None
            return answers

        self.start()
        ahead = self._ahead = self._threads.submit(stage)
        return finish

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        def create(file: Staged) -> None:
            self.put(file, self.ABSENT)

        answers = self.each(staged, create)
        self.fs.invalidate_cache()
        for answer in answers:
            if isinstance(answer, TransientError) and not self.abilities.put_once:
                # Only the fate of the library's last attempt is known.
                answer.refused = False
        taken = AlreadyExistsError("the name is taken")
        return [taken if isinstance(answer, ChangedError) else answer for answer in answers]

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        return self.commit([Staged(upload.name, None, upload) for upload in uploads])

    def replace(self, staged: Staged, version: str | None) -> str | None:
        try:
            return self.put(staged, version)
        except Exception as error:
            if isinstance(self.classify(error), ChangedError | NotFoundError):
                raise ChangedError("it was changed or removed since it was read") from None
            raise
        finally:
            self.fs.invalidate_cache()

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        answers = self.each(names, lambda name: self.delete(self.prefix + name))
        self.fs.invalidate_cache()
        return answers

    def _contents_as_they_arrive(self, name: str) -> Iterator[Content]:
        try:
            yield from self.download(self.prefix + name)
        except ChangedError:
            raise TransientError("it changed while it was read") from None

    @classmethod
    def _is_of_the_library(cls, kind: type) -> bool:
        return kind.__module__.partition(".")[0] == cls.library

    @property
    def _timeout(self) -> float | None:
        return self.location.timeout if self.borrowed else None

    @cached_property
    def _threads(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        # The caller's own thread makes requests too.
        size = max(self.options.concurrency - 1, 1)
        return ThreadPoolExecutor(size, thread_name_prefix=f"mefpub-{self.name}")


class _Download(io.RawIOBase):
    """Pieces as a file. The first is fetched at once, so that an absent object fails to open."""

    def __init__(self, pieces: Iterator[Content]) -> None:
        self._pieces = pieces
        self._piece = io.BytesIO(next(pieces).data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._piece.readinto(buffer)) and (piece := next(self._pieces, None)):
            self._piece = io.BytesIO(piece.data)
        return count

    def close(self) -> None:
        # Dropping a generator ends its request.
        self._pieces = iter(())
        super().close()
