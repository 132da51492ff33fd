"""Signed requests on urllib3, each sent once. s3fs repeats a write whose reply was lost."""

import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from botocore.httpsession import create_urllib3_context, get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from urllib3.util import Url, parse_url

from mefpub.backend import ConfigError, PermanentError, TransientError
from mefpub_s3.connections import Connections
from mefpub_s3.errors import ErrorReply
from mefpub_s3.filesystem import ca_bundle, credentials
from mefpub_s3.options import S3Options
from mefpub_s3.signing import query_string, sign

bucket_regions: dict[tuple[str | None, str], str] = {}
"""Where each bucket turned out to be, by `endpoint_url` and name. It saves later connections a redirect."""


class Reply(NamedTuple):
    headers: Mapping[str, str]
    root: str
    """The tag of its XML document, if it has one."""
    fields: Mapping[str, str]


class Client:
    """Has the endpoint, credentials, proxies and TLS settings of a filesystem. Safe in many threads."""

    def __init__(self, filesystem: Any, bucket: str, options: S3Options, timeout: float) -> None:
        meta = filesystem.s3.meta
        self._filesystem, self._bucket, self._options = filesystem, bucket, options
        self._credentials, self._keys = credentials(filesystem), None
        self._style = options.addressing_style or (meta.config.s3 or {}).get("addressing_style") or "auto"
        self._region = "us-east-1" if meta.region_name in (None, "aws-global") else meta.region_name
        self._endpoint: str = meta.endpoint_url
        self._route = self._route_to(options.region or bucket_regions.get((options.endpoint_url, bucket)))
        is_payer = options.requester_pays or filesystem.requester_pays
        self._headers = {"x-amz-request-payer": "requester"} if is_payer else {}
        if options.expected_bucket_owner:
            self._headers["x-amz-expected-bucket-owner"] = options.expected_bucket_owner
        self._connections = _connections(filesystem, options, timeout)

    def close(self) -> None:
        self._connections.close()

    def request(
        self,
        method: str,
        key: str,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        body: Iterable[bytes],
    ) -> Reply:
        """A successful reply. Only a request to the wrong region, which did nothing, is sent again."""
        for _ in range(2):
            region, origin, base = self._route
            path, encoded = f"{base}/{quote(key)}", query_string(query)
            sent = {"host": origin.partition("//")[2], **self._headers, **headers}
            if self._credentials:
                sent = sign(method, path, encoded, sent, self._current_keys(), region)
            path += encoded and f"?{encoded}"
            status, answered, text = self._connections.send(method, origin, path, sent, body)
            reply = _reply(answered, text)
            # S3 may answer 200 first, and find out later that the request failed.
            if status == 200 and reply.root != "Error":
                return reply
            home = reply.headers.get("x-amz-bucket-region") or reply.fields.get("Region") or region
            if (
                status not in (301, 307, 400)
                or home == region
                or not re.fullmatch(r"[\w-]{1,63}", home, re.A)
            ):
                break
            if self._options.region:
                raise PermanentError(
                    f"the bucket {self._bucket} is in the region {home}; correct the region option"
                )
            bucket_regions[self._options.endpoint_url, self._bucket] = home
            self._route = self._route_to(home)
        raise ErrorReply(status, reply.headers, reply.fields).error(self._bucket, "PutObject")

    def _current_keys(self) -> Any:
        source = self._credentials
        if self._keys is None or (hasattr(source, "refresh_needed") and source.refresh_needed()):
            try:
                self._keys = sync(self._filesystem.loop, source.get_frozen_credentials)
            except Exception as error:
                raise TransientError(f"cannot get AWS credentials: {error}", refused=True) from error
        return self._keys

    def _route_to(self, region: str | None) -> tuple[str, str, str]:
        """The region, server and path of the bucket. Only Amazon's endpoint depends on the region."""
        endpoint, own = self._endpoint, self._region
        if region and region != own:
            regional = endpoint.replace("//s3.amazonaws.com", f"//s3.{own}.amazonaws.com")
            endpoint = regional.replace(f".{own}.amazonaws.", f".{region}.amazonaws.")
        return region or own, *address(endpoint, self._bucket, self._style)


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


def _connections(filesystem: Any, options: S3Options, timeout: float) -> Connections:
    meta = filesystem.s3.meta
    scheme = urlsplit(meta.endpoint_url).scheme
    proxies = get_environ_proxies(meta.endpoint_url) if meta.config.proxies is None else meta.config.proxies
    proxy = _proxy(proxies[scheme], scheme) if proxies.get(scheme) else None
    needs_tls = "https" in (scheme, proxy and proxy.scheme)
    return Connections(proxy, _tls(filesystem, options) if needs_tls else None, timeout)


def _proxy(text: str, scheme: str) -> Url:
    with suppress(ValueError):
        proxy = parse_url(text if "://" in text else f"http://{text}")
        if proxy.host and proxy.scheme in ("http", "https"):
            return proxy
    raise ConfigError(f"{scheme}_proxy must look like http://proxy.example.net:3128")


def _tls(filesystem: Any, options: S3Options) -> ssl.SSLContext:
    """botocore's, as for s3fs. Python's default, from 3.13 on, refuses an authority without a key usage."""
    verify = filesystem.client_kwargs.get("verify")
    if verify is False:
        return cast(ssl.SSLContext, create_urllib3_context(cert_reqs=ssl.CERT_NONE))
    context: ssl.SSLContext = create_urllib3_context()
    context.check_hostname = True
    bundle = ca_bundle(options, filesystem.session) if verify in (None, True) else verify
    context.load_verify_locations(get_cert_path(bundle))
    return context


def _reply(headers: Mapping[str, str], text: bytes) -> Reply:
    # A slow completion is kept alive with white space, before or after the XML declaration.
    if (text := text.lstrip()) and b"<!DOCTYPE" not in text[:512]:
        with suppress(ElementTree.ParseError, LookupError, ValueError):
            root = ElementTree.fromstring(text)
            fields = {child.tag.rpartition("}")[2]: child.text or "" for child in root}
            return Reply(headers, root.tag.rpartition("}")[2], fields)
    return Reply(headers, "", {})
