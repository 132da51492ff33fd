"""Both ways in which a release reached ftp:// work beside the shipped backend."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fsspec.implementations.ftp import FTPFileSystem

from mefpub import open_target
from mefpub.errors import ConfigError
from samples import write_config, write_mef
from servers.ftp_daemons import PASSWORD

EXAMPLE = Path(__file__).parents[1] / "released/0f1241a/mefpub_ftp.py"
GENERIC = {"visibility": "rename", "mtime_field": "modify", "storage": {"password": PASSWORD}}


def test_the_released_example_plugin_keeps_its_scheme(start_ftp, spool, tmp_path):
    (info := tmp_path / "site/mefpub_ftp-0.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mefpub-ftp\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[mefpub]\nftp = mefpub_ftp\n")
    shutil.copy(EXAMPLE, info.parent)
    store, path = start_ftp("pyftpdlib"), write_mef(spool, 1, 10)

    def mefpub(*arguments):
        command, environment = [sys.executable, "-m", "mefpub", *arguments], {"PYTHONPATH": str(info.parent)}
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    listed = json.loads(mefpub("backends", "--json"))
    serving = [(e["name"], e["mtime"]["field"]) for e in listed["backends"] if "ftp" in e["schemes"]]
    assert (serving, listed["problems"]) == ([("ftp", "MDTM")], [])
    assert ["ftps"] in [each["schemes"] for each in listed["backends"]]
    mefpub("publish", "--spool", spool, "--to", store.url.replace("@", f":{PASSWORD}@"))
    assert store.get(path.name) == path.read_bytes()


def test_a_target_with_the_generic_options_stays_on_that_backend(start_ftp, cli, spool, tmp_path):
    store, path = start_ftp("pyftpdlib"), write_mef(spool, 1, 10)
    target = store.settings(options=GENERIC)
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"it": target}})

    assert open_target(**target).backend.name == "generic"
    assert (cli("publish").code, cli("verify", "--deep").code) == (0, 0)
    assert store.get(path.name) == path.read_bytes()


def test_a_supplied_fsspec_filesystem_is_still_used(start_ftp):
    store = start_ftp("pyftpdlib")
    filesystem = FTPFileSystem("127.0.0.1", store.server.port, "mef", PASSWORD)
    target = open_target(store.folder, filesystem=filesystem, options={"visibility": "rename"})
    assert target.backend.fs is filesystem


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("ftp://127.0.0.1/in", {"visibility": "rename", "mtime_feild": "x"}, "did you mean 'mtime_field'"),
        ("ftp://127.0.0.1/in", {"visibility": "rename", "password": "x"}, "visibility: unknown setting"),
        ("ftps://127.0.0.1/in", GENERIC, "visibility: unknown setting"),
        ("s3://bucket/in", {"visibility": "put"}, "visibility: unknown setting"),
    ],
)
def test_options_that_fit_no_backend_of_the_scheme(url, options, message):
    with pytest.raises(ConfigError, match=message):
        open_target(url, options=options)
