"""S3 as a target. Every command imports this module, so the rest is imported on first use."""

import io
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

from mefpub.backend import (
    Abilities,
    Backend,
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
    TooLargeError,
    Upload,
    Visibility,
)
from mefpub_s3.options import S3Options

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from mefpub_s3.bucket import Bucket
    from mefpub_s3.transport import Reply
    from mefpub_s3.workers import Workers
    from mefpub_s3.writer import Writer

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MEF_PREFIX = "mef_"


class S3Backend(Backend):
    """Sends signed requests of its own, since s3fs's take several times the CPU and are retried blindly."""

    name = "s3"
    schemes = ("s3",)
    Options = S3Options
    options: S3Options
    visibility = Visibility.PUT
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
        super().__init__(location, options, filesystem)
        if location.user or location.password or location.port:
            raise ConfigError("an S3 URL is s3://BUCKET/PREFIX; the server and the keys go in the options")
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]*", location.host):
            raise ConfigError("the URL names no valid bucket; write s3://BUCKET/PREFIX")
        if location.host.endswith("--x-s3"):
            raise ConfigError("a directory bucket lists its keys out of order; use a general purpose bucket")
        folder = location.path.strip("/")
        if folder and {"", ".", ".."} & set(folder.split("/")):
            raise ConfigError("the URL's prefix has an empty part, . or ..; write it out plainly")
        self._prefix = f"{folder}/" if folder else ""
        if not options.conditional_writes:
            self.abilities = Abilities(staged_uploads=True)

    @classmethod
    def accepts(cls, filesystem: "AbstractFileSystem") -> bool:
        is_s3fs = any(kind.__module__ == "s3fs.core" for kind in type(filesystem).__mro__)
        return is_s3fs and not filesystem.asynchronous

    @property
    def root(self) -> str:
        return f"{self.location.host}/{self._prefix}".rstrip("/")

    def connect(self) -> "AbstractFileSystem":
        from mefpub_s3.filesystem import open_filesystem

        return open_filesystem(self.options, self.location.timeout)

    def disconnect(self, filesystem: "AbstractFileSystem") -> None:
        from mefpub_s3.filesystem import close_filesystem

        close_filesystem(filesystem)

    def start(self) -> None:
        _ = self._writer

    def close(self) -> None:
        for part in ("_workers", "_bucket"):
            if part in vars(self):
                vars(self).pop(part).close()
        vars(self).pop("_writer", None)
        super().close()

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        return cast(datetime, info["LastModified"]).replace(microsecond=0)

    def each(self, items: Sequence[Item], action: Callable[[Item], Answer]) -> list[Answer | StorageError]:
        self.start()
        answers = self._workers.each(items, action)
        if self._bucket.server.startswith("SeaweedFS"):
            # It makes the object first, and removes the upload next.
            self.abilities = replace(self.abilities, lingering_uploads=True)
        return answers

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        from mefpub_s3.errors import NoBucketError
        from mefpub_s3.listing import pages

        base = self._prefix + posixpath.join(folder, "")
        cut = len(self._prefix)
        widest = {own for own in prefixes if not any(own != p and own.startswith(p) for p in prefixes)}
        try:
            listings = [pages(self._bucket, base + own, {"delimiter": "/"}) for own in sorted(widest)]
            # Most have one page, so the first ones are asked for side by side.
            for first, rest in zip(self.each(listings, next), listings, strict=True):
                if isinstance(first, StorageError):
                    raise first
                for page in chain([first], rest):
                    for entry in page.objects:
                        if not entry.key.endswith("/"):
                            mtime_ns = 0 if entry.key.startswith(brief, len(base)) else entry.mtime_ns
                            yield FileInfo(entry.key[cut:], entry.size, mtime_ns)
                    yield from (
                        FileInfo(key[cut:-1], is_folder=True) for key in page.folders if key != base + "/"
                    )
        except NoBucketError as error:
            raise NotFoundError(str(error)) from None

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        from mefpub_s3.listing import Listed, look_up

        found = look_up(self._bucket, [self._prefix + name for name in names], self.each)
        absent = NotFoundError("no such object")
        return [
            FileInfo(name, entry.size, entry.mtime_ns) if isinstance(entry, Listed) else entry or absent
            for name in names
            for entry in [found[self._prefix + name]]
        ]

    def read(self, names: Sequence[str], limit: int) -> list[Content | StorageError]:
        def read_one(name: str) -> Content:
            with self._get(name) as reply:
                if (
                    int(reply.headers.get("content-length", 0)) > limit
                    or len(data := reply.body(limit + 1)) > limit
                ):
                    raise TooLargeError(f"larger than the limit of {limit} bytes")
            return Content(data, reply.headers.get("etag"))

        return self.each(names, read_one)

    def open(self, name: str) -> BinaryIO:
        return io.BufferedReader(self._get(name), 1 << 18)

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        once = [upload for upload in uploads if upload.once]
        staged = iter(self.each(once, lambda upload: self._writer.stage(self._prefix + upload.name, upload)))
        return [next(staged) if upload.once else Staged(upload.name, None, upload) for upload in uploads]

    def commit(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        try:
            return self.each(staged, lambda file: self._writer.create(self._prefix + file.name, file))
        finally:
            self._after_writing()

    def replace(self, staged: Staged, version: str | None) -> None:
        try:
            self._writer.replace(self._prefix + staged.name, staged, version)
        finally:
            self._after_writing()

    def find_staged(self, staged: Sequence[Staged]) -> list[bool | StorageError]:
        return self.each(
            staged, lambda file: self._writer.is_staged(self._prefix + file.name, file.token or "")
        )

    def discard(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        return self.each(
            staged, lambda file: self._writer.discard(self._prefix + file.name, file.token or "")
        )

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        from mefpub_s3.errors import DeniedError
        from mefpub_s3.uploads import unfinished

        try:
            found = unfinished(self._bucket, self._prefix + _MEF_PREFIX)
        except DeniedError:
            # The permission cannot be limited to a prefix, and only a drained target depends on it.
            if self.location.drained:
                raise
            return []
        # MinIO takes the prefix for a whole key.
        has_all_mefs = bool(found) or self._bucket.server == "AmazonS3"
        others = [name for name in names if not (has_all_mefs and name.startswith(_MEF_PREFIX))]
        for answer in self.each(others, lambda name: unfinished(self._bucket, self._prefix + name)):
            if isinstance(answer, StorageError):
                raise answer
            found += answer
        wanted = set(names)
        return [
            Staged(name, token)
            for key, token in sorted({(upload.key, upload.id) for upload in found})
            for name in [key.removeprefix(self._prefix)]
            if key.startswith(self._prefix)
            and (name in wanted or (name.startswith(_MEF_PREFIX) and "/" not in name))
        ]

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        def remove_one(name: str) -> None:
            self._bucket.request("DELETE", self._prefix + name, "s3:DeleteObject").body(1 << 16)

        try:
            return self.each(names, remove_one)
        finally:
            self._after_writing()

    @cached_property
    def _bucket(self) -> "Bucket":
        from mefpub_s3 import access
        from mefpub_s3.bucket import Bucket

        source = partial(access.from_filesystem, self.fs) if self.borrowed else access.from_options
        return Bucket(self.location.host, self.options, self.location.timeout, partial(source, self.options))

    @cached_property
    def _writer(self) -> "Writer":
        from mefpub_s3.writer import Writer

        return Writer(self._bucket, self.options)

    @cached_property
    def _workers(self) -> "Workers":
        from mefpub_s3.workers import Workers

        return Workers(self.options.concurrency, self.classify)

    def _get(self, name: str) -> "Reply":
        from mefpub_s3.errors import DeniedError
        from mefpub_s3.listing import find

        try:
            return self._bucket.request("GET", self._prefix + name, "s3:GetObject")
        except DeniedError:
            # S3 hides an absent key behind a 403 from those who may not list the whole bucket.
            if find(self._bucket, self._prefix + name) is None:
                raise NotFoundError("no such object") from None
            raise

    def _after_writing(self) -> None:
        from mefpub_s3.writer import CREATE, REPLACE

        if writer := vars(self).get("_writer"):
            self.abilities = replace(
                self.abilities,
                exclusive_create=CREATE in writer.conditions,
                conditional_replace=REPLACE in writer.conditions,
            )
        if self._filesystem is not None:
            # A program that lent its filesystem should see through it what was written.
            self._filesystem.invalidate_cache()
