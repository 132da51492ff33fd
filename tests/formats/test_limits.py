"""Past a limit the error is clear, in a process that may not use much memory."""

import gzip
import subprocess
import sys

import pytest

from mefpub.errors import DamagedFileError
from mefpub.events import gunzip
from mefpub.events.counter import count_events
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.lines import read_columns

MIB = 1024 * 1024
CMDC = b"<1,1,0,1,1,1>["
ENTITY = b'<!DOCTYPE r [<!ENTITY e "x">]>'
LAUGHS = b"".join(b'<!ENTITY e%d "%b">' % (n + 1, b"&e%d;" % n * 10) for n in range(12))
COMMAND = "from mefpub.cli.main import main; main()"


def capped(code, *arguments, mebibytes=200):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({mebibytes * MIB},) * 2)"
    command = [sys.executable, "-c", f"{limit}\n{code}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done


def endless(head, filler, mebibytes=256):
    return gzip.compress(head) + gzip.compress(filler * (MIB // len(filler))) * mebibytes


def test_the_cap_bites():
    assert "refused" in capped(f"try: bytearray({256 * MIB})\nexcept MemoryError: print('refused')").stdout


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: endless(b"<r>", b"x", 2048), "500 times its size"),
        (lambda: endless(b'<r a="', b"x"), "longer than the limit of 8,388,608"),
        (lambda: endless(b"<!DOCTYPE r [", b" "), "longer than the limit of 8,388,608"),
        (lambda: endless(ENTITY + b'<r a="', b"x"), "longer than the limit of 8,388,608"),
        (lambda: endless(ENTITY, b"<a>"), "nests deeper"),
        (lambda: gzip.compress(b'<!DOCTYPE r [<!ENTITY e0 "x">%b]><r>&e12;</r>' % LAUGHS), "amplification"),
        (lambda: endless(CMDC, CMDC), "nests deeper"),
        (lambda: endless(CMDC + b"(268435456:", b"x"), "string is longer than the limit"),
        (lambda: b"\x1f\x8b\x08\x08" + bytes(6) + b"name" * MIB, "gzip header is longer"),
    ],
    ids=["bomb", "tag", "doctype", "parsed tag", "xml depth", "entities", "cmdc depth", "string", "header"],
)
def test_a_mef_past_a_limit(tmp_path, make, cause):
    (tmp_path / "mef.gz").write_bytes(make())
    done = capped(COMMAND, "count", tmp_path / "mef.gz")
    assert done.returncode == 3
    assert "mef.gz" in done.stderr
    assert cause in done.stderr


def test_content_larger_than_the_cap_is_counted(tmp_path):
    (tmp_path / "mef.gz").write_bytes(endless(b"", b"<MtxEventRecordData/>".ljust(1024)))
    assert capped(COMMAND, "count", tmp_path / "mef.gz").stdout.split()[-1] == str(256 * 1024)


def test_content_past_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(gunzip, "MAX_CONTENT_BYTES", MIB)
    (tmp_path / "mef.gz").write_bytes(endless(b"<r>", b"x", 2))
    with pytest.raises(DamagedFileError, match="content is larger than the limit"):
        count_events(tmp_path / "mef.gz")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("b'1,' * 15_000_000", "line 1: it is longer than the limit of 65,536 bytes"),
        ("b'x\\n' * 15_000_000", "line 10001: more than 10,000 lines name no MEF"),
        ("b'\\n' * 30_000_000 + b'x'", "line 30000001: 'x' names no MEF"),
    ],
    ids=["long line", "stray lines", "blank lines"],
)
def test_a_report_past_a_limit(data, said):
    code = f"from mefpub.formats.lines import read_columns; print(read_columns({data}).bad_lines[-1])"
    assert said in capped(code).stdout


def test_a_report_that_cannot_be_read_to_its_end_is_not_rewritten():
    code = """
from mefpub.errors import DamagedFileError
from mefpub.formats.lines import merge_report
try: merge_report([b'x\\n' * 15_000_000, b''], [])
except DamagedFileError as error: print(error)
"""
    assert "move it out of the target" in capped(code).stdout


def test_a_report_past_the_size_limit():
    with pytest.raises(DamagedFileError, match="larger than the limit"):
        read_columns(bytes(MAX_LIST_BYTES + 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (MIB + 1), "larger than the limit"),
        ("a = " + "[" * 500_000, "nests deeper"),
        ("a = " + "{a=" * 40 + "1" + "}" * 40, "nests deeper"),
        ("a." * 400_000 + "a = 1", "line 1: a key nests deeper"),
        ("a = " + "9" * 500_000, "too many digits"),
    ],
    ids=["size", "lists", "tables", "dotted key", "number"],
)
def test_a_configuration_past_a_limit(tmp_path, text, cause):
    (tmp_path / "big.toml").write_text(text)
    done = capped(COMMAND, "count", "-c", tmp_path / "big.toml", "any.gz")
    assert done.returncode == 2
    assert cause in done.stderr
