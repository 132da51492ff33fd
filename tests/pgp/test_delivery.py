"""`mefpub publish` to a consumer that decrypts with GnuPG."""

import hashlib
import os
import subprocess
import sys
import time

import pytest

from samples import line, mef_name, write_config, write_mef
from servers import wait_until
from servers.gnupg import LONG_AGO
from servers.object_targets import reported
from servers.s3_front import refuse

ON_EACH_STORE = pytest.mark.parametrize("store", ["local", "openssh", "s3"], indirect=True)
ON_DISK = pytest.mark.parametrize("store", ["local"], indirect=True)


@pytest.fixture
def configure(tmp_path, spool, pairs):
    def write(store, **settings):
        settings = {"encrypt_to": [pairs["curve"].public], **settings}
        config = {
            "timezone": "UTC",
            "state": tmp_path / "state",
            "spool": {"path": spool},
            "targets": {"billing": store.settings(**settings)},
        }
        write_config(tmp_path / "mefpub.toml", config)

    return write


def waiting(tmp_path):
    """The ciphertext in the state directory."""
    return sorted((tmp_path / "state").rglob("mef_*"))


def succeeds(cli, *arguments):
    outcome = cli(*arguments, "--json")
    assert outcome.code == 0, outcome.out + outcome.err
    return outcome.json


@ON_EACH_STORE
@pytest.mark.parametrize("drained", [False, True])
def test_the_consumer_decrypts_and_verifies_each_mef_once(
    cli, configure, gpg, pairs, spool, store, tmp_path, drained
):
    recipients = [pairs["curve"].public, pairs["rsa"].public]
    configure(store, encrypt_to=recipients, sign_with=pairs["sender"].private, drained=drained, batch_size=2)
    files = [write_mef(spool, n, n) for n in (1, 2, 3)]

    assert succeeds(cli, "publish")["events"] == 9

    assert store.names("mef_") == [f"{file.name}.gpg" for file in files]
    messages = [store.get(name) for name in store.names("mef_")]
    for file, message in zip(files, messages, strict=True):
        assert gpg.decrypt(message) == (file.read_bytes(), pairs["sender"].fingerprint)
    assert len(gpg.recipients(messages[0])) == 2
    assert reported(store) == line(1, 1) + line(2, 2) + line(3, 3)
    assert waiting(tmp_path) == []

    for name in store.names("mef_") if drained else ():
        store.remove(name)
    assert succeeds(cli, "publish")["published"] == 0
    assert [store.get(name) for name in store.names("mef_")] == ([] if drained else messages)


@ON_EACH_STORE
@pytest.mark.parametrize("drained", [False, True])
def test_the_done_file_in_a_dated_folder_has_the_ciphertexts_digest(
    cli, configure, gpg, spool, store, drained
):
    configure(store, folders="dt=%Y-%m-%d", done_file="{name}.done", drained=drained)
    file = write_mef(spool, 1, 1)

    succeeds(cli, "publish")

    message = store.get(f"dt=2023-04-15/{file.name}.gpg")
    done = store.get(f"dt=2023-04-15/{file.name}.gpg.done")
    assert done.decode() == f"{hashlib.sha256(message).hexdigest()}  {file.name}.gpg\n"
    assert gpg.decrypt(message)[0] == file.read_bytes()


@ON_DISK
def test_signing_alone(cli, configure, gpg, pairs, spool, store):
    configure(store, encrypt_to=[], sign_with=pairs["rsa"].private)
    file = write_mef(spool, 1, 1)

    succeeds(cli, "publish")

    assert gpg.decrypt(store.get(f"{file.name}.gpg")) == (file.read_bytes(), pairs["rsa"].fingerprint)
    assert succeeds(cli, "verify", "--deep")["findings"] == []


@ON_DISK
def test_key_files_are_found_beside_the_configuration(
    cli, configure, pairs, spool, store, tmp_path, monkeypatch
):
    (tmp_path / "billing.asc").write_bytes(pairs["rsa"].public.read_bytes())
    (tmp_path / "ours.asc").write_bytes(pairs["sender"].private.read_bytes())
    configure(store, encrypt_to=["billing.asc"], sign_with="ours.asc")
    write_mef(spool, 1, 1)
    monkeypatch.chdir(spool)

    assert succeeds(cli, "publish", "-c", tmp_path / "mefpub.toml")["published"] == 1


@pytest.mark.parametrize("drained", [False, True])
def test_a_retry_sends_the_same_bytes_and_no_request_has_plaintext(
    cli, configure, spool, s3_store, s3_front, tmp_path, drained
):
    configure(s3_store, drained=drained)
    file = write_mef(spool, 1, 1)
    s3_front.on("put part", refuse(403, "AccessDenied"), name="mef_", times=None)
    assert cli("publish").code == 1
    assert len(waiting(tmp_path)) == 1

    s3_front.rules.clear()
    succeeds(cli, "publish")

    bodies = [request.body for request in s3_front.seen("put part", "mef_")]
    assert len(bodies) > 1 and set(bodies) == {s3_store.get(f"{file.name}.gpg")}
    assert not any(file.read_bytes()[10:] in request.body for request in s3_front.requests)
    assert waiting(tmp_path) == []


@pytest.mark.parametrize("drained", [False, True])
def test_a_killed_publisher_has_staged_only_the_ciphertext_that_is_later_delivered(
    cli, configure, spool, sftp_store, tmp_path, drained
):
    configure(sftp_store, drained=drained)
    file = write_mef(spool, 1, 1)
    rename = "posix-rename" if drained else "rename"
    sftp_store.server.fail(rename, "stall", path="lst_")
    with subprocess.Popen([sys.executable, "-m", "mefpub", "publish"], cwd=tmp_path) as process:
        history = sftp_store.server.history
        wait_until(lambda: any(r == rename and "lst_" in path for r, path in history), "the meta file")
        process.kill()
    staged = [sftp_store.get(name) for name in sftp_store.all_names()]

    succeeds(cli, "publish")

    assert sftp_store.get(f"{file.name}.gpg") in staged
    assert not any(file.read_bytes()[10:] in data for data in staged)
    assert waiting(tmp_path) == []


@ON_DISK
def test_no_ciphertext_is_kept_of_mefs_that_are_not_sent(cli, configure, spool, store, tmp_path):
    configure(store)
    write_mef(spool, 1, 1)
    succeeds(cli, "publish")
    write_mef(spool, 1, 1, events=5)
    (spool / mef_name(2, 2)).write_bytes(b"no gzip")
    write_mef(spool, 3, 3)

    assert cli("publish").code == 3

    assert store.names("mef_") == [f"{mef_name(n, n)}.gpg" for n in (1, 3)]
    assert waiting(tmp_path) == []


@ON_DISK
def test_a_lost_ledger_sends_nothing_again(cli, configure, spool, store, tmp_path):
    configure(store)
    file = write_mef(spool, 1, 1)
    succeeds(cli, "publish")
    message = store.get(f"{file.name}.gpg")
    (tmp_path / "state").rename(tmp_path / "lost")
    write_mef(spool, 2, 2)

    assert succeeds(cli, "publish")["published"] == 1

    assert store.get(f"{file.name}.gpg") == message
    assert reported(store) == line(1, 1) + line(2, 2)


@ON_DISK
def test_turning_encryption_on_and_changing_the_key_send_nothing_again(
    cli, configure, gpg, pairs, spool, store
):
    for number, recipients in enumerate(([], [pairs["curve"].public], [pairs["rsa"].public]), 1):
        configure(store, encrypt_to=recipients)
        write_mef(spool, number, number)
        assert succeeds(cli, "publish")["published"] == 1

    names = store.names("mef_")
    assert names == [mef_name(1, 1), f"{mef_name(2, 2)}.gpg", f"{mef_name(3, 3)}.gpg"]
    assert gpg.recipients(store.get(names[1])) != gpg.recipients(store.get(names[2]))
    assert succeeds(cli, "verify", "--deep")["findings"] == []


@ON_DISK
@pytest.mark.parametrize("fault", ["expired", "revoked", "No such file", "MEFPUB_PASSPHRASE", "mefpub[pgp]"])
def test_a_bad_key_stops_everything_before_anything_is_sent(
    cli, configure, gpg, pairs, spool, store, tmp_path, monkeypatch, fault
):
    path = tmp_path / "key.asc"
    configure(store, encrypt_to=[pairs["curve"].public, path])
    if fault == "expired":
        path.write_bytes(gpg.public(gpg.new_pair("ended", expires=LONG_AGO + 60)))
    elif fault == "revoked":
        key = gpg.new_pair("withdrawn")
        path.write_bytes(gpg.public(key) + gpg.revocation(key))
    elif fault == "MEFPUB_PASSPHRASE":
        path.write_bytes(gpg.private(gpg.new_key("locked", passphrase="right"), passphrase="right"))
        monkeypatch.setenv("MEFPUB_PASSPHRASE", "a wrong guess")
        configure(store, sign_with=path)
    elif fault == "mefpub[pgp]":
        monkeypatch.setitem(sys.modules, "pysequoia", None)
    write_mef(spool, 1, 1)

    for arguments in ("publish",), ("publish", "--dry-run"):
        outcome = cli(*arguments)
        assert outcome.code == 2
        assert (
            "billing: " in outcome.err and fault in outcome.err and "guess" not in outcome.out + outcome.err
        )
    assert store.all_names() == []


@ON_DISK
def test_the_passphrase_is_in_no_output_and_no_file(cli, configure, gpg, spool, store, tmp_path, monkeypatch):
    passphrase = os.urandom(8).hex()
    key = gpg.new_key("with a passphrase", passphrase=passphrase)
    (tmp_path / "key.asc").write_bytes(gpg.private(key, passphrase=passphrase))
    monkeypatch.setenv("MEFPUB_PASSPHRASE", passphrase)
    configure(store, sign_with=tmp_path / "key.asc")
    file = write_mef(spool, 1, 1)

    outcome = cli("publish", "-vv")

    assert outcome.code == 0 and passphrase not in outcome.out + outcome.err
    assert gpg.decrypt(store.get(f"{file.name}.gpg"))[1] == key
    assert not any(passphrase.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@ON_DISK
def test_a_mef_that_cannot_be_encrypted_is_not_sent(cli, configure, spool, store, tmp_path):
    configure(store)
    write_mef(spool, 1, 1)
    succeeds(cli, "publish")
    [folder] = (tmp_path / "state").rglob("*.encrypted")
    folder.rmdir()
    folder.touch()
    write_mef(spool, 2, 2)

    outcome = cli("publish")
    assert outcome.code == 1 and str(folder) in outcome.out + outcome.err
    assert len(store.names("mef_")) == 1

    folder.unlink()
    assert succeeds(cli, "publish")["published"] == 1


@ON_EACH_STORE
@pytest.mark.parametrize("end", [b"", b"\0" * 8], ids=["truncated", "changed"])
def test_verify_deep_finds_a_damaged_message_without_a_private_key(cli, configure, spool, store, end):
    configure(store)
    write_mef(spool, 1, 1)
    name = f"{write_mef(spool, 2, 2).name}.gpg"
    succeeds(cli, "publish")
    assert succeeds(cli, "verify", "--deep")["findings"] == []

    store.put(name, store.get(name)[:-8] + end)

    outcome = cli("verify", "--deep", "--json")
    assert outcome.code == 3
    [finding] = outcome.json["findings"]
    assert mef_name(2, 2) in finding["file"]


@ON_DISK
def test_check_warns_30_days_before_a_key_expires(cli, configure, gpg, store, tmp_path):
    configure(store, encrypt_to=[tmp_path / "key.asc"])
    for days, warns in (31, False), (29, True):
        (tmp_path / "key.asc").write_bytes(
            gpg.public(gpg.new_pair("ends", expires=time.time() + days * 86400))
        )
        outcome = cli("check")
        assert ("('ends') expires on" in outcome.out + outcome.err) == warns
