"""An upload or a move as one POST on gcsfs's session. gcsfs would repeat both, and copy if a move failed."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec.asyn import sync

from mefpub.backend import Body, ObjectStore, TransientError
from mefpub_gcs.bucket import FIELDS, Bucket
from mefpub_gcs.errors import NOT_GCS, from_reply


def insert(
    store: ObjectStore, bucket: Bucket, resource: Mapping[str, Any], body: Body, query: Mapping[str, str]
) -> str | None:
    """Gives the object's generation. The store verifies the MD5."""
    boundary = os.urandom(16).hex()
    head = (
        f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
        f"{json.dumps({**resource, 'md5Hash': body.md5})}\r\n"
        f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
    ).encode()
    tail = f"\r\n--{boundary}--".encode()
    headers = {
        "Content-Type": f"multipart/related; boundary={boundary}",
        "Content-Length": str(len(head) + body.size + len(tail)),
    }
    query = {"uploadType": "multipart", "name": resource["name"], **query}

    async def pieces(deadline: asyncio.Timeout) -> AsyncIterator[bytes]:
        yield head
        async for piece in body.stream(deadline, store.location.timeout):
            yield piece
        yield tail

    made = _post(store, bucket, f"upload/storage/v1/b/{bucket.name}/o", query, headers, pieces)
    if str(made.get("size")) != str(body.size):
        raise TransientError(f"the store did not confirm the upload's {body.size} bytes")
    return str(made["generation"]) if "generation" in made else None


def move(store: ObjectStore, bucket: Bucket, source: str, key: str) -> None:
    """Onto a free name. The source needs no condition, since its name is never used again."""
    path = f"storage/v1/b/{bucket.name}/o/{quote(source, safe='')}/moveTo/o/{quote(key, safe='')}"
    headers = {"Content-Type": "application/json"}
    made = _post(store, bucket, path, {"ifGenerationMatch": "0"}, headers, lambda deadline: b"")
    if made.get("name") != key:
        raise TransientError(NOT_GCS)


def _post(
    store: ObjectStore,
    bucket: Bucket,
    path: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
    content: Callable[[asyncio.Timeout], AsyncIterator[bytes] | bytes],
) -> Mapping[str, Any]:
    """aiohttp never repeats a POST."""
    filesystem, timeout = store.fs, store.location.timeout
    headers = {**bucket.authorization(), "Accept-Encoding": "identity", **headers}
    query = {"fields": f"{FIELDS},generation", **query}
    if payer := filesystem.requester_pays:
        query["userProject"] = payer if isinstance(payer, str) else filesystem.project

    async def post() -> Any:
        session: aiohttp.ClientSession = await filesystem._set_session()
        async with (
            asyncio.timeout(timeout) as deadline,
            session.post(
                f"{bucket.origin}/{path}",
                params=query,
                headers=headers,
                data=content(deadline),
                allow_redirects=False,
                raise_for_status=False,
                timeout=aiohttp.ClientTimeout(sock_connect=timeout * 0.9),
            ) as response,
        ):
            if response.status != 200:
                raise from_reply(response.status, response.headers, await response.read())
            return json.loads(await response.read())

    made = sync(filesystem.loop, post)
    return made if isinstance(made, dict) else {}
