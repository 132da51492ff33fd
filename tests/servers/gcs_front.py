"""The emulator, and the parts of Google's documented behaviour that it lacks.

Those are preconditions, pages and offsets of listings, a download's generation, the texts of a 404,
times in milliseconds, unzipping on download, a range of an empty object, the limit on writes to one name,
and `objects.move`.
"""

import gzip
import json
import logging
import re
import threading
import time
from datetime import UTC, datetime
from functools import partial
from http.server import HTTPServer

from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

from servers.http_front import Front, Response
from servers.store import Store


def refusal(status, message="Refused by the test's server", reason="", headers=None):
    error = {"code": status, "message": message, "errors": [{"message": message, "reason": reason}]}
    return Response(status, json.dumps({"error": error}).encode(), headers or {})


def refuse(status, **more):
    return lambda request, forward: refusal(status, **more)


def _stamp(seconds=None):
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Emulator:
    def __init__(self):
        logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
        self.storage = Storage(use_memory_fs=True)
        # It would dump its whole index after each write, though nothing reads that back.
        self.storage._write_config_to_file = lambda: None
        self.lock = threading.RLock()
        self._server = HTTPServer(("127.0.0.1", 0), partial(RequestHandler, self.storage))
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class GcsStore(Store):
    can_set_mtime = True

    def __init__(self, emulator, endpoint, bucket="bucket", prefix="mef/"):
        self.storage, self.lock = emulator.storage, emulator.lock
        self.bucket, self.prefix = bucket, prefix
        self.url = f"gs://{bucket}/{prefix}".rstrip("/")
        self.options = {"endpoint_url": endpoint, "anonymous": True}
        buckets.create_bucket(bucket, self.storage)

    def all_names(self):
        with self.lock:
            keys = [key for key in self.storage.objects.get(self.bucket, {}) if key.startswith(self.prefix)]
        return sorted({key.removeprefix(self.prefix).partition("/")[0] for key in keys} - {""})

    def resource(self, name):
        """The object's metadata, which a test may change."""
        try:
            return self.storage.objects[self.bucket][self.prefix + name]
        except KeyError:
            raise FileNotFoundError(name) from None

    def get(self, name):
        with self.lock:
            self.resource(name)
            return self.storage.get_file(self.bucket, self.prefix + name)

    def put(self, name, data, mtime=None):
        key = self.prefix + name
        resource = objects._make_object_resource(
            "", self.bucket, key, "application/octet-stream", str(len(data))
        )
        resource["timeCreated"] = _stamp(mtime)
        with self.lock:
            self.storage.create_file(self.bucket, key, data, objects._checksums(data, resource))

    def remove(self, name):
        with self.lock:
            self.resource(name)
            self.storage.delete_file(self.bucket, self.prefix + name)

    def mtime(self, name):
        return datetime.fromisoformat(self.resource(name)["timeCreated"]).timestamp()


class GcsFront(Front):
    """Operations: list, describe, get, insert, move and delete. A move's key is its destination."""

    page_size = 1000
    seconds_between_writes = 0

    def __init__(self, emulator, tls=None):
        super().__init__(emulator.endpoint, tls)
        self.emulator = emulator
        self.store = GcsStore(emulator, self.endpoint)
        self._written = {}

    def describe(self, request):
        if "/moveTo/o/" in request.path:
            request.operation, request.key = "move", request.path.partition("/moveTo/o/")[2]
            return
        request.key = request.query.get("name") or request.path.partition("/o/")[2]
        if request.method == "POST" and not request.key:
            # gcsfs names the object only in the body's first part.
            request.key = json.loads(re.search(rb"\{.*", request.body)[0])["name"]
        if request.method != "GET":
            request.operation = "insert" if request.method == "POST" else request.method.lower()
        else:
            request.operation = "get" if "alt" in request.query else "describe" if request.key else "list"

    def forward(self, request):
        storage = self.emulator.storage
        bucket = request.path.partition("/b/")[2].partition("/")[0]
        with self.emulator.lock:
            if bucket not in storage.buckets:
                return refusal(404, "The specified bucket does not exist.", "notFound")
            stored = storage.objects.get(bucket, {}).get(request.key)
            if request.operation == "insert":
                return self._insert(request, bucket, stored)
            if request.operation == "move":
                return self._move(request, bucket, stored)
            if request.key and not stored:
                return refusal(404, f"No such object: {bucket}/{request.key}", "notFound")
            if request.operation == "get" and "range" in request.headers:
                if stored["size"] == "0":
                    return Response(416, b"The requested range cannot be satisfied.")
                if "contentEncoding" in stored and "gzip" not in request.headers["accept-encoding"]:
                    del request.headers["range"]
            response = super().forward(request)
            if request.operation == "get":
                self._as_a_download(request, response, stored)
        return self._page(request.query, response) if request.operation == "list" else response

    def _insert(self, request, bucket, stored):
        generation = stored["generation"] if stored else "0"
        if request.query.get("ifGenerationMatch", generation) != generation:
            return refusal(412, "The precondition did not hold.", "conditionNotMet")
        now = time.monotonic()
        if now - self._written.get(request.key, -1e9) < self.seconds_between_writes:
            return refusal(429, "Too many changes to one object.", "rateLimitExceeded")
        response = super().forward(request)
        if response.status == 200:
            self._written[request.key] = now
            self.emulator.storage.objects[bucket][request.key]["timeCreated"] = _stamp()
        return response

    def _move(self, request, bucket, stored):
        storage, key = self.emulator.storage, request.path.partition("/moveTo/")[0].partition("/o/")[2]
        if not (source := storage.objects.get(bucket, {}).get(key)):
            return refusal(404, f"No such object: {bucket}/{key}", "notFound")
        generation = stored["generation"] if stored else "0"
        if request.query.get("ifGenerationMatch", generation) != generation:
            return refusal(412, "The precondition did not hold.", "conditionNotMet")
        moved = source | {"name": request.key, "generation": str(time.time_ns()), "timeCreated": _stamp()}
        storage.create_file(bucket, request.key, storage.get_file(bucket, key), moved)
        storage.delete_file(bucket, key)
        return Response(200, json.dumps(moved).encode())

    def _as_a_download(self, request, response, stored):
        response.headers["x-goog-generation"] = stored["generation"]
        if stored.get("contentEncoding") == "gzip":
            if "gzip" in request.headers.get("accept-encoding", ""):
                response.headers["content-encoding"] = "gzip"
            else:
                response.body = gzip.decompress(response.body)

    def _page(self, query, response):
        listing = json.loads(response.body)
        entries = {item["name"]: item for item in listing["items"]} | dict.fromkeys(listing["prefixes"])
        start = max(query.get("startOffset", ""), query.get("pageToken", ""))
        keys = sorted(key for key in entries if start <= key < query.get("endOffset", "\U0010ffff"))
        size = min(int(query.get("maxResults", 1000)), self.page_size)
        page = {
            "kind": listing["kind"],
            "items": [entries[key] for key in keys[:size] if entries[key]],
            "prefixes": [key for key in keys[:size] if not entries[key]],
            "nextPageToken": keys[size] if len(keys) > size else None,
        }
        response.body = json.dumps({name: value for name, value in page.items() if value}).encode()
        return response
