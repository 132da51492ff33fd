"""The backend for Google Cloud Storage. It loads without gcsfs, which only using it needs."""

from mefpub.backend import Backend, hookimpl
from mefpub_gcs.backend import GcsBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [GcsBackend]
