"""Single requests on a gcsfs filesystem's session. gcsfs's own calls would be retried blindly."""

import asyncio
import io
import json
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
from fsspec.asyn import sync
from yarl import URL

from mefpub.backend import PermanentError, StorageError, TransientError
from mefpub_gcs.errors import NoAnswerError, refusal

_LARGEST_DOCUMENT = 16 * 2**20
_LARGEST_REFUSAL = 2**16


class Download(io.RawIOBase):
    """A reply whose body is yet to be read."""

    def __init__(self, session: "Session", response: aiohttp.ClientResponse) -> None:
        self._session = session
        self._response = response
        self.headers = response.headers

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece: bytes = sync(self._session.loop, self._session.read, self._response, len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        if not self.closed:
            self._session.loop.call_soon_threadsafe(self._response.release)
            super().close()


class Session:
    """Safe to use from many threads. aiohttp may repeat a GET or a DELETE, but never a POST."""

    def __init__(self, filesystem: Any, timeout: float) -> None:
        self.loop: asyncio.AbstractEventLoop = filesystem.loop
        self._filesystem = filesystem
        self._timeout = timeout
        self._origin = str(filesystem.base).removesuffix("/storage/v1/").rstrip("/")
        self._server = urlsplit(self._origin).netloc
        self._http: aiohttp.ClientSession = sync(self.loop, filesystem._set_session)
        payer = filesystem.requester_pays
        self._query = (
            {"userProject": payer if isinstance(payer, str) else filesystem.project} if payer else {}
        )

    def document(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        headers: Mapping[str, str] | None = None,
        body: Iterable[bytes] | None = None,
    ) -> dict[str, Any]:
        """The reply's JSON, which is empty for a DELETE."""
        text, _ = self.fetch(method, path, query, headers or {}, body, _LARGEST_DOCUMENT)
        try:
            document = {} if method == "DELETE" else json.loads(text)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise TransientError("the reply is cut short or is not GCS's; check endpoint_url")
        return document

    def fetch(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        body: Iterable[bytes] | None,
        limit: int,
    ) -> tuple[bytes, Mapping[str, str]]:
        """The first `limit` bytes of a successful reply, and its headers."""
        url, signed = self._url(path, query), self._authorised(headers)

        async def whole() -> tuple[bytes, Mapping[str, str]]:
            async with await self._request(method, url, signed, body) as response:
                return await self.read(response, limit), response.headers

        answer: tuple[bytes, Mapping[str, str]] = sync(self.loop, whole)
        return answer

    def download(self, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> Download:
        url, signed = self._url(path, query), self._authorised(headers)
        return Download(self, sync(self.loop, self._request, "GET", url, signed, None))

    async def read(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        pieces = []
        with self._failures():
            while limit:
                async with asyncio.timeout(self._timeout):
                    piece = await response.content.read(min(limit, 2**18))
                if not piece:
                    break
                pieces.append(piece)
                limit -= len(piece)
        return b"".join(pieces)

    async def _request(
        self, method: str, url: URL, headers: Mapping[str, str], body: Iterable[bytes] | None
    ) -> aiohttp.ClientResponse:
        is_waiting = True
        local_failures: list[StorageError] = []

        async def paced(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
            # aiohttp has no timeout for an upload that stalls, so each piece moves ours on.
            try:
                for piece in pieces:
                    if is_waiting and not deadline.expired():
                        deadline.reschedule(self.loop.time() + self._timeout)
                    yield piece
            except StorageError as error:
                local_failures.append(error)
                raise

        try:
            with self._failures():
                async with asyncio.timeout(self._timeout) as deadline:
                    response = await self._http.request(
                        method,
                        url,
                        headers=headers,
                        data=None if body is None else paced(body),
                        allow_redirects=False,
                        auto_decompress=False,
                        raise_for_status=False,
                        timeout=aiohttp.ClientTimeout(sock_connect=self._timeout * 0.9),
                    )
        except NoAnswerError:
            if local_failures:
                raise local_failures[0] from None
            raise
        finally:
            is_waiting = False
        if response.status in (200, 204):
            return response
        async with response:
            raise refusal(response.status, response.headers, await self.read(response, _LARGEST_REFUSAL))

    def _url(self, path: str, query: Mapping[str, str]) -> URL:
        encoded = urlencode({**query, **self._query}, quote_via=quote)
        return URL(f"{self._origin}{path}?{encoded}", encoded=True)

    def _authorised(self, headers: Mapping[str, str]) -> dict[str, str]:
        signed = {"Accept-Encoding": "identity", "User-Agent": "mefpub", **headers}
        try:
            self._filesystem.credentials.apply(signed)
        except Exception as error:
            cause = error.__cause__ or error
            reason = cause.args[0] if cause.args else type(cause).__name__
            raise NoAnswerError(f"cannot get a Google access token: {reason}", refused=True) from error
        return signed

    @contextmanager
    def _failures(self) -> Iterator[None]:
        # The text of aiohttp's errors can hold the request's headers and the proxy's password.
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            raise PermanentError(
                f"the certificate of {self._server} is not trusted; "
                "if a private authority signed it, set the ca_bundle option"
            ) from error
        except aiohttp.ClientHttpProxyError as error:
            message = f"cannot reach {self._server}: the proxy answered {error.status}"
            raise NoAnswerError(message, refused=True) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NoAnswerError(f"cannot reach {self._server}: {_cause(error)}", refused=True) from error
        except (aiohttp.ClientError, OSError) as error:
            raise NoAnswerError(f"no whole reply from {self._server}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or "the connection was closed"
