import pytest

from instances import instances, start  # noqa: F401
from receipts.billing import Billing


@pytest.fixture
def billing(cli, tmp_path, spool, local_store):
    return Billing(cli, tmp_path, spool, local_store)
