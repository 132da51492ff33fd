"""The class that a backend extends, with a safe version of every operation on plain fsspec calls."""

import errno
import io
import math
import posixpath
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NoReturn, TypeVar, cast

from mefpub.backend.declarations import Abilities, MtimeSemantics, Visibility
from mefpub.backend.errors import (
    AlreadyExistsError,
    NotFoundError,
    PermanentError,
    StorageError,
    TooLargeError,
    TransientError,
)
from mefpub.backend.files import Content, FileInfo, Location, Staged, Upload

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

API_VERSION = 1
"""A plugin states the version that it was written for as a number, in `mefpub_api_version`."""

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_READ_PIECE = 64 * 1024
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PERMANENT_ERRNOS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.ENAMETOOLONG,
    errno.EFBIG,
    errno.EXDEV,
    errno.ENOTEMPTY,
}


@dataclass(frozen=True)
class NoOptions:
    """The options of a backend that takes none."""


class Backend:
    """One connection to one target.

    A backend declares `name`, `schemes`, `visibility` and `mtime_semantics`, and implements
    `connect`. Everything else has a safe default, to be overridden where the store can be faster or
    stricter.

    A method that takes a batch answers for each item, in order, with a value or a `StorageError`. It
    may also raise, which fails the whole batch. Whatever is raised goes through `classify`. No method
    retries a request that changes something. An instance is used by one thread at a time, and after
    a transient error the core closes it and makes a new one.
    """

    name: ClassVar[str]
    schemes: ClassVar[tuple[str, ...]]
    Options: ClassVar[type[Any]] = NoOptions
    """A dataclass. The target's `options` table is checked against its fields."""
    requires: ClassVar[Mapping[str, str]] = {}
    """Optional modules that the backend needs, each with what to `pip install` for it."""

    # An instance may refine these three, from its options or from what the server offers.
    visibility: Visibility
    mtime_semantics: MtimeSemantics
    abilities: Abilities = Abilities()

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        """Check the settings, raising `ConfigError`, but do not connect."""
        self.location = location
        self.options = options
        self.borrowed = filesystem is not None
        self._filesystem = filesystem

    @classmethod
    def claims(cls, scheme: str) -> bool:
        """Whether to serve a scheme that no backend lists."""
        return False

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        """Whether to work on a filesystem of one of its schemes that a program already holds."""
        return True

    def connect(self) -> "AbstractFileSystem":
        """A new filesystem, with fsspec's caches off. Import the store's library here, not earlier."""
        raise NotImplementedError

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        """Release what `connect` made."""

    @property
    def fs(self) -> "AbstractFileSystem":
        if self._filesystem is None:
            self._filesystem = self.connect()
        return self._filesystem

    def start(self) -> None:
        """Connect, and learn `abilities` if they depend on the server. Called before any operation."""
        _ = self.fs

    def close(self) -> None:
        filesystem, self._filesystem = self._filesystem, None
        if filesystem is not None and not self.borrowed:
            self.disconnect(filesystem)

    @property
    def root(self) -> str:
        """The target's directory, as the filesystem spells it."""
        return self.location.path

    def path(self, name: str) -> str:
        root = self.root
        return f"{root.rstrip('/')}/{name}" if root and name else root or name

    def info(self, path: str) -> Mapping[str, Any]:
        """The `name`, `type` and `size` of one path of the filesystem, and whatever `mtime` needs."""
        self.fs.invalidate_cache()
        return cast("Mapping[str, Any]", self.fs.info(path))

    def mtime(self, info: Mapping[str, Any]) -> datetime | float:
        """A file's mtime, from fsspec's `info` for it. A datetime without a zone is taken as UTC."""
        field = self.mtime_semantics.field
        if not isinstance(info.get(field), datetime | int | float):
            raise PermanentError(
                f"the file's details hold no time under {field!r}, the MtimeSemantics.field of the "
                f"{self.name} backend; their keys are {', '.join(sorted(info))}"
            )
        return cast("datetime | float", info[field])

    def classify(self, error: Exception) -> StorageError:
        """Sort a failure into its kind. What is not understood is transient, with an unknown effect."""
        if isinstance(error, StorageError):
            return error
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            return NotFoundError("no such file or directory")
        if isinstance(error, FileExistsError):
            return AlreadyExistsError("the name is taken")
        if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
            return PermanentError(cause)
        if isinstance(error, OSError) and error.errno in _PERMANENT_ERRNOS:
            return PermanentError(cause)
        return TransientError(cause)

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        """Answer for a batch one item at a time. Override it to run the defaults side by side."""
        answers: list[Answer | StorageError] = []
        failures = 0
        for item in items:
            # Two in a row suggest a dead connection, on which every item would wait for its timeout.
            if failures == 2:
                answers.append(TransientError("not tried, since the connection seems lost", refused=True))
                continue
            try:
                answers.append(action(item))
            except Exception as error:
                answers.append(self.classify(error))
            failures = failures + 1 if isinstance(answers[-1], TransientError) else 0
        return answers

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        """The files and folders directly in `folder` ("" is the target) whose own name has a prefix.

        Size and mtime may be left out for names that begin with one of `brief`. A missing directory
        or bucket is `NotFoundError`; an empty prefix of an object store is just empty.
        """
        self.fs.invalidate_cache()
        try:
            listing = self.fs.ls(self.path(folder), detail=True)
        except FileNotFoundError:
            if self.visibility is Visibility.RENAME:
                raise
            return
        for info in listing:
            own = posixpath.basename(info["name"].rstrip("/"))
            is_marker = info["name"].strip("/") == self.path(folder).strip("/")
            if own.startswith(prefixes) and not is_marker and own not in (".", ".."):
                name = posixpath.join(folder, own)
                is_brief = own.startswith(brief) and info["type"] != "directory"
                try:
                    yield FileInfo(name) if is_brief else self._describe(name, info)
                except Exception as error:
                    # `mtime` may ask the store again, and a consumer may have taken the file by then.
                    if not isinstance(self.classify(error), NotFoundError):
                        raise

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        """Each file's size and mtime, or `NotFoundError`."""
        return self.each(names, self._stat)

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        """Each file whole, or `NotFoundError`, or `TooLargeError` past `limit` bytes."""

        def read_one(name: str) -> Content:
            data = io.BytesIO()
            with self.open(name) as stream:
                # In pieces, since asking for `limit` bytes sets that much memory aside for each file.
                while data.write(stream.read(_READ_PIECE)):
                    if data.tell() > limit:
                        raise TooLargeError(f"larger than the limit of {limit} bytes")
            return Content(data.getvalue())

        return self.each(names, read_one)

    def open(self, name: str) -> BinaryIO:
        """A file of any size, to be read once from start to end in bounded memory."""
        self.fs.invalidate_cache()
        return cast(BinaryIO, self.fs.open(self.path(name), "rb"))

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        """Get each file ready, durable and verified, with nothing visible under its name."""
        if self.visibility is Visibility.PUT:
            return [Staged(upload.name, None, upload) for upload in uploads]

        def stage_one(upload: Upload) -> Staged:
            self.write(upload, self.path(upload.staging_name))
            info = self._stat(upload.staging_name)
            if info.size != upload.size:
                raise TransientError(f"the store has {info.size} of {upload.size} bytes")
            return Staged(upload.name, upload.staging_name, upload, info.mtime_ns)

        return self.each(uploads, stage_one)

    def stage_ahead(self, uploads: Sequence[Upload]) -> Callable[[], list[Staged | StorageError]] | None:
        """Begin `stage`, and let it go on during other calls, such as the commit of the batch before.

        Returns a function that waits for the answers, or None to decline. The core calls that function
        once, unless it closes the backend first. Only asked of a store that renames.
        """
        return None

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        """Make each file visible, durably, with one attempt.

        A taken name is `AlreadyExistsError`, and a staged copy that is gone is `NotFoundError`. Any
        other `PermanentError`, like `refused`, asserts that the file never showed. Do not look at the
        name afterwards: a consumer may have the file already.
        """

        def commit_one(file: Staged) -> None:
            self._require_free(file.name)
            self._place(file, overwrite=False)

        return self.each(staged, commit_one)

    def replace(self, staged: Staged, version: str | None) -> None:
        """Put a report or the lease in place of the old one in one step; `ChangedError` on another version.

        A store that renames is only asked to if it declares `rename_replaces`.
        """
        self._place(staged, overwrite=True)

    def find_staged(self, staged: Sequence[Staged]) -> list[bool | StorageError]:
        """Whether each staged copy can still be committed. Only asked about copies with a token.

        False may be taken for a sign that it was committed. Where the store shows a commit that stopped
        halfway, answer `CutOffError` instead.
        """
        answers = self.stat([file.token or "" for file in staged])
        return [
            isinstance(answer, FileInfo) if isinstance(answer, FileInfo | NotFoundError) else answer
            for answer in answers
        ]

    def discard(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        """Remove staged copies, so that nobody can commit them. Only asked about copies with a token.

        One that is gone or was committed may answer `NotFoundError` or success.
        """
        return self.remove([file.token or "" for file in staged])

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        """The unfinished uploads to this target, by anybody: those of `names`, and any of other MEFs."""
        return []

    def move(self, source: str, destination: str) -> None:
        """Rename a file or folder to a free name, durably. Only asked of a store that renames."""
        self._require_free(destination)
        self.rename(self.path(source), self.path(destination), overwrite=False)

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        """Remove each file. One that is already gone may answer `NotFoundError`."""

        def remove_one(name: str) -> None:
            self.fs.rm_file(self.path(name))

        return self.each(names, remove_one)

    def make_folder(self, name: str) -> None:
        """Make a folder inside the target, never the target itself. One that exists is success."""
        if self.visibility is Visibility.RENAME:
            self._stat("")
            with suppress(FileExistsError):
                self.fs.makedirs(self.path(name), exist_ok=True)

    def remove_folder(self, name: str) -> None:
        """Remove an empty folder."""
        if self.visibility is Visibility.RENAME:
            self.fs.rmdir(self.path(name))

    def write(self, upload: Upload, path: str) -> None:
        """Send one file to a path of the filesystem, for the default `stage` and `commit`."""
        if self.visibility is Visibility.RENAME:
            with upload.open() as source:
                sink = self.fs.open(path, "wb")
                try:
                    shutil.copyfileobj(source, sink, 1 << 20)
                    sink.close()
                except BaseException:
                    _abandon(sink)
                    raise
        # One call, since leaving a `with open()` on an error would complete a truncated object.
        elif isinstance(upload.source, bytes):
            self.fs.pipe_file(path, upload.source)
        else:
            self.fs.put_file(str(upload.source), path)

    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        """Rename one path of the filesystem, for the default `commit`, `move` and `replace`.

        Only `replace` sets `overwrite`. The others have just seen the name free, so a store that cannot
        refuse a taken name may ignore it.
        """
        _NeverCopying(self.fs).mv(source, destination)

    def _place(self, file: Staged, *, overwrite: bool) -> None:
        if file.token is not None:
            self.rename(self.path(file.token), self.path(file.name), overwrite=overwrite)
        elif file.upload is not None:
            # A put shows the file at once, so this is the last moment to see that the source is short.
            source = file.upload.source
            try:
                size = len(source) if isinstance(source, bytes) else source.stat().st_size
            except OSError as error:
                raise PermanentError(f"cannot read the source: {error.strerror}") from error
            if size != file.upload.size:
                raise PermanentError(f"the source now has {size} bytes, not {file.upload.size}")
            self.write(file.upload, self.path(file.name))

    def _require_free(self, name: str) -> None:
        try:
            self._stat(name)
        except Exception as error:
            failure = self.classify(error)
            if isinstance(failure, NotFoundError):
                return
            if isinstance(failure, TransientError):
                raise TransientError(str(failure), refused=True) from error
            raise failure from error
        raise AlreadyExistsError("the name is taken")

    def _stat(self, name: str) -> FileInfo:
        return self._describe(name, self.info(self.path(name)))

    def _describe(self, name: str, info: Mapping[str, Any]) -> FileInfo:
        if info["type"] == "directory":
            return FileInfo(name, is_folder=True)
        return FileInfo(name, int(info["size"]), nanoseconds(self.mtime(info)))


class _NeverCopying:
    """Stands in for a filesystem as `self` of its `mv`, and stops a fallback on copy and delete.

    The filesystem itself is not patched, since a program may have lent it and still be using it.
    """

    def __init__(self, real: "AbstractFileSystem") -> None:
        vars(self)["_real"] = real

    def __getattribute__(self, name: str) -> Any:
        if name in ("__dict__", "_real", "mv", "copy", "cp", "cp_file"):
            return super().__getattribute__(name)
        from fsspec import AbstractFileSystem

        # This forwards `__class__` too, which lets `super().mv()` accept the stand-in.
        value = getattr(self._real, name)
        return _NeverCopying(value) if isinstance(value, AbstractFileSystem) else value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real, name, value)

    def mv(self, *paths: str, **options: Any) -> None:
        type(self._real).mv(self, *paths, **options)

    def copy(self, *paths: str, **options: Any) -> NoReturn:
        raise PermanentError(
            f"{type(self._real).__name__}.mv copies and deletes, which shows partial files; "
            "the backend must override rename(), or make files visible by a put"
        )

    cp = cp_file = copy


def _abandon(sink: Any) -> None:
    """Drop a failed upload. Left open, it would be sent when it is collected, perhaps much later."""
    from fsspec.spec import AbstractBufferedFile

    with suppress(Exception):
        sink.discard()
    with suppress(Exception):
        if isinstance(sink, AbstractBufferedFile):
            sink.closed = True
        else:
            sink.close()


def nanoseconds(time: datetime | float) -> int:
    """A time as `FileInfo.mtime_ns` wants it, truncated and never rounded."""
    if isinstance(time, datetime):
        aware = time if time.tzinfo else time.replace(tzinfo=UTC)
        return (aware - _EPOCH) // timedelta(microseconds=1) * 1000
    seconds = math.floor(time)
    return seconds * 1_000_000_000 + int((time - seconds) * 1e9)
