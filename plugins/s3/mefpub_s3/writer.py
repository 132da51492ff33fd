"""Sends objects, whole or in parts, with a checksum that the store verifies."""

from collections.abc import Mapping
from html import escape

from mefpub.backend import Body, ConfigError, NotFoundError, ObjectStore, TransientError, Upload
from mefpub_s3.bucket import Bucket, Unfinished
from mefpub_s3.client import Client
from mefpub_s3.errors import NOT_S3

_MOST_PARTS = 10_000
# MinIO stops a completion halfway if its client dies, and then nobody can tell whether the object showed.
# It watches the connection only once it has read a request to the end, and it stops reading at the last tag.
_PADDING = b" " * 8192
_OBJECT_HEADERS = {
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "SSEKMSEncryptionContext": "x-amz-server-side-encryption-context",
    "BucketKeyEnabled": "x-amz-server-side-encryption-bucket-key-enabled",
    "StorageClass": "x-amz-storage-class",
    "ACL": "x-amz-acl",
    "Tagging": "x-amz-tagging",
}


class Writer:
    """`put` and `complete` show an object if it has the `version`, as `ObjectStore.put` does."""

    def __init__(self, store: ObjectStore, bucket: Bucket) -> None:
        self._defaults, self._options = dict(store.fs.s3_additional_kwargs), store.options
        if unknown := sorted(self._defaults.keys() - _OBJECT_HEADERS.keys()):
            raise ConfigError(
                f"the filesystem's s3_additional_kwargs has {', '.join(unknown)}, which cannot be applied; "
                f"known are: {', '.join(_OBJECT_HEADERS)}"
            )
        self._bucket, self._part_size = bucket, store.options.part_size
        self.client = Client(store.fs, bucket.name, store.options, store.location.timeout)

    def put(self, key: str, upload: Upload, version: str | None) -> str:
        return self._send(key, {}, self._new_object(key) | _condition(version), Body(upload))

    def stage(self, key: str, upload: Upload) -> tuple[Unfinished, dict[int, str]]:
        """Send every part, and give the unfinished upload with their tags. After a failure it is aborted."""
        headers = self._new_object(key) | {"content-length": "0"}
        reply = self.client.request("POST", key, {"uploads": ""}, headers, ())
        self._bucket.server = reply.headers.get("server", "")
        unfinished, tags = Unfinished(key, reply.fields.get("UploadId", "")), {}
        if not unfinished.id:
            raise TransientError(NOT_S3)
        step = max(self._part_size, -(-upload.size // _MOST_PARTS))
        try:
            with self._bucket.aborting_on_failure(unfinished):
                for number, start in enumerate(range(0, upload.size or 1, step), 1):
                    query = {"partNumber": str(number), "uploadId": unfinished.id}
                    tags[number] = self._send(key, query, {}, Body(upload, start, step))
        except NotFoundError as error:
            raise TransientError("the upload was aborted by somebody else", refused=True) from error
        return unfinished, tags

    def complete(self, upload: Unfinished, tags: Mapping[int, str], version: str | None) -> str | None:
        listed = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(tag, quote=False)}</ETag></Part>"
            for number, tag in sorted(tags.items())
        )
        body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
        if self._bucket.server == "MinIO":
            body += _PADDING
        headers = {"content-type": "application/xml", "content-length": str(len(body)), **_condition(version)}
        reply = self.client.request("POST", upload.key, {"uploadId": upload.id}, headers, [body])
        if not reply.root.startswith("CompleteMultipartUpload"):
            raise TransientError(NOT_S3)
        return reply.fields.get("ETag")

    def _new_object(self, key: str) -> dict[str, str]:
        headers = {
            _OBJECT_HEADERS[name]: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in (self._defaults | self._options.object_settings(key)).items()
        }
        return {"content-type": ObjectStore.content_type(key), **headers}

    def _send(self, key: str, query: Mapping[str, str], headers: dict[str, str], body: Body) -> str:
        headers = headers | {"content-length": str(body.size), "content-md5": body.md5}
        if tag := self.client.request("PUT", key, query, headers, body).headers.get("etag"):
            return tag
        raise TransientError(NOT_S3)


def _condition(version: str | None) -> dict[str, str]:
    return {"if-none-match" if version == ObjectStore.ABSENT else "if-match": version} if version else {}
