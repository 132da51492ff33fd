"""Old reports that the store has archived, or that an operator has moved away."""

import time

import pytest

from samples import line, mef_bytes, mef_name, write_config, write_mef
from servers.s3_front import refuse

DAY = 86400
OLD = "cmr_1681430400_14Apr2023"
NOON = 1681473600


def kinds(outcome):
    return [finding["kind"] for finding in outcome.json["findings"]]


@pytest.fixture
def configure(tmp_path, spool):
    def write(store, **settings):
        targets = {"billing": store.settings(**settings)}
        write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": targets})

    return write


def archive(front, name):
    front.on("get", refuse(403, "InvalidObjectState"), name=name, times=None)


@pytest.fixture
def archived(configure, s3_store, s3_front):
    """A target whose one report, of the GTCs 1-10, is archived."""
    configure(s3_store)
    s3_store.put(OLD, line(1, 10, time=NOON))
    s3_store.put(mef_name(1, 10, NOON), mef_bytes(3))
    archive(s3_front, OLD)
    return s3_store


def test_an_archived_report_is_no_finding_of_a_pass_and_stops_no_purge(cli, spool, archived):
    write_mef(spool, 11, 20, time=int(time.time()), mtime=time.time() - 20 * DAY)

    outcome = cli("publish")

    assert (outcome.code, "purged 1" in outcome.out) == (0, True), outcome
    assert archived.names("lst_") == []
    assert cli("report").code == cli("purge").code == cli("status").code == 0


def test_only_an_audit_that_needs_an_archived_day_says_so(cli, configure, spool, archived):
    write_mef(spool, 11, 20, time=int(time.time()))
    cli("publish")

    assert cli("audit", "--from", "yesterday", "--json").json["files"] == 1
    assert cli("audit", "--date", "today").code == 0
    for days in [(), ("--date", "2023-04-14")]:
        [finding] = cli("audit", *days, "--json").json["findings"]
        assert (finding["kind"], finding["file"]) == ("unreadable-file", OLD)
    configure(archived, start_gtc=1)
    assert kinds(cli("audit", "--date", "today", "--json")) == ["gap", "unreadable-file"]
    configure(archived, start_gtc=11)
    assert cli("audit").code == 0
    assert cli("audit", "--date", "2023-04-14").code == 3


def test_a_line_that_an_archived_report_lacks_is_a_finding_until_it_is_restored(cli, archived, s3_front):
    meta = f"lst_11_20_{NOON}.txt"
    archived.put(meta, line(11, 20), NOON)
    archived.put(mef_name(11, 20), mef_bytes(3))

    stuck = cli("purge")

    assert (stuck.code, archived.names("lst_")) == (3, [meta])
    assert "restore it" in stuck.out and "`mefpub report billing`" in stuck.out
    s3_front.rules.clear()
    assert cli("report", "billing").code == 0
    assert archived.get(OLD) == line(1, 10, time=NOON) + line(11, 20)


def test_a_recent_report_that_cannot_be_read_is_a_finding(cli, configure, spool, archived):
    configure(archived, meta_retention="36500d")
    write_mef(spool, 11, 20)

    assert cli("publish").code == cli("audit", "--date", "today").code == 3
