"""Signed requests to one bucket."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit
from xml.etree.ElementTree import Element

from mefpub.backend import ConfigError, PermanentError, TransientError
from mefpub_s3.access import Access
from mefpub_s3.errors import Refusal, parse
from mefpub_s3.options import S3Options
from mefpub_s3.signing import query_string, sign
from mefpub_s3.transport import Reply, Transport

# A page of 1,000 keys of the greatest length, escaped, is about 4 MB.
_LARGEST_DOCUMENT = 16 * 2**20
_LARGEST_REFUSAL = 2**16
_OBJECT_HEADERS = {
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "SSEKMSEncryptionContext": "x-amz-server-side-encryption-context",
    "BucketKeyEnabled": "x-amz-server-side-encryption-bucket-key-enabled",
    "StorageClass": "x-amz-storage-class",
    "ACL": "x-amz-acl",
    "Tagging": "x-amz-tagging",
}

# Where each bucket turned out to be. It outlives a connection, whose first request may be a commit.
_regions: dict[tuple[str | None, str], str] = {}


@dataclass(frozen=True)
class _Route:
    access: Access
    host: str
    base: str
    transport: Transport


class Bucket:
    """Safe to use from many threads. Only a read is ever sent twice, to follow the bucket's region."""

    def __init__(
        self, name: str, options: S3Options, timeout: float, find: Callable[[str | None], Access]
    ) -> None:
        self.name = name
        self.server = ""
        """What the store calls itself, once it has sent a document."""
        self._options = options
        self._timeout = timeout
        self._find = find
        self._place = (options.endpoint_url, name)
        self._route = self._route_to(options.region or _regions.get(self._place))
        access = self._route.access
        self.object_headers = _object_headers(access.object_settings)
        self._headers = {"x-amz-request-payer": "requester"} if access.requester_pays else {}
        if options.expected_bucket_owner:
            self._headers["x-amz-expected-bucket-owner"] = options.expected_bucket_owner

    def close(self) -> None:
        self._route.transport.close()

    def request(
        self,
        method: str,
        key: str,
        permission: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | Iterable[bytes] = b"",
    ) -> Reply:
        """A successful reply, which the caller closes. `permission` is named if access is denied."""
        for may_follow in (method == "GET", False):
            route = self._route
            reply = self._send(route, method, key, query_string(query or {}), headers or {}, body)
            if reply.status in (200, 204):
                return reply
            refusal = Refusal.read(reply.status, reply.headers, reply.body(_LARGEST_REFUSAL))
            if not self._follow(route, refusal):
                raise refusal.error(self.name, permission, time.time())
            if not may_follow:
                break
        raise TransientError(f"the bucket is in the region {refusal.region}", refused=True)

    def document(
        self,
        method: str,
        key: str,
        permission: str,
        expected: str,
        query: Mapping[str, str],
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> Element:
        """A reply in XML. S3 may answer 200 first and find out later that the request failed."""
        reply = self.request(method, key, permission, query, headers, body)
        self.server = reply.headers.get("server", "")
        text = reply.body(_LARGEST_DOCUMENT)
        document = parse(text)
        if document is not None and document.tag == "Error":
            raise Refusal.read(reply.status, reply.headers, text).error(self.name, permission, time.time())
        if document is None or not document.tag.startswith(expected):
            raise TransientError("the reply is cut short or is not S3's; check endpoint_url")
        return document

    def _send(
        self,
        route: _Route,
        method: str,
        key: str,
        query: str,
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes],
    ) -> Reply:
        path = f"{route.base}/{quote(key)}" if key else route.base or "/"
        headers = {"host": route.host, **self._headers, **headers}
        if keys := route.access.keys():
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            headers = sign(method, path, query, headers, keys, route.access.region, stamp)
        headers["accept-encoding"] = "identity"
        headers["user-agent"] = "mefpub"
        return route.transport.request(method, f"{path}?{query}" if query else path, headers, body)

    def _follow(self, route: _Route, refusal: Refusal) -> bool:
        """Move to the bucket's own region, if that is what the refusal asks for."""
        region = refusal.region
        if refusal.status not in (301, 307, 400) or not region or region == route.access.region:
            return False
        if not re.fullmatch("[A-Za-z0-9_-]{1,63}", region):
            return False
        if self._options.region:
            raise PermanentError(
                f"the bucket {self.name} is in the region {region}; correct the region option"
            )
        _regions[self._place] = region
        if self._route is route:
            self._route = self._route_to(region)
            route.transport.close()
        return True

    def _route_to(self, region: str | None) -> _Route:
        access = self._find(region)
        origin, base = address(access.endpoint, self.name, access.addressing_style)
        transport = Transport(origin, self._timeout, access.verify, access.proxies)
        return _Route(access, urlsplit(origin).netloc, base, transport)


def address(endpoint: str, bucket: str, style: str) -> tuple[str, str]:
    """The server to ask for a bucket, and the bucket's path on it."""
    parts = urlsplit(endpoint)
    host = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
    if style == "auto":
        # A name with a dot would not match the wildcard in Amazon's certificate.
        is_aws = re.fullmatch(r"s3[a-z0-9.-]*\.amazonaws\.com(\.cn)?", host)
        style = "virtual" if is_aws and re.fullmatch("[a-z0-9-]{3,63}", bucket) else "path"
    base = parts.path.rstrip("/")
    if style == "virtual":
        return f"{parts.scheme}://{bucket}.{host}", base
    return f"{parts.scheme}://{host}", f"{base}/{bucket}"


def _object_headers(settings: Mapping[str, object]) -> dict[str, str]:
    if unknown := sorted(settings.keys() - _OBJECT_HEADERS.keys()):
        raise ConfigError(
            f"the filesystem's s3_additional_kwargs has {', '.join(unknown)}, which cannot be applied; "
            f"known are: {', '.join(_OBJECT_HEADERS)}"
        )
    return {
        _OBJECT_HEADERS[name]: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in settings.items()
    }
