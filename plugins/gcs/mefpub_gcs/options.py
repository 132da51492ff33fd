"""The `options` table of a GCS target."""

import re
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class GcsOptions:
    endpoint_url: str | None = None
    credentials_file: Path | None = None
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    project: str | None = None
    requester_pays: bool = False
    kms_key_name: str | None = None
    storage_class: str | None = None
    mef_storage_class: str | None = None
    ca_bundle: Path | None = None
    concurrency: int = 32

    def __post_init__(self) -> None:
        if self.endpoint_url is not None and not re.fullmatch(r"https?://[^\s/@?#]+/?", self.endpoint_url):
            raise ValueError(
                'endpoint_url must look like "https://gcs.example.net:4443", with no login or path'
            )
        if sum(map(bool, (self.credentials_file, self.token, self.anonymous))) > 1:
            raise ValueError("credentials_file, token and anonymous exclude each other; keep one")
        token = (self.token or "").strip()
        if self.token is not None and (token == "anon" or token.endswith(".json") or not _is_token(token)):
            raise ValueError(
                "token must be an OAuth access token; otherwise set credentials_file or anonymous"
            )
        if not 1 <= self.concurrency <= 100:
            raise ValueError("concurrency must be between 1 and 100")


def _is_token(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9._~+/=-]+", text) is not None
