"""GnuPG, which makes the keys and reads what is delivered, as a consumer would."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from servers import require_program

# Keys are old by default, so that they are valid under any test's clock.
LONG_AGO = 1_600_000_000


class GnuPG:
    """`with GnuPG() as gpg`: a keyring of its own. Keys are known by their fingerprints."""

    def __enter__(self):
        self.program = require_program("gpg", "Debian's gnupg")
        # The path of the agent's socket must be short.
        self.home = Path(tempfile.mkdtemp(prefix="gpg-"))
        # Spares each protected key the agent's calibration, and each use of it 100 ms.
        (self.home / "gpg-agent.conf").write_text("s2k-count 65536\ndisable-scdaemon\n")
        (self.home / "gpg.conf").write_text("disable-dirmngr\ntrust-model always\npinentry-mode loopback\n")
        return self

    def __exit__(self, *exception):
        subprocess.run(["gpgconf", "--homedir", self.home, "--kill", "gpg-agent"], check=False)
        shutil.rmtree(self.home, ignore_errors=True)

    def command(self, *arguments):
        return [self.program, "--homedir", str(self.home), "--batch", "--quiet", *map(str, arguments)]

    def run(self, *arguments, input=b"", passphrase="", at=None):
        when = ("--faked-system-time", f"{int(at)}!") if at else ()
        command = self.command("--status-fd", 2, "--passphrase", passphrase, *when, *arguments)
        done = subprocess.run(command, input=input, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done

    def new_key(
        self, name, algorithm="ed25519", usage="sign", *, expires=None, at=LONG_AGO, options=(), **how
    ):
        """A primary key alone."""
        arguments = ("--yes", "--quick-generate-key", name, algorithm, usage, _lifetime(at, expires))
        return _created(self.run(*options, *arguments, at=at, **how))

    def add_subkey(self, key, algorithm="cv25519", usage="encr", *, expires=None, at=LONG_AGO, **how):
        return _created(
            self.run("--quick-add-key", key, algorithm, usage, _lifetime(at, expires), at=at, **how)
        )

    def new_pair(self, name, algorithm="ed25519", **how):
        """A primary key that signs and a subkey that encrypts, which is what GnuPG makes by default."""
        key = self.new_key(name, algorithm, **how)
        self.add_subkey(key, "cv25519" if algorithm == "ed25519" else algorithm, **how)
        return key

    def revocation(self, key):
        """The revocation certificate that GnuPG made with the key, without the colon that disarms it."""
        return (self.home / "openpgp-revocs.d" / f"{key}.rev").read_bytes().replace(b":-----", b"-----")

    def revoke_subkey(self, key, subkey):
        answers = f"key {subkey}\nrevkey\ny\n0\n\ny\nsave\n".encode()
        self.run("--command-fd", 0, "--edit-key", key, input=answers)

    def public(self, *keys):
        return self.run("--armor", "--export", *keys).stdout

    def private(self, *keys, passphrase=""):
        return self.run("--armor", "--export-secret-keys", *keys, passphrase=passphrase).stdout

    def decrypt(self, message, passphrase=""):
        """The content, and the fingerprint of the subkey that made a good signature, or None."""
        done = self.run("--decrypt", input=message, passphrase=passphrase)
        signers = _status(done, "VALIDSIG")
        return done.stdout, signers[0][0] if signers else None

    def recipients(self, message):
        """The key IDs that a message is encrypted to."""
        return {
            fields[0] for fields in _status(self.run("--list-only", "--decrypt", input=message), "ENC_TO")
        }


def _lifetime(created, expires):
    return f"seconds={int(expires) - int(created)}" if expires else "never"


def _status(done, word):
    lines = [line.split() for line in done.stderr.decode(errors="replace").splitlines()]
    return [fields[2:] for fields in lines if fields[:2] == ["[GNUPG:]", word]]


def _created(done):
    return _status(done, "KEY_CREATED")[0][1]
