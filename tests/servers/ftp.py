"""Fixtures for the FTP servers. `store.server.restart()` keeps the port."""

from contextlib import ExitStack

import pytest

from servers.ftp_certificates import Certificates
from servers.ftp_daemons import ProFtpdFtp, Pyftpdlib, Vsftpd

SERVERS = {"proftpd": ProFtpdFtp, "vsftpd": Vsftpd, "pyftpdlib": Pyftpdlib}


@pytest.fixture(scope="session")
def ftp_certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ftp-certificates"))


@pytest.fixture
def start_ftp(tmp_path, tmp_path_factory):
    """Starts one of `SERVERS` with further settings, and gives an empty target on it."""
    with ExitStack() as stack:

        def start(name, *settings, tls=None):
            server = SERVERS[name](tmp_path_factory.mktemp(name), *settings, tls=tls)
            return stack.enter_context(server).store(tmp_path / "incoming")

        yield start
