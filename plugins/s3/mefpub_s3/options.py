"""The `options` table of an S3 target."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from mefpub.backend import ObjectStore, Size

_SMALLEST_PART = 5 * 2**20
_LARGEST_PART = 5 * 2**30
_HEADER_OPTIONS = (
    "region",
    "kms_key_id",
    "storage_class",
    "mef_storage_class",
    "acl",
    "expected_bucket_owner",
)
_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")


@dataclass(frozen=True, kw_only=True)
class S3Options:
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    ca_bundle: Path | None = None
    addressing_style: Literal["auto", "path", "virtual"] | None = None
    server_side_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    kms_key_id: str | None = None
    storage_class: str | None = None
    mef_storage_class: str | None = None
    acl: str | None = None
    expected_bucket_owner: str | None = None
    requester_pays: bool = False
    conditional_writes: bool = True
    concurrency: int = 64
    part_size: Size = 256 * 2**20

    def __post_init__(self) -> None:
        if self.endpoint_url is not None:
            check_endpoint(self.endpoint_url)
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("access_key_id and secret_access_key go together; set both or neither")
        if self.session_token and not self.access_key_id:
            raise ValueError("session_token needs access_key_id and secret_access_key")
        if self.anonymous and self.access_key_id:
            raise ValueError("anonymous and access_key_id exclude each other; remove one")
        if self.kms_key_id and self.server_side_encryption == "AES256":
            raise ValueError('kms_key_id needs server_side_encryption = "aws:kms", not "AES256"')
        if not 1 <= self.concurrency <= 256:
            raise ValueError("concurrency must be between 1 and 256")
        if not _SMALLEST_PART <= self.part_size <= _LARGEST_PART:
            raise ValueError('part_size must be between "5MiB" and "5GiB"')
        for name in _HEADER_OPTIONS:
            if not is_one_word(getattr(self, name) or ""):
                raise ValueError(f"{name} must be plain ASCII without spaces")
        if (self.mef_storage_class or "").upper() in _ARCHIVE_CLASSES:
            raise ValueError(
                f"mef_storage_class: a MEF in {self.mef_storage_class} cannot be read back after a lost "
                "reply; use GLACIER_IR, or let a lifecycle rule archive MEFs later"
            )

    def object_settings(self, key: str) -> dict[str, str]:
        """What a new object is given, under the names that boto3 and s3fs use."""
        settings = {
            "ServerSideEncryption": self.server_side_encryption or (self.kms_key_id and "aws:kms"),
            "SSEKMSKeyId": self.kms_key_id,
            "StorageClass": (ObjectStore.is_mef(key) and self.mef_storage_class) or self.storage_class,
            "ACL": self.acl,
        }
        return {name: value for name, value in settings.items() if value}

    def request_settings(self) -> dict[str, str]:
        """What each request is given, under those names too."""
        owner = {"ExpectedBucketOwner": self.expected_bucket_owner} if self.expected_bucket_owner else {}
        return owner | ({"RequestPayer": "requester"} if self.requester_pays else {})


def is_one_word(text: str) -> bool:
    """Whether text can go into a request's header as it is."""
    return text.isascii() and text.isprintable() and " " not in text


def check_endpoint(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or not is_one_word(url):
        raise ValueError('endpoint_url must look like "https://s3.example.net:9000", with no login in it')
