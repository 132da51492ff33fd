"""Old reports that the store has archived, or that an operator has moved away."""

import json
import shutil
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


@pytest.mark.parametrize("ledger", ["knew the report", "new"])
def test_a_drained_target_goes_on_beside_an_archived_report(
    cli, configure, spool, s3_store, s3_front, ledger
):
    configure(s3_store, drained=True)
    s3_store.put(OLD, line(1, 10, time=NOON))
    if ledger != "new":
        assert cli("publish").code == 0
    archive(s3_front, OLD)
    name = write_mef(spool, 11, 20, time=int(time.time())).name

    assert cli("publish").code == cli("purge").code == cli("audit", "--date", "today").code == 0
    assert s3_store.names("mef_") == [name]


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


def test_verify_and_trace_need_an_archived_report_only_from_start_gtc_on(cli, configure, spool, archived):
    write_mef(spool, 11, 20, time=int(time.time()))
    cli("publish")

    assert kinds(cli("verify", "--json")) == kinds(cli("trace", 5, "--json")) == ["unreadable-file"]
    assert cli("trace", 15).code == 0
    configure(archived, start_gtc=11)
    assert cli("verify").code == 0


def report(day):
    return f"cmr_{1681430400 + (day - 14) * DAY}_{day}Apr2023"


def plan(outcome):
    return [(step["action"], step["min_gtc"], step["max_gtc"]) for step in outcome.json["plan"]]


@pytest.fixture(params=[False, True], ids=["kept", "drained"])
def history(request, cli, tmp_path, spool, local_store):
    """Sets up a target with the GTCs 1-40 on four days of 2023. The event files have them too."""
    rows = (
        json.dumps({"gtc": gtc, "time": NOON, "events": ["<MtxEventRecordData/>"]}) for gtc in range(1, 41)
    )

    def configure(**more):
        billing = local_store.settings(drained=request.param, **more)
        settings = {"spool": {"path": spool}, "stream": {"path": "tree"}, "targets": {"billing": billing}}
        write_config(tmp_path / "mefpub.toml", settings)

    configure()
    cli("stream", "write", input="\n".join(rows))
    for day, low in zip(range(14, 18), range(1, 41, 10), strict=True):
        local_store.put(report(day), line(low, low + 9))
    return configure


@pytest.mark.parametrize("ledger", ["kept", "lost"])
@pytest.mark.parametrize(("day", "low"), [(14, 1), (15, 11)])
def test_gtcs_whose_old_report_is_gone_are_never_sent_again(
    cli, history, spool, local_store, ledger, day, low
):
    history(start_gtc=1)
    assert cli("publish").code == 0
    local_store.remove(report(day))
    if ledger == "lost":
        shutil.rmtree(spool / ".mefpub")

    assert "archived" in cli("audit").out
    assert plan(cli("recover", "--json")) == [("archived", low, low + 9)]
    assert plan(cli("recover", "--apply", "--json")) == [("archived", low, low + 9)]
    assert local_store.names("mef_") == []
    assert report(day) not in local_store.names()


def test_a_late_delivery_on_the_first_day_left_makes_no_repair_of_the_archived_ones(
    cli, history, local_store
):
    local_store.put(report(14), line(11, 20))
    local_store.put(report(15), line(1, 10) + line(21, 30))
    local_store.put(report(16), line(31, 40))
    local_store.remove(report(17))
    local_store.remove(report(14))

    assert plan(cli("recover", "--apply", "--json")) == [("archived", 11, 20)]


def test_an_old_gap_is_repaired_once_no_report_is_known_to_be_gone(cli, history, local_store):
    local_store.remove(report(15))
    assert "complete_history = true" in cli("recover", "--apply").out

    history(complete_history=True)

    assert cli("recover", "--apply").code == cli("audit").code == 0
    assert [name.split("_", 2)[2] for name in local_store.names("mef_")] == ["11_20.xml.gz"]


def test_an_old_gap_among_unbroken_reports_is_repaired(cli, history, local_store):
    history(meta_retention=f"{int(time.time()) - NOON - 4 * DAY}s")
    local_store.put(report(16), line(25, 30))

    assert cli("recover", "--apply").code == 0
    assert [name.split("_", 2)[2] for name in local_store.names("mef_")] == ["21_24.xml.gz"]


def test_archiving_as_the_manual_says_leaves_no_finding(cli, history, spool, local_store, tmp_path):
    for low in range(1, 41, 10):
        local_store.put(mef_name(low, low + 9), mef_bytes(3))
    cli("publish")
    (tmp_path / "old").mkdir()

    history(start_gtc=21)
    for day in (14, 15):
        (local_store.folder / report(day)).rename(tmp_path / "old" / report(day))

    for _ in ("with the ledger", "without it"):
        for command in ("report", "publish", "audit", "verify", "recover"):
            assert cli(command).code == 0, command
        shutil.rmtree(spool / ".mefpub")
    assert local_store.names("cmr_") == [report(16), report(17)]
    assert cli("audit", "./old", "--json").json["files"] == 2
    whole = cli("audit", *(tmp_path / "old").iterdir(), *local_store.folder.glob("cmr_*"), "--json")
    assert (whole.code, whole.json["files"]) == (0, 4)
