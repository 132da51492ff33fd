"""An installation whose target `billing` has the settings that partners ask for."""

import os
import shutil

import pytest

from samples import write_config
from servers.gnupg import GnuPG
from servers.proftpd import ProFtpd
from servers.store import FolderStore

DONE = "{name}.done"
FOLDERS = "dt=%Y-%m-%d"
FOLDER = "dt=2023-04-15"
"""Of the sample MEFs, in UTC."""


class Partner:
    def __init__(self, cli, folder, spool):
        self.cli, self.folder, self.spool = cli, folder, spool
        self.control = FolderStore(folder / "control")

    def configure(self, store, *, others=(), top=(), **settings):
        targets = {"billing": store.settings(**settings), **dict(others)}
        self.settings = {"timezone": "UTC", "spool": {"path": self.spool}, "targets": targets, **dict(top)}
        write_config(self.folder / "mefpub.toml", self.settings)

    def run(self, *arguments, code=0):
        outcome = self.cli(*arguments)
        assert outcome.code == code, outcome
        return outcome

    def findings(self, *arguments):
        return [(each["kind"], each["file"]) for each in self.cli(*arguments, "--json").json["findings"]]

    def forget_configuration(self):
        (self.folder / "mefpub.toml").unlink()

    def lose_state(self):
        shutil.rmtree(self.spool / ".mefpub")


def backdate(store, seconds=3600):
    """As if the MEFs had been delivered that long ago."""
    for path in store.folder.rglob("mef_*"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


@pytest.fixture
def partner(cli, tmp_path, spool):
    return Partner(cli, tmp_path, spool)


@pytest.fixture(scope="session")
def public_key(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "billing.pub.asc"
    with GnuPG() as gpg:
        path.write_bytes(gpg.public(gpg.new_pair("billing")))
    return path


@pytest.fixture
def drop_box(tmp_path):
    """Makes a folder on ProFTPD in which the account may not use these commands."""
    servers = []

    def start(denied="DIRS READ OPENDIR READDIR STAT LSTAT"):
        folder = tmp_path / "box"
        rules = (f'<Directory "{folder}">', f"<Limit {denied}>", "DenyAll", "</Limit>", "</Directory>")
        folder.mkdir()
        servers.append(server := ProFtpd(tmp_path / "proftpd", *rules).__enter__())
        return FolderStore(folder, server.url(folder), server.options)

    yield start
    for server in servers:
        server.__exit__()
