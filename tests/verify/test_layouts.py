"""`verify`, `audit`, `trace` and `count --learn` follow folders, done files, encryption and `control`."""

import os

import pytest

import mefpub
from mefpub_local.backend import LocalBackend
from partners import DONE, FOLDER, FOLDERS, backdate
from samples import mef_name, write_mef

FIRST, SECOND, THIRD = mef_name(1, 9), mef_name(10, 19), mef_name(20, 29)
DEEP = ("verify", "--deep", "--workers", "1")


def publish(partner, *ranges):
    for low, high in ranges:
        write_mef(partner.spool, low, high)
    partner.run("publish")


def traced(partner, gtc, *places):
    [mef] = partner.run("trace", gtc, *places, "--json").json["targets"][0]["mefs"]
    return mef["path"], len(mef["meta_files"]), len(mef["reports"])


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-30] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("store", ["local", "openssh", "s3"], indirect=True)
def test_all_settings_together(partner, store, public_key):
    settings = {"folders": FOLDERS, "done_file": DONE, "encrypt_to": [public_key]}
    partner.configure(store, control=partner.control.url, **settings)
    publish(partner, (1, 9), (10, 19))
    assert partner.run("audit", "--json").json["files"] == 2
    result = partner.run("verify", "--deep", "--workers", "2", "--json").json
    assert (result["mefs"], result["reports"], result["encrypted"]) == (2, 1, {"ledger": 2})
    assert traced(partner, 12) == (f"{FOLDER}/{SECOND}.gpg", 1, 1)
    assert "its MEFs are encrypted" in partner.run("count", "--learn", code=3).out
    store.remove(f"{FOLDER}/{FIRST}.gpg")
    store.remove(f"{FOLDER}/{SECOND}.gpg.done")
    assert partner.findings("verify") == [("done-missing", SECOND), ("missing", FIRST)]
    partner.run("recover", "--resend", FIRST)
    partner.run("recover", "--done", SECOND)
    assert partner.findings(*DEEP) == []


def test_only_a_url_finds_the_mefs_of_every_earlier_layout(partner, local_store, public_key):
    partner.configure(local_store)
    publish(partner, (1, 9))
    backdate(local_store)
    partner.configure(local_store, folders=FOLDERS, done_file=DONE)
    publish(partner, (10, 19))
    partner.configure(local_store, folders="%Y/%m", done_file="ok.{name}.sum", encrypt_to=[public_key])
    publish(partner, (20, 29))
    partner.forget_configuration()
    url = local_store.url
    assert partner.run(*DEEP, url).out.splitlines()[1:] == [
        "counted 6 events in 2 MEFs",
        "checked 1 encrypted MEF, whose events cannot be counted: 1 by the done file's SHA-256",
    ]
    paths = [traced(partner, gtc, url)[0] for gtc in (1, 10, 20)]
    assert paths == [FIRST, f"{FOLDER}/{SECOND}", f"2023/04/{THIRD}.gpg"]
    assert partner.run("count", "--learn", url, "--json").json["files"] == 2
    local_store.remove(f"{FOLDER}/{SECOND}.done")
    local_store.remove(f"2023/04/ok.{THIRD}.gpg.sum")
    assert partner.findings("verify", url) == [("done-missing", SECOND), ("done-missing", THIRD)]


def test_a_consumer_may_take_done_files_from_a_drained_target(partner, local_store):
    partner.configure(local_store, done_file=DONE, drained=True)
    publish(partner, (1, 9))
    local_store.remove(f"{FIRST}.done")
    partner.run(*DEEP)
    assert "drained" in partner.run("recover", "--done", FIRST, code=2).err
    assert local_store.names("mef_") == [FIRST]


@pytest.mark.parametrize("size", [3, 3000], ids=["small", "streamed"])
@pytest.mark.parametrize(
    ("way", "if_changed"), [("ledger", "damaged"), ("done_file", "done-mismatch"), ("framing", None)]
)
def test_ciphertext_is_checked_without_the_private_key(
    partner, local_store, public_key, monkeypatch, way, if_changed, size
):
    monkeypatch.setattr("mefpub.verify.recount._SMALL", 1000)
    partner.configure(
        local_store, encrypt_to=[public_key], **{"done_file": DONE} if way == "done_file" else {}
    )
    write_mef(partner.spool, 1, 9, size)
    partner.run("publish")
    if way != "ledger":
        partner.lose_state()
    assert partner.run(*DEEP, "--json").json["encrypted"] == {way: 1}
    path = local_store.folder / f"{FIRST}.gpg"
    change_a_byte(path)
    assert partner.findings(*DEEP) == ([(if_changed, FIRST)] if if_changed else [])
    os.truncate(path, path.stat().st_size - 1)
    assert partner.findings(*DEEP) == [("damaged", FIRST)]


def test_a_large_plain_mef_is_counted_and_compared_in_one_reading(partner, local_store, monkeypatch):
    monkeypatch.setattr("mefpub.verify.recount._SMALL", 10)
    partner.configure(local_store, done_file=DONE)
    publish(partner, (1, 9))
    assert partner.run(*DEEP, "--json").json["events"] == 3
    local_store.put(f"{FIRST}.done", b"")
    assert partner.findings(*DEEP) == [("done-mismatch", FIRST)]


def test_no_done_file_is_written_for_a_changed_mef(partner, local_store, public_key):
    partner.configure(local_store, encrypt_to=[public_key], done_file=DONE)
    publish(partner, (1, 9))
    assert "wrote 0 done files" in partner.run("recover", "--done", FIRST).out
    before = local_store.get(f"{FIRST}.gpg.done")
    change_a_byte(local_store.folder / f"{FIRST}.gpg")
    assert "is not the file that was sent" in partner.run("recover", "--done", FIRST, code=1).err
    assert "not the name of a delivered MEF" in partner.run("recover", "--done", "../x", code=2).err
    assert local_store.get(f"{FIRST}.gpg.done") == before


def test_an_interrupted_run_resumes_with_its_checks_and_finds_damage_again(partner, local_store, public_key):
    partner.configure(local_store, encrypt_to=[public_key])
    publish(partner, (1, 9), (10, 19), (20, 29))
    change_a_byte(local_store.folder / f"{FIRST}.gpg")

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    how = {"deep": True, "checkpoint": partner.folder / "progress", "state": partner.spool / ".mefpub"}
    with mefpub.open_target(local_store.url) as target:
        with pytest.raises(KeyboardInterrupt):
            mefpub.verify_target(target, progress=interrupt, **how)
        result = mefpub.verify_target(target, **how)
    assert (result.resumed, result.encrypted, result.finding_counts) == (1, {"ledger": 3}, {"damaged": 1})


def test_the_url_of_a_control_place_says_where_the_mefs_are(partner, local_store):
    partner.configure(local_store, control=partner.control.url)
    publish(partner, (1, 9), (20, 29))
    partner.forget_configuration()
    url, where = partner.control.url, f"its MEFs are at {local_store.url}"
    assert partner.findings("audit", url) == [("gap", None)]
    assert where in partner.run(*DEEP, url).out
    assert where in partner.run("trace", 5, url).out
    assert where in partner.run("count", "--learn", url, code=3).out
    assert where in partner.run("recover", url, code=2).err
    assert "`control` place" in partner.run("audit", local_store.url, code=3).out


@pytest.mark.parametrize("command", ["audit", "verify", "count --learn"])
def test_a_history_that_was_not_moved_to_the_control_place_is_an_error(partner, local_store, command):
    partner.configure(local_store)
    publish(partner, (1, 9))
    partner.configure(local_store, control=partner.control.url)
    assert "still on the target" in partner.run(*command.split(), code=2).err


def test_a_drop_box_that_shows_nothing_is_neither_lost_nor_verified(partner, drop_box):
    box = drop_box()
    partner.configure(box, control=partner.control.url, upload="direct", done_file=DONE)
    publish(partner, (1, 9))
    assert box.names() == [FIRST, f"{FIRST}.done"]
    assert partner.run("audit", "--json").json["files"] == 1
    assert partner.run(*DEEP).out.splitlines() == [
        "billing: 1 report, 1 meta file, 0 MEFs; 0 findings",
        "not checked: no MEF was looked at, since the account may not list the target",
    ]
    assert "not looked for, since the account may not list" in partner.run("trace", 5).out
    assert "drop box" in partner.run("count", "--learn", code=3).out
    assert "no gaps" in partner.run("recover", "--apply").out


def test_a_drop_box_that_only_lists_says_what_was_not_read(partner, drop_box):
    partner.configure(drop_box("READ"), control=partner.control.url, drained=True, done_file=DONE)
    publish(partner, (1, 9))
    result = partner.run(*DEEP, "--json").json
    assert (result["mefs"], result["recounted"]) == (1, 0)
    assert result["unchecked"] == "the account may not read 1 MEF"
    assert "drop box" in partner.run("count", "--learn", code=3).out


def test_a_direct_upload_that_is_under_way_is_not_damaged(partner, local_store, monkeypatch):
    real, seen = LocalBackend.write_directly, []

    def half_way(backend, uploads):
        local_store.put(FIRST, b"\x1f\x8b")
        with mefpub.open_target(local_store.url) as target:
            seen.extend(mefpub.verify_target(target, deep=deep) for deep in (False, True))
        local_store.remove(FIRST)
        return real(backend, uploads)

    monkeypatch.setattr(LocalBackend, "write_directly", half_way)
    partner.configure(local_store, upload="direct")
    publish(partner, (1, 9))
    assert [(each.in_flight, each.findings) for each in seen] == [(1, ())] * 2
