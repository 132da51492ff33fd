"""The ways in which S3 and its imitations misbehave, and which neither moto nor MinIO shows."""

import time
from email.utils import formatdate

from servers.http_front import Front, Response

COMMITS = "put complete"


def refusal(status, code, message="Refused by the test's server", headers=None):
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>{message}</Message></Error>'
    return Response(status, body.encode(), headers or {})


def refuse(status, code, **more):
    return lambda request, forward: refusal(status, code, **more)


class S3Front(Front):
    """Operations: list, get, put, delete, begin, part, complete, abort, parts, uploads and bucket."""

    def __init__(self, store, tls=None):
        super().__init__(store.endpoint, tls)
        self.store = store
        store.options["endpoint_url"] = self.endpoint

    def describe(self, request):
        query = request.query
        request.key = request.path.lstrip("/").partition("/")[2]
        if not request.key:
            request.operation = (
                "list" if "list-type" in query else "uploads" if "uploads" in query else "bucket"
            )
        elif "uploadId" in query:
            request.operation = {"PUT": "part", "POST": "complete", "DELETE": "abort", "GET": "parts"}[
                request.method
            ]
        else:
            request.operation = "begin" if "uploads" in query else request.method.lower()

    def void(self, request, forward):
        """Answer a completion with a conflict, after which Amazon has the upload no more."""
        upload = request.query["uploadId"]
        self.store.client.abort_multipart_upload(Bucket=self.store.bucket, Key=request.key, UploadId=upload)
        return refusal(409, "ConditionalRequestConflict")

    def refuse_conditions(self, *headers):
        def act(request, forward):
            if request.headers.keys() & set(headers or ("if-none-match", "if-match")):
                return refusal(501, "NotImplemented")
            return forward(request)

        self.on(COMMITS, act, times=None)

    def ignore_conditions(self):
        """Before moto only, since dropping a header breaks the signature."""

        def act(request, forward):
            request.headers.pop("if-none-match", None)
            request.headers.pop("if-match", None)
            return forward(request)

        self.on(COMMITS, act, times=None)

    def skew_clock(self, seconds):
        def act(request, forward):
            date = formatdate(time.time() + seconds, usegmt=True)
            return refusal(403, "RequestTimeTooSkewed", headers={"date": date})

        self.on("", act, times=None)

    def accept_only(self, access_key):
        """Every other key has expired."""

        def act(request, forward):
            is_current = f"Credential={access_key}/" in request.headers.get("authorization", "")
            return forward(request) if is_current else refusal(400, "ExpiredToken")

        self.on("", act, times=None)

    def permit_only_the_prefix(self, *, list_uploads=False):
        """A policy on one prefix, under which an absent key is a 403."""

        def act(request, forward):
            place = request.key or request.query.get("prefix", "")
            if not place.startswith(self.store.prefix) or (
                request.operation == "uploads" and not list_uploads
            ):
                return refusal(403, "AccessDenied")
            response = forward(request)
            return refusal(403, "AccessDenied") if b"NoSuchKey" in response.body[:200] else response

        self.on("", act, times=None)

    def live_in(self, region):
        def act(request, forward):
            if f"/{region}/s3/" in request.headers["authorization"]:
                return forward(request)
            return refusal(301, "PermanentRedirect", headers={"x-amz-bucket-region": region})

        self.on("", act, times=None)

    def stamp_multipart_at_start(self, now=time.time):
        """As AWS does. Before moto only, whose objects can be dated."""
        starts = {}

        def act(request, forward):
            if request.operation == "begin":
                starts[request.key] = now()
            response = forward(request)
            if request.operation == "complete" and response.status == 200:
                name = request.key.removeprefix(self.store.prefix)
                self.store.put(name, self.store.get(name), starts[request.key])
            return response

        self.on("begin complete", act, times=None)
