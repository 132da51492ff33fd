"""The public suite on each FTP server with its default settings, plain and with TLS."""

import os

import pytest

from mefpub.testing import BackendConformance, Place
from mefpub.testing.commits import CommitChecks
from mefpub.testing.files import FileChecks
from servers.ftp import SERVERS


def place_on(store):
    return Place(
        store.url,
        store.options,
        wrong_login=Place(store.url, store.options | {"password": "wr0ng"}),
        set_mtime=lambda name, time: os.utime(store.folder / name, (time, time)),
    )


@pytest.fixture(scope="module", params=SERVERS)
def plain(request, tmp_path_factory):
    with SERVERS[request.param](tmp_path_factory.mktemp(request.param)) as server:
        yield server


@pytest.fixture(scope="module", params=SERVERS)
def secure(request, tmp_path_factory, ftp_certificates):
    with SERVERS[request.param](tmp_path_factory.mktemp(request.param), tls=ftp_certificates) as server:
        yield server


class TestFtp(BackendConformance):
    @pytest.fixture
    def place(self, plain, tmp_path):
        return place_on(plain.store(tmp_path / "incoming"))


class TestFtps(FileChecks, CommitChecks):
    """TLS changes nothing about mtimes or long listings."""

    trial = BackendConformance.trial
    test_more_than_a_thousand_files = None

    @pytest.fixture
    def place(self, secure, tmp_path):
        return place_on(secure.store(tmp_path / "incoming"))


class TestRenameReplaces:
    trial = BackendConformance.trial

    @pytest.fixture(params=[("vsftpd",), ("pyftpdlib",), ("proftpd", "AllowOverwrite on")], ids=" ".join)
    def place(self, request, start_ftp):
        store = start_ftp(*request.param)
        return Place(store.url, store.options | {"rename_replaces": True})

    def test_replace(self, trial):
        assert trial.abilities.rename_replaces
        CommitChecks().test_replace(trial)
