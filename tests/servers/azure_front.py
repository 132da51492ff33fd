"""The parts of Azure's documented behaviour that Azurite lacks.

A put or a delete drops the blob's uncommitted blocks, and a damaged body is answered `Md5Mismatch`.
It is assumed that a blob with only such blocks is no obstacle to a create-only put.
"""

import base64
import hashlib
import re
import threading
from collections import defaultdict

from servers.http_front import Front, Response

_OPERATIONS = {
    ("GET", "list"): "list",
    ("HEAD", ""): "describe",
    ("GET", ""): "get",
    ("PUT", ""): "put",
    ("DELETE", ""): "delete",
    ("PUT", "block"): "block",
    ("GET", "blocklist"): "blocks",
    ("PUT", "blocklist"): "commit",
}


def refusal(status, code=""):
    body = f"<Error><Code>{code}</Code><Message>Refused by the test's server</Message></Error>"
    return Response(status, body.encode(), {"x-ms-error-code": code, "content-type": "application/xml"})


def refuse(status, code=""):
    return lambda request, forward: refusal(status, code)


class AzureFront(Front):
    """Operations: list, describe, get, put, delete, block, blocks and commit."""

    def __init__(self, azurite):
        super().__init__(azurite.endpoint)
        self.store = azurite.store(self.endpoint)
        self._uncommitted = defaultdict(set)
        self._locks = defaultdict(threading.Lock)

    def describe(self, request):
        request.key = "".join(request.path.split("/", 3)[3:])
        request.operation = _OPERATIONS.get((request.method, request.query.get("comp", "")), "other")

    def forward(self, request):
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.headers.get("content-md5", md5) != md5:
            return refusal(400, "Md5Mismatch")
        with self._locks[request.key]:
            blocks, blob = (
                self._uncommitted[request.key],
                self.store.client.get_blob_client(request.key or "-"),
            )
            if request.operation == "put" and blocks and not blob.exists():
                blob.delete_blob()
            if request.operation == "commit" and not blocks >= set(
                re.findall(rb">([^<>\s]+)</", request.body)
            ):
                is_taken = request.headers.get("if-none-match") == "*" and blob.exists()
                return refusal(409, "BlobAlreadyExists") if is_taken else refusal(400, "InvalidBlockList")
            response = super().forward(request)
            if response.status < 300 and request.operation == "block":
                blocks.add(request.query["blockid"].encode())
            elif response.status < 300 and request.operation in ("put", "delete", "commit"):
                blocks.clear()
            elif request.operation == "blocks":
                listed = rb"<Block><Name>(.*?)</Name>.*?</Block>"
                response.body = re.sub(listed, lambda block: block[0] * (block[1] in blocks), response.body)
            return response
