"""Which host keys are trusted, and what an operator is told about the others."""

import subprocess

import pytest

from mefpub.errors import TargetError
from servers import require_program
from servers.openssh import OpenSsh
from servers.sftp_keys import write_key


def keygen(*arguments):
    command = [require_program("ssh-keygen", "Debian's openssh-client"), "-q", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def attempt(sftp_store, connect, tmp_path):
    """Connects with a known_hosts of this text."""
    server = sftp_store.server
    other = write_key(tmp_path / "other")

    def run(text, encoding="utf-8"):
        filled = text.format(host=f"[127.0.0.1]:{server.port}", key=server.host_key, other=other)
        server.known_hosts.write_bytes(filled.encode(encoding))
        return connect(sftp_store, retries=3).files()

    return run


@pytest.mark.parametrize(
    "text",
    [
        "{host} {key}",
        "# note\n\nrubbish\n  example.net,{host}\t{key} a comment\r\n",
        "[127.0.0.?]:* {key}",
        "{host} {other}\n{host} {key}",
        "@revoked * {other}\n@cert-authority * {other}\n{host} {key}",
    ],
)
def test_trusted(attempt, text):
    assert attempt(text) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(attempt, encoding):
    assert attempt("{host} {key}\r\n", encoding) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not known"),
        ("127.0.0.1 {key}", "is not known"),
        ("[127.0.0.1]:1 {key}", "is not known"),
        ("*,!{host} {key}", "is not known"),
        ("# {host} {key}", "is not known"),
        ("@cert-authority {host} {key}", "is not known"),
        ("{host} ssh-ed25519 cut-off", "line 1 is damaged"),
        ("\n{host} {other}", "has changed.*known_hosts line 2"),
        ("{host} {key}\n@revoked * {key}", "revoked by .*line 2"),
        ("{host} {key}\n@revoked 127.0.0.1 {key}", "revoked by .*line 2"),
        ("{host} {key}\n@revokd * {key}", "line 2: cannot read this @revokd line"),
    ],
)
def test_refused_at_once_and_before_any_login(sftp_server, attempt, text, words):
    with pytest.raises(TargetError, match=words):
        attempt(text)
    assert sftp_server.connections == 1
    assert sftp_server.transports[0].get_username() is None


def test_the_message_has_the_fingerprint_and_a_command_that_works(sftp_store, connect, home):
    target = connect(sftp_store, options={"known_hosts": None})
    with pytest.raises(TargetError) as caught:
        target.files()
    assert keygen("-lf", sftp_store.server.home / "host_key.pub").split()[1] in str(caught.value)
    subprocess.run(str(caught.value).partition("run: ")[2], shell=True, check=True)
    assert target.files() == []

    keygen("-Hf", home / ".ssh" / "known_hosts")
    assert (home / ".ssh" / "known_hosts").read_text().startswith("|1|")
    target.close()
    assert target.files() == []


def test_a_server_with_several_keys_shows_the_known_one(tmp_path, connect):
    keygen("-t", "rsa", "-b", "2048", "-N", "", "-f", tmp_path / "rsa")
    with OpenSsh(tmp_path / "sshd", f"HostKey {tmp_path}/rsa", "LogLevel DEBUG1") as server:
        server.known_hosts.write_text(f"[127.0.0.1]:* {(tmp_path / 'rsa.pub').read_text()}")
        assert connect(server, url=server.url(tmp_path)).files()
    assert "cipher: aes128-gcm@openssh.com" in server.log.read_text()


@pytest.mark.parametrize(
    ("signing", "lines", "words"),
    [
        (["-h", "-n", "127.0.0.1"], "@cert-authority [127.0.0.1]:* {ca}", None),
        (["-h", "-n", "127.0.0.1"], "@cert-authority 127.0.0.* {ca}", None),
        (["-h", "-n", "127.0.0.1"], "@cert-authority *.example.net {ca}", "is not known"),
        (["-h", "-n", "127.0.0.1"], "@cert-authority * {other}", "is not known"),
        (["-h", "-n", "127.0.0.1"], "@cert-authority * {ca}\n@revoked * {ca}", "is revoked"),
        (["-h", "-n", "example.net"], "@cert-authority * {ca}", "does not name 127.0.0.1"),
        (["-h", "-n", "127.0.0.1", "-V", "-2d:-1d"], "@cert-authority * {ca}", "has expired"),
    ],
)
def test_host_certificates(tmp_path, connect, signing, lines, words):
    server = OpenSsh(tmp_path / "sshd", f"HostCertificate {tmp_path}/sshd/host_key-cert.pub")
    server.known_hosts.write_text(
        lines.format(ca=write_key(tmp_path / "ca"), other=write_key(tmp_path / "x"))
    )
    keygen("-s", tmp_path / "ca", "-I", "test", *signing, server.home / "host_key.pub")
    with server:
        target = connect(server, url=server.url(tmp_path))
        if words is None:
            assert target.files()
        else:
            with pytest.raises(TargetError, match=words):
                target.files()
