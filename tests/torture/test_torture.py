"""A short seeded run on each server. `tox -e torture` is the long one."""

from collections import Counter
from dataclasses import replace

import pytest

from torture.history import Plan
from torture.lanes import INSTALLED, play, table
from torture.partner import DIRECT, TAKES_ALL, WAITS
from torture.sites import EXACT, SERVERS

_ONE_HISTORY = {"dropbear": TAKES_ALL, "asyncssh": WAITS, "vsftpd": TAKES_ALL, "azurite": TAKES_ALL}
_ONE_HISTORY |= {"proftpd-ftp": WAITS, "pyftpdlib": TAKES_ALL}
_TWO_HISTORIES = [server for server in SERVERS if server not in _ONE_HISTORY]


def passed(server, folder, *plans):
    counts, failures = play(server, folder, INSTALLED, plans)
    print(table({server: counts}))
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    return counts


@pytest.mark.parametrize("server", _TWO_HISTORIES)
def test_no_kind_of_fault_loses_or_doubles_an_event(server, tmp_path):
    counts = passed(server, tmp_path, Plan(f"service/{server}", 4, "run", sizes=(2, 3, 5, 40)))

    kinds = {"kill": 2, "pause": 2} if server == "local" else {"kill": 1, "pause": 1, "drop": 1, "restart": 1}
    assert counts >= Counter(kinds)


@pytest.mark.parametrize("server", _TWO_HISTORIES)
def test_nor_does_a_kill_or_a_pause_from_cron(server, tmp_path):
    cron = Plan(f"cron/{server}", 2, "publish", kinds=("kill", "pause"), sizes=(3, 5, 40))
    if server != "rclone-s3":
        cron = replace(cron, sizes=(3, 5), partner=WAITS if server in ("proftpd", "seaweedfs") else TAKES_ALL)

    assert passed(server, tmp_path, cron) >= Counter(kill=1, pause=1)


@pytest.mark.parametrize("server", _ONE_HISTORY)
def test_no_kind_of_fault_loses_or_doubles_an_event_of_a_partner(server, tmp_path):
    faults = 3 if server == "azurite" else 4
    plan = Plan(f"service/{server}", faults, "run", sizes=(2, 3, 5), partner=_ONE_HISTORY[server])

    counts = passed(server, tmp_path, plan)

    assert counts >= Counter(kill=1, pause=1, drop=1) and counts["done"] == counts["mefs"]


def test_direct_uploads_that_are_cut_off_lose_and_double_nothing(tmp_path):
    plan = Plan("direct", 3, "publish", kinds=("kill", "drop"), sizes=(3, 5), standby=False, partner=DIRECT)

    counts = passed("openssh", tmp_path, plan)

    assert counts["in doubt"] and counts["done"] == counts["mefs"]


@pytest.mark.parametrize("server", EXACT)
def test_a_storm_of_kills_loses_nothing_doubles_nothing_and_leaves_no_doubt(server, tmp_path):
    alone = {"standby": False, "keep": False, "exit_codes": (0,)}
    storm = Plan(f"storm/{server}", 12, "publish", kinds=("kill",), sizes=(12,), batch_size=4, **alone)

    counts = passed(server, tmp_path, storm)

    assert (counts["kill"], counts["in doubt"]) == (12, 0)
