"""Requests by the SDK client of an adlfs filesystem, each sent once, and what their errors mean."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import aiohttp
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.storage.blob import BlobProperties
from fsspec.asyn import sync

import mefpub.backend as api
from mefpub.backend import ChangedError, FileInfo, NoAnswerError, PermanentError, TransientError

_LARGEST_BLOCK = 4000 * 2**20


class Container:
    def __init__(self, filesystem: Any, name: str, timeout: float) -> None:
        self.client = filesystem.service_client.get_container_client(name)
        self._timeout, self._loop = timeout, filesystem.loop
        self.once = {"retry_total": 0, "permit_redirects": False, "middlewares": [_one_attempt]}
        self.once |= {"connection_timeout": timeout * 0.9, "read_timeout": timeout}

    def wait(self, request: Awaitable[Any]) -> Any:
        try:
            return sync(self._loop, lambda: request)
        except Exception as error:
            raise translate(error, self.client.container_name) from None

    def call(self, method: str, key: str, *values: Any, **options: Any) -> Any:
        """A method of the SDK's client for one blob."""
        return self.wait(getattr(self.client.get_blob_client(key), method)(*values, **options, **self.once))

    def pages(self, prefix: str, **query: Any) -> Iterator[list[FileInfo]]:
        pages = self.client.walk_blobs(prefix, **query, **self.once).by_page()
        while self.wait(anext(pages, None)):
            yield [_describe(item.name, item) for item in pages.current_page]

    def keys(self, prefix: str) -> set[str] | None:
        """None if they fill more than a page."""
        pages = self.client.list_blob_names(name_starts_with=prefix, **self.once).by_page()
        self.wait(anext(pages))
        return None if pages.continuation_token or not pages.container else set(pages.current_page)

    def describe(self, key: str, name: str) -> FileInfo:
        return _describe(name, self.call("get_blob_properties", key))

    def put(self, upload: api.Upload, method: str, key: str, *values: Any, **options: Any) -> Any:
        """Like `call`, with the upload as the content. The SDK would read all of it before it sent any."""
        if upload.size > _LARGEST_BLOCK:
            raise PermanentError("it is larger than the 4,000 MiB that Azure takes in one block")
        body, send = api.Body(upload), getattr(self.client.get_blob_client(key), method)
        return self.wait(self._send(partial(send, *values, **options, **self.once), body))

    async def _send(self, send: Callable[..., Any], body: api.Body) -> Any:
        def fill(request: Any) -> None:
            request.http_request.data = body.stream(deadline, self._timeout)
            request.http_request.headers.update({"Content-Length": str(body.size), "Content-MD5": body.md5})

        async with asyncio.timeout(self._timeout) as deadline:
            return await send(raw_request_hook=fill)


def translate(error: Exception, container: str) -> Exception:
    """The SDK's own text is not shown, since it can contain a URL with its signature."""
    if not isinstance(error, AzureError | TimeoutError):
        return error
    if (response := getattr(error, "response", None)) is None:
        if isinstance(error, ClientAuthenticationError):
            return PermanentError("no Azure credential works; set connection_string, or run `az login`")
        return NoAnswerError("timed out" if isinstance(error, TimeoutError) else "the reply is cut short")
    status, code = response.status_code, re.sub(r"\W", "", response.headers.get("x-ms-error-code", ""))[:80]
    advice = "; check the key, or give the role Storage Blob Data Contributor" if status == 403 else ""
    text = f"the server answered {status} {code}".rstrip() + advice
    if code == "ContainerNotFound":
        return api.NoBucketError(f"the container {container} does not exist; create it, or correct the URL")
    if code in ("BlobNotFound", "InvalidBlockList"):
        return api.NotFoundError(text)
    if code in ("BlobAlreadyExists", "ConditionNotMet"):
        return ChangedError(text)
    if status == 429 or code == "Md5Mismatch":
        return TransientError(text, refused=True)
    return PermanentError(text) if 300 <= status < 500 and status != 408 else TransientError(text)


async def _one_attempt(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
    """aiohttp repeats a PUT after its own errors, whatever the SDK is told, but not after ours."""
    try:
        return await send(request)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NoAnswerError.from_aiohttp(error, request.url.authority) from None


def _describe(name: str, item: Any) -> FileInfo:
    if not isinstance(item, BlobProperties) or (item.metadata or {}).get("hdi_isfolder") == "true":
        return FileInfo(name, is_folder=True)
    return FileInfo(name, item.size, api.nanoseconds(item.last_modified or 0), revision=item.blob_tier)
