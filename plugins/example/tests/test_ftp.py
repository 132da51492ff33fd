import gzip
import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from mefpub.testing import BackendConformance, Place

MEF = "mef_1681538286_1_10.xml.gz"


class TestFtp(BackendConformance):
    @pytest.fixture
    def place(self, server):
        return Place(
            server.url("mef:s3cret"),
            wrong_login=Place(server.url("mef:wr0ng")),
            set_mtime=lambda name, time: os.utime(server.folder / name, (time, time)),
        )


@pytest.fixture
def mefpub(tmp_path):
    """The installed command, beside a spool that has one MEF."""
    (tmp_path / "spool").mkdir()
    (tmp_path / "spool" / MEF).write_bytes(
        gzip.compress(b"<a><MtxEventRecordData/><MtxEventRecordData/></a>")
    )

    def run(*arguments):
        command = [Path(sysconfig.get_path("scripts"), "mefpub"), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_the_command_lists_the_backend(mefpub):
    listed = json.loads(mefpub("backends", "--json").stdout)
    assert {each["name"]: each["mtime"]["field"] for each in listed["backends"]}["ftp"] == "MDTM"
    assert listed["problems"] == []


def test_the_command_publishes_and_audits(mefpub, server, tmp_path):
    published = mefpub("publish", "--spool", "spool", "--to", server.url())
    assert published.returncode == 0, published.stderr
    assert (server.folder / MEF).read_bytes() == (tmp_path / "spool" / MEF).read_bytes()
    audit = json.loads(mefpub("audit", server.url(), "--json").stdout)
    assert (audit["files"], audit["events"], audit["gaps"]) == (1, 2, [])


def test_the_last_second_of_a_day_is_read_exactly(mefpub, server):
    # Kathmandu's 14 April ends at 18:15 UTC. A listing gives only the date for a file this old.
    (server.folder / MEF).write_bytes(b"")
    meta = server.folder / "lst_1_10_1681496100.txt"
    meta.write_text(f"1,10,2,{MEF}\n")
    for mtime, day in ((1681496099, "14Apr2023"), (1681496100, "15Apr2023")):
        os.utime(meta, (mtime, mtime))
        assert mefpub("report", server.url(), "--tz", "Asia/Kathmandu").returncode == 0
        [report] = server.folder.glob("cmr_*")
        assert report.name.endswith(day)
        report.unlink()


@pytest.mark.parametrize(("login", "cause"), [("mef:wr0ng", "530"), ("reader:s3cret", "550")])
def test_a_refusal_is_shown_without_the_password(mefpub, server, login, cause):
    refused = mefpub("publish", "--spool", "spool", "--to", server.url(login))
    shown = refused.stdout + refused.stderr
    assert refused.returncode == 1
    assert f": {cause} " in shown
    assert login.partition(":")[2] not in shown
