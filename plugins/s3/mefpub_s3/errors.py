"""Sorts S3's error replies and its libraries' exceptions by what they say about a request's fate."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from mefpub.backend import (
    ChangedError,
    CutOffError,
    NoAnswerError,
    NoBucketError,
    NotFoundError,
    PermanentError,
    StorageError,
    TransientError,
)

NOT_S3 = "the reply is cut short or is not S3's; check endpoint_url"
_STALE_KEYS = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId", "InvalidTokenId"}
_TRY_AGAIN = {"RequestTimeout", "BadDigest", "IncompleteBody", "KMS.ThrottlingException"}
_PERMISSIONS = {
    "ListObjectsV2": "ListBucket",
    "ListParts": "ListMultipartUploadParts",
    "ListMultipartUploads": "ListBucketMultipartUploads",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CompleteMultipartUpload": "PutObject",
}
# A denial does not say which of these it is about.
_WRITE_NEEDS = (
    "a write needs s3:PutObject, but is also denied if a policy demands an encryption or ACL header "
    "(set the option server_side_encryption, kms_key_id or acl), or if the KMS key may not be used"
)


class DeniedError(PermanentError):
    pass


class UnsupportedError(PermanentError):
    """The store does not implement something in the request."""


class ErrorReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    fields: Mapping[str, str]
    """The children of the document's root."""

    def error(self, bucket: str, permission: str) -> StorageError:
        """Anything but a plain `TransientError` asserts that the store did nothing."""
        status, code, message = self.status, self.words("Code"), self.words("Message")
        # botocore gives the status as the code of a reply that has none.
        code = "" if code.isdecimal() else code
        label = f"{status} {code}".strip()
        text = f"{message.rstrip('.')} ({label})" if message else f"the server answered {label}"
        if code == "NoSuchBucket":
            return NoBucketError(f"the bucket {bucket} does not exist; create it, or correct the URL")
        if code in ("NoSuchKey", "NoSuchUpload"):
            return NotFoundError("no such object" if code == "NoSuchKey" else "no such unfinished upload")
        if code == "InvalidPart":
            return CutOffError("the unfinished upload has lost its parts")
        if status == 412 or code == "PreconditionFailed":
            return ChangedError(text)
        if status == 501 or code == "NotImplemented":
            return UnsupportedError(text)
        if code == "RequestTimeTooSkewed":
            return PermanentError(f"{self.skew()}, so it refuses every request; set the clock ({code})")
        if code in _STALE_KEYS:
            # The next connection reads the credentials anew, and they may have been rotated by then.
            return TransientError(f"the AWS credentials are expired or unknown ({code})", refused=True)
        if code == "SignatureDoesNotMatch":
            return PermanentError(f"the secret key does not belong to the access key ({code})")
        if code == "AccessDenied":
            needs = _WRITE_NEEDS if permission == "PutObject" else f"this request needs s3:{permission}"
            return DeniedError(f"{text}; {needs}; `mefpub check` shows what this account may do")
        if status == 409 or code == "ConditionalRequestConflict":
            return TransientError(text, refused=True)
        if status == 507 or code == "XMinioStorageFull":
            return PermanentError(text)
        # Not even "slow down" proves anything: MinIO says so when a write reached too few of its drives.
        if status == 200 or status >= 499:
            return TransientError(text)
        if status in (307, 408, 429) or code in _TRY_AGAIN:
            return TransientError(text, refused=True)
        if status in (301, 308):
            return PermanentError(f"{text}; redirects are not followed, so correct endpoint_url or region")
        if status >= 400:
            return PermanentError(text if code else f"{text}, and not as S3 would; check endpoint_url")
        return TransientError(text)

    def words(self, name: str) -> str:
        """A server's words, fit for one line of a log."""
        return " ".join("".join(c if c.isprintable() else " " for c in self.fields.get(name) or "").split())[
            :400
        ]

    def skew(self) -> str:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError):
            ahead = time.time() - parsedate_to_datetime(self.headers.get("date", "")).timestamp()
            side = "ahead of" if ahead > 0 else "behind"
            return f"clock skew: this machine's clock is {abs(ahead):.0f} s {side} the store's"
        return "clock skew: this machine's clock is too far from the store's"


def from_s3fs(error: Exception, bucket: str, server: str) -> Exception:
    """What s3fs raised as a `StorageError`, or as it is if it is not about a request."""
    import botocore.exceptions as boto
    from aiohttp import ClientError

    cause = error.__cause__ or error
    if isinstance(error, StorageError):
        return error
    if isinstance(cause, boto.ClientError):
        meta, operation = cause.response.get("ResponseMetadata", {}), cause.operation_name
        if operation.startswith(("AssumeRole", "GetRoleCredentials")):
            return TransientError(f"cannot get AWS credentials: {cause}", refused=True)
        reply = ErrorReply(
            meta.get("HTTPStatusCode", 0), meta.get("HTTPHeaders", {}), cause.response["Error"]
        )
        return reply.error(bucket, _PERMISSIONS.get(operation, operation))
    if isinstance(error, boto.ConnectionError | boto.HTTPClientError | ClientError | TimeoutError):
        return no_answer(error, server, refused=False)
    return error


def no_answer(error: BaseException, server: str, *, refused: bool) -> StorageError:
    """From the innermost cause, since a library's own text can contain a proxy's password."""
    reason = "the connection was closed"
    cause: BaseException | None = error
    while cause is not None:
        if problem := getattr(cause, "verify_message", None):
            return PermanentError(
                f"the certificate of {server} is not trusted ({problem}); "
                "it must be for that name, and from an authority in the CA bundle (the option ca_bundle)"
            )
        if isinstance(cause, OSError):
            reason = "timed out" if isinstance(cause, TimeoutError) else cause.strerror or reason
        cause = cause.__cause__ or cause.__context__
    return NoAnswerError(
        f"{'cannot reach' if refused else 'no reply from'} {server}: {reason}", refused=refused
    )
