"""`mefpub resend` and `mefpub history`, as an operator runs them."""

import gzip
import hashlib
import subprocess
import sys

import pytest

from partners import FOLDER
from samples import mef_bytes, mef_name, write_mef
from servers import wait_until
from servers.store import FolderStore
from stream_rig import Engine, through

WHY = ("--reason", "ticket 7")
APPLY = (*WHY, "--apply")


def take(store):
    taken = {path.name: path.read_bytes() for path in store.folder.rglob("mef_*")}
    for path in store.folder.rglob("mef_*"):
        path.unlink()
    return taken


@pytest.fixture
def lake(tmp_path):
    return FolderStore(tmp_path / "lake")


@pytest.fixture
def mefs(partner, local_store, lake, spool):
    """Delivered to both targets, and taken from `billing`."""
    partner.configure(local_store, drained=True, others={"lake": lake.settings()})
    paths = [write_mef(spool, low, low + 9) for low in (1, 11)]
    partner.run("publish")
    take(local_store)
    return paths


def resend(partner, *arguments, code=0):
    document = partner.run("resend", "billing", *arguments, "--json", code=code).json
    return [(each["state"], each["source"], each["checked"]) for each in document["mefs"]]


@pytest.mark.parametrize("store", ["local", "openssh", "s3"], indirect=True)
def test_it_sends_again_on_each_backend_and_adds_no_line(partner, store, spool):
    partner.configure(store, drained=True)
    mef = write_mef(spool, 1, 10)
    partner.run("publish")
    store.remove(mef.name)
    lists = {name: store.get(name) for name in store.names()}

    assert resend(partner, mef.name, *APPLY) == [("sent", "spool", "digest")]

    assert {name: store.get(name) for name in store.names()} == {**lists, mef.name: mef.read_bytes()}
    partner.lose_state()
    history = partner.run("history", "billing", "--json").json
    assert [each["sha256"] for each in history["deliveries"]] == [
        hashlib.sha256(mef.read_bytes()).hexdigest()
    ] * 2
    assert [each["reason"] for each in history["decisions"]] == ["ticket 7"]


def test_a_plan_changes_nothing(partner, local_store, mefs):
    before = local_store.all_names()

    out = partner.run("resend", "billing", "--since", "1h ago").out

    assert "would send 2 MEFs with 6 events again" in out
    assert "add --reason TEXT and --apply" in out
    assert local_store.all_names() == before


def test_a_mef_goes_out_once_for_each_reason(partner, local_store, mefs):
    partner.run("resend", "billing", f"incoming/{mefs[0].name}.gpg", *APPLY)
    take(local_store)

    out = partner.run("resend", "billing", "--gtc", "1-20", "--reason", " Ticket  7", "--apply").out

    assert "1 MEF had gone out for this reason already" in out
    assert list(take(local_store)) == [mefs[1].name]
    partner.run("resend", "billing", "--gtc", "1-20", "--reason", "ticket 8", "--apply")
    assert len(take(local_store)) == 2
    for command in ("publish", "status", "audit", "verify"):
        partner.run(command)
    assert take(local_store) == {}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (APPLY, "say which MEFs"),
        (("--gtc", "1-20", "--apply"), "give --reason"),
        (("--gtc", "1-20", "--reason", " ", "--apply"), "--reason takes"),
        (("--gtc", "", *APPLY), "is not a range of GTCs"),
        (("--since", "", *APPLY), "is not a time"),
        (("--since", "yesterday", "02:00", *APPLY), "put a time that has a space in quotes"),
        (("--since", "03/04/2026", *APPLY), "the day or the month may be first"),
        (("--gtc", "100-200", *APPLY), "no delivered MEF meets the selectors"),
        (
            ("mef_1681538286_1_10.xml.gz", "mef_1_1_10.xml.gz", *APPLY),
            "mef_1_1_10.xml.gz is no delivered MEF",
        ),
        (("--gtc", "1-20", "--resume"), "give --resume alone"),
    ],
)
def test_a_wrong_request_sends_nothing(partner, local_store, mefs, arguments, cause):
    assert cause in partner.run("resend", "billing", *arguments, code=2).err
    assert take(local_store) == {}


def test_a_mef_that_is_still_there_is_left_alone(partner, lake, mefs):
    inode = (lake.folder / mefs[0].name).stat().st_ino

    out = partner.run("resend", "lake", mefs[0].name, *APPLY, code=3).out

    assert "is still on the target, and is never overwritten" in out
    assert (lake.folder / mefs[0].name).stat().st_ino == inode


def test_a_copy_with_another_digest_gives_way_to_the_next_source(partner, local_store, lake, mefs):
    sent = mefs[0].read_bytes()
    for mef in mefs:
        mef.write_bytes(mef_bytes(3, salt="other"))
    lake.put(mefs[1].name, b"damaged")

    assert resend(partner, "--gtc", "1-20", code=3) == [
        ("planned", "lake", "digest"),
        ("not sent", None, None),
    ]
    out = partner.run("resend", "billing", "--gtc", "1-20", *APPLY, code=3).out

    assert "the copy from the spool has another SHA-256; the copy from lake cannot be used" in out
    assert take(local_store) == {mefs[0].name: sent}
    assert "2 MEFs, 1 known as sent" in partner.run("history", "billing").out


def test_without_a_digest_a_copy_must_have_the_reported_count(partner, local_store, lake, mefs):
    partner.lose_state()
    local_store.remove(".mefpub-journal")
    take(lake)
    mefs[1].write_bytes(mef_bytes(4))

    assert resend(partner, "--gtc", "1-20", *APPLY, code=3) == [
        ("sent", "spool", "count"),
        ("not sent", None, None),
    ]


@pytest.fixture
def generated(cli, tmp_path):
    engine, billing = Engine(tmp_path, gtcs_per_file=7), FolderStore(tmp_path / "billing")
    engine.set("generate", max_events=10)
    engine.set("targets", billing=billing.settings(drained=True))
    engine.write(through(1, 25), events=1)
    assert cli("generate", "--flush").code == 0
    return engine, billing


def test_a_generated_mef_is_rebuilt_with_the_same_bytes(partner, generated):
    engine, billing = generated
    partner.run("publish")
    first = take(billing)
    for path in engine.mefs():
        path.unlink()
    engine.set("generate", max_events=3)

    assert resend(partner, "--gtc", "1-25", *APPLY) == [("sent", "event files", "digest")] * 3
    assert take(billing) == first


def test_a_rebuilt_mef_with_other_bytes_needs_the_operators_word(partner, generated):
    engine, billing = generated
    mef = engine.mefs()[0]
    content = gzip.decompress(mef.read_bytes())
    mef.write_bytes(gzip.compress(content))
    partner.run("publish")
    take(billing)
    mef.unlink()

    assert "--accept-rebuilt --apply`" in partner.run("resend", "billing", mef.name, *APPLY, code=3).out
    assert take(billing) == {}
    assert resend(partner, mef.name, *APPLY, "--accept-rebuilt") == [("sent", "event files", "count")]
    assert gzip.decompress(take(billing)[mef.name]) == content


def test_it_is_encrypted_anew_with_its_folder_and_done_file(partner, local_store, spool, public_key):
    settings = {"folders": "dt=%Y-%m-%d", "done_file": "{name}.done", "encrypt_to": [public_key]}
    partner.configure(local_store, **settings)
    name = f"{write_mef(spool, 1, 10).name}.gpg"
    partner.run("publish")
    (local_store.folder / FOLDER / name).unlink()

    assert resend(partner, name, *APPLY) == [("sent", "spool", "digest")]

    digest = hashlib.sha256(local_store.get(f"{FOLDER}/{name}")).hexdigest()
    assert local_store.get(f"{FOLDER}/{name}.done") == f"{digest}  {name}\n".encode()
    first, second = partner.run("history", "billing", "--json").json["deliveries"]
    assert first["sha256"] == second["sha256"]
    assert first["sent_sha256"] != second["sent_sha256"] == digest
    partner.run("verify", "--deep")


def test_a_drop_box_keeps_the_file_that_it_still_has(partner, drop_box, spool):
    box = drop_box()
    partner.configure(
        box, drained=True, control=partner.control.folder, upload="direct", done_file="{name}.done"
    )
    taken, left = write_mef(spool, 1, 10), write_mef(spool, 11, 20)
    partner.run("publish")
    for path in box.folder.glob(f"{taken.name}*"):
        path.unlink()
    inode = (box.folder / left.name).stat().st_ino

    document = partner.run("resend", "billing", "--gtc", "1-20", *APPLY, "--json", code=3).json

    assert [each["file"] for each in document["findings"]] == [left.name]
    assert "the account may not look for files" in document["notes"][0]
    assert (box.folder / taken.name).read_bytes() == taken.read_bytes()
    assert (box.folder / left.name).stat().st_ino == inode
    assert (box.folder / f"{left.name}.done").exists()


def test_both_work_while_the_service_runs(partner, local_store, spool):
    partner.configure(local_store, drained=True)
    first = write_mef(spool, 1, 10).name
    command = [sys.executable, "-m", "mefpub", "run"]
    with subprocess.Popen(command, cwd=partner.folder, stderr=subprocess.DEVNULL) as service:
        try:
            wait_until(lambda: local_store.names("rep_") or local_store.names("cmr_"), "a delivery")
            take(local_store)
            assert resend(partner, first, *APPLY) == [("sent", "spool", "digest")]
            assert len(partner.run("history", "billing", "--json").json["deliveries"]) == 2
            assert list(take(local_store)) == [first]
            second = write_mef(spool, 11, 20).name
            wait_until(lambda: second in local_store.names(), "the next delivery")
        finally:
            service.terminate()
    assert list(take(local_store)) == [second]


def events(low, high):
    body = "".join(f"<MtxEventRecordData><id>{n}</id></MtxEventRecordData>" for n in range(low, high + 1))
    return gzip.compress(f"<events>{body}</events>".encode(), mtime=0)


@pytest.mark.parametrize("source", ["spool", "lake"])
@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_trimmed_mef_goes_out_trimmed_again(partner, local_store, lake, spool, source, has_ledger):
    partner.configure(local_store, drained=True, overlaps="trim", others={"lake": lake.settings()})
    for low, high in ((1, 10), (8, 15)):
        (mef := spool / mef_name(low, high)).write_bytes(events(low, high))
        partner.run("publish")
    trimmed = take(local_store)[mef.name]
    assert gzip.decompress(trimmed).count(b"<id>") == 5
    if source == "lake":
        mef.unlink()
    if not has_ledger:
        partner.lose_state()

    assert resend(partner, mef.name, *APPLY) == [("sent", source, "digest")]

    assert take(local_store) == {mef.name: trimmed}
    deliveries = partner.run("history", "billing", mef.name, "--json").json["deliveries"]
    assert [(e["events"], e["sent_sha256"]) for e in deliveries] == [
        (5, hashlib.sha256(trimmed).hexdigest())
    ] * 2
    partner.run("publish", "--to", "billing")


def test_each_delivery_shows_its_own_receipt(partner, mefs):
    def answer(status):
        (partner.folder / f"{status}.csv").write_text(f"file,status\n{mefs[0].name},{status}\n")
        partner.cli("receipts", f"{status}.csv", "--target", "billing")

    answer("rejected")
    partner.run("resend", "billing", mefs[0].name, *APPLY)
    answer("loaded")

    deliveries = partner.run("history", "billing", "--json").json["deliveries"]
    assert [each["receipt"] for each in deliveries] == ["rejected", "loaded", None]
