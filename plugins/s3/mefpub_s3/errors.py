"""Reads S3's XML, and sorts its error replies by what they say about the request's fate."""

from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self
from xml.etree import ElementTree

from mefpub.backend import CutOffError, NotFoundError, PermanentError, StorageError, TransientError

_STALE_KEYS = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId", "InvalidTokenId"}
_TRY_AGAIN = {"RequestTimeout", "BadDigest", "IncompleteBody", "KMS.ThrottlingException"}


class NoBucketError(PermanentError):
    """Not a `NotFoundError`, so that it cannot pass for an absent file."""


class DeniedError(PermanentError):
    pass


class ConditionError(PermanentError):
    """`If-None-Match` or `If-Match` did not hold."""


class UnsupportedError(PermanentError):
    """The store does not implement something in the request."""


def parse(body: bytes) -> ElementTree.Element | None:
    """The document without its namespace, which some stores give and some do not. None if it is no XML."""
    # A slow completion is kept alive with white space, before or after the XML declaration.
    plain = body.lstrip().replace(b' xmlns="', b' namespace="', 1)
    try:
        return None if b"<!DOCTYPE" in plain[:512] else ElementTree.fromstring(plain)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    message: str
    region: str | None
    """Where the store says that the bucket is."""
    server_time: float | None

    @classmethod
    def read(cls, status: int, headers: Mapping[str, str], body: bytes) -> Self:
        document = parse(body)
        fields = {child.tag: child.text or "" for child in ([] if document is None else document)}
        try:
            server_time = parsedate_to_datetime(headers.get("date", "")).timestamp()
        except ValueError:
            server_time = None
        region = headers.get("x-amz-bucket-region") or fields.get("Region")
        return cls(
            status, _line(fields.get("Code", "")), _line(fields.get("Message", "")), region, server_time
        )

    def __str__(self) -> str:
        label = f"{self.status} {self.code}".strip()
        return f"{self.message.rstrip('.')} ({label})" if self.message else f"the server answered {label}"

    def error(self, bucket: str, permission: str, now: float) -> StorageError:
        """Anything but a plain `TransientError` asserts that the store did nothing."""
        status, code = self.status, self.code
        if code == "NoSuchBucket":
            return NoBucketError(f"the bucket {bucket} does not exist; create it, or correct the URL")
        if code in ("NoSuchKey", "NoSuchUpload"):
            return NotFoundError("no such object" if code == "NoSuchKey" else "no such unfinished upload")
        if code == "InvalidPart":
            return CutOffError("the unfinished upload has lost its parts")
        if status == 412 or code == "PreconditionFailed":
            return ConditionError(str(self))
        if status == 501 or code == "NotImplemented":
            return UnsupportedError(str(self))
        if code == "RequestTimeTooSkewed":
            return PermanentError(f"{self._skew(now)}, so it refuses every request; set the clock ({code})")
        if code in _STALE_KEYS:
            # The next connection reads the credentials anew, and they may have been rotated by then.
            return TransientError(f"the AWS credentials are expired or unknown ({code})", refused=True)
        if code == "SignatureDoesNotMatch":
            return PermanentError(f"the secret key does not belong to the access key ({code})")
        if code == "AccessDenied":
            return DeniedError(f"{self}; this request needs {permission}")
        if status == 409 or code == "ConditionalRequestConflict":
            return TransientError(str(self), refused=True)
        if status == 507 or code == "XMinioStorageFull":
            return PermanentError(str(self))
        # Not even "slow down" proves anything: MinIO says so when a write reached too few of its drives.
        if status == 200 or status >= 499:
            return TransientError(str(self))
        if status in (307, 408, 429) or code in _TRY_AGAIN:
            return TransientError(str(self), refused=True)
        if status in (301, 308):
            return PermanentError(f"{self}; redirects are not followed, so correct endpoint_url or region")
        if status >= 400:
            return PermanentError(str(self) if code else f"{self}, and not as S3 would; check endpoint_url")
        return TransientError(str(self))

    def _skew(self, now: float) -> str:
        if self.server_time is None:
            return "clock skew: this machine's clock is too far from the store's"
        side = "ahead of" if now > self.server_time else "behind"
        return f"clock skew: this machine's clock is {abs(now - self.server_time):.0f} s {side} the store's"


def _line(text: str) -> str:
    """A server's words, fit for one line of a log."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())
