import pytest

from instances import instances, launch, read_metrics, start  # noqa: F401
from sites import SiteFiles


@pytest.fixture
def site(tmp_path):
    return SiteFiles(tmp_path)
