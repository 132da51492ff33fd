"""The project as a user installs it, outside the checkout. `tox -e install` runs this."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(params=["wheel", "git"])
def mefpub(request, tmp_path):
    if request.param == "wheel":
        return Path(sysconfig.get_path("scripts"), "mefpub")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--no-compile", f"git+{CHECKOUT.as_uri()}", cwd=tmp_path)
    return tmp_path / "venv/bin/mefpub"


def test_the_demo_runs_and_every_backend_is_listed(mefpub, tmp_path):
    assert run(mefpub, "demo", cwd=tmp_path).rstrip().endswith("6,000 loaded: no difference")

    listed = json.loads(run(mefpub, "backends", "--json", cwd=tmp_path))
    names = {each["name"] for each in listed["backends"]}
    assert {"local", "sftp", "ftp", "ftps", "s3", "gcs", "azure", "generic"} <= names

    without_extra = subprocess.run(
        [mefpub, "audit", "gs://bucket"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (without_extra.returncode, "mefpub[gcs]" in without_extra.stderr) == (2, True)
