"""The backend for local disks and mounted file systems."""

from mefpub.backend import Backend, hookimpl
from mefpub_local.backend import LocalBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [LocalBackend]
