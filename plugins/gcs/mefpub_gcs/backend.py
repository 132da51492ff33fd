"""GCS as a target. Every command imports this module, so gcsfs is imported on first use."""

import io
import posixpath
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, TypeVar

from mefpub.backend import (
    Abilities,
    AlreadyExistsError,
    Backend,
    ChangedError,
    ConfigError,
    Content,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    Staged,
    StampedAt,
    StorageError,
    TransientError,
    Visibility,
    nanoseconds,
)
from mefpub_gcs.errors import ConditionError, NoAnswerError, NoBucketError, TooFastError
from mefpub_gcs.options import GcsOptions

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from mefpub_gcs.bucket import Bucket

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# GCS takes about one write a second to one name, and a pass writes the lease several times.
_WAITS = (1.0, 1.5, 2.0, 3.0)
_LONGEST_WAIT = 5.0
# A listing is billed like a dozen look-ups, so it has to settle more names than that to be worth it.
_WORTH_A_PAGE = 12
_MOST_POOR_PAGES = 4


class GcsBackend(Backend):
    name = "gcs"
    schemes = ("gs",)
    requires: ClassVar[Mapping[str, str]] = {"gcsfs": "mefpub[gcs]"}
    Options = GcsOptions
    options: GcsOptions
    visibility = Visibility.PUT
    mtime_semantics = MtimeSemantics(
        field="timeCreated",
        clock=MtimeClock.SERVICE,
        stamped_at=StampedAt.UPLOAD_END,
        resolution=0.001,
        kept_by_rename=False,
        redate="copy the object onto itself, which dates it now",
    )
    # No staged uploads: a resumable one cannot be finished without its last bytes, nor be listed.
    abilities = Abilities(exclusive_create=True, conditional_replace=True)

    def __init__(
        self, location: Location, options: GcsOptions, filesystem: "AbstractFileSystem | None" = None
    ):
        super().__init__(location, options, filesystem)
        bucket = re.fullmatch("[a-z0-9][a-z0-9._-]*", location.host)
        if not bucket or location.user or location.password or location.port:
            raise ConfigError("a GCS URL is gs://BUCKET/PREFIX, with the bucket's name in lower case")
        folder = location.path.strip("/")
        if folder and {"", ".", ".."} & set(folder.split("/")):
            raise ConfigError("the URL's prefix has an empty part, . or ..; write it out plainly")
        self._prefix = posixpath.join(folder, "")

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        is_gcsfs = any(kind.__module__ == "gcsfs.core" for kind in type(filesystem).__mro__)
        return is_gcsfs and not filesystem.asynchronous

    @property
    def root(self) -> str:
        return f"{self.location.host}/{self._prefix}".rstrip("/")

    def connect(self) -> "AbstractFileSystem":
        from mefpub_gcs.filesystem import open_filesystem

        return open_filesystem(self.options, self.location.timeout)

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        from mefpub_gcs.filesystem import close_filesystem

        close_filesystem(filesystem)

    def start(self) -> None:
        _ = self._bucket

    def close(self) -> None:
        vars(self).pop("_bucket", None)
        super().close()

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        # `updated`, which gcsfs gives as the mtime, moves whenever the metadata or the storage class does.
        return datetime.fromisoformat(info["timeCreated"])

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        from concurrent.futures import ThreadPoolExecutor

        self.start()
        silence = threading.Event()

        def attempt(item: Item) -> Answer | StorageError:
            if silence.is_set():
                return TransientError("not tried, since the connection seems lost", refused=True)
            try:
                return action(item)
            except Exception as error:
                if isinstance(error, NoAnswerError):
                    silence.set()
                return self.classify(error)

        if len(items) < 2:
            return [attempt(item) for item in items]
        with ThreadPoolExecutor(self.options.concurrency, thread_name_prefix="mefpub-gcs") as pool:
            return list(pool.map(attempt, items))

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        base = self._prefix + posixpath.join(folder, "")
        try:
            for own in sorted(set(prefixes)):
                if own.startswith(tuple(other for other in prefixes if other != own)):
                    continue
                for page in self._bucket.pages({"prefix": base + own, "delimiter": "/"}):
                    yield from (self._info(item) for item in page.get("items", ()) if item["name"] != base)
                    for key in page.get("prefixes", ()):
                        if key != f"{base}/":
                            yield FileInfo(key[len(self._prefix) : -1], is_folder=True)
        except NoBucketError as error:
            raise NotFoundError(str(error)) from None

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        found: dict[str, FileInfo | StorageError] = {}
        left, poor_pages = sorted(set(names)), 0
        try:
            while len(left) > _WORTH_A_PAGE and poor_pages < _MOST_POOR_PAGES:
                settled = self._settle_by_a_page(left)
                found |= settled
                left = left[len(settled) :]
                poor_pages += len(settled) < _WORTH_A_PAGE
        except StorageError as error:
            return [found.get(name, error) for name in names]
        rest = self.each(left, lambda name: self._info(self._bucket.describe(self._prefix + name)))
        found.update(zip(left, rest, strict=True))
        return [found[name] for name in names]

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        return self.each(names, lambda name: self._bucket.read(self._prefix + name, limit))

    def open(self, name: str) -> BinaryIO:
        return io.BufferedReader(self._bucket.open(self._prefix + name), 1 << 18)

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        def create(file: Staged) -> None:
            try:
                self._insert(file, "0")
            except ConditionError:
                raise AlreadyExistsError("the name is taken") from None

        return self.each(staged, create)

    def replace(self, staged: Staged, version: str | None) -> None:
        waits = iter(_WAITS)
        while True:
            try:
                return self._insert(staged, version)
            except ConditionError:
                raise ChangedError("it was changed or removed since it was read") from None
            except TooFastError as error:
                # A 429 did nothing, so this is no second write.
                if (wait := next(waits, None)) is None:
                    raise
                time.sleep(wait if error.wait is None else min(error.wait, _LONGEST_WAIT))

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        try:
            return self.each(names, lambda name: self._bucket.remove(self._prefix + name))
        finally:
            self._forget_listings()

    @cached_property
    def _bucket(self) -> "Bucket":
        from mefpub_gcs.bucket import Bucket
        from mefpub_gcs.session import Session

        return Bucket(self.location.host, Session(self.fs, self.location.timeout), self.options)

    def _insert(self, file: Staged, generation: str | None) -> None:
        assert file.upload is not None
        try:
            self._bucket.insert(self._prefix + file.name, file.upload, generation)
        finally:
            self._forget_listings()

    def _forget_listings(self) -> None:
        """A program that lent its filesystem should see through it what was written."""
        if self.borrowed:
            self.fs.invalidate_cache()

    def _settle_by_a_page(self, names: list[str]) -> dict[str, FileInfo | StorageError]:
        """Answers for as many of the sorted names as one page covers. New MEFs sort last, so often all."""
        first, last = self._prefix + names[0], self._prefix + names[-1]
        # The end is exclusive, and a space sorts before whatever else may follow a name.
        query = {"prefix": self._prefix, "startOffset": first, "endOffset": f"{last} "}
        page = next(self._bucket.pages(query))
        present = {info.name: info for info in map(self._info, page.get("items", ()))}
        end = max(present, default="") if page.get("nextPageToken") else names[-1]
        absent = NotFoundError("no such object")
        return {name: present.get(name, absent) for name in names if name <= end}

    def _info(self, item: Mapping[str, Any]) -> FileInfo:
        return FileInfo(item["name"][len(self._prefix) :], int(item["size"]), nanoseconds(self.mtime(item)))
