"""GCS for the tests: gcp-storage-emulator, behind a front that adds what it leaves out."""

import pytest


@pytest.fixture
def gcs_front():
    from servers.gcs_front import Emulator, GcsFront

    with Emulator() as emulator, GcsFront(emulator) as front:
        yield front


@pytest.fixture
def gcs_store(gcs_front):
    return gcs_front.store
