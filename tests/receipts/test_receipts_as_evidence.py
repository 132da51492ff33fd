"""What a receipt proves, what `keep` makes of it, and that receipts outlive a ledger or a crash."""

import shutil
import time
from contextlib import closing

import pytest

import mefpub
from clocks import FakeClock
from mefpub.backend import TransientError
from mefpub.formats.receipts import Answer, Receipt
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import CUT_OFF, WAS_DIFFERENT
from mefpub.ledger.rows import Record, State
from mefpub.receipts.confirm import shows_arrival
from mefpub_local.backend import LocalBackend
from receipts.billing import A, B, C, D
from samples import line, mef_name, write_mef


class Crash(BaseException):
    pass


def evidence(billing, name):
    [file] = (billing.spool / ".mefpub").glob("*.ledger.sqlite")
    with closing(Ledger(file)) as ledger:
        return ledger.records([name])[name].evidence


def test_keep_waits_for_a_receipt_that_agrees(billing):
    billing.configure(keep=0, keep_until_receipt=True)
    billing.publish(1, 11, 21, 31)
    assert billing.in_spool() == [A, B, C, D]

    billing.take(f"file,events,status\n{A},3,loaded\n{B},2,loaded\n{C},,rejected\n")
    billing.publish()
    assert billing.in_spool() == [B, C, D]

    billing.configure(keep_until_receipt=False)
    billing.publish()
    assert billing.in_spool() == [B, C]


@pytest.mark.parametrize(("answer", "left"), [("ack", []), ("nak", [A])])
def test_a_receipt_resolves_a_doubt(billing, answer, left):
    billing.configure(keep=0, drained=True)
    billing.store.put(f"lst_1_10_{int(time.time())}.txt", line(1, 10))
    write_mef(billing.spool, 1, 10)
    assert "in-doubt" in billing.cli("publish").out

    result = billing.take("", name=f"{A}.{answer}")
    billing.publish()

    assert (result["resolved"], evidence(billing, A)) == ([A], "receipted")
    assert "in-doubt" not in dict(result["found"])
    assert (billing.store.names("mef_"), billing.in_spool()) == ([], left)
    reports = [*billing.store.names("rep_"), *billing.store.names("cmr_")]
    assert list(map(billing.store.get, reports)) == [line(1, 10)]


def test_a_receipt_proves_what_was_only_inferred(billing, monkeypatch):
    commit = LocalBackend.commit

    def lose_reply(backend, staged):
        answers = commit(backend, staged)
        if staged and staged[0].name == A:
            billing.store.remove(A)
            return [TransientError("no answer")]
        return answers

    billing.configure(keep=0, drained=True, atomic_rename=True)
    monkeypatch.setattr(LocalBackend, "commit", lose_reply)
    billing.publish(1)
    assert (evidence(billing, A), billing.in_spool()) == ("inferred", [A])

    assert billing.take(f"file,events\n{A},2\n")["resolved"] == []
    assert billing.take(f"file,events\n{A},3\n")["resolved"] == [A]
    billing.publish()
    assert (evidence(billing, A), billing.in_spool()) == ("receipted", [])


def test_receipts_on_the_control_place_release_the_spool_after_a_lost_ledger(billing):
    (billing.folder / "control").mkdir()
    billing.configure(drained=True, control="control")
    billing.publish(1, 11)
    billing.publish(21)
    billing.loaded(A, B)
    for name in (A, B, C):
        billing.store.remove(name)
    assert billing.store.all_names() == []
    billing.lose_ledger()
    write_mef(billing.spool, 11, 20, events=4)
    billing.configure(keep=0)

    result = billing.run()
    billing.cli("publish")

    assert (result["receipted"], result["awaiting"], result["resolved"]) == (2, 1, [A])
    assert billing.in_spool() == [B, C]


def test_an_unknown_file_stays_a_finding_after_a_lost_ledger(billing):
    billing.publish(11)
    billing.loaded(A, B, C, D)
    billing.run("--accept", D, "--reason", "billing's own test")
    billing.lose_ledger()

    # The first may be on a report that was archived.
    assert billing.run()["found"] == [("unknown-file", C)]


LOADED, COUNTED, REJECTED = Answer("loaded", time=5), Answer("loaded", events=3, time=5), Answer("rejected")


@pytest.mark.parametrize(
    ("row", "answers", "shows"),
    [
        ({"note": CUT_OFF}, [LOADED], False),
        ({"note": CUT_OFF}, [REJECTED], False),
        ({"note": CUT_OFF}, [COUNTED], True),
        ({"note": WAS_DIFFERENT}, [COUNTED], False),
        ({"forced": True, "time": 1}, [LOADED], False),
        ({"resend": "r", "time": 1}, [REJECTED], False),
        ({"resend": "r", "time": 1}, [REJECTED, LOADED], True),
        ({"resend": "r", "time": 9}, [REJECTED, LOADED], False),
        ({"resend": "r", "time": 6}, [LOADED, Answer("loaded", 2, time=7)], True),
    ],
)
def test_a_receipt_for_a_part_or_an_earlier_delivery_resolves_nothing(row, answers, shows):
    assert shows_arrival(Receipt.of(A, answers), Record(A, State.IN_DOUBT, 3, **row)) is shows


def test_a_standby_learns_what_the_other_took_in_and_the_other_way_round(billing):
    billing.publish(1, 11, 21)
    billing.loaded(A)
    for state, name in (("standby", B), (billing.spool / ".mefpub", C)):
        billing.settings["state"] = state
        billing.configure()
        result = billing.loaded(name)

    assert (result["receipted"], result["awaiting"]) == (3, 0)


def test_a_days_files_are_merged_and_lost_ones_restored(billing):
    lows = range(1, 200, 10)
    billing.publish(*lows)
    billing.configure(receipts="acks")
    for low in lows:
        billing.drop(f"{low}.csv", f"file\n{mef_name(low, low + 9)}\n")

    billing.run()
    assert len(billing.stored_files()) < 8 and len(billing.stored()) == 20
    shutil.rmtree(billing.stored_files()[0].parent)
    billing.run()

    assert len(billing.stored_files()) == 1 and len(billing.stored()) == 20


def test_a_crash_after_each_write_loses_and_doubles_nothing(billing, monkeypatch):
    later = write_mef(billing.spool, 11, 20, time=1_700_000_000).name
    billing.publish(1)
    commit = LocalBackend.commit

    def crash(backend, staged):
        answers = commit(backend, staged)
        if staged and "-receipts/" in staged[0].name:
            raise Crash
        return answers

    for _ in ("the first day", "the second day"):
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(LocalBackend, "commit", crash)
            billing.loaded(A, later, options=["--repeats", "new"])

    assert billing.loaded(A, later, options=["--repeats", "new"])["receipted"] == 2
    assert billing.stored() == {A: (1, None), later: (1, None)}


def test_a_mef_is_overdue_after_receipt_within(billing):
    billing.publish(*range(1, 250, 10))
    billing.loaded(A)
    config = mefpub.load_config(billing.folder / "mefpub.toml")

    def take(hours, **settings):
        clock = FakeClock(time.time() + hours * 3600)
        with mefpub.open_target(billing.store.url, clock=clock, receipt_within="2h", **settings) as target:
            return mefpub.take_receipts(config, target)

    assert (take(1).awaiting, take(1).findings) == (24, ())
    late = take(3)
    assert (late.overdue, [each.kind for each in late.findings]) == (24, ["no-receipt"] * 21)
    assert "4 more MEFs" in late.findings[-1].message
    assert take(3, receipts_since="9000-01-01").findings == ()
