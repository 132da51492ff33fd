"""The requests that are safe to repeat, all of which gcsfs sends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from mefpub.backend import (
    ChangedError,
    Content,
    NoAnswerError,
    NoBucketError,
    NotFoundError,
    ObjectStore,
    PermanentError,
    TransientError,
)
from mefpub_gcs.errors import NOT_GCS, EmptyRangeError, MissingError, translated

# gcsfs reads each reply whole, so this bounds the memory of a download.
_RANGE = 2**23
FIELDS = "name,size,timeCreated"

Resource = dict[str, Any]


class Bucket:
    def __init__(self, store: ObjectStore) -> None:
        self.name = store.location.host
        self.origin = str(store.fs.base).removesuffix("/storage/v1/").rstrip("/")
        self.server = urlsplit(self.origin).netloc
        self._store = store

    def pages(self, fields: str = FIELDS, **query: str) -> Iterator[Resource]:
        query["fields"] = f"kind,items({fields}),prefixes,nextPageToken"
        while True:
            with self.about_itself():
                page = self._call("GET", "b/{}/o", json_out=True, **query)
            if not isinstance(page, dict) or page.get("kind") != "storage#objects":
                raise TransientError(NOT_GCS)
            yield page
            if not (token := page.get("nextPageToken")):
                return
            if token == query.get("pageToken"):
                raise TransientError("the store gave the same page of a listing twice")
            query["pageToken"] = token

    def describe(self, key: str) -> Resource:
        with self.about(key):
            resource: Resource = self._call("GET", "b/{}/o/{}", key, json_out=True, fields=FIELDS)
        return resource

    def download(self, key: str) -> Iterator[Content]:
        url = f"{self.origin}/download/storage/v1/b/{{}}/o/{{}}"
        # Ask for a gzip file as it is stored, even if another tool gave it a Content-Encoding.
        encoding = {"Accept-Encoding": "gzip" if key.endswith(".gz") else "identity"}
        at, size, generation = 0, 1, None
        while at < size:
            headers = {**encoding, "Range": f"bytes={at}-{at + _RANGE - 1}"}
            with self.about(key):
                try:
                    reply, data = self._call("GET", url, key, alt="media", headers=headers)
                except EmptyRangeError:
                    reply, data = self._call("GET", url, key, alt="media", headers=encoding)
            if reply.get("content-encoding") == "gzip" and self._store.fs.session.auto_decompress:
                raise PermanentError("it has a Content-Encoding, so the caller's filesystem would unzip it")
            if at and (
                reply.get("x-goog-generation") != generation or "content-range" not in reply or not data
            ):
                raise ChangedError("the object has another generation")
            at, generation = at + len(data), reply.get("x-goog-generation")
            size = int(reply.get("content-range", "/0").rpartition("/")[2])
            yield Content(data, generation)

    def delete(self, key: str) -> None:
        with self.about(key):
            self._call("DELETE", "b/{}/o/{}", key)

    def authorization(self) -> dict[str, str]:
        """The headers with an access token, which is renewed if it is due."""
        headers: dict[str, str] = {}
        try:
            self._store.fs.credentials.apply(headers)
        except Exception as error:
            cause = error.__cause__ or error
            reason = cause.args[0] if cause.args else type(cause).__name__
            raise NoAnswerError(f"cannot get a Google access token: {reason}", refused=True) from error
        return headers

    @contextmanager
    def about_itself(self) -> Iterator[None]:
        """For a request in which only the bucket can be missing."""
        try:
            yield
        except MissingError:
            message = f"the bucket {self.name} does not exist; create it, or correct the URL"
            raise NoBucketError(message) from None

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """For a request in which the object or the bucket can be missing."""
        try:
            yield
        except MissingError as error:
            if not error.is_about_the_object:
                # A listing fails if it is the bucket that is missing.
                page = next(self.pages(prefix=key, maxResults="1"))
                if any(item["name"] == key for item in page.get("items", ())):
                    raise TransientError(f"the object is listed, and yet: {error}") from None
            raise NotFoundError("no such object") from None

    def _call(self, method: str, path: str, *key: str, **query: Any) -> Any:
        # gcsfs would renew the token on its event loop, and retry a failure.
        self.authorization()
        with translated(self.server):
            return self._store.call("call", method, path, self.name, *key, **query)
