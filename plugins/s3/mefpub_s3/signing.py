"""AWS Signature Version 4. botocore's signer alone costs more CPU than all the rest of a request."""

import functools
import hashlib
import hmac
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

# The signature covers Content-MD5, which covers the body, so a second hash of it would add nothing.
UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"


def query_string(query: Mapping[str, str]) -> str:
    """The canonical form, which is also the one that is sent."""
    return "&".join([f"{name}={quote(value, safe='')}" for name, value in sorted(query.items())])


def sign(
    method: str, path: str, query: str, headers: Mapping[str, str], keys: Any, region: str
) -> dict[str, str]:
    """`headers`, whose names are in lower case, with the signature. `keys` are botocore's credentials."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    signed = {**headers, "x-amz-content-sha256": UNSIGNED_PAYLOAD, "x-amz-date": stamp}
    if keys.token:
        signed["x-amz-security-token"] = keys.token
    names = sorted(signed)
    listed = ";".join(names)
    lines = "".join([f"{name}:{signed[name]}\n" for name in names])
    request = f"{method}\n{path}\n{query}\n{lines}\n{listed}\n{UNSIGNED_PAYLOAD}"
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    mac = _keyed(keys.secret_key, scope).copy()
    mac.update(text.encode())
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={listed}, Signature={mac.hexdigest()}"
    )
    return signed


@functools.lru_cache(maxsize=16)
def _keyed(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
