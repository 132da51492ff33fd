"""The objects of one bucket, through the JSON API."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any
from urllib.parse import quote

from mefpub.backend import Content, NotFoundError, PermanentError, TooLargeError, TransientError, Upload
from mefpub_gcs.errors import MissingError, NoBucketError
from mefpub_gcs.options import GcsOptions
from mefpub_gcs.session import Download, Session

# All that a request holds of a file at a time, so memory does not grow with the files.
_PIECE = 2**18
_FIELDS = "name,size,timeCreated"

Resource = dict[str, Any]


class Bucket:
    def __init__(self, name: str, session: Session, options: GcsOptions) -> None:
        self._name = name
        self._session = session
        self._options = options
        self._objects = f"/storage/v1/b/{name}/o"

    def pages(self, query: Mapping[str, str]) -> Iterator[Resource]:
        query = {"fields": f"kind,items({_FIELDS}),prefixes,nextPageToken", **query}
        while True:
            try:
                page = self._session.document("GET", self._objects, query)
            except MissingError:
                raise self._no_bucket() from None
            if page.get("kind") != "storage#objects":
                raise TransientError("the reply to a listing is not GCS's; check endpoint_url")
            yield page
            if not (token := page.get("nextPageToken")):
                return
            if token == query.get("pageToken"):
                raise TransientError("the store gave the same page of a listing twice")
            query = {**query, "pageToken": token}

    def describe(self, key: str) -> Resource:
        with self._about(key) as path:
            return self._session.document("GET", path, {"fields": _FIELDS})

    def read(self, key: str, limit: int) -> Content:
        with self._about(key) as path:
            data, headers = self._session.fetch(
                "GET", f"/download{path}", {"alt": "media"}, _encoding(key), None, limit + 1
            )
        if len(data) > limit:
            raise TooLargeError(f"larger than the limit of {limit} bytes")
        return Content(data, headers.get("x-goog-generation"))

    def open(self, key: str) -> Download:
        with self._about(key) as path:
            return self._session.download(f"/download{path}", {"alt": "media"}, _encoding(key))

    def remove(self, key: str) -> None:
        with self._about(key) as path:
            self._session.document("DELETE", path, {})

    def insert(self, key: str, upload: Upload, generation: str | None) -> None:
        """One POST, whose MD5 the store verifies. The generation "0" is that of a free name."""
        digest = hashlib.md5(usedforsecurity=False)
        piece = b""
        for piece in _pieces(upload):
            digest.update(piece)
        content = [piece] if len(piece) == upload.size else _pieces(upload)
        head, tail, boundary = _envelope(self._resource(key, digest.digest()))
        headers = {
            "Content-Type": f"multipart/related; boundary={boundary}",
            "Content-Length": str(len(head) + upload.size + len(tail)),
        }
        query = {"uploadType": "multipart", "name": key, "fields": _FIELDS}
        if generation is not None:
            query["ifGenerationMatch"] = generation
        if self._options.kms_key_name:
            query["kmsKeyName"] = self._options.kms_key_name
        try:
            made = self._session.document(
                "POST", f"/upload{self._objects}", query, headers, chain([head], content, [tail])
            )
        except MissingError:
            raise self._no_bucket() from None
        if str(made.get("size")) != str(upload.size):
            raise TransientError(f"the store reports {made.get('size')} of {upload.size} bytes")

    def _resource(self, key: str, md5: bytes) -> dict[str, str]:
        # Never contentEncoding: with it, GCS would unzip a MEF on its way to the consumer.
        resource = {"name": key, "md5Hash": base64.b64encode(md5).decode()}
        if key.endswith(".gz"):
            resource["contentType"] = "application/gzip"
        else:
            resource["contentType"] = "text/plain" if key.endswith(".txt") else "application/octet-stream"
            # In a public bucket, a report or the lease could otherwise be served an hour old.
            resource["cacheControl"] = "no-store"
        if self._options.storage_class:
            resource["storageClass"] = self._options.storage_class
        return resource

    @contextmanager
    def _about(self, key: str) -> Iterator[str]:
        try:
            yield f"{self._objects}/{quote(key, safe='')}"
        except MissingError as error:
            if not error.is_about_the_object:
                # A listing fails if it is the bucket that is missing.
                page = next(self.pages({"prefix": key, "maxResults": "1"}))
                if any(item["name"] == key for item in page.get("items", ())):
                    raise TransientError(f"the object is listed, and yet: {error}") from None
            raise NotFoundError("no such object") from None

    def _no_bucket(self) -> NoBucketError:
        return NoBucketError(f"the bucket {self._name} does not exist; create it, or correct the URL")


def _encoding(key: str) -> dict[str, str]:
    """Ask for a gzip file as it is stored, even if another tool gave it a Content-Encoding."""
    return {"Accept-Encoding": "gzip"} if key.endswith(".gz") else {}


def _envelope(resource: Mapping[str, str]) -> tuple[bytes, bytes, str]:
    """What goes before and after the content of an upload, and the boundary between the parts."""
    boundary = os.urandom(16).hex()
    head = (
        f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{json.dumps(resource)}\r\n"
        f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
    )
    return head.encode(), f"\r\n--{boundary}--".encode(), boundary


def _pieces(upload: Upload) -> Iterator[bytes]:
    left = upload.size
    # A local failure must not pass for the store's, least of all for its "not found".
    try:
        with upload.open() as source:
            while (piece := source.read(_PIECE)) and len(piece) <= left:
                left -= len(piece)
                yield piece
    except OSError as error:
        raise PermanentError(f"cannot read the source of {upload.name}: {error.strerror or error}") from error
    if left or piece:
        raise PermanentError(f"the source of {upload.name} is no longer {upload.size} bytes long")
