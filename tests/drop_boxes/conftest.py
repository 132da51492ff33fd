import os
import re
import shlex
import subprocess
import tomllib
from contextlib import ExitStack

import pytest

from samples import write_config
from servers.store import FolderStore


class Partner:
    """A user with one target, `billing`, who follows what `check` says."""

    def __init__(self, cli, spool):
        self.cli, self.spool, self.home = cli, spool, spool.parent

    def configure(self, store, **settings):
        self.store, self.settings = store, store.settings(**{"retries": 1, **settings})
        self.save()

    def save(self):
        tables = {"spool": {"path": self.spool}, "targets": {"billing": self.settings}}
        write_config(self.home / "mefpub.toml", {"timezone": "UTC", **tables})

    def drop_box(self, store, **settings):
        self.configure(
            store, control=FolderStore(self.home / "control-billing").url, drained=True, **settings
        )

    def paste(self):
        """Run `check`, and do as its last lines say. Gives its rows and the changed settings."""
        outcome = self.cli("check")
        assert outcome.code in (1, 3), outcome.out
        rows, _, block = outcome.out.partition("# Unless the account gets more rights")
        block = block.partition("\n")[2]
        for command in re.findall("`(mkdir .*)`", block):
            subprocess.run(shlex.split(command), check=True)
        changes, removed = tomllib.loads(block), re.findall(r"^# remove (\w+)", block, re.M)
        self.settings = {k: v for k, v in (self.settings | changes).items() if k not in removed}
        self.save()
        return rows, {*changes, *removed}

    def rows(self):
        return {row["name"]: row for row in self.cli("check", "--json").json["checks"]}

    def reported(self):
        place = FolderStore(self.home / "control-billing") if "control" in self.settings else self.store
        return b"".join(place.get(name) for name in place.names("rep_") + place.names("cmr_"))


@pytest.fixture
def partner(cli, spool):
    return Partner(cli, spool)


@pytest.fixture
def proftpd(tmp_path):
    """Starts ProFTPD with these commands denied and these further settings, and gives a folder on it."""
    from servers.proftpd import ProFtpd

    def start(denied="", *settings):
        limit = [f"<Limit {denied}>", "DenyAll", "</Limit>"] if denied else []
        server = servers.enter_context(ProFtpd(tmp_path / "proftpd", "Umask 077", *limit, *settings))
        return FolderStore(tmp_path / "incoming", server.url(tmp_path / "incoming"), server.options)

    with ExitStack() as servers:
        yield start


@pytest.fixture
def collector(sftp_store, tmp_path):
    """A server that takes each file away at its close. `store.taken()` has their names and contents."""
    folder = sftp_store.server.quirks.collects_into = FolderStore(tmp_path / "collected").folder
    sftp_store.taken = lambda: [
        (name[5:], (folder / name).read_bytes()) for name in sorted(os.listdir(folder))
    ]
    return sftp_store


@pytest.fixture
def put_only(minio_server, minio_store):
    """A bucket of MinIO, and a session whose policy has only PutObject."""
    minio_store.options |= minio_server.uploader(minio_store)
    return minio_store
