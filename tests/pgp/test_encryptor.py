import hashlib
import os
import random
import stat
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from mefpub.pgp.encryptor import Encryptor
from mefpub.pgp.keys import load_keys
from mefpub.spool.folder import list_spool
from samples import mef_name, write_mef
from servers import require_program, wait_until
from servers.daemon import family_of

MIB = 1024 * 1024


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state" / "messages"


@pytest.fixture
def encryptor(pairs, folder):
    with ExitStack() as stack:

        def make(to=("curve",), signer=None, keys=None):
            public = [pairs[name].public for name in to]
            made = Encryptor(keys or load_keys(public, signer and pairs[signer].private, time.time()), folder)
            stack.callback(made.close)
            return made

        yield make


def listed(spool):
    return sorted(list_spool(spool), key=lambda file: file.name)


def some_mefs(spool, count):
    for number in range(1, count + 1):
        write_mef(spool, number, number)
    return listed(spool)


def mef_of_size(spool, size):
    with (spool / mef_name(1, 1)).open("wb") as file:
        file.truncate(size)
    return listed(spool)


@pytest.mark.parametrize(
    ("to", "signer"),
    [(["curve"], None), (["rsa"], "sender"), (["curve", "rsa"], "rsa"), ([], "sender"), ([], "rsa")],
)
@pytest.mark.parametrize("size", [100, 2 * MIB])
def test_gnupg_reads_and_verifies_the_message(gpg, pairs, spool, folder, encryptor, to, signer, size):
    [file] = mef_of_size(spool, size)

    [result] = encryptor(to, signer).results([file])

    data = result.path.read_bytes()
    assert (result.size, result.digest) == (len(data), hashlib.sha256(data).digest())
    assert gpg.decrypt(data) == (file.path.read_bytes(), signer and pairs[signer].fingerprint)
    assert len(gpg.recipients(data)) == len(to)
    assert b"compressed" not in gpg.run("--list-packets", input=data).stdout
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_much_work_goes_to_other_processes_which_know_the_passphrase(
    gpg, pairs, spool, encryptor, tmp_path, monkeypatch
):
    key = gpg.new_key("protected sender", passphrase="open up")
    (tmp_path / "key").write_bytes(gpg.private(key, passphrase="open up"))
    monkeypatch.setenv("MEFPUB_PASSPHRASE", "open up")
    (spool / mef_name(0, 0)).write_bytes(random.Random(0).randbytes(9 * MIB))
    files = some_mefs(spool, 100)
    before = set(family_of(os.getpid()))

    results = encryptor(keys=load_keys([pairs["curve"].public], tmp_path / "key", time.time())).results(files)

    assert set(family_of(os.getpid())) - before
    for at in 0, 1, 50, 100:
        assert gpg.decrypt(results[at].path.read_bytes()) == (files[at].path.read_bytes(), key)


def test_a_later_process_gets_the_same_bytes(spool, folder, encryptor):
    files = some_mefs(spool, 3)
    first = encryptor()
    results = first.results(files)

    assert first.results(files) == results
    assert encryptor().results(files) == results
    assert len(os.listdir(folder)) == 3


def test_another_file_or_other_keys_give_a_new_message_in_place_of_the_old(gpg, spool, folder, encryptor):
    files = some_mefs(spool, 1)
    results = encryptor().results(files)
    results += encryptor(["rsa"]).results(files)
    last = encryptor(["rsa"], "sender")
    results += last.results(files)
    last.start(files)
    path = write_mef(spool, 1, 1, events=9)
    results += last.results(listed(spool))

    assert len({result.digest for result in results}) == 4
    assert list(folder.iterdir()) == [results[-1].path]
    assert gpg.decrypt(results[-1].path.read_bytes())[0] == path.read_bytes()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-50] + bytes(50), None]
)
def test_what_a_power_cut_left_is_not_reused(gpg, spool, folder, encryptor, damage):
    [file] = some_mefs(spool, 1)
    [old] = encryptor().results([file])
    if damage:
        old.path.write_bytes(damage(old.path.read_bytes()))
    else:
        old.path.rename(old.path.with_suffix(".draft1"))

    [new] = encryptor().results([file])

    assert gpg.decrypt(new.path.read_bytes())[0] == file.path.read_bytes()
    assert list(folder.iterdir()) == [new.path]


def test_one_files_failure_leaves_the_others(spool, folder, encryptor):
    files = some_mefs(spool, 3)
    files[0].path.unlink()
    write_mef(spool, 2, 2, events=9)

    gone, changed, good = encryptor().results(files)

    assert gone == changed == "it was changed or removed meanwhile"
    assert list(folder.iterdir()) == [good.path]


@pytest.mark.parametrize("size", [100, 2 * MIB])
def test_a_file_that_may_not_be_read(pairs, spool, folder, size):
    [file] = mef_of_size(spool, size)
    file.path.chmod(0)
    # Without its capabilities, root too is bound by the mode.
    plain = [require_program("setpriv", "util-linux"), "--bounding-set=-all"] if os.geteuid() == 0 else []

    result, _ = encrypt_in_a_process(pairs, spool, folder, plain)

    assert result == "cannot read it: Permission denied"
    assert os.listdir(folder) == []


def test_a_file_that_changes_during_its_encryption(spool, folder, encryptor, monkeypatch):
    from mefpub.pgp import messages

    def encrypt_and_append(source, *arguments, **named):
        real(source, *arguments, **named)
        with open(source, "ab") as file:
            file.write(b"more")

    real = messages.encrypt_file
    monkeypatch.setattr(messages, "encrypt_file", encrypt_and_append)

    assert encryptor().results(mef_of_size(spool, 2 * MIB)) == ["it was changed or removed meanwhile"]
    assert os.listdir(folder) == []


def test_a_key_that_expired_after_it_was_loaded(gpg, spool, folder, encryptor, tmp_path):
    key = gpg.new_pair("brief", expires=time.time() - 60)
    (tmp_path / "key").write_bytes(gpg.public(key))
    keys = load_keys([tmp_path / "key"], None, time.time() - 3600)

    [result] = encryptor(keys=keys).results(some_mefs(spool, 1))

    assert "expired on" in result
    assert os.listdir(folder) == []


@pytest.mark.parametrize("size", [MIB // 2, 2 * MIB])
def test_a_full_disk(pairs, spool, small_disk, size):
    disk = small_disk("256k")
    (spool / mef_name(0, 0)).write_bytes(bytes(size))
    encryptor = Encryptor(load_keys([pairs["curve"].public], None, time.time()), disk.view / "messages")

    [large], [small] = (encryptor.results([file]) for file in some_mefs(spool, 1))
    encryptor.close()

    assert large == f"cannot write to {disk.view}/messages: No space left on device"
    assert list((disk.view / "messages").iterdir()) == [small.path]


def test_removing(spool, folder, encryptor):
    files = some_mefs(spool, 5)
    encryptor().remove_all_but(())
    assert not folder.exists()
    kept = encryptor().results(files[:3])[1]

    later = encryptor()
    later.start(files[3:])
    later.remove([files[0].name, files[3].name, "unknown"])
    assert len(os.listdir(folder)) == 3
    later.remove_all_but({files[1].name})
    assert list(folder.iterdir()) == [kept.path]


def test_closing_stops_at_once_and_leaves_no_draft(spool, folder, encryptor):
    busy = encryptor()
    busy.start(mef_of_size(spool, 4096 * MIB))
    wait_until(lambda: folder.exists() and os.listdir(folder), "the draft")

    busy.close()

    assert os.listdir(folder) == []


_SCRIPT = """
import resource, sys, time
from pathlib import Path
from mefpub.pgp.encryptor import Encryptor
from mefpub.pgp.keys import load_keys
from mefpub.spool.folder import list_spool

public, private, spool, folder = map(Path, sys.argv[1:])
encryptor = Encryptor(load_keys([public], private, time.time()), folder)
[result] = encryptor.results(list(list_spool(spool)))
encryptor.close()
own = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(getattr(result, "size", result))
print(max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024)
"""


def encrypt_in_a_process(pairs, spool, folder, wrapper=()):
    """The size of the spool's one file's message, or why it has none, and the largest process's memory."""
    arguments = pairs["curve"].public, pairs["sender"].private, spool, folder
    output = subprocess.check_output([*wrapper, sys.executable, "-c", _SCRIPT, *arguments], text=True)
    return output.splitlines()


def test_a_large_file_is_not_read_into_memory(pairs, spool, folder):
    mef_of_size(spool, 128 * MIB)

    size, peak = map(int, encrypt_in_a_process(pairs, spool, folder))

    assert size > 128 * MIB and peak < 100 * MIB
