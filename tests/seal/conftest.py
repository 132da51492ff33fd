import copy
import shutil

import pytest

from seal.rig import Rig, new_pair


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    return new_pair(tmp_path_factory.mktemp("seal-key"), "seals")


@pytest.fixture
def rig(tmp_path, spool, pair):
    return Rig(tmp_path, spool, pair)


@pytest.fixture(scope="session")
def first_week(tmp_path_factory, pair):
    top = tmp_path_factory.mktemp("week")
    (top / "spool").mkdir()
    rig = Rig(top, top / "spool", pair)
    rig.deliver((1, 10), (11, 20))
    rig.deliver((21, 30), on=1)
    rig.deliver((31, 40), on=3)
    rig.deliver((41, 50), on=4)
    return rig, shutil.copytree(top, tmp_path_factory.mktemp("kept") / "week")


@pytest.fixture
def week(first_week):
    """The days 0 to 3 are sealed, of which 2 had no MEF, and day 4 is open. A ledger goes by its path."""
    rig, kept = first_week
    shutil.rmtree(rig.top)
    shutil.copytree(kept, rig.top)
    return copy.deepcopy(rig)
