"""SFTP over the system's ssh."""

import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from mefpub.errors import ConfigError, TargetError
from servers import free_port, require_program
from servers.daemon import family_of
from servers.openssh import OpenSsh
from servers.sftp_asyncssh import AsyncSsh
from servers.sftp_keys import write_key
from servers.sftp_server import SftpServer

ON = {"system_ssh": True}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test also shows that no temporary file stays."""
    require_program("ssh", "Debian's openssh-client")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    yield
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        (
            "KexAlgorithms diffie-hellman-group14-sha1",
            "key exchanges are diffie-hellman-group14-sha1, .*SHA-1",
        ),
        ("HostKeyAlgorithms ssh-rsa", "host keys are ssh-rsa, .*SHA-1"),
        ("Ciphers chacha20-poly1305@openssh.com", "ciphers are chacha20.*, which are not supported"),
    ],
)
def test_an_algorithm_that_paramiko_lacks(tmp_path, connect, capfd, caplog, setting, words):
    public = write_key(tmp_path / "rsa", rsa.generate_private_key(65537, 2048))
    with OpenSsh(tmp_path / "sshd", setting, f"HostKey {tmp_path}/rsa") as server:
        server.known_hosts.write_text(f"{server.known_hosts.read_text()}[127.0.0.1]:* {public}\n")
        store = server.folder_store(tmp_path / "in")
        with pytest.raises(TargetError, match=f"{words}.*system_ssh = true"):
            connect(store).files()
        target = connect(store, options=ON)
        if "SHA-1" in words:
            with pytest.raises(TargetError, match=f"{setting.split()[1]}.*allow one of these in ssh_config"):
                target.files()
            (server.home / "ssh_config").write_text(setting.replace(" ", " +"))
        data = random.Random(0).randbytes(3 << 20)
        assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", "mef_a", data)])) == [
            None
        ]
        assert target.read_one("mef_a", 4 << 20).data == store.get("mef_a") == data
    assert (capfd.readouterr().err, caplog.records) == ("", [])


@pytest.mark.parametrize("known", ["", "[127.0.0.1]:* {other}\n", "[127.0.0.1]:* {key}\n@revoked * {key}\n"])
def test_the_host_key_is_checked_whatever_ssh_config_says(sftp_store, connect, tmp_path, known):
    server = sftp_store.server
    server.known_hosts.write_text(
        text := known.format(key=server.host_key, other=write_key(tmp_path / "other"))
    )
    (server.home / "ssh_config").write_text(
        "StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\n"
    )
    with pytest.raises(TargetError, match="Host key verification failed"):
        connect(sftp_store, retries=3, options=ON).files()
    assert (server.connections, server.transports[0].get_username()) == (1, None)
    assert server.known_hosts.read_text() == text


def test_a_password_and_a_passphrase_are_on_no_command_line(sftp_store, connect, tmp_path, monkeypatch):
    server, key = sftp_store.server, tmp_path / "100% my key"
    server.quirks.logins = ("publickey+password",)
    server.authorize(write_key(key, passphrase="pass $phrase"))
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    options = ON | {"key_file": key, "passphrase": "pass $phrase", "password": server.password}
    target = connect(sftp_store, options=options)
    assert target.files() == []
    [ssh] = started
    lines = b"".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family_of(ssh.pid))
    assert (b"sftp" in lines, b"sesame" in lines, b"$phrase" in lines) == (True, False, False)
    target.close()
    assert ssh.returncode is not None


@pytest.mark.parametrize(("password", "seen"), [(None, []), ("hunter2", ["hunter2"])])
def test_a_missing_or_wrong_password_ends_at_once(sftp_store, connect, password, seen):
    sftp_store.server.quirks.logins = ("password",)
    with pytest.raises(TargetError, match=r"Permission denied.*check the user") as caught:
        connect(sftp_store, retries=3, options=ON | {"password": password}).files()
    assert sftp_store.server.passwords_seen == seen
    assert "hunter2" not in str(caught.value)


def test_keyboard_interactive(tmp_path, connect):
    with AsyncSsh(tmp_path / "server", [{}, {"Password:": "right"}]) as server:
        assert connect(server.folder_store(tmp_path / "in"), options=ON | {"password": "right"}).files() == []


@pytest.mark.parametrize(
    "proxy",
    [
        "ProxyJump mef@localhost:{port}",
        "ProxyCommand ssh -F /dev/null -o UserKnownHostsFile={known} -o IdentityFile=none "
        "-p {port} -W %h:%p mef@localhost",
    ],
)
def test_a_jump_host_is_checked_and_gets_no_password(sftp_store, connect, tmp_path, proxy):
    server = sftp_store.server
    with SftpServer(tmp_path / "jump") as jump:
        jump.quirks.logins = ("password",)
        line = proxy.format(port=jump.port, known=server.known_hosts)
        (server.home / "ssh_config").write_text(f"AddressFamily inet\nHost 127.0.0.1\n {line}\n")
        target = connect(sftp_store, options=ON | {"password": server.password})
        with pytest.raises(TargetError, match="Host key verification failed"):
            target.files()
        server.known_hosts.write_text(f"[localhost]:* {jump.host_key}\n")
        with pytest.raises(TargetError, match="Permission denied"):
            target.files()
    assert server.password not in jump.passwords_seen


@pytest.mark.parametrize("authority", ["-V", "-V@127.0.0.1", "a%24(true)@127.0.0.1", "a%0Ab@127.0.0.1"])
def test_a_name_is_never_taken_for_an_option_or_a_command(sftp_store, connect, authority):
    with pytest.raises(ConfigError, match="cannot be passed to ssh"):
        connect(sftp_store, url=f"sftp://{authority}:{sftp_store.server.port}/in", options=ON).files()
    assert sftp_store.server.connections == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"known_hosts": './a" /other'}, "cannot be passed to ssh"),
        ({"key_file": "absent"}, "absent: cannot read it"),
        ({"ssh_config": "absent"}, "absent: cannot read it"),
    ],
)
def test_wrong_options(sftp_store, connect, options, words):
    with pytest.raises(ConfigError, match=words):
        connect(sftp_store, options=ON | options).files()


def test_what_ssh_says_is_passed_on(sftp_store, connect, monkeypatch):
    server = sftp_store.server
    with pytest.raises(TargetError, match="Connection refused"):
        connect(sftp_store, url=server.url("/in", free_port()), options=ON).files()
    (server.home / "ssh_config").write_text("\nNoSuchKeyword yes\n")
    with pytest.raises(TargetError, match=f"{server.home}/ssh_config: line 2"):
        connect(sftp_store, options=ON).files()
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(ConfigError, match="no ssh on PATH"):
        connect(sftp_store, options=ON).files()


def test_a_stall_ends(sftp_store, connect):
    sftp_store.server.quirks.stall = "login"
    with pytest.raises(TargetError, match=r"no answer from the server for 0\.4 s"):
        connect(sftp_store, timeout=0.4, options=ON).files()


def test_a_lost_reply_to_a_commit_is_not_taken_for_a_no(sftp_store, connect):
    target = connect(sftp_store, options=ON)
    staged = target.uploads.stage([target.uploads.new("mef", "mef_a", b"a")])
    sftp_store.server.fail("rename", "lose reply")
    [answer] = target.uploads.commit(staged)
    assert (answer.refused, sftp_store.names()) == (False, ["mef_a"])
