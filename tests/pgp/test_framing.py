import io
import random
import subprocess
import sys
import time

import pytest

from mefpub.errors import DamagedFileError
from mefpub.pgp.encryptor import Encryptor
from mefpub.pgp.framing import require_whole_message
from mefpub.pgp.keys import load_keys
from mefpub.spool.folder import list_spool
from samples import mef_bytes, mef_name


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(min(size, 100))


@pytest.fixture(params=["encrypted", "signed", "gnupg"])
def message(request, gpg, pairs, spool, tmp_path):
    def make(content):
        if request.param == "gnupg":
            return gpg.run("--encrypt", "--recipient", pairs["rsa"].fingerprint, input=content).stdout
        (spool / mef_name(1, 1)).write_bytes(content)
        recipients = [pairs["curve"].public, pairs["rsa"].public] if request.param == "encrypted" else []
        encryptor = Encryptor(load_keys(recipients, pairs["sender"].private, time.time()), tmp_path / "out")
        [result] = encryptor.results(list(list_spool(spool)))
        encryptor.close()
        return result.path.read_bytes()

    return make


@pytest.mark.parametrize("size", [10, 9000])
def test_a_message_cut_at_any_byte_is_truncated(message, size):
    data = message(random.Random(0).randbytes(size))

    require_whole_message(Trickle(data))
    for end in range(1, len(data)):
        with pytest.raises(DamagedFileError, match="truncated"):
            require_whole_message(io.BytesIO(data[:end]))
    with pytest.raises(DamagedFileError, match="other data follows"):
        require_whole_message(io.BytesIO(data + data))


def test_a_message_of_many_parts(message):
    data = message(random.Random(0).randbytes(5_000_000))

    require_whole_message(io.BytesIO(data))
    for end in (*range(1, len(data), 499_999), len(data) - 1):
        with pytest.raises(DamagedFileError, match="truncated"):
            require_whole_message(io.BytesIO(data[:end]))


def test_other_files(gpg, pairs):
    key = gpg.run("--export", pairs["rsa"].fingerprint).stdout
    unsigned = gpg.run("--store", "-z", 0, input=b"content").stdout

    for data in (
        mef_bytes(3),
        bytes(100),
        key,
        unsigned,
        b"-----BEGIN PGP MESSAGE-----\n",
        b"\xc1\x00" * 99999,
    ):
        with pytest.raises(DamagedFileError, match="is not a binary OpenPGP message"):
            require_whole_message(io.BytesIO(data))
    with pytest.raises(DamagedFileError, match="is empty"):
        require_whole_message(io.BytesIO())


def test_the_modules_that_others_import_need_no_extra():
    script = "import sys; sys.modules['pysequoia'] = None; import mefpub.pgp.framing, mefpub.pgp.encryptor"

    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
