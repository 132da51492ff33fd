import codecs
import random
import sys
import textwrap
import time

import pytest

from mefpub.errors import ConfigError
from mefpub.pgp.encryptor import Encryptor
from mefpub.pgp.keys import load_keys
from mefpub.spool.folder import list_spool
from samples import write_mef
from servers.gnupg import LONG_AGO

DAY = 86400
PASSPHRASE = "grüne Wiese 7"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "key.asc").write_bytes(data)
        return tmp_path / "key.asc"

    return save


@pytest.fixture
def message(spool, tmp_path):
    """A MEF's message under these keys."""
    write_mef(spool, 1, 3)

    def make(encrypt_to=(), sign_with=None):
        encryptor = Encryptor(load_keys(encrypt_to, sign_with, time.time()), tmp_path / "messages")
        [result] = encryptor.results(list(list_spool(spool)))
        encryptor.close()
        return result.path.read_bytes()

    return make


def error_of(encrypt_to=None, sign_with=None):
    with pytest.raises(ConfigError) as caught:
        load_keys([encrypt_to] if encrypt_to else [], sign_with, time.time())
    text = str(caught.value)
    assert text.startswith(f"{encrypt_to or sign_with}: ") and "\n" not in text
    return text


SAVED_AS = {
    "crlf": lambda key: key.replace(b"\n", b"\r\n"),
    "bom": lambda key: codecs.BOM_UTF8 + key,
    "powershell": lambda key: key.decode().replace("\n", "\r\n").encode("utf-16"),
    "in-a-mail": lambda key: "Grüße, our key:\n\n".encode("cp1252") + key + b"\n-- \nBilling\n",
    "indented": lambda key: textwrap.indent(key.decode(), "    ").encode(),
    "quoted": lambda key: textwrap.indent(key.decode(), "> ", lambda _: True).encode(),
    "trailing-spaces": lambda key: key.replace(b"\n", b"  \n"),
    "no-empty-line": lambda key: key.replace(b"\n\n", b"\n"),
    "comment": lambda key: key.replace(b"-----\n", "-----\nComment: Zoë\n".encode(), 1),
    "twice-without-line-end": lambda key: key.strip() * 2,
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_a_key_is_read_as_people_save_it(pairs, saved, change):
    pair, now = pairs["curve"], time.time()
    expected = load_keys([pair.public], pair.private, now)

    [recipient] = load_keys([saved(change(pair.public.read_bytes()))], None, now).recipients
    signer = load_keys([], saved(change(pair.private.read_bytes())), now).signer

    assert (recipient.packets, signer.packets) == (expected.recipients[0].packets, expected.signer.packets)


@pytest.mark.parametrize("name", ["curve", "rsa"])
def test_binary_keys(gpg, pairs, saved, message, name):
    key = pairs[name].fingerprint

    assert gpg.decrypt(message([saved(gpg.run("--export", key).stdout)]))[0]
    assert gpg.decrypt(message([], saved(gpg.run("--export-secret-keys", key).stdout)))[1] == key


def test_every_key_in_a_file_is_a_recipient(gpg, pairs, saved, message):
    both = pairs["curve"], pairs["rsa"]
    expected = gpg.recipients(message([pair.public for pair in both]))

    assert len(expected) == 2
    assert gpg.recipients(message([saved(gpg.public(*(pair.fingerprint for pair in both)))])) == expected
    assert gpg.recipients(message([saved(b"".join(pair.public.read_bytes() for pair in both))])) == expected


def test_a_primary_key_may_encrypt_and_a_nist_curve_works(gpg, saved, message):
    for key in gpg.new_key("alone", "rsa2048", "sign,encr"), gpg.new_pair("nist", "nistp256"):
        assert gpg.decrypt(message([saved(gpg.public(key))]))[0]


def test_the_wrong_kind_of_key(gpg, pairs, saved):
    curve, rsa = pairs["curve"], pairs["rsa"]

    assert "contains a private key" in error_of(curve.private)
    assert "contains no private key" in error_of(sign_with=curve.public)
    assert "2 private keys" in error_of(sign_with=saved(gpg.private(curve.fingerprint, rsa.fingerprint)))
    assert "no subkey for encryption" in error_of(saved(gpg.public(gpg.new_key("signs only"))))
    certifies = gpg.new_key("certifies only", usage="cert")
    assert "no private subkey that can sign" in error_of(sign_with=saved(gpg.private(certifies)))


def test_files_that_are_no_key(pairs, saved, tmp_path):
    key = pairs["rsa"].public.read_bytes()

    assert "No such file" in error_of(tmp_path / "absent")
    assert "Is a directory" in error_of(tmp_path)
    for data in b"", b"ssh-ed25519 AAAAC3Nza me@host\n", b"\x1f\x8b\x08\x00":
        assert "contains no OpenPGP key" in error_of(saved(data))
    assert "truncated" in error_of(saved(key[:500]))
    assert "damaged" in error_of(saved(key[:500] + key[-200:]))
    assert "larger than 4 MiB" in error_of(saved(key + b"\n" * 2**22))


def test_a_damaged_key_is_an_error_or_still_the_same_key(gpg, pairs, saved):
    pair, chance, now = pairs["curve"], random.Random(0), time.time()
    whole = load_keys([pair.public], pair.private, now)
    loads = {
        "--export": (lambda path: load_keys([path], None, now).recipients[0], whole.recipients[0]),
        "--export-secret-keys": (lambda path: load_keys([], path, now).signer, whole.signer),
    }
    for export, (load, expected) in loads.items():
        key, errors = gpg.run(export, pair.fingerprint).stdout, 0
        for at in range(len(key)):
            for data in key[:at], key[:at] + bytes([key[at] ^ 1 << chance.randrange(8)]) + key[at + 1 :]:
                try:
                    assert load(saved(data)).used_ids == expected.used_ids
                except ConfigError:
                    errors += 1
        assert errors > len(key) // 2


def test_an_expired_key(gpg, saved):
    key = gpg.new_pair("Billing", expires=LONG_AGO + DAY)
    expected = f"key {key[-16:]} ('Billing') expired on 2020-09-14 12:26 UTC; "

    assert expected in error_of(saved(gpg.public(key)))
    assert expected in error_of(sign_with=saved(gpg.private(key)))


def test_an_expired_subkey_is_never_used(gpg, saved, message):
    key = gpg.new_key("rotates", usage="cert")
    encrypts = gpg.add_subkey(key, expires=LONG_AGO + DAY)
    signs = gpg.add_subkey(key, "ed25519", "sign", expires=LONG_AGO + DAY)

    assert f"subkey {encrypts[-16:]} of key {key[-16:]} ('rotates') expired" in error_of(
        saved(gpg.public(key))
    )
    assert f"subkey {signs[-16:]} of " in error_of(sign_with=saved(gpg.private(key)))

    encrypts, signs = gpg.add_subkey(key, at=LONG_AGO + 9), gpg.add_subkey(key, "ed25519", "sign")
    assert gpg.recipients(message([saved(gpg.public(key))])) == {encrypts[-16:]}
    assert gpg.decrypt(message([], saved(gpg.private(key))))[1] == signs


def test_an_expired_subkey_does_not_stand_in_for_a_weak_one(gpg, saved):
    key = gpg.new_key("weak")
    gpg.add_subkey(key, expires=LONG_AGO + DAY)
    gpg.add_subkey(key, "rsa1024", at=LONG_AGO + 9)

    assert "algorithm is weak" in error_of(saved(gpg.public(key)))


def test_an_extended_key_may_be_appended_to_its_old_copy(gpg, saved):
    key = gpg.new_pair("extended", expires=LONG_AGO + DAY)
    old = gpg.public(key)
    gpg.run("--quick-set-expire", key, "never", at=LONG_AGO + 60)
    assert "subkey" in error_of(saved(old + gpg.public(key)))

    gpg.run("--quick-set-expire", key, "never", "*", at=LONG_AGO + 60)
    [recipient] = load_keys([saved(old + gpg.public(key))], None, time.time()).recipients
    assert recipient.expires == float("inf")


def test_a_revoked_key(gpg, pairs, saved):
    key = gpg.new_pair("lost")
    expected = f"key {key[-16:]} ('lost') is revoked"

    assert expected in error_of(
        saved(gpg.public(key) + pairs["rsa"].public.read_bytes() + gpg.revocation(key))
    )
    gpg.run("--import", input=gpg.revocation(key))
    assert expected in error_of(saved(gpg.public(key)))
    assert expected in error_of(sign_with=saved(gpg.private(key)))


def test_a_revoked_subkey_is_never_used(gpg, saved, message):
    key = gpg.new_key("leaked")
    revoked = gpg.add_subkey(key, at=LONG_AGO + 9)
    gpg.revoke_subkey(key, revoked)
    gpg.revoke_subkey(key, gpg.add_subkey(key, "ed25519", "sign", at=LONG_AGO + 9))

    assert f"subkey {revoked[-16:]} of key {key[-16:]} ('leaked') is revoked" in error_of(
        saved(gpg.public(key))
    )
    assert gpg.decrypt(message([], saved(gpg.private(key))))[1] == key
    valid = gpg.add_subkey(key)
    assert gpg.recipients(message([saved(gpg.public(key))])) == {valid[-16:]}


def test_a_key_from_the_future(gpg, saved):
    tomorrow = time.time() + DAY
    early = gpg.new_key("early subkey")
    gpg.add_subkey(early, at=tomorrow)

    for key in early, gpg.new_pair("early", at=tomorrow):
        assert "is not valid before" in error_of(saved(gpg.run("--export", key, at=tomorrow).stdout))


def test_a_key_with_sha1_self_signatures(gpg, saved):
    key = gpg.new_key("old", "rsa2048", "sign,encr", options=("--cert-digest-algo", "SHA1"))

    assert "SHA-1" in error_of(saved(gpg.public(key)))
    assert "SHA-1" in error_of(sign_with=saved(gpg.private(key)))


def test_the_warning_is_for_the_subkey_that_lasts_longest(gpg, saved, tmp_path):
    now = time.time()
    key = gpg.new_key("soon", expires=now + 100 * DAY)
    gpg.add_subkey(key, expires=now + 5 * DAY)
    last = gpg.add_subkey(key, expires=now + 20 * DAY)
    (tmp_path / "private").write_bytes(gpg.private(key))
    keys = load_keys([saved(gpg.public(key))], tmp_path / "private", now)

    assert keys.expiring(now, 19 * DAY) == []
    [warning] = keys.expiring(now, 30 * DAY)
    assert f"subkey {last[-16:]} of key {key[-16:]} ('soon') expires on " in warning
    assert keys.expiring(now, 101 * DAY)[1].startswith(f"{tmp_path / 'private'}: key {key[-16:]} ")


def test_a_subkey_signs_while_the_primary_key_is_offline(gpg, saved, message):
    key = gpg.new_key("offline")
    assert "no private subkey that can sign" in error_of(
        sign_with=saved(gpg.run("--export-secret-subkeys", gpg.add_subkey(key)).stdout)
    )

    subkey = gpg.add_subkey(key, "ed25519", "sign")
    assert gpg.decrypt(message([], saved(gpg.run("--export-secret-subkeys", key).stdout)))[1] == subkey


def test_the_passphrase(gpg, pairs, saved, message, monkeypatch):
    key = gpg.new_key("protected", passphrase=PASSPHRASE)
    path = saved(gpg.private(key, passphrase=PASSPHRASE))
    assert "put it in the environment variable MEFPUB_PASSPHRASE" in error_of(sign_with=path)

    for right in PASSPHRASE, PASSPHRASE + "\n":
        monkeypatch.setenv("MEFPUB_PASSPHRASE", right)
        assert gpg.decrypt(message([], path))[1] == key
    assert gpg.decrypt(message([], pairs["rsa"].private))[1] == pairs["rsa"].fingerprint

    for wrong in "Wiese 8", "Wiese \udcff":
        monkeypatch.setenv("MEFPUB_PASSPHRASE", wrong)
        text = error_of(sign_with=path)
        assert "does not unlock" in text and "Wiese" not in text


def test_a_private_key_is_not_in_its_repr(pairs):
    keys = load_keys([], pairs["rsa"].private, time.time())

    assert "\\x" not in repr(keys) and pairs["rsa"].fingerprint[-16:] in repr(keys)


def test_without_the_extra(pairs, monkeypatch):
    monkeypatch.setitem(sys.modules, "pysequoia", None)

    with pytest.raises(ConfigError, match=r"pip install 'mefpub\[pgp\]'"):
        load_keys([pairs["rsa"].public], None, time.time())
