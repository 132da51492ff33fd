import gzip
import json
import os
import random
import sys
import time
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem

from mefpub import BusyError, EventSettings, TargetError, open_target, verify_target
from samples import EXAMPLE_TIME, line, mef_bytes, mef_name, write_config
from servers.s3_front import refuse

DAY = 24 * 3600
REPORT = "cmr_1681516800_15Apr2023"
NEXT_REPORT = "cmr_1681603200_16Apr2023"
META = f"lst_1_30_{EXAMPLE_TIME}.txt"
LINES = line(1, 10) + line(11, 20) + line(21, 30)
LAST = mef_name(21, 30)


@pytest.fixture
def valid(local_store):
    local_store.put(META, LINES, mtime=EXAMPLE_TIME)
    local_store.put(REPORT, LINES)
    for low in (1, 11, 21):
        local_store.put(mef_name(low, low + 9), mef_bytes(3))
    return local_store


@pytest.fixture
def found(cli, local_store, tmp_path):
    def run(*arguments, **settings):
        write_config(tmp_path / "mefpub.toml", {"targets": {"t": local_store.settings(**settings)}})
        outcome = cli("verify", "--json", *arguments)
        findings = [(each["kind"], each["file"]) for each in outcome.json["findings"]]
        assert outcome.code == (3 if findings else 0)
        return findings

    return run


def large_mef(events):
    noise = random.Random(0).randbytes(1_200_000).hex()
    return gzip.compress(f"<events><p>{noise}</p>{'<MtxEventRecordData/>' * events}</events>".encode(), 1)


def test_each_backend_is_recounted_by_worker_processes(cli, store, tmp_path):
    store.put(REPORT, LINES + line(31, 40))
    store.put(mef_name(1, 10), mef_bytes(3))
    store.put(mef_name(11, 20), large_mef(3))
    store.put(LAST, mef_bytes(4))
    store.put(mef_name(31, 40), large_mef(3)[:-5])
    before = store.all_names()
    write_config(tmp_path / "mefpub.toml", {"targets": {"t": store.settings()}})

    result = cli("verify", "--deep", "--workers", 2, "--json").json

    findings = [(each["kind"], each["file"]) for each in result["findings"]]
    assert findings == [("count-mismatch", LAST), ("damaged", mef_name(31, 40))]
    assert (result["mefs"], result["recounted"], result["events"]) == (4, 3, 10)
    assert store.all_names() == before


def test_a_valid_target_has_no_findings(cli, valid, found):
    valid.put("notes.txt", b"not ours")
    (valid.folder / mef_name(50, 60)).mkdir()
    assert found() == found("--deep") == []
    assert (
        cli("verify", "--deep").out
        == "t: 1 report, 1 meta file, 3 MEFs; 0 findings\ncounted 9 events in 3 MEFs\n"
    )
    valid.remove(META)
    assert found() == []


def test_an_absent_mef_is_missing_unless_drained_or_accepted(valid, found):
    valid.remove(LAST)
    assert found() == [("missing", LAST)]
    assert found(drained=True) == found(accepted=[{"min_gtc": 21, "max_gtc": 30}]) == []


def test_a_folder_does_not_pass_for_the_mef_of_its_name(valid, found):
    valid.remove(LAST)
    (valid.folder / LAST).mkdir()
    assert found() == [("missing", LAST)]


@pytest.mark.parametrize("content", [mef_bytes, large_mef])
def test_a_mef_that_the_store_refuses_is_a_finding_and_the_rest_is_counted(
    cli, s3_store, s3_front, tmp_path, content
):
    s3_store.put(REPORT, line(11, 20) + line(21, 30))
    s3_store.put(mef_name(11, 20), content(3))
    s3_store.put(LAST, mef_bytes(3))
    s3_front.on("get", refuse(403, "InvalidObjectState"), name=mef_name(11, 20), times=None)
    write_config(tmp_path / "mefpub.toml", {"targets": {"t": s3_store.settings()}})

    result = cli("verify", "--deep", "--workers", 1, "--json").json

    assert [(each["kind"], each["file"]) for each in result["findings"]] == [
        ("unreadable-file", mef_name(11, 20))
    ]
    assert result["events"] == 3


def test_mefs_that_no_report_lists(valid, found):
    valid.put(REPORT, line(1, 10) + line(11, 20))
    assert found() == [("unreported", LAST)]
    valid.remove(LAST)
    assert found() == found(drained=True) == [("unpublished", LAST)]

    valid.put(mef_name(15, 30), mef_bytes(3))
    assert found() == [("orphan", mef_name(15, 30)), ("unpublished", LAST)]
    valid.put(NEXT_REPORT, line(15, 30))
    assert found() == []


def test_a_batch_is_in_flight_only_while_it_is_new_and_its_publisher_lives(cli, valid, found):
    def lease(owner, age):
        record = {"format": 1, "target_id": "id", "serial": 1, "zone": "UTC", "holder": owner}
        valid.put(".mefpub-lease", json.dumps(record).encode(), mtime=time.time() - age)

    batch = f"lst_31_50_{EXAMPLE_TIME}.txt"
    valid.put(batch, line(31, 40) + line(41, 50))
    valid.put(mef_name(31, 40), mef_bytes(3))
    stuck = [("unpublished", mef_name(41, 50)), ("unreported", mef_name(31, 40))]
    owner = {"session": "session", "host": "host", "seconds": 60, "has_ledger": True}

    lease(None, age=0)
    assert found() == stuck
    lease(owner, age=600)
    assert found() == stuck
    lease(owner, age=0)
    assert found() == []
    assert "2 in flight" in cli("verify").out
    valid.put(batch, valid.get(batch), mtime=time.time() - 7200)
    assert found() == stuck


def test_counts_that_disagree(cli, valid, found):
    valid.put(REPORT, line(1, 10) + line(11, 20) + line(21, 30, events=10**19))
    assert found() == [("count-mismatch", LAST)]
    out = cli("verify", "--deep").out
    assert all(text in out for text in ("count is 3", f"{META} says 3", f"{REPORT} says {10**19}"))


def test_a_re_dated_meta_file_needs_a_report_on_its_new_day(valid, found):
    valid.put(META, LINES, mtime=EXAMPLE_TIME + DAY)
    assert [kind for kind, _ in found()] == ["wrong-day"] * 3
    valid.put(NEXT_REPORT, LINES)
    assert found() == []


def test_the_newest_meta_file_gives_the_day(valid, found):
    valid.put(f"lst_21_30_{EXAMPLE_TIME}.txt", line(21, 30), mtime=EXAMPLE_TIME + DAY)
    assert found() == [("wrong-day", LAST)]


def test_a_report_of_another_zone_is_judged_by_its_own_midnight(valid, found):
    valid.remove(REPORT)
    valid.put("cmr_1681455600_14Apr2023", LINES)
    assert found() == []


def test_damaged_lists_and_empty_mefs(valid, found):
    valid.put(META, line(1, 10), mtime=EXAMPLE_TIME)
    valid.put(REPORT, LINES + b"1,2\n")
    valid.put(LAST, b"")
    assert (
        found() == found("--deep") == [("damaged", LAST), ("meta-range", META), ("unreadable-line", REPORT)]
    )


def test_an_unreadable_report_makes_no_orphans(valid, found):
    valid.remove(META)
    os.truncate(valid.folder / REPORT, 2**28)
    assert found() == [("unreadable-file", REPORT)]


def test_a_mef_that_comes_after_the_listing_is_not_missing(valid, monkeypatch):
    valid.remove(LAST)
    with open_target(valid.url) as target:
        cat = target.filesystem.cat

        def publish_first(paths, **options):
            if REPORT in paths:
                valid.put(LAST, mef_bytes(3))
            return cat(paths, **options)

        monkeypatch.setattr(target.filesystem, "cat", publish_first)
        assert verify_target(target).findings == ()


@pytest.mark.parametrize(("drained", "kinds"), [(True, []), (False, ["missing"])])
def test_a_mef_that_goes_before_it_is_read(valid, drained, kinds):
    def consume(done, total):
        (valid.folder / LAST).unlink(missing_ok=True)

    with open_target(valid.url, drained=drained) as target:
        result = verify_target(target, deep=True, progress=consume)
    assert (result.recounted, [finding.kind for finding in result.findings]) == (2, kinds)


def test_findings_are_counted_in_full_and_kept_in_part(cli, local_store):
    local_store.put(REPORT, b"".join(line(n, n) for n in range(1200)))
    result = cli("verify", local_store.url, "--json").json
    assert (result["finding_counts"], len(result["findings"])) == ({"missing": 1200}, 1000)
    assert "missing: 200 more" in cli("verify", local_store.url).out


def interrupt(store, checkpoint, after=2):
    def stop(done, total):
        if done >= after:
            raise KeyboardInterrupt

    with open_target(store.url) as target, pytest.raises(KeyboardInterrupt):
        verify_target(target, deep=True, checkpoint=checkpoint, progress=stop)


def test_an_interrupted_run_goes_on_and_a_finished_one_starts_afresh(cli, valid, tmp_path):
    interrupt(valid, tmp_path / "progress")
    arguments = ("verify", valid.url, "--deep", "--checkpoint", "progress", "--json")
    assert [cli(*arguments).json[key] for key in ("resumed", "resumed")] == [2, 0]
    assert not (tmp_path / "progress").exists()


def test_a_resumed_run_still_judges_and_rereads_what_changed(valid, tmp_path):
    valid.put(mef_name(1, 10), mef_bytes(5))
    interrupt(valid, tmp_path / "progress")
    valid.put(mef_name(11, 20), mef_bytes(7), mtime=5)
    with open_target(valid.url) as target:
        result = verify_target(target, deep=True, checkpoint=tmp_path / "progress")
        assert (result.resumed, result.events, result.finding_counts) == (1, 15, {"count-mismatch": 2})

        interrupt(valid, tmp_path / "progress")
        other_rule = EventSettings(element="id")
        assert not verify_target(
            target, deep=True, events=other_rule, checkpoint=tmp_path / "progress"
        ).resumed


def test_the_checkpoint_lies_in_the_state_directory(cli, valid, tmp_path, monkeypatch):
    write_config(tmp_path / "mefpub.toml", {"state": "state", "targets": {"t": valid.settings()}})
    with monkeypatch.context() as patch:
        kind = type(open_target(valid.url).filesystem)
        cat = kind.cat

        def fail_at_the_last(self, paths, **options):
            if LAST in paths:
                raise TargetError("the link is down")
            return cat(self, paths, **options)

        patch.setattr(kind, "cat", fail_at_the_last)
        assert cli("verify", "--deep").code == 1
    assert "2 of them in an earlier run" in cli("verify", "--deep").out
    assert os.listdir(tmp_path / "state") == []


def test_two_runs_do_not_share_a_checkpoint(valid, tmp_path):
    def second_run(done, total):
        verify_target(target.clone(), deep=True, checkpoint=tmp_path / "progress")

    with open_target(valid.url) as target, pytest.raises(BusyError):
        verify_target(target, deep=True, checkpoint=tmp_path / "progress", progress=second_run)


@pytest.mark.parametrize("content", [b"x", b"some notes\n" * 100])
def test_a_file_that_is_no_checkpoint_is_left_alone(cli, valid, tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    outcome = cli("verify", valid.url, "--deep", "--checkpoint", "notes")
    assert (outcome.code, (tmp_path / "notes").read_bytes()) == (2, content)
    assert "is not a checkpoint" in outcome.err


def test_a_counting_process_that_dies_is_explained(valid, tmp_path, monkeypatch):
    dying = tmp_path / "python"
    dying.write_text("#!/bin/sh\nkill -9 $$\n")
    dying.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(dying))
    with open_target(valid.url) as target, pytest.raises(TargetError, match="counting process died"):
        verify_target(target, deep=True, workers=2)


@pytest.mark.parametrize("own", [{"filesystem": LocalFileSystem()}, {"plugins": [Path]}])
def test_a_programs_own_filesystem_or_plugins_stay_in_its_process(valid, own):
    with open_target(valid.url, **own) as target:
        assert verify_target(target, deep=True, workers=2).events == 9


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--workers", "2"], 2, "go with --deep"),
        (["--deep", "--workers", "2", "--scheduler", "x"], 2, "either"),
        (["--deep", "--checkpoint", "absent/progress"], 1, "cannot use the checkpoint"),
    ],
)
def test_mistakes_are_explained(cli, valid, arguments, code, text):
    outcome = cli("verify", valid.url, *arguments)
    assert outcome.code == code
    assert text in outcome.err
