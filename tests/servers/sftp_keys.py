"""The keys and files with which a client reaches a test server, without ~/.ssh."""

from urllib.parse import quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from servers.store import FolderStore


def write_key(path, key=None, passphrase=None, layout=serialization.PrivateFormat.OpenSSH):
    """Writes a private key and its `.pub`, and returns the public line."""
    key = key or ed25519.Ed25519PrivateKey.generate()
    if passphrase is None:
        lock = serialization.NoEncryption()
    elif layout is serialization.PrivateFormat.OpenSSH:
        lock = layout.encryption_builder().kdf_rounds(1).build(passphrase.encode())
    else:
        lock = serialization.BestAvailableEncryption(passphrase.encode())
    path.touch(0o600)
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, layout, lock))
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    path.with_name(f"{path.name}.pub").write_bytes(public + b"\n")
    return public.decode()


class Account:
    """What the SSH servers share: a host key, a user's key, and the client's files, all in `home`."""

    user: str
    port: int

    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.key_file = home / "id_ed25519"
        self.known_hosts = home / "known_hosts"
        self.authorized_keys = home / "authorized_keys"
        self.host_key = write_key(home / "host_key")
        self.authorized_keys.write_text(write_key(self.key_file) + "\n")
        # Any port, so that the server is also trusted behind a relay.
        self.known_hosts.write_text(f"[127.0.0.1]:* {self.host_key}\n")
        (home / "ssh_config").touch()

    @property
    def options(self):
        return {
            "key_file": str(self.key_file),
            "known_hosts": str(self.known_hosts),
            "ssh_config": str(self.home / "ssh_config"),
        }

    def url(self, folder, port=None):
        """The URL of a local folder. `port` is that of a relay in front of the server."""
        return f"sftp://{self.user}@127.0.0.1:{port or self.port}{quote(str(folder))}"

    def folder_store(self, folder):
        """An empty target in a local folder, with this server as `store.server`."""
        store = FolderStore(folder, self.url(folder), self.options)
        store.server = self
        return store

    def authorize(self, public_line):
        with self.authorized_keys.open("a") as file:
            file.write(f"{public_line}\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
