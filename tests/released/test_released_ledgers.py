"""Today's code carries on from the ledgers, leases, meta files and reports of a release."""

import os
import shutil

import pytest

from mefpub_local.backend import LocalBackend
from released.archives import DAY, HOUR, WRITTEN
from samples import line, mef_name, write_mef

BOTH = pytest.mark.parametrize("name", ["kept", "drained"])
SOON_AND_LATE = pytest.mark.parametrize("later", [5, 400 * DAY])
IN_DOUBT, DAMAGED = mef_name(41, 50), mef_name(51, 60)
HELD, WAIVED = mef_name(1, 10, 1681538287), mef_name(11, 20, 1681538287)


def names(*lows):
    return sorted(mef_name(low, low + 9) for low in lows)


def findings(outcome):
    return {(finding["kind"], finding["file"]) for finding in outcome.json["findings"]}


def assert_delivered_once(site, *lows):
    assert sorted(path.name for path in site.received()) == names(*lows)
    assert all(path.read_bytes() == (site.spool / path.name).read_bytes() for path in site.received())
    assert site.report_lines() == sorted(line(low, low + 9) for low in lows)
    assert not list(site.target.glob(".mefpub-stage-*"))


@BOTH
def test_status_shows_every_row(upgraded, cli, name):
    upgraded(name)
    status = cli("status", "--json")
    assert (status.code, status.json["files"], status.json["events"], status.json["backlog"]) == (3, 4, 12, 0)
    assert findings(status) == {("in-doubt", IN_DOUBT), ("held", HELD), ("damaged", DAMAGED)}
    assert status.json["last_success"] == WRITTEN


@BOTH
@SOON_AND_LATE
def test_only_new_mefs_are_sent_and_each_open_row_can_be_ended(upgraded, cli, name, later):
    site = upgraded(name, later)
    write_mef(site.spool, 61, 70, mtime=WRITTEN)
    assert cli("publish", "--dry-run", "--json").json["planned"] == names(61)
    first = cli("publish", "--json", "-v")
    assert (first.code, first.json["published"]) == (3, 1)
    assert findings(first) == {("in-doubt", IN_DOUBT), ("held", HELD), ("damaged", DAMAGED)}
    assert "rebuilding" not in first.err

    assert cli("recover", "--delivered", IN_DOUBT, "--delivered", HELD).code == 0
    write_mef(site.spool, 51, 60, mtime=WRITTEN)
    second = cli("publish", "--json")
    assert (second.code, second.json["published"]) == (0, 1)
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51, 61)
    assert cli("audit").code == 0


@BOTH
def test_a_new_ledger_learns_from_the_lease_meta_files_and_reports(upgraded, cli, name):
    site = upgraded(name)
    shutil.rmtree(site.folder / "state")
    # Only the lost ledger knew that a consumer took this one from a target that is not drained.
    (site.spool / IN_DOUBT).rename(site.folder / IN_DOUBT)
    write_mef(site.spool, 51, 60, mtime=WRITTEN)
    assert cli("publish", "--json").json["published"] == 1
    assert sorted(path.name for path in site.received()) == names(1, 11, 21, 31, 41, 51)
    assert site.report_lines() == sorted(line(low, low + 9) for low in (1, 11, 21, 31, 51))


@BOTH
def test_the_open_day_is_closed_and_old_meta_files_are_purged(upgraded, cli, name):
    site = upgraded(name, 20 * DAY)
    closed, still_open = (
        (site.target / report).read_bytes()
        for report in ("cmr_1681430400_14Apr2023", "rep_1681516800_15Apr2023")
    )
    assert sorted(cli("purge", "--json").json["purged"]) == [
        "lst_1_30_1681473600.txt",
        "lst_31_40_1681549200.txt",
    ]
    assert (site.target / "cmr_1681430400_14Apr2023").read_bytes() == closed
    assert (site.target / "cmr_1681516800_15Apr2023").read_bytes() == still_open


@BOTH
def test_old_rows_are_pruned_and_their_mefs_never_go_again(upgraded, cli, name):
    site = upgraded(name, 400 * DAY)
    site.spool.rename(away := site.folder / "away")
    site.spool.mkdir()
    cli("publish")
    status = cli("status", "--json").json
    assert (status["files"], status["events"]) == (4, 12)
    assert cli("verify", "--json").json["pruned_until"] == "2023-04-15"

    for path in (*site.target.glob("mef_*"), *site.consumer.glob("mef_*")):
        path.unlink()
    for each in names(1, 11, 21, 31):
        (away / each).rename(site.spool / each)
    site.set("spool", keep="0s")
    assert cli("publish", "--json").json["published"] == 0
    assert site.in_spool() == names(1, 11, 21, 31)


def test_the_lease_keeps_its_zone_and_tells_its_target_from_an_empty_one(upgraded, cli):
    site = upgraded("kept")
    other_zone = cli("publish", "--tz", "Asia/Tokyo")
    assert other_zone.code == 2 and "UTC" in other_zone.err
    site.target.rename(site.folder / "unmounted")
    site.target.mkdir()
    assert cli("publish").code == 1
    assert os.listdir(site.target) == []


def test_the_survey_cache_spares_reading_old_meta_files(upgraded, cli, monkeypatch):
    site = upgraded("kept", HOUR)
    read, original = [], LocalBackend.open
    monkeypatch.setattr(LocalBackend, "open", lambda self, name: read.append(name) or original(self, name))
    assert "reconciling" in cli("publish", "-v").err
    assert "lst_1_30_1681473600.txt" not in read
    next(site.folder.glob("state/*.cache")).unlink()
    cli("report")
    assert "lst_1_30_1681473600.txt" in read


def test_keep_removes_what_a_target_that_is_not_drained_has(upgraded, cli):
    site = upgraded("kept")
    site.set("spool", keep="0s")
    cli("publish")
    # The release waived a file without comparing its content.
    assert site.in_spool() == sorted([IN_DOUBT, DAMAGED, HELD, WAIVED])


def test_keep_waits_for_the_operator_where_a_delivery_may_have_been_inferred(upgraded, cli):
    site = upgraded("drained")
    site.set("spool", keep="0s")
    before = site.in_spool()
    write_mef(site.spool, 61, 70, mtime=WRITTEN)
    assert "`mefpub recover --release billing`" in cli("publish").err
    assert site.in_spool() == before
    assert cli("recover", "--release", "billing").code == 0
    assert site.in_spool() == sorted([IN_DOUBT, DAMAGED, HELD, WAIVED])
    assert sorted(path.name for path in site.received()) == names(1, 11, 21, 31, 41, 61)


@BOTH
def test_keep_removes_no_file_of_an_interrupted_commit_on_an_inference(upgraded, cli, name):
    site = upgraded(f"{name}-mid-commit")
    site.set("spool", keep="0s")
    assert cli("publish").code == 0
    assert site.in_spool() == (names(1, 11, 21) if site.is_drained else [])


@BOTH
def test_commands_that_only_read_leave_the_files_as_the_release_wrote_them(upgraded, cli, name):
    site = upgraded(name)
    files = [*site.folder.glob("state/*.sqlite"), *site.target.iterdir()]
    before = [path.read_bytes() for path in files]
    for command in (["status"], ["publish", "--dry-run"], ["recover"], ["trace", 45], ["audit"]):
        assert cli(*command).code in (0, 3), command
    assert [path.read_bytes() for path in files] == before


@BOTH
def test_a_lease_without_an_engine_takes_the_first_name(upgraded, cli, name):
    site = upgraded(f"{name}-mid-commit")
    site.set("", engine="east")
    assert cli("publish").code == 0
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51)
    site.set("", engine="west")
    other = cli("publish")
    assert other.code == 2 and "east" in other.err


def test_a_file_that_the_release_could_not_count_is_read_again(upgraded, cli):
    site = upgraded("uncounted")
    outcome = cli("publish", "--json")
    assert (outcome.json["published"], outcome.json["events"]) == (1, 1)
    assert findings(outcome) == {("damaged", mef_name(11, 20))}
    assert cli("recover", "--resend", mef_name(11, 20)).code == 0
    assert cli("publish").code == 0
    assert sorted(path.name for path in site.received()) == names(1, 11)


def test_a_file_that_the_release_could_not_count_can_be_sent_at_once(upgraded, cli):
    site = upgraded("uncounted")
    assert cli("recover", "--resend", mef_name(11, 20)).code == 0
    assert [path.name for path in site.received()] == names(11)


@BOTH
def test_an_interrupted_commit_is_finished_with_no_doubt(upgraded, cli, name):
    site = upgraded(f"{name}-mid-commit")
    outcome = cli("publish", "--json")
    assert (outcome.code, findings(outcome)) == (0, set())
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51)
    assert cli("publish", "--json").json["published"] == 0
    assert cli("status").code == 0


def test_after_the_grace_a_target_that_is_not_drained_still_leaves_no_doubt(upgraded, cli):
    site = upgraded("kept-mid-commit", 2 * DAY)
    assert cli("publish").code == 0
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51)


def test_after_the_grace_only_what_the_consumer_took_is_in_doubt(upgraded, cli):
    site = upgraded("drained-mid-commit", 2 * DAY)
    assert findings(cli("publish", "--json")) == {("in-doubt", taken) for taken in names(11, 21)}
    assert cli("recover", *(f"--delivered={taken}" for taken in names(11, 21))).code == 0
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51)


@BOTH
def test_a_standby_respects_a_held_lease(upgraded, cli, name):
    site = upgraded(f"{name}-mid-commit")
    site.set("", state="standby")
    before = {path: path.read_bytes() for path in site.target.iterdir()}
    outcome = cli("publish")
    assert outcome.code == 4 and "billing-1.example" in outcome.err
    assert {path: path.read_bytes() for path in site.target.iterdir()} == before


@BOTH
def test_a_standby_takes_over_an_interrupted_commit_and_sends_nothing_twice(upgraded, cli, name):
    site = upgraded(f"{name}-mid-commit", 600)
    site.set("", state="standby")
    doubts = findings(cli("publish", "--json"))
    assert {kind for kind, _ in doubts} == ({"in-doubt"} if site.is_drained else set())
    for _, file in sorted(doubts):
        cli("recover", "--delivered" if (site.consumer / file).exists() else "--resend", file)
    assert cli("publish").code == 0
    assert_delivered_once(site, 1, 11, 21, 31, 41, 51)
