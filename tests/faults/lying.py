"""Stores in memory that misbehave as real ones do. Each declares only what its real backend could know."""

from contextlib import suppress
from dataclasses import dataclass, replace

from faults.cipher import MAGIC
from faults.memory import KINDS, MemoryBackend, MemoryStore, content_of
from faults.paths import is_for_consumer, mef_at
from mefpub.backend import Abilities, PermanentError, StorageError, TransientError, Visibility

_GZIP = b"\x1f\x8b"
_MEF_BLOCKS = 4


class CopyingRename(MemoryBackend):
    """An SFTP gateway or a FUSE mount over a bucket. The delete after the copy can fail."""

    def _commit(self, file):
        self._require_free(file.name)
        self._copy_and_delete(file.token, file.name)

    def replace(self, staged, version):
        self._copy_and_delete(staged.token, staged.name)

    def _copy_and_delete(self, source, destination):
        self.files[destination] = replace(self._get(source), serial=self.store.new_file(b"").serial)
        self.midway("delete", destination)
        self.files.pop(source, None)


class LookingFirst(MemoryBackend):
    """No exclusive create: the backend looks at the name, and whatever comes after that is overwritten."""

    def _commit(self, file):
        super()._require_free(file.name)
        self.midway("create", file.name)
        super()._commit(file)

    def _require_free(self, name):
        pass

    def replace(self, staged, version):
        if self.visibility is Visibility.RENAME:
            super().replace(staged, version)
        else:
            self.files[staged.name] = self.store.new_file(content_of(staged.upload))


class VoidingUploads(MemoryBackend):
    """Amazon answers a completion that meets another request for its key with 409, and voids the upload."""

    def _commit(self, file):
        store = self.store
        if file.token is None:
            return super()._commit(file)
        is_repeated = file.token in store.completing
        store.completing.add(file.token)
        if (is_repeated or file.token in store.uploads) and store.lies(
            "voided upload", 0.6 if is_repeated else 0.05
        ):
            if store.uploads.pop(file.token, None):
                store.voided[file.name] = store.time.current.process
            raise TransientError("409 ConditionalRequestConflict", refused=True)
        if store.lies("503 to a completion", 0.2):
            raise TransientError("503 ServiceUnavailable")
        return super()._commit(file)


class ListingEmptyUploads(MemoryBackend):
    """MinIO and SeaweedFS go on listing an upload that is finished, with no parts."""

    def _commit(self, file):
        store = self.store
        if file.token in store.finished and file.token in store.uploads:
            store.count("empty upload")
            raise PermanentError("400 InvalidPart")
        super()._commit(file)
        if file.token and store.dice.random() < 0.6:
            store.finished.add(file.token)
            store.uploads[file.token] = file.name, store.new_file(b"")

    def find_staged(self, staged):
        answers = super().find_staged(staged)
        for file, is_found in zip(staged, answers, strict=True):
            if is_found and file.token in self.store.finished:
                self.store.count("empty upload")
        return answers


class RepeatingWrites(MemoryBackend):
    """A library that sends a write again when the reply is lost, and gives only the second answer."""

    def _commit(self, file):
        self._maybe_twice(file.name, super()._commit, file)

    def replace(self, staged, version):
        self._maybe_twice(staged.name, super().replace, staged, version)

    def _maybe_twice(self, name, write, *arguments):
        if self.store.lies("repeated write", 0.3 if is_for_consumer(name) else 0.03):
            with suppress(StorageError):
                write(*arguments)
            self.midway("repeat", name)
            self.store.repeated.add(name)
        write(*arguments)


class FullDisk(MemoryBackend):
    """Room for a few MEFs. One that does not fit leaves a part behind, which takes all that was free."""

    def _stage(self, upload):
        store = self.store
        needed = _MEF_BLOCKS if mef_at(upload.name) else 1
        free = store.capacity - sum(self._blocks(name, file) for name, file in self.files.items())
        if needed <= free:
            return super()._stage(upload)
        store.count("full disk")
        store.parts[upload.staging_name] = max(free, 0)
        self.files[upload.staging_name] = store.new_file(b"?" * free)
        raise PermanentError("No space left on device")

    def _blocks(self, name, file):
        # Reports and meta files only grow in number, and no protocol could make room for them.
        if not (is_for_consumer(name) or name.startswith(".mefpub-stage")):
            return 0
        return self.store.parts.get(name, _MEF_BLOCKS if file.data.startswith((_GZIP, MAGIC)) else 1)


@dataclass(frozen=True)
class Kind:
    like: str
    """The honest kind that it is built on."""
    backend: type = MemoryBackend
    abilities: Abilities | None = None
    forgets_uploads: bool = False


_ONE_STEP = Abilities(atomic_rename=True, rename_replaces=True)
LYING = {
    "copying rename": Kind("rename", CopyingRename, Abilities(rename_replaces=True)),
    "forgotten uploads": Kind("multipart", forgets_uploads=True),
    "voided uploads": Kind("multipart", VoidingUploads),
    "empty uploads": Kind("multipart", ListingEmptyUploads),
    "repeated rename": Kind("rename", RepeatingWrites),
    "repeated completion": Kind("multipart", RepeatingWrites),
    "repeated put": Kind("put", RepeatingWrites, replace(KINDS["put"], put_once=False)),
    "unconditional rename": Kind("rename", LookingFirst, _ONE_STEP),
    "unconditional uploads": Kind("multipart", LookingFirst, Abilities(staged_uploads=True), True),
    "unconditional put": Kind("put", LookingFirst, Abilities(put_once=True)),
    "full disk": Kind("rename", FullDisk),
}


class LyingStore(MemoryStore):
    """Of any kind in `LYING` or `KINDS`. `faults` decides on each lie, and counts those that were told."""

    def __init__(self, name, time, dice, faults):
        kind = LYING.get(name) or Kind(name)
        super().__init__(kind.like, time)
        self.name, self.dice = name, dice
        self.abilities = kind.abilities or self.abilities
        self.forgets_uploads, self.backend_class = kind.forgets_uploads, kind.backend
        self.lies, self.count = faults.strikes, faults.count
        self.completing, self.finished = set(), set()
        """The uploads that were sent a completion, and those that are listed although they are finished."""
        self.voided = {}
        """The names whose uploads were voided, each with the process that was told."""
        self.repeated = set()
        """The names that the library wrote twice."""
        self.capacity = dice.randint(4, 12) * _MEF_BLOCKS + dice.randrange(_MEF_BLOCKS)
        self.parts = {}
