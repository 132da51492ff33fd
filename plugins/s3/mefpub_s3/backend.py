"""S3 as a target. Every command imports this module, so s3fs is imported on first use."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mefpub.backend import (
    Abilities,
    ChangedError,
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
    Upload,
)
from mefpub_s3.bucket import Bucket, Unfinished, describe
from mefpub_s3.errors import DeniedError, UnsupportedError, from_s3fs
from mefpub_s3.options import S3Options

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from mefpub_s3.writer import Writer

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MEF_PREFIX = "mef_"
_MOST_TAGS = 10_000


class S3Backend(ObjectStore):
    name = "s3"
    schemes = ("s3",)
    library = "s3fs"
    Options = S3Options
    options: S3Options
    mtime_semantics = MtimeSemantics(
        field="LastModified",
        clock=MtimeClock.SERVICE,
        stamped_at=StampedAt.UPLOAD_START,
        resolution=1.0,
        kept_by_rename=False,
        redate="copy the object onto itself, which dates it now",
    )
    abilities = Abilities(exclusive_create=True, conditional_replace=True, staged_uploads=True)

    def __init__(
        self, location: Location, options: S3Options, filesystem: "AbstractFileSystem | None" = None
    ):
        if location.user or location.password or location.port:
            raise ConfigError("an S3 URL is s3://BUCKET/PREFIX; the server and the keys go in the options")
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]*", location.host):
            raise ConfigError("the URL names no valid bucket; write s3://BUCKET/PREFIX")
        if location.host.endswith("--x-s3"):
            raise ConfigError("a directory bucket lists its keys out of order; use a general purpose bucket")
        super().__init__(location, options, filesystem)
        self.abilities = Abilities(
            exclusive_create=options.conditional_writes,
            conditional_replace=options.conditional_writes,
            staged_uploads=self.is_stock,
            put_once=self.is_stock,
        )
        self._tags: dict[str | None, dict[int, str]] = {}
        """The parts of the uploads that this connection staged, by token."""

    change_folder = ObjectStore.change_folder

    def connect(self) -> "AbstractFileSystem":
        from mefpub_s3.client import bucket_regions
        from mefpub_s3.filesystem import open_filesystem

        region = self.options.region or bucket_regions.get((self.options.endpoint_url, self.location.host))
        return open_filesystem(self.options, region, self.location.timeout)

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        from fsspec.asyn import sync

        sync(filesystem.loop, filesystem.s3.close)

    def start(self) -> None:
        _ = self._writer if self.is_stock else self._bucket

    def close(self) -> None:
        super().close()
        vars(self).pop("_bucket", None)
        if writer := vars(self).pop("_writer", None):
            writer.client.close()

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        return cast(datetime, info["LastModified"]).replace(microsecond=0)

    def classify(self, error: Exception) -> StorageError:
        return super().classify(from_s3fs(error, self.location.host, "the store"))

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        answers = super().each(items, action)
        if self._bucket.server.startswith("SeaweedFS"):
            # It makes the object first, and removes the upload next.
            self.abilities = replace(self.abilities, lingering_uploads=True)
        return answers

    def pages(self, prefix: str) -> Iterator[list[FileInfo]]:
        for page in self._bucket.pages(prefix, Delimiter="/"):
            files = [
                describe(item["Key"], item) for item in page.get("Contents", ()) if item["Key"][-1] != "/"
            ]
            yield files + [
                FileInfo(item["Prefix"], is_folder=True) for item in page.get("CommonPrefixes", ())
            ]

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        found = self._bucket.look_up([self.prefix + name for name in names])
        items = ((name, found[self.prefix + name]) for name in names)
        return [item if isinstance(item, StorageError) else describe(name, item) for name, item in items]

    def download(self, key: str) -> Iterator[Content]:
        return self._bucket.download(key)

    def delete(self, key: str) -> None:
        if not self.is_stock:
            return super().delete(key)
        self._bucket.call("delete_object", Key=key)

    def remove_folder(self, name: str) -> None:
        # SeaweedFS has real folders, and lists one that is empty. It removes only such a one.
        if self._bucket.server.startswith("SeaweedFS"):
            self.delete(f"{self.prefix}{name}/")

    def stage_copy(self, upload: Upload) -> Staged:
        unfinished, tags = self._writer.stage(self.prefix + upload.name, upload)
        if len(self._tags) >= _MOST_TAGS:
            # Other connections have committed these. Without its tags, an upload's parts are listed.
            self._tags.clear()
        self._tags[unfinished.id] = tags
        return Staged(upload.name, unfinished.id, upload)

    def put(self, file: Staged, version: str | None) -> str | None:
        if self.is_stock and not file.token and file.upload and file.upload.size > self.options.part_size:
            with self.before_the_commit():
                file = self.stage_copy(file.upload)
            with self._bucket.aborting_on_failure(self._unfinished(file)):
                return self.put(file, version)
        with self.before_the_commit():
            tags = self._tags.pop(file.token, {})
            if file.token and not tags:
                tags = self._bucket.parts(self._unfinished(file))
        if version is None:
            return self._send(file, tags, None)
        ability = "exclusive_create" if version == self.ABSENT else "conditional_replace"
        if getattr(self.abilities, ability):
            with suppress(UnsupportedError):
                return self._send(file, tags, version)
        with self.before_the_commit():
            item = self._bucket.find(self.prefix + file.name)
        if (item.get("ETag", "").strip('"') if item else self.ABSENT) != version.strip('"'):
            raise ChangedError("the object has another version")
        tag = self._send(file, tags, None)
        # Only now is it clear that a 501 was about the condition and not, say, about encryption.
        self.abilities = replace(self.abilities, **{ability: False})
        return tag

    def find_staged(self, staged: Sequence[Staged]) -> list[bool | StorageError]:
        answers = self.each(staged, lambda file: bool(self._bucket.parts(self._unfinished(file))))
        # A `CutOffError` stays one.
        return [False if type(answer) is NotFoundError else answer for answer in answers]

    def discard(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        for file in staged:
            self._tags.pop(file.token, None)
        return self.each(staged, lambda file: self._bucket.abort(self._unfinished(file)))

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        """Other MEFs are sought at the top, and in the folders of the MEFs among `names`."""
        stems = {_MEF_PREFIX, *filter(None, map(_stem, names))}
        try:
            found = self._unfinished_under(sorted(stems))
        except DeniedError:
            # The permission cannot be limited to a prefix, and only a drained target depends on it.
            if self.location.drained:
                raise
            return []
        # MinIO takes the prefix for a whole key.
        has_all_mefs = bool(found) or self._bucket.server == "AmazonS3"
        found += self._unfinished_under([name for name in names if not (has_all_mefs and _stem(name))])
        wanted = set(names)
        return [
            Staged(name, token)
            for key, token in sorted({(upload.key, upload.id) for upload in found})
            for name in [key.removeprefix(self.prefix)]
            if key.startswith(self.prefix) and (name in wanted or _stem(name) in stems)
        ]

    @cached_property
    def _bucket(self) -> Bucket:
        return Bucket(self)

    @cached_property
    def _writer(self) -> "Writer":
        from mefpub_s3.writer import Writer

        return Writer(self, self._bucket)

    def _send(self, file: Staged, tags: Mapping[int, str], version: str | None) -> str | None:
        """The one request that shows the object."""
        if self.is_stock and file.token:
            return self._writer.complete(self._unfinished(file), tags, version)
        if file.token or file.upload is None:
            raise PermanentError("an unfinished upload cannot be completed by a subclass of S3FileSystem")
        if self.is_stock:
            return self._writer.put(self.prefix + file.name, file.upload, version)
        settings = self.options.object_settings(file.name) | self.options.request_settings()
        if version:
            settings |= {"mode": "create"} if version == self.ABSENT else {"IfMatch": version}
        self.pipe(file.upload, ContentType=self.content_type(file.name), **settings)
        return None

    def _unfinished(self, file: Staged) -> Unfinished:
        return Unfinished(self.prefix + file.name, file.token or "")

    def _unfinished_under(self, stems: Sequence[str]) -> list[Unfinished]:
        answers = self.all(stems, lambda stem: self._bucket.unfinished(self.prefix + stem))
        return [upload for answer in answers for upload in answer]


def _stem(name: str) -> str | None:
    """How the names of all MEFs in this one's folder begin, or None if it is no MEF."""
    folder, own = posixpath.split(name)
    return posixpath.join(folder, _MEF_PREFIX) if own.startswith(_MEF_PREFIX) else None
