"""An upload as one streamed POST on gcsfs's session. gcsfs would repeat it, and needs it all in memory."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
from fsspec.asyn import sync

from mefpub.backend import Body, ObjectStore, StorageError, TransientError
from mefpub_gcs.bucket import FIELDS, Bucket
from mefpub_gcs.errors import from_reply


def insert(
    store: ObjectStore, bucket: Bucket, resource: Mapping[str, str], body: Body, query: Mapping[str, str]
) -> None:
    """The store verifies the MD5. aiohttp never repeats a POST."""
    filesystem, timeout, boundary = store.fs, store.location.timeout, os.urandom(16).hex()
    head = (
        f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
        f"{json.dumps({**resource, 'md5Hash': body.md5})}\r\n"
        f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
    ).encode()
    tail = f"\r\n--{boundary}--".encode()
    headers = bucket.authorization() | {
        "Accept-Encoding": "identity",
        "Content-Type": f"multipart/related; boundary={boundary}",
        "Content-Length": str(len(head) + body.size + len(tail)),
    }
    query = {"uploadType": "multipart", "name": resource["name"], "fields": FIELDS, **query}
    if payer := filesystem.requester_pays:
        query["userProject"] = payer if isinstance(payer, str) else filesystem.project
    source_errors: list[StorageError] = []

    async def pieces(deadline: asyncio.Timeout) -> AsyncIterator[bytes]:
        yield head
        source = iter(body)
        try:
            while piece := await asyncio.to_thread(next, source, b""):
                # aiohttp has no timeout for an upload that stalls, so each piece moves ours on.
                deadline.reschedule(filesystem.loop.time() + timeout)
                yield piece
        except StorageError as error:
            source_errors.append(error)
            raise
        yield tail

    async def post() -> Any:
        session: aiohttp.ClientSession = await filesystem._set_session()
        async with (
            asyncio.timeout(timeout) as deadline,
            session.post(
                f"{bucket.origin}/upload/storage/v1/b/{bucket.name}/o",
                params=query,
                headers=headers,
                data=pieces(deadline),
                allow_redirects=False,
                raise_for_status=False,
                timeout=aiohttp.ClientTimeout(sock_connect=timeout * 0.9),
            ) as response,
        ):
            if response.status != 200:
                raise from_reply(response.status, response.headers, await response.read())
            return json.loads(await response.read())

    try:
        made = sync(filesystem.loop, post)
    except Exception as error:
        raise source_errors[0] if source_errors else error from None
    if not isinstance(made, dict) or str(made.get("size")) != str(body.size):
        raise TransientError(f"the store did not confirm the upload's {body.size} bytes")
