"""S3 for the tests: moto for speed, MinIO for a real server, and a front that misbehaves."""

import io
import logging
import os
import threading
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest

from servers import require_program
from servers.store import Store

_MOTO_LOCK = threading.Lock()


def s3_client(endpoint, key="testing", secret="testing-secret", service="s3"):
    import botocore.config
    import botocore.session

    return botocore.session.Session().create_client(
        service,
        region_name="us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=key,
        aws_secret_access_key=secret,
        config=botocore.config.Config(request_checksum_calculation="when_required", proxies={}),
    )


class S3Store(Store):
    """A prefix in a new bucket, seen through botocore."""

    def __init__(self, client, prefix="mef/", bucket=None):
        self.client = client
        self.prefix = prefix
        self.bucket = bucket or f"bucket-{os.urandom(6).hex()}"
        self.url = f"s3://{self.bucket}/{prefix}".rstrip("/")
        self.endpoint = client.meta.endpoint_url
        self.options = {"endpoint_url": self.endpoint}
        if bucket is None:
            client.create_bucket(Bucket=self.bucket)

    def all_names(self):
        listing = self.client.get_paginator("list_objects_v2")
        names = []
        for page in listing.paginate(Bucket=self.bucket, Prefix=self.prefix, Delimiter="/"):
            names += [entry["Key"] for entry in page.get("Contents", [])]
            names += [entry["Prefix"][:-1] for entry in page.get("CommonPrefixes", [])]
        return sorted(name.removeprefix(self.prefix) for name in names if name != self.prefix)

    def get(self, name):
        try:
            return self.client.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()
        except self.client.exceptions.NoSuchKey:
            raise FileNotFoundError(name) from None

    def put(self, name, data, mtime=None):
        assert mtime is None, "this store cannot set an mtime"
        self.client.put_object(Bucket=self.bucket, Key=self.prefix + name, Body=data)

    def remove(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def head(self, name):
        return self.client.head_object(Bucket=self.bucket, Key=self.prefix + name)

    def mtime(self, name):
        return self.head(name)["LastModified"].timestamp()

    def uploads(self, name=""):
        """The ids of unfinished uploads. MinIO shows them only for a whole name."""
        listing = self.client.list_multipart_uploads(Bucket=self.bucket, Prefix=self.prefix + name)
        return [upload["UploadId"] for upload in listing.get("Uploads", [])]


class MotoStore(S3Store):
    """moto runs in this process, so a test can also fill it quickly and date its objects."""

    can_set_mtime = True

    def put(self, name, data, mtime=None):
        with _MOTO_LOCK:
            stored = moto_state().put_object(self.bucket, self.prefix + name, data)
            if mtime is not None:
                stored.last_modified = datetime.fromtimestamp(int(mtime), UTC).replace(tzinfo=None)


def moto_state():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


def moto_application():
    """moto's S3, fixed where it differs from AWS in a way that matters here."""
    from moto.moto_server.werkzeug_app import create_backend_app

    app = create_backend_app("s3")

    def serve(environ, start_response):
        length = int(environ.get("CONTENT_LENGTH") or 0)
        body = environ["wsgi.input"].read(length)
        environ["wsgi.input"] = io.BytesIO(body)
        upload = parse_qs(environ["QUERY_STRING"]).get("uploadId", [None])[0]
        # moto checks a write's condition and then writes, with no lock in between.
        with _MOTO_LOCK:
            bucket = moto_state().buckets.get(environ["PATH_INFO"].split("/")[1])
            if len(body) < length:
                status, code = "400 Bad Request", "IncompleteBody"
            elif upload and bucket and upload not in bucket.multiparts:
                status, code = "404 Not Found", "NoSuchUpload"
            else:
                return list(app(environ, start_response))
        start_response(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code></Error>".encode()]

    return serve


@pytest.fixture(scope="session")
def moto_client():
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, moto_application(), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield s3_client(f"http://127.0.0.1:{server.server_port}")
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    from servers.minio import MinioServer

    program = require_program("minio", "minio-server from conda-forge")
    with MinioServer(tmp_path_factory.mktemp("minio"), program) as server:
        yield server


@pytest.fixture
def s3_store(moto_client):
    return MotoStore(moto_client)


@pytest.fixture
def minio_store(minio_server):
    return minio_server.store()


@pytest.fixture
def s3_front(s3_store):
    """A server that can misbehave, before moto. From now on `s3_store.options` lead through it."""
    from servers.s3_front import S3Front

    with S3Front(s3_store) as front:
        yield front


@pytest.fixture
def minio_front(minio_store):
    """The same before MinIO, which checks signatures and checksums."""
    from servers.s3_front import S3Front

    with S3Front(minio_store) as front:
        yield front
