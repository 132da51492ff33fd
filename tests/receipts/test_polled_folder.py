"""The consumer's folder, read by the command and by the service."""

import os
import sqlite3
from contextlib import closing

import pytest

from clocks import FakeClock
from mefpub import configured_targets, load_config, open_target, take_receipts
from mefpub.ledger.database import Ledger
from mefpub.receipts.folder import ReceiptFolder
from mefpub_local.backend import LocalBackend
from receipts.billing import A, B, Billing, C
from samples import mef_name, write_config, write_mef
from servers import wait_until


@pytest.fixture
def billing(billing):
    billing.configure(receipts="acks")
    return billing


@pytest.mark.parametrize("backend", ["sftp", "s3"])
def test_receipts_come_from_and_are_kept_on_a_server(cli, tmp_path, spool, request, backend):
    store = request.getfixturevalue(f"{backend}_store")
    billing = Billing(cli, tmp_path, spool, store)
    billing.configure(receipts=store.url, receipts_options=store.options, receipts_remove=True)
    billing.publish(1, 11, 21)
    for name, text in {f"{A}.ack": "", f"{B}.nak": "bad", "mef_loads.csv": f"file,events\n{C},3\n"}.items():
        store.put(name, text.encode())

    assert billing.run()["found"] == [("rejected", B)]
    billing.lose_ledger()

    assert (billing.run()["receipted"], billing.stored()) == (2, {A: (1, None), B: (0, None), C: (1, 3)})
    assert store.names("mef_") == sorted([A, B, C, "mef_loads.csv"])


def test_a_poll_reads_only_what_is_new(billing, monkeypatch):
    billing.publish(1, 11, 21)
    billing.drop(f"{A}.ack")
    billing.drop("old.csv", f"file\n{B}\n", old=True)
    billing.run()
    billing.run()  # It merges an old day's files.
    asked, read = [], LocalBackend.read

    def note(backend, names, limit):
        asked.extend(names)
        return read(backend, names, limit)

    monkeypatch.setattr(LocalBackend, "read", note)
    billing.drop("new.csv", f"file\n{C}\n")

    result = billing.run()

    assert (result["new"], result["repeated"], result["receipted"]) == (1, 0, 3)
    assert [name for name in asked if name != ".mefpub-lease"] == ["new.csv"]


@pytest.mark.parametrize(("repeats", "row"), [("auto", "{},loaded,12"), ("new", "{},12")])
def test_a_file_that_is_cut_at_any_byte_does_no_harm(billing, repeats, row):
    billing.configure(receipts_csv={"repeats": repeats})
    billing.publish(1, 11, events=12)
    header = "file,status,events" if "loaded" in row else "file,events"
    text = "\n".join([header, row.format(A), row.format(B), ""])

    for size in (0, 3, 7, len(header) + 9, *range(text.index(B) + 18, len(text) + 1), text.index(B)):
        billing.drop("today.csv", text[:size])
        assert billing.run()["found"] == [], text[:size]

    assert billing.stored() == {A: (1, 12), B: (1, 12)}


def test_a_last_row_that_differs_waits_only_while_the_file_is_fresh(billing):
    billing.publish(1, events=12)
    billing.drop("today.csv", f"file,events\n{A},1")
    assert billing.run()["waiting"] == ["today.csv"]

    billing.drop("today.csv", f"file,events\n{A},1", old=True)

    assert billing.run()["found"] == [("count-differs", A)]


def test_a_bad_file_stays_a_finding_and_stops_no_other(billing):
    billing.publish(1)
    billing.drop(os.fsdecode(b"b\xe4d.csv"), "name\n", old=True)
    billing.drop("good.CSV", f"file\n{A}\n")
    for other in (".upload.csv", "~$good.csv", "next.csv.part", "notes.ack"):
        billing.drop(other, "x\n")

    for _ in range(2):
        result = billing.run()
        assert ([kind for kind, _ in result["found"]], result["receipted"]) == (["unreadable-receipt"], 1)
    (billing.acks / os.fsdecode(b"b\xe4d.csv")).unlink()
    assert billing.run()["found"] == []


def test_another_publishers_receipts_are_left_alone(billing):
    billing.configure(receipts_shared=True, receipts_remove=True)
    billing.publish(1)
    billing.drop(f"{A}.ack")
    billing.drop(f"{B}.ack")
    billing.drop("all.csv", f"file\n{A}\n{C}\n")

    assert billing.run()["found"] == []
    assert list(billing.stored()) == [A]
    assert sorted(os.listdir(billing.acks)) == ["all.csv", f"{B}.ack"]


def test_engines_share_a_folder_and_a_file(cli, tmp_path):
    for engine, high in (("east", 20), ("west", 30)):
        (tmp_path / "in" / engine).mkdir(parents=True)
        (tmp_path / engine).mkdir()
        write_mef(tmp_path / engine, 1, 10)
        write_mef(tmp_path / engine, 11, high)
    engines = {name: {"spool": {"path": name}} for name in ("east", "west")}
    target = {"url": "in/{engine}", "receipts": "in"}
    write_config(tmp_path / "mefpub.toml", {"state": "state", "engines": engines, "targets": {"t": target}})
    assert cli("publish").code == 0
    (tmp_path / "in" / f"{B}.ack").touch()
    (tmp_path / "in" / "all.csv").write_text(f"file\nin/east/{A}\nin/west/{A}\n{mef_name(11, 30)}\n")

    outcome = cli("receipts", "--json")

    assert outcome.code == 0, outcome
    assert [(each["receipted"], each["awaiting"]) for each in outcome.json["engines"]] == [(2, 0), (2, 0)]


def test_the_service_polls_and_the_command_works_beside_it(billing, start, caplog):
    billing.configure(receipts=str(billing.acks), receipts_every="20ms", keep_until_receipt=True, keep=0)
    for low in (1, 11, 21):
        write_mef(billing.spool, low, low + 9)
    service = start({**billing.settings, "service": {"rescan": "50ms"}})
    wait_until(lambda: billing.store.names("mef_") == sorted([A, B, C]), "the MEFs")

    billing.drop(f"{A}.ack")
    billing.drop(f"{B}.nak")
    wait_until(lambda: f"rejected: billing: {B}" in caplog.text, "the finding")
    (billing.folder / "c.csv").write_text(f"file\n{C}\n")
    with configured_targets(service.config)[0] as target:
        assert take_receipts(service.config, target, ["c.csv"]).receipted == 2
    wait_until(lambda: billing.in_spool() == [B], "keep")
    billing.drop(f"{B}.ack")

    wait_until(lambda: billing.in_spool() == [], "the second answer")
    assert service.health()["role"] == "active"


def test_the_service_names_a_ledger_that_fails_as_a_receipt_is_recorded(billing, start, caplog, monkeypatch):
    def fail(*arguments):
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr("mefpub.ledger.receipts.ReceiptTables.add", fail)
    billing.publish(1)
    billing.drop(f"{A}.ack")

    start(billing.settings)

    def failures():
        return [text for text in caplog.messages if text.startswith("receipts billing") and "I/O" in text]

    wait_until(failures, "the failure")
    assert "cannot use the ledger: disk I/O error; check the disk" in failures()[0]


def test_a_folder_of_old_acks_is_not_listed_at_every_poll(billing, monkeypatch):
    monkeypatch.setattr("mefpub.receipts.folder._NAMES_FOR_A_POLL", 1)
    billing.publish(1, 11, 21)
    billing.drop(f"{A}.gpg.ack")
    billing.run()
    config, clock = load_config(billing.folder / "mefpub.toml"), FakeClock(0)
    [file] = (billing.spool / ".mefpub").glob("*.ledger.sqlite")
    target = open_target(billing.store.url, receipts="acks", clock=clock)

    with closing(ReceiptFolder(config, target)) as folder, closing(Ledger(file)) as ledger:
        assert folder.look(ledger).acks == []
        billing.drop(f"{B}.gpg.ack")
        billing.drop("new.csv")
        between = folder.look(ledger)
        clock.advance(30)
        whole = folder.look(ledger)

    assert ([row.mention.text for row in between.acks], between.exports) == ([B], [])
    assert [each.name for each in whole.exports] == ["new.csv"]


def test_a_folder_that_is_down_delays_no_mef(billing, start):
    billing.configure(receipts=str(billing.folder / "unmounted"))
    service = start(billing.settings)
    wait_until(lambda: "receipts billing" in service.health()["failing"], "the failure")

    write_mef(billing.spool, 1, 10)

    wait_until(lambda: billing.store.names("mef_") == [A], "the MEF")


def test_check_tries_the_folder(billing):
    def verdict():
        checks = billing.cli("check", "--json").json["checks"]
        return next((each["outcome"], each["detail"]) for each in checks if each["name"] == "receipts")

    billing.drop(f"{A}.ack")
    assert verdict() == ("ok", f"{billing.acks} has 1 .ack or .nak file and 0 CSV files")
    billing.drop("loads.csv", "name\n", old=True)
    assert verdict() == ("failed", "loads.csv: it has no heading 'file'")
    billing.configure(receipts="elsewhere")
    assert verdict()[0] == "failed"
