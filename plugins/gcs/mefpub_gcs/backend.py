"""GCS as a target. Every command imports this module, so gcsfs is imported on first use."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from mefpub.backend import (
    Abilities,
    Body,
    ConfigError,
    Content,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    ObjectStore,
    PermanentError,
    Staged,
    StampedAt,
    StorageError,
    TransientError,
    Upload,
    nanoseconds,
)
from mefpub_gcs.bucket import Bucket
from mefpub_gcs.errors import TooFastError, translated
from mefpub_gcs.options import GcsOptions

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# GCS takes about one write a second to one name, and a pass writes the lease several times.
_WAITS = (1.0, 1.5, 2.0, 3.0)
_LONGEST_WAIT = 5.0
_MOST_POOR_PAGES = 4
# In a staged copy's metadata: the key that it is to get.
_DESTINATION = "mefpub-destination"


class GcsBackend(ObjectStore):
    name = "gcs"
    schemes = ("gs",)
    library = "gcsfs"
    requires: ClassVar[Mapping[str, str]] = {"gcsfs": "mefpub[gcs]"}
    Options = GcsOptions
    options: GcsOptions
    most_unanswered = 1
    mtime_semantics = MtimeSemantics(
        field="timeCreated",
        clock=MtimeClock.SERVICE,
        stamped_at=StampedAt.UPLOAD_END,
        resolution=0.001,
        kept_by_rename=False,
        redate="copy the object onto itself, which dates it now",
    )
    # A staged copy is an object under its hidden name, which `objects.move` commits in one step.
    abilities = Abilities(exclusive_create=True, conditional_replace=True, staged_uploads=True)

    def __init__(
        self, location: Location, options: GcsOptions, filesystem: "AbstractFileSystem | None" = None
    ):
        bucket = re.fullmatch("[a-z0-9][a-z0-9._-]*", location.host)
        if not bucket or location.user or location.password or location.port:
            raise ConfigError("a GCS URL is gs://BUCKET/PREFIX, with the bucket's name in lower case")
        super().__init__(location, options, filesystem)
        for name in () if self.is_stock else ("storage_class", "mef_storage_class"):
            if getattr(options, name):
                raise ConfigError(f"a subclass of GCSFileSystem cannot apply {name}; set it on the bucket")
        self._has_moved = False

    change_folder = ObjectStore.change_folder

    def connect(self) -> "AbstractFileSystem":
        from mefpub_gcs.filesystem import open_filesystem

        return open_filesystem(self.options, self.location.timeout)

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        from mefpub_gcs.filesystem import close_filesystem

        close_filesystem(filesystem)

    def start(self) -> None:
        _ = self._bucket

    def close(self) -> None:
        super().close()
        vars(self).pop("_bucket", None)

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        # `updated`, which gcsfs gives as the mtime, moves whenever the metadata or the storage class does.
        return datetime.fromisoformat(info["timeCreated"])

    def pages(self, prefix: str) -> Iterator[list[FileInfo]]:
        for page in self._bucket.pages(prefix=prefix, delimiter="/"):
            files = [self._describe(item["name"], item) for item in page.get("items", ())]
            yield files + [FileInfo(key, is_folder=True) for key in page.get("prefixes", ())]

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        found: dict[str, FileInfo | StorageError] = {}
        left, poor_pages = sorted(set(names)), 0
        try:
            while len(left) > self.WORTH_A_PAGE and poor_pages < _MOST_POOR_PAGES:
                covered = self._look_up_by_a_page(left)
                found |= covered
                left = left[len(covered) :]
                poor_pages += len(covered) < self.WORTH_A_PAGE
        except StorageError as error:
            return [found.get(name, error) for name in names]
        rest = self.each(left, lambda name: self._describe(name, self._bucket.describe(self.prefix + name)))
        found.update(zip(left, rest, strict=True))
        return [found[name] for name in names]

    def download(self, key: str) -> Iterator[Content]:
        return self._bucket.download(key)

    def delete(self, key: str) -> None:
        if self.is_stock:
            return self._bucket.delete(key)
        with self._bucket.about(key), translated(self._bucket.server):
            super().delete(key)

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        answers: dict[str, Staged | StorageError] = {}
        wanted = [upload for upload in uploads if upload.once and self.abilities.staged_uploads]
        if wanted and not self._has_moved:
            first = wanted.pop(0)
            [answers[first.name]] = self.each([first], self._stage_by_a_move)
            if isinstance(error := answers[first.name], StorageError):
                return [error] * len(uploads)
        if self._has_moved:
            answers.update(zip((each.name for each in wanted), self.each(wanted, self._stage), strict=True))
        return [answers.get(upload.name, Staged(upload.name, None, upload)) for upload in uploads]

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        """Only those of `names`. A listing of the target shows the others, as it does any hidden file."""
        # The copies lie beside their witness, and their names begin like its own.
        stem = next((name.removesuffix("witness") for name in names if name.endswith("-witness")), "")
        wanted = {self.prefix + name: name for name in names}
        pages = self._bucket.pages("name,metadata", prefix=self.prefix + stem, delimiter="/") if names else ()
        return [
            Staged(wanted[key], item["name"].removeprefix(self.prefix))
            for page in pages
            for item in page.get("items", ())
            # A file that was moved still has the metadata.
            if (key := item.get("metadata", {}).get(_DESTINATION)) in wanted and key != item["name"]
        ]

    def put(self, file: Staged, version: str | None) -> str | None:
        if file.token:
            with self._bucket.about(self.prefix + file.token):
                self._move(file.token, file.name)
            return None
        assert file.upload is not None
        # The generation 0 is that of a free name.
        generation = "0" if version == self.ABSENT else version
        if self.is_stock:
            return self._insert(file.upload, file.name, generation)
        with self._bucket.about_itself(), translated(self._bucket.server):
            self._pipe(file.upload, generation)
        return None

    def replace(self, staged: Staged, version: str | None) -> str | None:
        waits = iter(_WAITS)
        while True:
            try:
                return super().replace(staged, version)
            except TooFastError as error:
                # A 429 did nothing, so this is no second write.
                if (wait := next(waits, None)) is None:
                    raise
                time.sleep(wait if error.wait is None else min(error.wait, _LONGEST_WAIT))

    @cached_property
    def _bucket(self) -> Bucket:
        return Bucket(self)

    def _stage(self, upload: Upload) -> Staged:
        self._insert(upload, upload.staging_name, "0")
        return Staged(upload.name, upload.staging_name, upload)

    def _stage_by_a_move(self, upload: Upload) -> Staged:
        """Find out whether the store can move, before any commit depends on it."""
        other = upload.staging_name[:-8] + os.urandom(4).hex()
        self._insert(upload, other, "0")
        try:
            self._move(other, upload.staging_name)
        except PermanentError:
            # A 404 may mean that the store knows no such request, or that a successor's fence took the copy.
            [left] = self.remove([other])
            if isinstance(left, NotFoundError | TransientError):
                raise left from None
            self.abilities = replace(self.abilities, staged_uploads=False)
            return Staged(upload.name, None, upload)
        self._has_moved = True
        return Staged(upload.name, upload.staging_name, upload)

    def _move(self, source: str, name: str) -> None:
        from mefpub_gcs.writer import move

        with translated(self._bucket.server):
            move(self, self._bucket, self.prefix + source, self.prefix + name)

    def _insert(self, upload: Upload, name: str, generation: str | None) -> str | None:
        from mefpub_gcs.writer import insert

        # Never contentEncoding: with it, GCS would unzip a MEF on its way to the consumer.
        resource = _given(
            name=self.prefix + name,
            metadata=None if name == upload.name else {_DESTINATION: self.prefix + upload.name},
            contentType=self.content_type(upload.name),
            cacheControl=_cache_control(upload),
            storageClass=(self.is_mef(upload.name) and self.options.mef_storage_class)
            or self.options.storage_class,
        )
        query = _given(ifGenerationMatch=generation, kmsKeyName=self.options.kms_key_name)
        with self._bucket.about_itself(), translated(self._bucket.server):
            return insert(self, self._bucket, resource, Body(upload), query)

    def _pipe(self, upload: Upload, generation: str | None) -> None:
        self.pipe(
            upload,
            content_type=self.content_type(upload.name),
            fixed_key_metadata=_given(cache_control=_cache_control(upload)),
            **_given(if_generation_match=generation, kms_key_name=self.options.kms_key_name),
        )

    def _look_up_by_a_page(self, names: list[str]) -> dict[str, FileInfo | StorageError]:
        """Answers for as many of the sorted names as one page covers. New MEFs sort last, so often all."""
        first, last = self.prefix + names[0], self.prefix + names[-1]
        # The end is exclusive, and a space sorts before whatever else may follow a name.
        page = next(self._bucket.pages(prefix=self.prefix, startOffset=first, endOffset=f"{last} "))
        items = {item["name"].removeprefix(self.prefix): item for item in page.get("items", ())}
        present = {name: self._describe(name, item) for name, item in items.items()}
        end = max(present, default="") if page.get("nextPageToken") else names[-1]
        absent = NotFoundError("no such object")
        return {name: present.get(name, absent) for name in names if name <= end}

    def _describe(self, name: str, item: Mapping[str, Any]) -> FileInfo:
        return FileInfo(name, int(item["size"]), nanoseconds(self.mtime(item)))


def _cache_control(upload: Upload) -> str | None:
    """In a public bucket, a report or the lease could otherwise be served an hour old."""
    return None if upload.name.endswith(".gz") else "no-store"


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
