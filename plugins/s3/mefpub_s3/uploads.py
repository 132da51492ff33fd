"""Sends objects, whole or in parts, with a checksum that the store verifies."""

import base64
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape

from mefpub.backend import CutOffError, NotFoundError, PermanentError, StorageError, TransientError, Upload
from mefpub_s3.bucket import Bucket
from mefpub_s3.listing import decoder

# All that a request holds of a file at a time, so memory does not grow with the files.
_PIECE = 2**18
_MOST_PARTS = 10_000
_PUT = "s3:PutObject"
_LIST_UPLOADS = "s3:ListBucketMultipartUploads"
# MinIO stops a completion halfway if its client dies, and then nobody can tell whether the object showed.
# It watches the connection only once it has read a request to the end, and it stops reading at the last tag.
_PADDING = b" " * 8192


@dataclass(frozen=True)
class Multipart:
    """An unfinished upload. `etags` maps each part's number to its tag, if this process sent them."""

    key: str
    id: str
    etags: Mapping[int, str] | None = None


def put(bucket: Bucket, key: str, upload: Upload, condition: Mapping[str, str]) -> None:
    _send(bucket, key, {}, {**_new_object(bucket, key), **condition}, upload, 0, upload.size)


def begin(bucket: Bucket, key: str, upload: Upload, part_size: int) -> Multipart:
    """Send every part, and leave the upload unfinished. After a failure it is aborted."""
    headers = {**_new_object(bucket, key), "content-length": "0"}
    document = bucket.document("POST", key, _PUT, "InitiateMultipartUpload", {"uploads": ""}, headers)
    etags: dict[int, str] = {}
    started = Multipart(key, document.findtext("UploadId", ""), etags)
    if not started.id:
        raise TransientError("the store began an upload and gave it no id")
    step = max(part_size, -(-upload.size // _MOST_PARTS))
    try:
        for number, start in enumerate(range(0, upload.size or 1, step), 1):
            query = {"partNumber": str(number), "uploadId": started.id}
            etags[number] = _send(bucket, key, query, {}, upload, start, min(step, upload.size - start))
    except StorageError:
        abandon(bucket, started)
        raise
    return started


def recall(bucket: Bucket, key: str, upload_id: str) -> Multipart:
    """An upload that `begin` left and that can still be completed, or `NotFoundError`."""
    try:
        if etags := _parts(bucket, Multipart(key, upload_id)):
            return Multipart(key, upload_id, etags)
    except NotFoundError:
        pass
    # MinIO forgets the parts just before it shows the object, and the upload just after.
    if any(upload.id == upload_id for upload in unfinished(bucket, key)):
        raise CutOffError("the store began to complete the upload, and stopped")
    # SeaweedFS lists no parts, and no error, for an upload that it does not have.
    raise NotFoundError("no such unfinished upload")


def _parts(bucket: Bucket, upload: Multipart) -> dict[int, str]:
    etags: dict[int, str] = {}
    query = {"uploadId": upload.id}
    while True:
        document = bucket.document("GET", upload.key, "s3:ListMultipartUploadParts", "ListPartsResult", query)
        page = {int(p.findtext("PartNumber", "")): p.findtext("ETag", "") for p in document.findall("Part")}
        is_new = bool(page.keys() - etags.keys())
        etags |= page
        if document.findtext("IsTruncated") != "true":
            return etags
        if not is_new:
            raise TransientError("the store cut a list of parts short and did not say how to go on")
        query["part-number-marker"] = str(max(etags))


def complete(bucket: Bucket, upload: Multipart, condition: Mapping[str, str]) -> None:
    listed = "".join(
        f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag, quote=False)}</ETag></Part>"
        for number, etag in sorted((upload.etags or {}).items())
    )
    body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
    if bucket.server == "MinIO":
        body += _PADDING
    headers = {"content-type": "application/xml", "content-length": str(len(body)), **condition}
    bucket.document(
        "POST", upload.key, _PUT, "CompleteMultipartUpload", {"uploadId": upload.id}, headers, body
    )


def abort(bucket: Bucket, upload: Multipart) -> None:
    bucket.request("DELETE", upload.key, "s3:AbortMultipartUpload", {"uploadId": upload.id}).body(_PIECE)


def abandon(bucket: Bucket, upload: Multipart) -> None:
    """Abort an upload whose id nobody else knows. If that fails, it only takes up space."""
    with suppress(StorageError):
        abort(bucket, upload)


def unfinished(bucket: Bucket, prefix: str) -> list[Multipart]:
    found: list[Multipart] = []
    query = {"uploads": "", "prefix": prefix, "encoding-type": "url"}
    while True:
        try:
            document = bucket.document("GET", "", _LIST_UPLOADS, "ListMultipartUploads", query)
        except NotFoundError:
            # rclone's gateway answers so for a bucket that has had no upload since it started.
            return found
        decode = decoder(document)
        page = [
            Multipart(decode(item.findtext("Key", "")), item.findtext("UploadId", ""))
            for item in document.findall("Upload")
        ]
        found += page
        if document.findtext("IsTruncated") != "true":
            return found
        if not page or page[-1].id == query.get("upload-id-marker"):
            raise TransientError("the store cut a list of uploads short and did not say how to go on")
        query |= {"key-marker": page[-1].key, "upload-id-marker": page[-1].id}


def _new_object(bucket: Bucket, key: str) -> dict[str, str]:
    kind = "application/gzip" if key.endswith(".gz") else "application/octet-stream"
    return {"content-type": "text/plain" if key.endswith(".txt") else kind, **bucket.object_headers}


def _send(
    bucket: Bucket,
    key: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
    upload: Upload,
    start: int,
    size: int,
) -> str:
    """PUT a stretch of the file, and give its ETag. A long one is read twice rather than held."""
    digest = hashlib.md5(usedforsecurity=False)
    piece = b""
    for piece in _pieces(upload, start, size):
        digest.update(piece)
    body = piece if len(piece) == size else _pieces(upload, start, size)
    checked = {"content-length": str(size), "content-md5": base64.b64encode(digest.digest()).decode()}
    reply = bucket.request("PUT", key, _PUT, query, {**headers, **checked}, body)
    reply.body(_PIECE)
    if "etag" not in reply.headers:
        raise TransientError(
            "the server answered an upload without an ETag, as no S3 would; check endpoint_url"
        )
    return reply.headers["etag"]


def _pieces(upload: Upload, start: int, size: int) -> Iterator[bytes]:
    source, end = upload.source, start + size
    if isinstance(source, bytes):
        if len(source) != upload.size:
            raise _resized(upload)
        yield from (source[at : min(at + _PIECE, end)] for at in range(start, end, _PIECE))
        return
    # A local failure must not pass for the store's, least of all for its "not found".
    try:
        descriptor = os.open(source, os.O_RDONLY)
        try:
            for at in range(start, end or 1, _PIECE):
                wanted = min(_PIECE, end - at)
                # Asking for a byte past the end shows a file that has grown.
                piece = os.pread(descriptor, wanted + (at + wanted == upload.size), at)
                if len(piece) != wanted:
                    raise _resized(upload)
                yield piece
        finally:
            os.close(descriptor)
    except OSError as error:
        raise PermanentError(f"cannot read {source}: {error.strerror}") from error


def _resized(upload: Upload) -> PermanentError:
    return PermanentError(f"the source of {upload.name} is no longer {upload.size} bytes long")
