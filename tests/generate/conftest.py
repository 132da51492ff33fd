import pytest

from instances import instances, start  # noqa: F401
from partners import drop_box, partner, public_key  # noqa: F401
from stream_rig import Engine


@pytest.fixture
def engine(tmp_path):
    """Ten GTCs to a file and three files to a directory, in the folder where `cli` runs."""
    return Engine(tmp_path)
