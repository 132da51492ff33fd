"""A store in memory behind the backend API, in each way that a store can make a file visible."""

import copy
import hashlib
import io
import posixpath
from dataclasses import dataclass

from faults.paths import is_for_consumer
from mefpub.backend import (
    Abilities,
    AlreadyExistsError,
    Backend,
    ChangedError,
    Content,
    FileInfo,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    Staged,
    StampedAt,
    StorageError,
    TransientError,
    Visibility,
)

KINDS = {
    "rename": Abilities(exclusive_create=True, atomic_rename=True, rename_replaces=True, ordered=True),
    "link": Abilities(exclusive_create=True, rename_replaces=True),
    "aside": Abilities(exclusive_create=True, atomic_rename=True),
    "multipart": Abilities(exclusive_create=True, conditional_replace=True, staged_uploads=True),
    "put": Abilities(exclusive_create=True, conditional_replace=True),
}


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    mtime: float
    serial: int = 0
    """Tells two writes of the same bytes apart."""
    born: float = 0.0
    """When it was written, by the true time."""


class MemoryStore:
    url = "memory://target"

    def __init__(self, kind, time):
        self.kind, self.time = kind, time
        self.abilities = KINDS[kind]
        self.visibility = Visibility.PUT if self.abilities.conditional_replace else Visibility.RENAME
        self.files = {}
        self.uploads = {}
        self.mount_point = {}
        """What the folder holds while nothing is mounted on it."""
        self.mounted = True
        self.folders = set()
        self.being_written = set()
        """The paths of the direct uploads that are under way."""
        self.control = None
        """The store that has the lease and the lists, if this one does not."""
        self.denies_looks = False
        self.backend_class = MemoryBackend
        self._serial = 0

    def backend(self, location, midway):
        backend = self.backend_class(location, self, midway)
        return UploadOnly(backend) if self.denies_looks else backend

    def new_file(self, data):
        self._serial += 1
        return File(data, int(self.time.on_target()), self._serial, self.time.true)

    def snapshot(self):
        return {**self.control.files, **self.files} if self.control else dict(self.files)

    def checkpoint(self):
        kept = {name: copy.copy(getattr(self, name)) for name in ("files", "uploads", "folders", "_serial")}
        return lambda: vars(self).update({name: copy.copy(value) for name, value in kept.items()})

    def state(self):
        return self.files, self.uploads, sorted(self.folders)

    def put(self, name, data, mtime=None):
        if self.control and not is_for_consumer(name):
            return self.control.put(name, data, mtime)
        file = self.new_file(data)
        self.files[name] = file if mtime is None else File(data, mtime, file.serial, file.born)

    def remove(self, name):
        del (self.files if name in self.files else self.control.files)[name]

    def remove_empty_folders(self):
        self.folders = {each for each in self.folders if any(n.startswith(f"{each}/") for n in self.files)}

    def leftovers(self):
        return [name for name in self.snapshot() if name.startswith((".mefpub-stage", ".mefpub-aside"))] + [
            name for name, _ in self.uploads.values()
        ]

    def clear_out(self, age):
        """A janitor, or a lifecycle rule: remove staged copies older than `age`."""
        born = self.time.true - age
        for name, file in list(self.files.items()):
            if name.startswith(".mefpub-stage") and file.born < born:
                del self.files[name]
        self.uploads = {token: each for token, each in self.uploads.items() if each[1].born >= born}


class MemoryBackend(Backend):
    """`midway` is called inside the requests that are not one step on a real store either."""

    name = "memory"
    schemes = ("memory",)
    mtime_semantics = MtimeSemantics(
        field="mtime",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.LAST_WRITE,
        resolution=1.0,
        kept_by_rename=True,
    )

    def __init__(self, location, store, midway):
        super().__init__(location, None)
        self.store, self.midway = store, midway
        self.abilities, self.visibility = store.abilities, store.visibility

    @property
    def files(self):
        if self.store.control and not self.store.mounted:
            # With `control` the target must be a folder below the mount point.
            raise NotFoundError("no such folder")
        return self.store.files if self.store.mounted else self.store.mount_point

    def start(self):
        pass

    def scan(self, folder, prefixes, brief):
        start = f"{folder}/" if folder else ""
        inside = (name[len(start) :].partition("/") for name in self.files if name.startswith(start))
        found = {start + own: bool(slash) for own, slash, _ in inside if own.startswith(prefixes)}
        return iter([FileInfo(n, is_folder=True) if is_one else self._stat(n) for n, is_one in found.items()])

    def make_folder(self, name):
        if self.files is self.store.files:
            self.store.folders.add(name)

    def write_directly(self, uploads):
        return self.each(uploads, self._write_directly)

    def open(self, name):
        return io.BytesIO(self._get(name).data)

    def read(self, names, limit):
        return self.each(names, lambda name: Content(self._get(name).data, self._version(name)))

    def stage(self, uploads):
        return self.each(uploads, self._stage)

    def commit(self, staged):
        return self.each(staged, lambda file: self._require_folder(file.name) or self._commit(file))

    def replace(self, staged, version):
        if self.visibility is Visibility.RENAME:
            self.files[staged.name] = self._take(staged.token)
        elif staged.name in self.files and self._version(staged.name) == version:
            self.files[staged.name] = self.store.new_file(content_of(staged.upload))
            return self._version(staged.name)
        else:
            raise ChangedError("the file has changed")
        return None

    def move(self, source, destination):
        self._get(source)
        self._require_free(destination)
        self.files[destination] = self._take(source)

    def remove(self, names):
        return self.each(names, lambda name: self._take(name) and None)

    def find_staged(self, staged):
        return [file.token in self.files or file.token in self.store.uploads for file in staged]

    def discard(self, staged):
        for file in staged:
            self.files.pop(file.token, None)
            self.store.uploads.pop(file.token, None)
        return [None] * len(staged)

    def staged_uploads(self, names):
        # As on MinIO, only the uploads of names that are asked for.
        return [Staged(name, token) for token, (name, _) in self.store.uploads.items() if name in names]

    def _stage(self, upload):
        token = upload.staging_name
        if self.visibility is Visibility.RENAME:
            data = content_of(upload)
            self.files[token] = self.store.new_file(data[: len(data) // 2])
            self.midway("write", upload.name)
            self._get(token)
            self.files[token] = self.store.new_file(data)
            return Staged(upload.name, token, upload, self._stat(token).mtime_ns)
        if upload.once and self.abilities.staged_uploads:
            self.store.uploads[token] = upload.name, self.store.new_file(content_of(upload))
            return Staged(upload.name, token, upload)
        return Staged(upload.name, None, upload)

    def _commit(self, file):
        if file.token is None:
            self._require_free(file.name)
            self.files[file.name] = self.store.new_file(content_of(file.upload))
        elif self.visibility is Visibility.PUT:
            if file.token not in self.store.uploads:
                raise NotFoundError("no such upload")
            self._require_free(file.name)
            self.files[file.name] = self.store.uploads.pop(file.token)[1]
        else:
            self._get(file.token)
            self._require_free(file.name)
            self.files[file.name] = self.files[file.token]
            if self.store.kind == "link":
                self.midway("unlink", file.name)
            self.files.pop(file.token, None)

    def _write_directly(self, upload):
        if self.visibility is Visibility.PUT:
            return self._commit(Staged(upload.name, None, upload))
        self._require_folder(upload.name)
        if self.abilities.exclusive_create:
            self._require_free(upload.name)
        data = content_of(upload)
        self.store.being_written.add(upload.name)
        try:
            self.files[upload.name] = self.store.new_file(data[: len(data) // 2])
            self.midway("finish", upload.name)
            self.files[upload.name] = self.store.new_file(data)
        except StorageError as error:
            raise TransientError(str(error)) from error
        finally:
            self.store.being_written.discard(upload.name)

    def _require_folder(self, name):
        folder = posixpath.dirname(name)
        if folder and self.visibility is Visibility.RENAME and folder not in self.store.folders:
            raise NotFoundError("no such folder")

    def _require_free(self, name):
        if name in self.files:
            raise AlreadyExistsError("the name is taken")

    def _get(self, name):
        if name not in self.files:
            raise NotFoundError("no such file")
        return self.files[name]

    def _take(self, name):
        self._get(name)
        return self.files.pop(name)

    def _stat(self, name):
        file = self._get(name)
        return FileInfo(name, len(file.data), int(file.mtime) * 10**9)

    def _version(self, name):
        return hashlib.sha256(self.files[name].data).hexdigest()


class UploadOnly:
    """An account that may write and rename, and may not list, look, read or remove."""

    def __init__(self, backend):
        self._backend = backend

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def _deny_each(self, items, *more):
        return [PermanentError("denied") for _ in items]

    def _deny(self, *arguments):
        raise PermanentError("denied")

    stat = read = find_staged = discard = remove = _deny_each
    scan = open = staged_uploads = _deny


def content_of(upload):
    with upload.open() as source:
        return source.read()
