"""The requests that are safe to repeat, all of which s3fs sends."""

import os.path
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mefpub.backend import (
    Content,
    CutOffError,
    FileInfo,
    NotFoundError,
    ObjectStore,
    StorageError,
    TransientError,
    nanoseconds,
)
from mefpub_s3.errors import NOT_S3, DeniedError, from_s3fs

_PAGE = 1000
_PIECE = 2**18
# A page that answers for fewer keys than this is mostly other keys, so the rest are split and sought apart.
_WORTHWHILE = 50

Reply = dict[str, Any]


class Unfinished(NamedTuple):
    key: str
    id: str


class Bucket:
    def __init__(self, store: ObjectStore) -> None:
        self.name = store.location.host
        self.server = ""
        """What the store calls itself, once it has answered."""
        self._store = store
        self._host = urlsplit(store.fs.s3.meta.endpoint_url).netloc.rpartition("@")[2]
        self._settings = {"Bucket": self.name, **store.options.request_settings()}

    def call(self, operation: str, **parameters: Any) -> Reply:
        with self._translated():
            reply: Reply = self._store.call("call_s3", operation, **self._settings, **parameters)
        self.server = reply.pop("ResponseMetadata")["HTTPHeaders"].get("server", "")
        return reply

    def download(self, key: str) -> Iterator[Content]:
        try:
            reply = self.call("get_object", Key=key)
        except DeniedError:
            # S3 hides an absent key behind a 403 from those who may not list the whole bucket.
            with suppress(DeniedError):
                if self.find(key) is None:
                    raise NotFoundError("no such object") from None
            raise
        left = reply.get("ContentLength", -1)
        try:
            while True:
                with self._translated():
                    piece = self._store.run(reply["Body"].read, _PIECE)
                yield Content(piece, reply.get("ETag"))
                if not piece or not (left := left - len(piece)):
                    return
        finally:
            self._store.fs.loop.call_soon_threadsafe(reply["Body"].close)

    def pages(self, prefix: str, **query: Any) -> Iterator[Reply]:
        markers = {"ContinuationToken": "NextContinuationToken"}
        return self._pages("list_objects_v2", markers, Prefix=prefix, **query)

    def find(self, key: str) -> Reply | None:
        return next((item for item in self._page_at([key]).get("Contents", ()) if item["Key"] == key), None)

    def look_up(self, keys: Sequence[str]) -> dict[str, Reply | StorageError]:
        """Each key's entry in the listing, or `NotFoundError`.

        One page that begins just before the first key answers for every key up to its end, and the next
        one leaps to the first key that is left. New MEFs sort after the old ones, so one page usually does.
        """
        found: dict[str, Reply | StorageError] = {}
        absent = NotFoundError("no such object")
        groups = [sorted(set(keys))] if keys else []
        while groups:
            waiting: list[list[str]] = []
            for group, page in zip(groups, self._store.each(groups, self._page_at), strict=True):
                if isinstance(page, StorageError):
                    found.update(dict.fromkeys(group, page))
                    continue
                present = {item["Key"]: item for item in page.get("Contents", ())}
                last = max(present) if page.get("IsTruncated") and len(group) > 1 else group[-1]
                covered = [key for key in group if key <= last]
                found.update((key, present.get(key, absent)) for key in covered)
                rest = group[len(covered) :]
                half = len(rest) // 2 if len(covered) < _WORTHWHILE else 0
                waiting += [part for part in (rest[:half], rest[half:]) if part]
            groups = waiting
        return found

    def parts(self, upload: Unfinished) -> dict[int, str]:
        """The tags, by number, of an upload that can still be completed, or `NotFoundError`."""
        markers = {"PartNumberMarker": "NextPartNumberMarker"}
        with suppress(NotFoundError):
            pages = self._pages("list_parts", markers, Key=upload.key, UploadId=upload.id)
            if tags := {part["PartNumber"]: part["ETag"] for page in pages for part in page.get("Parts", ())}:
                return tags
        # MinIO forgets the parts just before it shows the object, and the upload just after.
        if any(other.id == upload.id for other in self.unfinished(upload.key)):
            raise CutOffError("the store began to complete the upload, and stopped")
        # SeaweedFS lists no parts, and no error, for an upload that it does not have.
        raise NotFoundError("no such unfinished upload")

    def unfinished(self, prefix: str) -> list[Unfinished]:
        markers = {"KeyMarker": "NextKeyMarker", "UploadIdMarker": "NextUploadIdMarker"}
        found: list[Unfinished] = []
        # rclone's gateway answers "not found" for a bucket that has had no upload since it started.
        with suppress(NotFoundError):
            for page in self._pages("list_multipart_uploads", markers, Prefix=prefix):
                found += [Unfinished(item["Key"], item["UploadId"]) for item in page.get("Uploads", ())]
        return found

    def abort(self, upload: Unfinished) -> None:
        self.call("abort_multipart_upload", Key=upload.key, UploadId=upload.id)

    @contextmanager
    def aborting_on_failure(self, upload: Unfinished) -> Iterator[None]:
        """For an upload whose id nobody else knows. If the abort fails too, it only takes up space."""
        try:
            yield
        except StorageError:
            with suppress(StorageError):
                self.abort(upload)
            raise

    def _page_at(self, keys: list[str]) -> Reply:
        if len(keys) == 1:
            # A key sorts before all others that begin with it.
            pages = self.pages(keys[0], MaxKeys=1)
        else:
            # MinIO takes a prefix or a start that ends in "/." for a path, and refuses it.
            prefix = os.path.commonprefix([keys[0], keys[-1]]).rstrip(". ")  # noqa: RUF071 (keys are no paths)
            before = keys[0][:-1].rstrip(". ")
            start = {"StartAfter": before} if len(before) > len(prefix) else {}
            pages = self.pages(prefix, MaxKeys=min(_PAGE, 2 * len(keys) + _WORTHWHILE), **start)
        # In a versioned bucket, a stretch of deleted objects gives pages that are empty and not the last.
        return next(page for page in pages if page.get("Contents") or not page.get("IsTruncated"))

    def _pages(self, operation: str, markers: Mapping[str, str], **query: Any) -> Iterator[Reply]:
        """`markers` maps each parameter that continues the listing to the field that gives it."""
        while True:
            # botocore reads any other XML, such as a proxy's welcome page, as an empty listing.
            if not (page := self.call(operation, **query)):
                raise TransientError(NOT_S3)
            yield page
            if not page.get("IsTruncated"):
                return
            onward = {name: page[field] for name, field in markers.items() if page.get(field)}
            if onward.items() <= query.items():
                raise TransientError("the store cut a listing short and did not say how to go on")
            query |= onward

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise from_s3fs(error, self.name, self._host) from None


def describe(name: str, item: Reply) -> FileInfo:
    """In whole seconds: some listings show milliseconds that a HEAD of the same object does not."""
    mtime_ns = nanoseconds(item["LastModified"].replace(microsecond=0))
    return FileInfo(name, item["Size"], mtime_ns, revision=f"{item.get('ETag')} {item.get('StorageClass')}")
