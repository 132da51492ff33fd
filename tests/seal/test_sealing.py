"""When days are sealed, and what their seals state."""

import hashlib
import os
import shutil
from collections import defaultdict

import pytest

import mefpub
from mefpub.backend import PermanentError
from mefpub_local.backend import LocalBackend
from samples import mef_bytes, mef_name, write_mef
from seal.rig import DAY, NOON, day, edit, kinds, new_pair, report_name, seal_name


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def reasons(seal, field):
    return [(each["min_gtc"], each["max_gtc"], each["reason"]) for each in seal[field]]


@pytest.fixture
def reads(monkeypatch):
    """The files that are read from a target, by the first word of their names."""
    files, read, stream = defaultdict(set), LocalBackend.read, LocalBackend.open

    def note(*names):
        for name in names:
            files[os.path.basename(name).partition("_")[0]].add(name)

    monkeypatch.setattr(
        LocalBackend, "read", lambda self, names, *more: note(*names) or read(self, names, *more)
    )
    monkeypatch.setattr(
        LocalBackend, "open", lambda self, name, *more: note(name) or stream(self, name, *more)
    )
    return files


def test_each_closed_day_is_stated_and_names_the_seal_before_it(week):
    first, empty, folder = week.seal(0), week.seal(2), week.folder

    assert week.seals() == [seal_name(number) for number in range(4)]
    assert (first["engine"], first["day"], first["previous"]) == ("east", "2023-04-15", None)
    assert first["report"] == {"sha256": sha256(folder / report_name(0)), "file": report_name(0)}
    assert [(each["file"], each["sha256"], each["events"], each["source"]) for each in first["mefs"]] == [
        (name, sha256(folder / name), 3, "ledger") for name in (mef_name(1, 10), mef_name(11, 20))
    ]
    assert (first["totals"]["mefs"], first["totals"]["events"]) == (2, 6)
    assert first["gtcs"] == [{"min_gtc": 1, "max_gtc": 20}]
    assert (empty["report"], empty["mefs"]) == (None, [])
    assert empty["previous"] == {"sha256": sha256(folder / seal_name(1)), "file": seal_name(1)}
    assert (week.deliver().sealed, week.report().sealed) == ((), ())
    assert (week.status().seal.last_sealed, week.status().seal.unsealed_days) == (day(3), 0)


def test_a_chain_begins_within_meta_retention_and_then_leaves_out_no_day(rig):
    rig.settings["meta_retention"] = "2d"
    for number, (low, high) in {-9: (1, 10), -1: (21, 30)}.items():
        (rig.folder / report_name(number)).write_text(
            f"{low},{high},3,{write_mef(rig.folder, low, high).name}\n"
        )

    assert rig.deliver().sealed == (seal_name(-2), seal_name(-1))
    assert reasons(rig.seal(-1), "gaps") == [(11, 20, "unexplained")]
    assert rig.deliver(on=6).sealed == tuple(map(seal_name, range(6)))
    assert kinds(rig.audit()) == []


def test_every_gap_and_overlap_has_its_reason(rig):
    rig.settings["accepted"] = [{"min_gtc": 11, "max_gtc": 20, "reason": "lost in the flood"}]
    rig.deliver((1, 10))
    (rig.spool / mef_name(31, 40)).write_bytes(b"no gzip")
    rig.deliver((21, 30), (41, 50), (61, 70), on=1, findings=["damaged"])
    for number, ranges in {2: [(66, 80), (51, 55)], 3: []}.items():
        for low, high in ranges:
            write_mef(rig.spool, low, high)
        rig.deliver(on=number, findings=["damaged"])

    assert reasons(rig.seal(1), "gaps") == [
        (11, 20, "accepted: lost in the flood"),
        (31, 40, f"damaged: {mef_name(31, 40)}"),
        (51, 60, "unexplained"),
    ]
    assert rig.seal(2)["overlaps"] == [
        {"min_gtc": 66, "max_gtc": 70, "reason": "unexplained", "files": [mef_name(66, 80)]}
    ]
    assert [(gap.min_gtc, gap.max_gtc) for gap in rig.audit().gaps] == [(11, 20), (31, 40), (56, 60)]


def test_a_trimmed_mef_is_sealed_as_it_was_sent(rig):
    rig.settings["overlaps"] = "trim"
    (rig.spool / mef_name(1, 10)).write_bytes(mef_bytes(3))
    rig.deliver()
    (rig.spool / mef_name(6, 20)).write_bytes(mef_bytes(5))
    rig.deliver(on=1)
    rig.deliver(on=2)

    [(low, high, reason)] = reasons(rig.seal(1), "overlaps")
    assert (low, high, reason.partition(":")[0]) == (6, 10, "trimmed")
    assert rig.seal(1)["totals"]["events"] == 2
    assert kinds(rig.audit()) == kinds(rig.verify(deep=True)) == []


def test_a_mef_on_two_days_reports_is_no_overlap(rig):
    [meta] = rig.deliver((1, 10)).meta_files
    rig.deliver(on=1)
    os.utime(rig.folder / meta, (NOON + DAY,) * 2)
    rig.deliver(on=2)

    assert (rig.seal(1)["totals"]["mefs"], rig.seal(1)["overlaps"]) == (1, [])
    assert (rig.audit().mefs, rig.audit().events) == (1, 3)


@pytest.mark.parametrize("to", [0, 2, -2])
def test_a_late_mef_adds_a_seal_and_a_new_ledger_goes_on_from_that(week, to):
    before = {name: sha256(week.folder / name) for name in week.seals()}
    week.deliver_late(51, 60, to)

    made = week.report().sealed
    week.lose_state()
    week.deliver(on=5)

    assert made == ((seal_name(to, 2),) if to >= 0 else (seal_name(-1), seal_name(-2)))
    assert week.seal(4)["previous"]["file"] == made[-1]
    assert {name: sha256(week.folder / name) for name in before} == before
    assert (kinds(week.audit()), week.audit().matching) == ([], 6)


def test_the_newest_seal_is_found_in_a_folder_whose_mtimes_are_lost(week):
    week.deliver_late(51, 60, 0)
    week.report()
    os.utime(week.folder / seal_name(0, 2), (0, 0))
    week.lose_state()

    week.deliver(on=5)

    assert week.seal(4)["previous"]["file"] == seal_name(0, 2)


def test_after_a_failover_digests_are_from_the_target_or_the_spool(rig):
    rig.settings["drained"] = True
    rig.deliver((1, 10), (11, 20), (21, 30))
    digests = [sha256(rig.spool / mef_name(low, low + 9)) for low in (1, 11)]
    rig.remove(mef_name(11, 20), mef_name(21, 30))
    for low in (1, 21):
        (rig.spool / mef_name(low, low + 9)).unlink()
    rig.state = rig.top / "standby"

    rig.deliver(on=1)

    sealed = [(each["source"], each["sha256"]) for each in rig.seal(0)["mefs"]]
    assert sealed == [("target", digests[0]), ("spool", digests[1]), (None, None)]
    audit = rig.audit()
    assert (kinds(audit), audit.matching, audit.absent, audit.without_digest) == ([], 1, 2, 1)


def test_two_publishers_that_take_turns_keep_one_chain(rig):
    for number in range(4):
        rig.state = rig.top / f"state-{number % 2}"
        rig.deliver((number * 10 + 1, number * 10 + 10), on=number)

    assert (kinds(rig.audit()), rig.audit().seals) == ([], 3)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("suffix", [".json.asc", ".json"])
@pytest.mark.parametrize("successor", ["state", "standby"])
def test_a_crash_at_either_file_leaves_no_seal_without_its_signature(rig, monkeypatch, suffix, successor):
    rig.deliver((1, 10))
    commit = LocalBackend.commit

    def crash(self, staged):
        if any(each.name.endswith(suffix) for each in staged):
            raise Crash
        return commit(self, staged)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(LocalBackend, "commit", crash)
        rig.deliver((11, 20), on=1)
    assert rig.seals() == []
    assert (rig.folder / mef_name(11, 20)).exists()
    rig.state = rig.top / successor
    rig.clock.advance(300)

    assert rig.deliver().sealed == (seal_name(0),)
    assert kinds(rig.audit()) == []


def test_a_target_that_refuses_seals_still_gets_its_mefs(rig, monkeypatch):
    rig.deliver((1, 10))
    stage = LocalBackend.stage

    def refuse(self, uploads):
        return (
            [PermanentError("not allowed")] if uploads[0].name.startswith("seal_") else stage(self, uploads)
        )

    with monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "stage", refuse)
        assert rig.deliver((11, 20), on=1, findings=["unsealed"]).published == 1
        assert kinds(rig.status()) == ["unsealed"]

    assert rig.report().sealed == (seal_name(0),)


@pytest.mark.parametrize("fault", ["missing", "expired", "public", "damaged"])
def test_without_a_working_key_mefs_are_delivered_and_days_are_sealed_later(rig, fault):
    rig.settings["meta_retention"] = "1d"
    rig.deliver((1, 10))
    rig.key.unlink()
    if fault == "expired":
        shutil.copy(new_pair(rig.top, "old", expires=NOON).private, rig.key)
    elif fault != "missing":
        rig.key.write_bytes(rig.pair.public.read_bytes() if fault == "public" else b"\x95\x01")

    assert rig.deliver((11, 20), on=1, findings=["seal-key"]).published == 1
    rig.deliver(on=4, findings=["seal-key"])
    rig.deliver(findings=["seal-key"])
    assert (kinds(rig.status()), rig.status().seal.unsealed_days) == (["seal-key"], 4)
    shutil.copy(rig.pair.private, rig.key)

    assert rig.deliver().sealed == tuple(map(seal_name, range(4)))
    assert kinds(rig.status()) == kinds(rig.audit()) == []


def test_after_a_change_of_key_each_key_proves_its_own_seals(week):
    new = new_pair(week.top, "new")
    shutil.copy(new.private, week.key)
    week.deliver_late(51, 60, 0)
    week.deliver(on=5)

    both = week.audit(week.pair.public, new.public)

    assert (kinds(both), sorted(both.signers.values())) == ([], [2, 4])
    assert week.audit(new.public).finding_counts == {"unknown-signer": 4}


def test_an_encrypted_mef_that_is_sent_again_is_sealed_again(rig):
    rig.settings |= {"encrypt_to": [rig.pair.public], "folders": "dt=%Y-%m-%d"}
    rig.deliver((1, 10))
    rig.deliver(on=1)
    [sealed] = rig.seal(0)["mefs"]
    (rig.folder / sealed["file"]).unlink()

    with rig.target() as target:
        mefpub.settle_files(rig.config, target, resend=[mef_name(1, 10)])

    assert sealed["plain_sha256"] == sha256(rig.spool / mef_name(1, 10))
    assert rig.seal(0, 2)["resent"] == [mef_name(1, 10)]
    assert rig.seal(0, 2)["mefs"][0]["sha256"] == sha256(rig.folder / sealed["file"]) != sealed["sha256"]
    rig.deliver(on=2)
    assert kinds(rig.audit()) == kinds(rig.verify(deep=True)) == []


def test_a_resend_is_sealed_at_once_and_the_ledger_still_knows_its_line(rig):
    rig.settings |= {"encrypt_to": [rig.pair.public], "drained": True}
    rig.deliver((1, 10))
    rig.deliver(on=1)
    rig.remove("mef_", "lst_")

    with rig.target() as target:
        mefpub.resend_files(rig.config, target, [mef_name(1, 10)], reason="asked for", apply=True)

    assert (rig.seal(0, 2)["resent"], kinds(rig.audit()), rig.audit().matching) == ([mef_name(1, 10)], [], 1)
    edit(rig.folder / report_name(0), b",3,", b",2,")
    assert kinds(rig.verify()) == ["count-mismatch", "report-changed"]


def test_a_count_that_was_edited_on_the_open_day_is_not_sealed(rig):
    [report] = rig.deliver((1, 10)).reports
    edit(rig.folder / report, b",3,", b",2,")

    rig.deliver(on=1, findings=["report-changed"])

    assert rig.seal(0)["totals"]["events"] == 3
    assert kinds(rig.audit()) == ["report-changed"]
    assert kinds(rig.report(restore=day(0))) == kinds(rig.audit()) == []


def test_a_publisher_tells_that_the_newest_seal_was_removed_and_still_names_it(week):
    week.remove(seal_name(3))

    week.deliver(on=5, findings=["seal-missing"])

    assert week.seal(4)["previous"]["file"] == seal_name(3)
    assert kinds(week.audit()) == kinds(week.status()) == ["seal-missing"]


def test_sealing_reads_only_the_mefs_whose_digests_the_ledger_lacks(rig, reads):
    rig.deliver((1, 10), (11, 20))
    rig.deliver((21, 30), on=1)
    assert (len(rig.seals()), reads["mef"]) == (1, set())

    rig.deliver_late(31, 40, 0)
    rig.report()

    assert (len(rig.seals()), reads["mef"]) == (2, {mef_name(31, 40)})


def test_what_sealing_reads_does_not_grow_with_history(rig, reads):
    rig.settings["meta_retention"] = "2d"
    rig.deliver((1, 10))
    costs = []
    for number in (5, 25):
        rig.deliver(on=number - 1)
        rig.deliver(on=number)
        rig.lose_state()
        reads.clear()
        assert rig.deliver(on=number + 1).sealed == (seal_name(number),)
        costs.append(len(reads["seal"]))

    assert 0 < costs[1] == costs[0] <= 4
