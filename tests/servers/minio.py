"""A real MinIO on a loopback port. It needs no fixture: `with MinioServer(folder) as server:`."""

import base64
import functools
import http.client
import json
import os
import subprocess

from servers import free_port, wait_until
from servers.s3 import S3Store, s3_client


class MinioServer:
    access_key = "testing"
    secret_key = "testing-secret"

    def __init__(self, folder, program="minio"):
        self.folder = folder
        self.program = program
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def environment(self):
        """What another process needs to log in."""
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @functools.cached_property
    def client(self):
        return s3_client(self.endpoint, self.access_key, self.secret_key)

    def store(self, prefix="mef/"):
        """An empty target in a new bucket."""
        return S3Store(self.client, prefix)

    def account(self, *statements):
        """A target's options for keys that have only the rights which these policy statements give."""
        sts = s3_client(self.endpoint, self.access_key, self.secret_key, service="sts")
        keys = sts.assume_role(
            RoleArn="arn:minio:iam:::role/unused",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )["Credentials"]
        return {
            "access_key_id": keys["AccessKeyId"],
            "secret_access_key": keys["SecretAccessKey"],
            "session_token": keys["SessionToken"],
        }

    def uploader(self, store, **more):
        """An `account` that may only put objects into this store."""
        resource = f"arn:aws:s3:::{store.bucket}/{store.prefix}*"
        return self.account({"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": [resource], **more})

    def start(self):
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        settings = {
            "PATH": os.environ.get("PATH", ""),
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # Without this MinIO sets gigabytes aside at its start, and refuses a folder on the root disk.
            "MINIO_CI_CD": "on",
            # It would otherwise size this by the free memory, and answer 503 on a small machine.
            "MINIO_API_REQUESTS_MAX": "1024",
        }
        command = [self.program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        with open(self.folder / "minio.log", "ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=settings, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_ready, "MinIO to start")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()

    def forget_parts(self, upload_id):
        """Leave an unfinished upload as a completion does that stops just before it shows the object."""
        folder = base64.urlsafe_b64decode(upload_id + "==").decode().partition(".")[2]
        [part] = self.folder.glob(f"data/.minio.sys/multipart/*/{folder}/*/part.1.meta")
        part.unlink()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"MinIO ended: {(self.folder / 'minio.log').read_text()}")
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()
