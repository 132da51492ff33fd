"""A short seeded run on each server. `tox -e torture` is the long one."""

from collections import Counter

import pytest

from torture.history import Plan
from torture.lanes import INSTALLED, play, table
from torture.sites import EXACT, SERVERS


def passed(server, folder, *plans):
    counts, failures = play(server, folder, INSTALLED, plans)
    print(table({server: counts}))
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    return counts


@pytest.mark.parametrize("server", SERVERS)
def test_no_kind_of_fault_loses_or_doubles_an_event(server, tmp_path):
    service = Plan(f"service/{server}", 4, "run", sizes=(2, 3, 5, 40))
    cron = Plan(f"cron/{server}", 2, "publish", kinds=("kill", "pause"), sizes=(3, 5, 40))

    counts = passed(server, tmp_path, service, cron)

    kinds = {"kill": 3, "pause": 3} if server == "local" else {"kill": 2, "pause": 2, "drop": 1, "restart": 1}
    assert counts >= Counter(kinds)


@pytest.mark.parametrize("server", EXACT)
def test_a_storm_of_kills_loses_nothing_doubles_nothing_and_leaves_no_doubt(server, tmp_path):
    alone = {"standby": False, "keep": False, "exit_codes": (0,)}
    storm = Plan(f"storm/{server}", 12, "publish", kinds=("kill",), sizes=(12,), batch_size=4, **alone)

    counts = passed(server, tmp_path, storm)

    assert (counts["kill"], counts["in doubt"]) == (12, 0)
