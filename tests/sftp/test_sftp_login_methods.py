"""Logins that take several attempts, factors or rounds, on the servers that ask for them."""

import pytest

from mefpub.errors import TargetError
from servers.openssh import OpenSsh
from servers.proftpd import ProFtpd
from servers.rclone import RcloneSftpFolder
from servers.sftp_asyncssh import AsyncSsh
from servers.sftp_dropbear import Dropbear
from servers.sftp_keys import write_key


def offer_wrong_keys_first(server, count):
    """Options under which the right key comes last."""
    keys = [server.home / f"wrong_{number}" for number in range(count)]
    for key in keys:
        write_key(key)
    (server.home / "ssh_config").write_text(
        "".join(f"IdentityFile {key}\n" for key in [*keys, server.key_file])
    )
    return {"key_file": None}


@pytest.mark.parametrize("kind", [OpenSsh, ProFtpd, AsyncSsh, Dropbear, RcloneSftpFolder])
def test_the_right_key_after_wrong_ones(tmp_path, connect, kind):
    with kind(tmp_path / "server") as server:
        url = server.url("/" if kind is RcloneSftpFolder else server.home)
        assert connect(server, url=url, options=offer_wrong_keys_first(server, 3)).stat(["absent"]) == [None]


def test_more_wrong_keys_than_the_server_allows(tmp_path, connect):
    with OpenSsh(tmp_path / "sshd", "MaxAuthTries 2") as server:
        target = connect(server, url=server.url(tmp_path), options=offer_wrong_keys_first(server, 3))
        with pytest.raises(TargetError, match=r"refused with the key .*the server says: Too many"):
            target.files()


def test_a_password_after_a_key_on_rclone(tmp_path, connect):
    with RcloneSftpFolder(tmp_path / "rclone", "--user", "mef", "--pass", "right") as server:
        assert connect(server, url=server.url("/"), options={"password": "right"}).files() == []
        with pytest.raises(TargetError, match=r"refused with .*the password"):
            connect(server, url=server.url("/"), options={"password": "wrong"}).files()


def test_a_server_that_asks_for_nothing(tmp_path, connect):
    with RcloneSftpFolder(tmp_path / "rclone", "--no-auth") as server:
        assert connect(server, url=server.url("/"), options={"key_file": None}).files() == []


@pytest.mark.parametrize("methods", ["password+publickey", "publickey+password"])
def test_two_factors_in_either_order(tmp_path, connect, methods):
    with ProFtpd(tmp_path / "proftpd", f"SFTPAuthMethods {methods}") as server:
        store = server.folder_store(tmp_path / "in")
        assert connect(store, options={"password": server.password}).files() == []
        with pytest.raises(TargetError, match="the password"):
            connect(store, options={"password": "wrong"}).files()
        with pytest.raises(
            TargetError, match=r"(no password for|needs more than the key).*asks for password"
        ):
            connect(store).files()


def test_two_keys(tmp_path, connect, home):
    with OpenSsh(tmp_path / "sshd", "AuthenticationMethods publickey,publickey") as server:
        target = connect(server.folder_store(tmp_path / "in"))
        with pytest.raises(TargetError, match=r"needs more than the key .*asks for publickey"):
            target.files()
        server.authorize(write_key(home / ".ssh" / "id_ed25519"))
        assert target.files() == []


def test_keyboard_interactive_in_several_rounds_after_a_refused_key(tmp_path, connect):
    with AsyncSsh(tmp_path / "server", [{}, {"Password:": "right"}, {}, {"Once more:": "right"}]) as server:
        store = server.folder_store(tmp_path / "in")
        with pytest.raises(TargetError, match="the server asks 'Password:'"):
            connect(store).files()
        assert "answers: 1" not in server.log.read_text()
        with pytest.raises(TargetError, match=r"refused with .*the password"):
            connect(store, retries=3, options={"password": "wrong"}).files()
        assert server.log.read_text().count("answers: 1") == 1
        assert connect(store, options={"password": "right"}).files() == []


def test_keyboard_interactive_that_asks_nothing(tmp_path, connect):
    with AsyncSsh(tmp_path / "server", [{}, {}]) as server:
        assert connect(server.folder_store(tmp_path / "in")).files() == []


@pytest.mark.parametrize(
    ("rounds", "words"),
    [([{"Password:": "a", "Code:": "1"}], "'Password: Code:'"), ([{"Password:": "a"}] * 2, "'Password:'")],
)
def test_a_question_that_gets_no_answer_is_named(tmp_path, connect, rounds, words):
    with AsyncSsh(tmp_path / "server", rounds) as server, pytest.raises(TargetError, match=f"asks {words}"):
        connect(server.folder_store(tmp_path / "in"), options={"password": "a"}).files()


def test_the_standard_name_of_curve25519(tmp_path, connect):
    with OpenSsh(tmp_path / "sshd", "KexAlgorithms curve25519-sha256") as server:
        assert connect(server.folder_store(tmp_path / "in")).files() == []
