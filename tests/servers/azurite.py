"""Azurite, Microsoft's emulator of Azure Blob Storage, and a view of a container's files."""

import base64
import itertools

import pytest

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.store import Store

ACCOUNT, KEY = "testing", base64.b64encode(b"testing-secret").decode()


def connection_string(endpoint, key=KEY):
    return f"AccountName={ACCOUNT};AccountKey={key};BlobEndpoint={endpoint}/{ACCOUNT}"


class Azurite(Daemon):
    def __init__(self, home):
        self.home, self.port = home, free_port()
        self.program = require_program("azurite-blob", "npm's azurite")
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._numbers = itertools.count()

    def command(self):
        address = ["--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        flags = ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
        return [self.program, *address, *flags]

    def environment(self):
        return {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}

    def store(self, endpoint, prefix="mef/"):
        """A new container, which a target reaches at `endpoint`."""
        return AzureStore(self.endpoint, endpoint, f"container-{next(self._numbers)}", prefix)


class AzureStore(Store):
    def __init__(self, own_endpoint, endpoint, container, prefix):
        from azure.storage.blob import ContainerClient

        self.container, self.prefix = container, prefix
        self.url = f"az://{container}/{prefix}".rstrip("/")
        self.options = {"connection_string": connection_string(endpoint)}
        self.client = ContainerClient.from_connection_string(connection_string(own_endpoint), container)
        self.client.create_container()

    def all_names(self):
        keys = self.client.list_blob_names(name_starts_with=self.prefix)
        return sorted({key.removeprefix(self.prefix).partition("/")[0] for key in keys})

    def uncommitted(self):
        """The names that have only blocks."""
        blobs = self.client.list_blobs(self.prefix, include=["uncommittedblobs"])
        keys = {blob.name for blob in blobs} - set(self.client.list_blob_names())
        return sorted(key.removeprefix(self.prefix) for key in keys)

    def blob(self, name):
        return self.client.get_blob_client(self.prefix + name)

    def get(self, name):
        from azure.core.exceptions import ResourceNotFoundError

        try:
            return self.blob(name).download_blob(decompress=False).readall()
        except ResourceNotFoundError:
            raise FileNotFoundError(name) from None

    def put(self, name, data, mtime=None):
        self.blob(name).upload_blob(data, overwrite=True)

    def remove(self, name):
        self.blob(name).delete_blob()

    def mtime(self, name):
        return self.blob(name).get_blob_properties().last_modified.timestamp()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def azure_front(azurite):
    from servers.azure_front import AzureFront

    with AzureFront(azurite) as front:
        yield front


@pytest.fixture
def azure_store(azure_front):
    return azure_front.store
