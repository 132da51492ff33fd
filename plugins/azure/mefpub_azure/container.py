"""Requests by the SDK client of an adlfs filesystem, each sent once, and what their errors mean."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import aiohttp
from adlfs import AzureBlobFileSystem
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import BlobProperties
from fsspec.asyn import sync

import mefpub.backend as api
from mefpub.backend import ChangedError, FileInfo, NoAnswerError, PermanentError, TransientError

# `Body` has read a file of this size already, and one piece is not worth a thread.
_IN_MEMORY = 2**18
_LARGEST_BLOCK = 4000 * 2**20


def open_filesystem(secret: str | None, account: str | None, host: str | None) -> Any:
    try:
        filesystem = AzureBlobFileSystem(
            account, connection_string=secret, account_host=host, anon=False, skip_instance_cache=True
        )
    except ValueError:
        # The library's message may quote the secret.
        raise api.ConfigError("set a valid connection_string, or account_name, in the options") from None
    if account not in (None, filesystem.service_client.account_name):
        raise api.ConfigError(f"the connection string is not for the account {account}")
    return filesystem


class Container:
    def __init__(self, filesystem: Any, name: str, timeout: float) -> None:
        self.client = filesystem.service_client.get_container_client(name)
        self._timeout, self._filesystem = timeout, filesystem
        self.once = {"retry_total": 0, "permit_redirects": False, "middlewares": [_one_attempt]}
        self.once |= {"connection_timeout": timeout * 0.9, "read_timeout": timeout}

    def wait(self, request: Awaitable[Any]) -> Any:
        try:
            return sync(self._filesystem.loop, lambda: request)
        except Exception as error:
            raise translate(error, self.client.container_name) from None

    def close(self) -> None:
        for client in filter(None, (self._filesystem.service_client, self._filesystem.credential)):
            self.wait(client.close())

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
        return _describe(name, self.wait(self.client.get_blob_client(key).get_blob_properties(**self.once)))

    def download(self, key: str) -> Iterator[api.Content]:
        stream = self.wait(self.client.download_blob(key, decompress=False, **self.once))
        try:
            for _ in range(0, stream.size or 1, 2**22):
                yield api.Content(self.wait(stream.read(2**22)), stream.properties.etag)
        except ChangedError:
            raise TransientError("it changed while it was read") from None

    def delete(self, key: str) -> None:
        self.wait(self.client.delete_blob(key, **self.once))

    def uncommitted_blocks(self, key: str) -> list[str]:
        with suppress(api.NotFoundError):
            _, blocks = self.wait(self.client.get_blob_client(key).get_block_list("uncommitted", **self.once))
            return [block.id for block in blocks]
        return []

    def put(self, key: str, query: dict[str, str], headers: dict[str, str], upload: api.Upload) -> None:
        """On the SDK's pipeline, since its `upload_blob` reads the file before it sends any of it."""
        if upload.size > _LARGEST_BLOCK:
            raise PermanentError("it is larger than the 4,000 MiB that Azure takes in one block")
        body, (base, _, signature) = api.Body(upload), self.client.url.partition("?")
        url = f"{base}/{quote(key)}?{urlencode(parse_qsl(signature) + list(query.items()))}".rstrip("?")
        headers = headers | {"Content-Length": str(body.size), "Content-MD5": body.md5}
        self.wait(self._send(url, headers | {"x-ms-version": self.client.api_version}, body))

    async def _send(self, url: str, headers: dict[str, str], body: api.Body) -> None:
        async def pieces(source: Iterator[bytes]) -> AsyncIterator[bytes]:
            # aiohttp has no timeout for an upload that stalls, so each piece has one of ours.
            deadline.reschedule(None)
            while piece := await asyncio.to_thread(next, source, b""):
                deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
                yield piece
                deadline.reschedule(None)

        data: Any = b"".join(body) if body.size <= _IN_MEMORY else pieces(iter(body))
        request = HttpRequest("PUT", url, headers | {"Content-Type": "application/octet-stream"}, data=data)
        async with asyncio.timeout(self._timeout) as deadline:
            response = (await self.client._pipeline.run(request, **self.once)).http_response
        if response.status_code != 201:
            raise HttpResponseError(response=response)


def translate(error: Exception, container: str) -> Exception:
    """The SDK's own text is not shown, since it can contain a URL with its signature."""
    if not isinstance(error, AzureError | TimeoutError):
        return error
    if (response := getattr(error, "response", None)) is None:
        if isinstance(error, ClientAuthenticationError):
            return PermanentError("no Azure credential works; set connection_string, or run `az login`")
        return NoAnswerError("timed out" if isinstance(error, TimeoutError) else "the reply is cut short")
    status, code = response.status_code, re.sub(r"\W", "", response.headers.get("x-ms-error-code", ""))[:80]
    text = f"the server answered {status} {code}".rstrip()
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
    server = request.url.host_port_subcomponent
    try:
        return await send(request)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise NoAnswerError(f"cannot reach {server}: {error}", refused=True) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        if isinstance(error.__cause__, api.StorageError):
            raise error.__cause__ from None
        cause = "timed out" if isinstance(error, TimeoutError) else "the connection was closed"
        raise NoAnswerError(f"no whole reply from {server}: {cause}") from None


def _describe(name: str, item: Any) -> FileInfo:
    if not isinstance(item, BlobProperties) or (item.metadata or {}).get("hdi_isfolder") == "true":
        return FileInfo(name, is_folder=True)
    return FileInfo(name, item.size, api.nanoseconds(item.last_modified or 0))
