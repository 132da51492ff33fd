"""Keys, passwords, the agent and ssh_config."""

import os
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import PrivateFormat

from mefpub.errors import ConfigError, TargetError
from servers import free_port, require_program, wait_until
from servers.openssh import OpenSsh
from servers.sftp_keys import write_key

KINDS = {
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "ecdsa": lambda: ec.generate_private_key(ec.SECP384R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
}


@pytest.fixture
def server(sftp_store):
    return sftp_store.server


@pytest.mark.parametrize(
    ("kind", "layout", "passphrase"),
    [
        ("ed25519", PrivateFormat.OpenSSH, "pass phrase"),
        ("ed25519", PrivateFormat.PKCS8, None),
        ("ecdsa", PrivateFormat.TraditionalOpenSSL, "pass phrase"),
        ("rsa", PrivateFormat.OpenSSH, None),
        ("rsa", PrivateFormat.PKCS8, "pass phrase"),
    ],
)
def test_key_files(openssh_store, connect, tmp_path, monkeypatch, kind, layout, passphrase):
    key = tmp_path / "key"
    openssh_store.server.authorize(write_key(key, KINDS[kind](), passphrase, layout))
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n").strip())
    monkeypatch.setenv("PHRASE", "pass phrase")
    assert connect(openssh_store, options={"key_file": key, "passphrase_env": "PHRASE"}).files() == []


def test_a_certificate_beside_the_key(openssh_store, connect, tmp_path):
    server = openssh_store.server
    server.authorize(f"cert-authority {write_key(tmp_path / 'ca')}")
    write_key(tmp_path / "key")
    keygen = require_program("ssh-keygen", "Debian's openssh-client")
    subprocess.run(
        [keygen, "-qs", "ca", "-I", "test", "-n", server.user, "key.pub"], cwd=tmp_path, check=True
    )
    assert connect(openssh_store, options={"key_file": tmp_path / "key"}).files() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"key_file": "absent"}, "absent: cannot read it: No such file"),
        ({"key_file": "home"}, "home: cannot read it: Is a directory"),
        ({"key_file": "locked.pub"}, "not a private key"),
        ({"key_file": "putty"}, "puttygen"),
        ({"key_file": "cut"}, "cut: the key is damaged"),
        ({"key_file": "locked"}, "encrypted; set passphrase"),
        ({"key_file": "locked", "passphrase": "hunter2"}, "passphrase does not open"),
        ({"password_env": "hunter2"}, "password_env: the environment variable"),
        ({"password": "hunter2", "password_env": "X"}, "not both"),
        ({"ssh_config": "absent"}, "absent: cannot read it"),
        ({"channels": 0}, "channels must be"),
        ({"open_files": 0}, "open_files must be"),
        ({"write_size": "1MB"}, "write_size must be"),
    ],
)
def test_wrong_options(sftp_store, server, connect, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    write_key(tmp_path / "locked", passphrase="right")
    (tmp_path / "putty").write_text("PuTTY-User-Key-File-3: ssh-ed25519\n")
    (tmp_path / "cut").write_text(server.key_file.read_text()[:150])
    with pytest.raises(ConfigError, match=words) as caught:
        connect(sftp_store, options=options).files()
    assert "hunter2" not in str(caught.value)
    assert server.connections == 0


@pytest.mark.parametrize("login", ["password", "keyboard-interactive", "publickey+password"])
def test_passwords(sftp_store, server, connect, monkeypatch, login):
    server.quirks.logins = (login,)
    monkeypatch.setenv("SECRET", server.password)
    assert connect(sftp_store, options={"password_env": "SECRET"}).files() == []


def test_a_password_in_the_url(sftp_store, server, connect):
    server.quirks.logins = ("password",)
    url = sftp_store.url.replace("mef@", "mef:open%20sesame@")
    assert connect(sftp_store, url=url, options={"key_file": None}).files() == []


def test_a_wrong_password_is_tried_once_and_never_shown(sftp_store, server, connect):
    server.quirks.logins = ("password",)
    target = connect(sftp_store, retries=3, options={"password": "hunter2", "key_file": None})
    with pytest.raises(
        TargetError, match=r"login as mef@127\.0\.0\.1 was refused with the password"
    ) as caught:
        target.files()
    assert server.passwords_seen == ["hunter2"]
    assert "hunter2" not in str(caught.value) + repr(target.connection.current.options)


def test_the_usual_key_files(sftp_store, server, connect, home):
    target = connect(sftp_store, options={"key_file": None})
    write_key(home / ".ssh" / "id_ed25519", passphrase="locked")
    with pytest.raises(TargetError, match=r"no key for mef@.*skipped .*id_ed25519: the key is encrypted"):
        target.files()
    server.authorize(write_key(home / ".ssh" / "id_ecdsa", KINDS["ecdsa"]()))
    assert target.files() == []


def test_the_agent(sftp_store, server, connect, tmp_path_factory, monkeypatch):
    address = tmp_path_factory.mktemp("a") / "s"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    program = require_program("ssh-agent", "Debian's openssh-client")
    with subprocess.Popen([program, "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            add = ["ssh-add", "-q", server.key_file]
            wait_until(lambda: subprocess.run(add, capture_output=True).returncode == 0, "the agent")
            assert connect(sftp_store, options={"key_file": None}).files() == []
            with pytest.raises(TargetError, match="no key"):
                connect(sftp_store, options={"key_file": None, "agent": False}).files()
            (server.home / "ssh_config").write_text("IdentitiesOnly yes")
            with pytest.raises(TargetError, match="no key"):
                connect(sftp_store, options={"key_file": None}).files()
            (server.home / "ssh_config").write_text(f"IdentitiesOnly yes\nIdentityFile {server.key_file}.pub")
            assert connect(sftp_store, options={"key_file": None}).files() == []
        finally:
            agent.terminate()


def test_nobody_listens(sftp_store, server, connect):
    with pytest.raises(TargetError, match=r"cannot connect: 127\.0\.0\.1 port \d+: Connection refused"):
        connect(sftp_store, url=server.url("/in", free_port())).files()


@pytest.fixture
def configured(sftp_store, server, connect, home):
    """Lists the store as the host `localhost`, with nothing but ~/.ssh/config to go by."""
    basics = (
        f"HostName 127.0.0.1\nPort {server.port}\nUser mef\n"
        f'IdentityFile "{server.key_file}"\nUserKnownHostsFile {server.known_hosts}\n'
    )

    def run(text):
        (home / ".ssh" / "config").write_text(text.format(basics=basics))
        url = f"sftp://localhost{sftp_store.folder}"
        return connect(sftp_store, url=url, options=dict.fromkeys(sftp_store.options)).files()

    return run


@pytest.mark.parametrize(
    "text",
    [
        "Host other\n User wrong\nHost local* !x # ours\n{basics}Host *\n User late\n Compression yes",
        "\ufeffhost=LOCALHOST\r\n\tuser = mef\r\n{basics}",
        "Host * !localhost\n User wrong\nMatch originalhost localhost\n{basics}",
        "HostName 127.0.0.1\nMatch !host 127.*\n User wrong\nMatch host 127.0.0.1\n{basics}",
        "{basics}Match exec false\n ForwardAgent yes\nMatch host other exec false\n ProxyJump x",
        "ProxyCommand none\nProxyJump localhost\nCanonicalizeHostname no\nInclude absent/*\n{basics}",
    ],
)
def test_ssh_config(configured, text):
    assert configured(text) == []


def test_include_final_and_host_key_alias(configured, server, home):
    (home / ".ssh" / "more.conf").write_text("Match final host 127.0.0.1\n HostKeyAlias billing")
    server.known_hosts.write_text(f"billing {server.host_key}")
    assert configured("Include *.conf\n{basics}") == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Match exec true\n User x\n", "line 1: Match exec is not supported"),
        ("CanonicalizeHostname yes\n", "CanonicalizeHostname is not supported"),
        ("\nRevokedHostKeys /x\n", "line 2: RevokedHostKeys is not supported"),
        ("KnownHostsCommand /x\n", "KnownHostsCommand is not supported"),
        ("Include config\n", "Include is nested too deeply"),
        ("Port ssh\n", "Port must be a number"),
        ("User\n", "User has no value"),
        ('User "mef\n', "quote that is not closed"),
        ("IdentityFile %C\n", "has %C, which is not supported"),
        ("ProxyJump localhost\n", "or a loop"),
        ("ProxyJump localhost:x\n", "ProxyJump must be a list"),
    ],
)
def test_what_ssh_config_cannot_do_is_named(configured, server, text, words):
    with pytest.raises(ConfigError, match=words):
        configured(text + "Match all\n{basics}")
    assert server.connections == 0


def test_proxy_jump(sftp_store, server, connect, tmp_path):
    server.quirks.logins = ("password",)
    with OpenSsh(tmp_path / "jump", "LogLevel DEBUG1") as jump:
        (server.home / "ssh_config").write_text(
            f"Host localhost\n HostName 127.0.0.1\n Port {jump.port}\n IdentityFile {jump.key_file}\n"
            f"Host 127.0.0.1\n ProxyJump {jump.user}@localhost,{jump.user}@localhost\n"
        )
        target = connect(sftp_store, options={"password": server.password})
        with pytest.raises(TargetError, match=f"{jump.port} has changed"):
            target.files()
        server.known_hosts.write_text(server.known_hosts.read_text() + jump.known_hosts.read_text())
        data = os.urandom(3 << 20)
        assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", "mef_a", data)])) == [
            None
        ]
        target.close()
    assert sftp_store.get("mef_a") == data
    assert jump.log.read_text().count("Accepted publickey") == 2
    assert "method password" not in jump.log.read_text()


def test_proxy_command(configured, openssh_server):
    before = openssh_server.log.read_text().count("Accepted")
    assert (
        configured(f"ProxyCommand {' '.join(openssh_server.ssh_command())} -W %h:%p 127.0.0.1\n{{basics}}")
        == []
    )
    assert openssh_server.log.read_text().count("Accepted") == before + 1
    with pytest.raises(TargetError, match="during the SSH handshake"):
        configured("ProxyCommand false\n{basics}")
