"""What may not pass for delivered, what `spool.keep` leaves, and targets that are not as declared."""

import gzip
import json
import os
import re
import shlex
import shutil
import time

import pytest

from samples import line, mef_bytes, mef_name, write_config, write_mef
from servers.s3_front import refuse

OLD_REPORT = "cmr_1672531200_01Jan2023"
IN_2023 = 1672560000


@pytest.fixture
def configure(spool, tmp_path):
    def write(store, *, keep="0s", top=(), **target):
        spool_settings = {"path": spool} | ({"keep": keep} if keep else {})
        settings = {"spool": spool_settings, "targets": {"billing": store.settings(**target)}, **dict(top)}
        write_config(tmp_path / "mefpub.toml", settings)

    return write


def kinds(outcome):
    return [finding["kind"] for finding in outcome.json["findings"]]


def advised(text, flag):
    [command] = [each for each in re.findall("`mefpub ([^`]+)`", text) if flag in each]
    return shlex.split(command)


def take(store, prefix="mef_"):
    taken = {name: store.get(name) for name in store.names(prefix)}
    for name in taken:
        store.remove(name)
    return taken


def lose_ledger(spool):
    shutil.rmtree(spool / ".mefpub")


@pytest.mark.parametrize("drained", [False, True], ids=["kept", "drained"])
@pytest.mark.parametrize("was_reported", [False, True], ids=["unreported", "reported by another program"])
def test_part_of_a_mef_from_an_earlier_publisher_gives_way_to_the_whole(
    cli, configure, store, spool, drained, was_reported
):
    configure(store, drained=drained)
    mef = write_mef(spool, 1, 10, events=30)
    whole = mef.read_bytes()
    store.put(f"lst_1_10_{int(time.time())}.txt", line(1, 10, 30))
    store.put(mef.name, whole[:60])
    assert not was_reported or cli("report").code == 0

    outcome = cli("publish", "--json")
    assert (outcome.code, kinds(outcome)) == (3, ["conflict"])
    assert bool(store.names("rep_")) == was_reported

    store.remove(mef.name)
    outcome = cli("publish", "--json")
    if drained:
        [finding] = outcome.json["findings"]
        assert finding["message"].index("--resend") < finding["message"].index("--delivered")
        assert cli(*advised(finding["message"], "--resend")).code == 0
    assert (cli("publish").code, store.get(mef.name)) == (0, whole)
    assert [store.get(name) for name in store.names("rep_")] == [line(1, 10, 30)]


@pytest.mark.parametrize("second", [{"engine": "west"}, {}], ids=["named", "unnamed"])
@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_a_target_refuses_another_engine_by_name(cli, configure, store, spool, tmp_path, second, dry_run):
    configure(store, keep=None)
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    configure(store, keep=None, top={"engine": "east"})
    assert cli("publish").code == 0
    (tmp_path / "west").mkdir()
    write_mef(tmp_path / "west", 11, 20)
    configure(store, top=second)

    outcome = cli("publish", "--spool", tmp_path / "west", *dry_run)

    assert (outcome.code, "the engine 'east'" in outcome.err) == (2, True)
    assert store.names("mef_") == [mef_name(1, 10)]
    assert cli("audit").code == cli("report").code == 0


def test_an_engine_that_was_renamed_gets_its_target_back(cli, configure, local_store, spool, tmp_path):
    configure(local_store, keep=None, top={"engine": "east"})
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    configure(local_store, keep=None, top={"engine": "one", "state": tmp_path / "state"})
    write_mef(spool, 11, 20)

    assert cli(*advised(cli("publish").err, "--adopt")).code == 0

    assert cli("publish", "--json").json["published"] == 1
    assert json.loads(local_store.get(".mefpub-lease"))["engine"] == "one"


@pytest.mark.parametrize("is_same", [True, False], ids=["same content", "other content"])
def test_keep_removes_a_held_file_only_if_its_content_was_delivered(
    cli, configure, local_store, spool, is_same
):
    configure(local_store, drained=True)
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    held = write_mef(spool, 1, 10, time=1681538999)
    if not is_same:
        held.write_bytes(mef_bytes(3, salt="another engine's"))

    [finding] = cli("publish", "--json").json["findings"]
    assert (finding["kind"], "another engine" in finding["message"]) == ("held", not is_same)
    assert cli(*advised(finding["message"], "--delivered")).code == 0

    assert cli("recover", "--release").code == cli("publish").code == 0
    assert held.exists() != is_same


def test_after_a_lost_ledger_one_command_frees_what_the_consumer_took(cli, configure, store, spool):
    configure(store, keep=None, drained=True)
    mefs = [write_mef(spool, low, low + 9) for low in (1, 11)]
    assert cli("publish").code == 0
    take(store)
    lose_ledger(spool)
    configure(store, drained=True)

    outcome = cli("publish")
    assert (outcome.code, "spool.keep leaves 2 MEFs" in outcome.err) == (0, True)
    command = advised(outcome.err, "--release")
    assert "would release 2 MEFs" in cli(*command, "--dry-run").out
    assert all(mef.exists() for mef in mefs)

    assert cli(*command).code == 0
    assert (list(spool.glob("mef_*")), store.names("mef_"), cli("publish").err) == ([], [], "")


def test_release_leaves_a_file_whose_count_is_not_the_reported_one(cli, configure, local_store, spool):
    configure(local_store, keep=None, drained=True)
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    take(local_store)
    lose_ledger(spool)
    other = write_mef(spool, 1, 10, events=4)
    configure(local_store, drained=True)

    outcome = cli("recover", "--release", "--json")

    assert (outcome.code, kinds(outcome), other.exists()) == (3, ["conflict"], True)


@pytest.mark.parametrize("is_new_files", [False, True], ids=["idle", "busy"])
def test_a_consumer_that_was_not_declared_is_a_finding_and_brings_the_rules_for_one(
    cli, configure, store, spool, tmp_path, is_new_files
):
    configure(store, keep=None)
    names = [write_mef(spool, low, low + 9).name for low in (1, 11, 21)]
    assert cli("publish").code == 0
    assert sorted(take(store)) == sorted(names)
    if is_new_files:
        write_mef(spool, 31, 40)
        cli("publish")
        take(store)

    outcome = cli("publish", "--json")
    assert (outcome.code, kinds(outcome)) == (3, ["undeclared-consumer"])

    # A standby with the same wrong setting does not resend what only a meta file still names.
    take(store, "rep_")
    configure(store, keep=None, top={"state": tmp_path / "standby"})
    assert set(kinds(cli("publish", "--json"))) == {"in-doubt"}
    assert store.names("mef_") == []

    configure(store, keep=None, drained=True)
    assert kinds(cli("publish", "--json")) == ["report-restored"]
    assert cli("publish").code == 0


def test_so_is_one_that_takes_more_slowly_than_mefs_arrive(cli, configure, local_store, spool):
    configure(local_store, reconcile_every=0)
    names = [write_mef(spool, low, low).name for low in range(1, 16)]
    assert cli("publish").code == 0
    for name in names[:4]:
        local_store.remove(name)
    assert cli("publish").code == 0
    for name in names[4:12]:
        local_store.remove(name)
    assert kinds(cli("publish", "--json")) == ["undeclared-consumer"]


def test_mefs_that_were_lost_and_not_consumed_are_sent_again_after_adopting(
    cli, configure, local_store, spool
):
    configure(local_store, keep=None)
    names = [write_mef(spool, low, low + 9).name for low in (1, 11)]
    assert cli("publish").code == 0
    take(local_store)

    assert cli(*advised(cli("publish").out, "--adopt")).code == 0

    assert cli("recover", *(f"--resend={name}" for name in names)).code == 0
    assert (cli("publish").code, local_store.names("mef_")) == (0, sorted(names))
    assert ".mefpub-journal" not in local_store.all_names()


def test_a_recent_report_that_is_removed_comes_back_with_a_finding(cli, configure, store, spool):
    configure(store, drained=True)
    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    take(store)
    reports = take(store, "rep_")

    outcome = cli("report", "--json")

    assert (outcome.code, kinds(outcome)) == (3, ["report-restored"])
    assert {name: store.get(name) for name in store.names("rep_")} == reports
    assert cli(*advised(outcome.json["findings"][0]["message"], "audit")).code == cli("report").code == 0


@pytest.mark.parametrize("drained", [False, True], ids=["kept", "drained"])
def test_an_old_report_that_is_archived_stays_away_and_nothing_is_sent_again(
    cli, configure, store, spool, drained
):
    configure(store, keep=None, drained=drained)
    old = write_mef(spool, 1, 10, time=IN_2023)
    store.put(OLD_REPORT, line(1, 10, time=IN_2023))
    if not drained:
        store.put(old.name, old.read_bytes())
    write_mef(spool, 11, 20)
    assert cli("publish").code == 0
    store.remove(OLD_REPORT)

    assert (cli("report").code, cli("publish").code, store.names("cmr_")) == (0, 0, [])

    if drained:
        lose_ledger(spool)
        outcome = cli("publish", "--json")
        assert (outcome.json["published"], kinds(outcome)) == (0, ["in-doubt"])
        configure(store, keep=None, drained=True, start_gtc=11)
        assert cli(*advised(outcome.json["findings"][0]["message"], "report")).code == cli("status").code == 0


@pytest.mark.parametrize("has_journal", [False, True], ids=["taken over", "our own"])
def test_a_report_that_the_store_has_archived_stops_no_new_mef(
    cli, configure, s3_store, s3_front, spool, has_journal
):
    configure(s3_store, keep=None, drained=True)
    s3_store.put(OLD_REPORT, line(1, 10, time=IN_2023))
    if has_journal:
        assert cli("publish").code == 0
        lose_ledger(spool)
    s3_front.on("get", refuse(403, "InvalidObjectState"), name=OLD_REPORT, times=None)
    new = write_mef(spool, 11, 20, time=int(time.time()))

    assert (cli("publish").code, s3_store.names("mef_")) == (0, [new.name])
    assert cli("audit", "--date", "today").code == 0

    write_mef(spool, 1, 10, time=IN_2023)
    assert (kinds(cli("publish", "--json")), s3_store.names("mef_")) == (["in-doubt"], [new.name])


def test_a_mef_of_an_archived_report_is_not_sent_again_into_a_folder(
    cli, configure, s3_store, s3_front, spool
):
    configure(s3_store, keep=None, folders="%Y")
    old = write_mef(spool, 1, 10, time=IN_2023)
    s3_store.put(old.name, old.read_bytes())
    s3_store.put(OLD_REPORT, line(1, 10, time=IN_2023))
    s3_front.on("get", refuse(403, "InvalidObjectState"), name=OLD_REPORT, times=None)

    assert cli("publish", "--json").json["published"] == 0
    assert "2023" not in s3_store.all_names()


def test_a_valid_gzip_that_cannot_be_counted_is_sent_on_an_operators_word(cli, configure, local_store, spool):
    configure(local_store)
    odd, broken = spool / mef_name(1, 10), spool / mef_name(11, 20)
    odd.write_bytes(content := gzip.compress(b"<events><!-- never closed"))
    broken.write_bytes(content[:-4])

    first, second = cli("publish", "--json").json["findings"]
    assert "--resend" not in second["message"]
    assert cli("recover", "--resend", broken.name).code == 2
    os.unlink(broken)

    assert cli(*advised(first["message"], "--resend")).code == cli("publish").code == 0
    assert (local_store.get(odd.name), odd.exists()) == (content, False)
    assert [local_store.get(name) for name in local_store.names("rep_")] == [line(1, 10, "")]


def test_a_rule_that_finds_no_events_in_a_full_mef_is_a_warning(cli, configure, local_store, spool):
    configure(local_store)
    write_mef(spool, 1, 10, events=0)
    assert cli("publish").err == ""
    (spool / mef_name(11, 20)).write_bytes(
        gzip.compress(b"<a>%s</a>" % (b"<UsageRecord>1</UsageRecord>" * 50))
    )

    outcome = cli("publish")

    assert (outcome.code, mef_name(11, 20) in outcome.err, "count --learn" in outcome.err) == (0, True, True)
