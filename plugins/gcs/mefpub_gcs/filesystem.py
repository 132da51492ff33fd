"""Logs in, and makes a target's gcsfs filesystem, which neither caches nor retries."""

import ssl
import warnings
from typing import Any
from urllib.parse import quote

import aiohttp
import google.auth
import google.auth.exceptions
import google.oauth2.credentials
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem

from mefpub.backend import ConfigError, PermanentError
from mefpub_gcs.errors import from_reply, translated
from mefpub_gcs.options import GcsOptions

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


def open_filesystem(options: GcsOptions, timeout: float) -> GCSFileSystem:
    # gcsfs's own search for credentials would end, in silence, with anonymous access.
    credentials, project = ("anon", None) if options.anonymous else _credentials(options)
    project = options.project or project
    if options.requester_pays and not project:
        raise ConfigError("requester_pays needs the project option, which names who pays")
    filesystem = GCSFileSystem(
        project=project or "",
        token=credentials,
        access="read_write",
        requester_pays=options.requester_pays,
        endpoint_url=options.endpoint_url and options.endpoint_url.rstrip("/"),
        consistency="md5",
        requests_timeout=aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout),
        session_kwargs={"trust_env": True, "auto_decompress": False, "middlewares": [_one_attempt]},
        skip_instance_cache=True,
        use_listings_cache=False,
    )
    if options.ca_bundle:
        try:
            context = ssl.create_default_context(cafile=options.ca_bundle)
        except OSError as error:
            raise ConfigError(f"cannot read the CA bundle {options.ca_bundle}: {error.strerror}") from None
        filesystem.session_kwargs["connector"] = sync(filesystem.loop, _connector, context)
    return filesystem


def close_filesystem(filesystem: GCSFileSystem) -> None:
    if filesystem.session is not None:
        sync(filesystem.loop, filesystem.session.close)


async def _one_attempt(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """gcsfs has no setting for its six attempts, but it does not know our errors, and so gives up on them."""
    # GCS wants characters such as ";" in a name escaped, and aiohttp has just undone that.
    request.url = request.url.with_path(quote(request.url.raw_path, "/%"), encoded=True, keep_query=True)
    with translated(request.url.authority):
        response = await send(request)
        body = await response.read()
    if response.status not in (200, 204, 206):
        raise from_reply(response.status, response.headers, body)
    return response


async def _connector(context: ssl.SSLContext) -> aiohttp.TCPConnector:
    return aiohttp.TCPConnector(ssl=context)


def _credentials(options: GcsOptions) -> tuple[Any, str | None]:
    auth: Any = google.auth
    if options.token:
        bearer: Any = google.oauth2.credentials.Credentials
        return bearer(options.token.strip()), None
    if options.credentials_file:
        try:
            with warnings.catch_warnings():
                # The warning is about files from strangers, and this one is the operator's own.
                warnings.simplefilter("ignore", DeprecationWarning)
                credentials, project = auth.load_credentials_from_file(str(options.credentials_file), _SCOPES)
        except (google.auth.exceptions.GoogleAuthError, OSError, ValueError, AttributeError):
            # The library's message may quote the file.
            raise ConfigError(
                f"credentials_file: {options.credentials_file} cannot be read as a Google credentials file"
            ) from None
        return credentials, project
    try:
        credentials, project = auth.default(_SCOPES)
    except google.auth.exceptions.DefaultCredentialsError:
        raise PermanentError(
            "no usable Google credentials were found; set credentials_file in the options, "
            "set GOOGLE_APPLICATION_CREDENTIALS, or attach a service account to this machine"
        ) from None
    return credentials, project
