"""The class that a backend extends, with a safe version of every operation on plain fsspec calls."""

import io
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, TypeVar, cast

from mefpub.backend.declarations import Abilities, MtimeSemantics, Visibility
from mefpub.backend.errors import (
    AlreadyExistsError,
    NotFoundError,
    PermanentError,
    StorageError,
    TooLargeError,
    TransientError,
    as_storage_error,
)
from mefpub.backend.files import Content, FileInfo, Location, Space, Staged, Upload, nanoseconds
from mefpub.backend.writes import NeverCopying, require_size, write_in_pieces, write_whole
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.packed import Packed, pieces

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

API_VERSION = 1
"""A plugin states the version that it was written for as a number, in `mefpub_api_version`."""

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_READ_PIECE = 64 * 1024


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
    applies_file_mode: ClassVar[bool] = False
    """It applies `Location.file_mode` and `folder_mode`. If false, the setting is refused."""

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
        """Whether to work on a filesystem of one of its schemes that a caller supplies."""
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

    def change_folder(self, location: Location) -> None:
        """Go on over this connection at a `location` that differs only in its `url` and `path`.

        If a backend's own class has this method, the engines of a site share its connections. It is called
        before each of their requests, so it must be quick for a folder that it has seen. It checks the folder
        and sets `abilities` as `start` does.
        """
        raise NotImplementedError

    def check_warnings(self) -> list[str]:
        """Risks of this target's settings, for `mefpub check`, each as "cause; what to do". After `start`."""
        return []

    def trust_server(self, confirm: Callable[[str, str], bool]) -> None:
        """For `mefpub init`, before `start`: record as trusted each unknown server that `confirm` accepts.

        It gets the server's name and its key's fingerprint. A key that has changed is never offered.
        """

    def space(self) -> Space | None:
        """How full the target's disk is, or None if the store cannot tell. Asked at each full reconcile."""
        return None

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
                f"the file's details have no time under {field!r}, the MtimeSemantics.field of the "
                f"{self.name} backend; their keys are {', '.join(sorted(info))}"
            )
        return cast("datetime | float", info[field])

    def classify(self, error: Exception) -> StorageError:
        """Sort a failure into its kind. What is not understood is transient, with an unknown effect."""
        return as_storage_error(error)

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
        """Start `stage`, and let it go on during other calls, such as the commit of the batch before.

        Returns a function that waits for the answers, or None to decline. The core calls that function
        once, unless it closes the backend first. Only asked where `stage` makes staged copies.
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

    def write_directly(self, uploads: Sequence[Upload]) -> list[StorageError | None]:
        """For `upload = "direct"`: write each file under its final name, with one attempt and no look.

        The account may have no other right. A `PermanentError`, like `refused`, asserts that nothing
        was written, so a failure after the first byte is a `TransientError`.
        """

        def write_one(upload: Upload) -> None:
            require_size(upload)
            try:
                self.write(upload, self.path(upload.name))
            except Exception as error:
                if self.visibility is Visibility.PUT:
                    raise
                raise TransientError(str(self.classify(error))) from error

        def stage_and_commit(upload: Upload) -> None:
            [staged] = self.stage([upload])
            if error := staged if isinstance(staged, StorageError) else self.commit([staged])[0]:
                raise error

        kind = type(self)
        # A backend on a client of its own may have no other way to write than `stage` and `commit`.
        can_write = self.borrowed or kind.connect is not Backend.connect or kind.write is not Backend.write
        can_write &= self.visibility is Visibility.RENAME or kind.commit is Backend.commit
        return self.each(uploads, write_one if can_write else stage_and_commit)

    def replace(self, staged: Staged, version: str | None) -> str | None:
        """Put a report or the lease in place of the old one in one step; `ChangedError` on another version.

        A store that renames is only asked to if it declares `rename_replaces`. With
        `conditional_replace` it may return the new version, which saves reading the file before the next.
        """
        self._place(staged, overwrite=True)
        return None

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
        write = write_in_pieces if self.visibility is Visibility.RENAME else write_whole
        write(self.fs, upload, path)

    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        """Rename one path of the filesystem, for the default `commit`, `move` and `replace`.

        Only `replace` sets `overwrite`. The others have just seen the name free, so a store that cannot
        refuse a taken name may ignore it.
        """
        NeverCopying(self.fs).mv(source, destination)

    def _place(self, file: Staged, *, overwrite: bool) -> None:
        if file.token is not None:
            self.rename(self.path(file.token), self.path(file.name), overwrite=overwrite)
        elif file.upload is not None:
            # A put shows the file at once, so this is the last moment to see that the source is short.
            require_size(file.upload)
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

    def _read_packed(self, name: str) -> tuple[Packed, str | None]:
        """`read` for the core: a large report, compressed as it arrives, and its version."""
        version = None

        def data() -> Iterator[bytes]:
            nonlocal version
            size = 0
            for content in self._contents_as_they_arrive(name):
                version, size = content.version, size + len(content.data)
                if size > MAX_LIST_BYTES:
                    raise TooLargeError(f"larger than the limit of {MAX_LIST_BYTES} bytes")
                yield from pieces(content.data)

        return Packed(data()), version

    def _contents_as_they_arrive(self, name: str) -> Iterator[Content]:
        """In one piece here, since only `read` tells the version. An object store has them as they come."""
        [answer] = self.read([name], MAX_LIST_BYTES)
        if isinstance(answer, StorageError):
            raise answer
        yield answer

    def _stat(self, name: str) -> FileInfo:
        return self._describe(name, self.info(self.path(name)))

    def _describe(self, name: str, info: Mapping[str, Any]) -> FileInfo:
        if info["type"] == "directory":
            return FileInfo(name, is_folder=True)
        return FileInfo(name, int(info["size"]), nanoseconds(self.mtime(info)))
