"""The backend for any installed fsspec protocol that has none of its own."""

from mefpub.backend import Backend, hookimpl
from mefpub_generic.backend import GenericBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [GenericBackend]
