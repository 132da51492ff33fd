import json
import os
from dataclasses import dataclass

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from disks import hide_a_full_host_disk
from mefpub.cli.main import main
from servers.store import FolderStore

pytest_plugins = [
    "pytester",
    "servers.sftp",
    "servers.s3",
    "servers.gcs",
    "servers.azurite",
    "servers.others",
    "servers.ftp",
    "browser",
    "quick_tier",
    "long_tier",
    "small_disk",
]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may find the developer's own credentials, agent or configuration, or ask a metadata service.
for variable in [
    name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "MEFPUB_", "SSH_"))
]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    TZ="UTC",
    XDG_CACHE_HOME=os.devnull,
)
hide_a_full_host_disk()


@pytest.fixture
def local_store(tmp_path):
    return FolderStore(tmp_path / "target")


@pytest.fixture(params=["local", "sftp", "openssh", "s3", "gcs"])
def store(request):
    """An empty target on each backend in turn."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in this process, in `tmp_path`. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, input=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return run
