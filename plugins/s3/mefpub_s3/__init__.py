"""The backend for Amazon S3 and the stores that speak its API."""

from mefpub.backend import Backend, hookimpl
from mefpub_s3.backend import S3Backend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [S3Backend]
