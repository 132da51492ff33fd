import gzip
import json
import subprocess
import sysconfig
from pathlib import Path

import pytest

from mefpub.testing import BackendConformance, Place

MEF = "mef_1681538286_1_10.xml.gz"


class TestWebDav(BackendConformance):
    @pytest.fixture
    def place(self, server):
        return Place(
            server.url("mef:s3cret"),
            wrong_login=Place(server.url("mef:wr0ng")),
            reserved_characters="%#?",
            set_mtime=server.set_mtime,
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
    assert {each["name"]: each["mtime"]["field"] for each in listed["backends"]}["webdav"] == "modified"
    assert listed["problems"] == []


def test_the_command_publishes_and_audits(mefpub, server, tmp_path):
    published = mefpub("publish", "--spool", "spool", "--to", server.url())
    assert published.returncode == 0, published.stderr
    assert (server.folder / MEF).read_bytes() == (tmp_path / "spool" / MEF).read_bytes()
    audit = json.loads(mefpub("audit", server.url(), "--json").stdout)
    assert (audit["files"], audit["events"], audit["gaps"]) == (1, 2, [])


def test_a_wrong_login_is_shown_without_the_password(mefpub, server):
    refused = mefpub("publish", "--spool", "spool", "--to", server.url("mef:wr0ng"))
    assert refused.returncode == 1
    assert "401" in refused.stderr and "wr0ng" not in refused.stdout + refused.stderr
