"""The backend for Azure Blob Storage. It loads without adlfs, which only using it needs."""

from mefpub.backend import Backend, hookimpl
from mefpub_azure.backend import AzureBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [AzureBackend]
