import pytest

from overlaps.rig import Billing


@pytest.fixture
def billing(cli, tmp_path, spool):
    return Billing(cli, tmp_path, spool)
