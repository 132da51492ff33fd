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
    """The one from git takes the wheel's place, and keeps the libraries that the wheel brought."""
    if request.param == "git":
        source = f"git+{CHECKOUT.as_uri()}"
        run(sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", source, cwd=tmp_path)
    return Path(sysconfig.get_path("scripts"), "mefpub")


def test_the_demo_runs_and_every_backend_is_listed(mefpub, tmp_path):
    assert run(mefpub, "demo", cwd=tmp_path).rstrip().endswith("6,000 loaded: no difference")

    listed = json.loads(run(mefpub, "backends", "--json", cwd=tmp_path))
    names = {each["name"] for each in listed["backends"]}
    assert {"local", "sftp", "ftp", "ftps", "s3", "gcs", "azure", "generic"} <= names

    without_extra = subprocess.run(
        [mefpub, "audit", "gs://bucket"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (without_extra.returncode, "mefpub[gcs]" in without_extra.stderr) == (2, True)
