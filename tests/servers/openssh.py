"""The real sshd on a loopback port, for the user who runs it."""

import os
import pwd
import subprocess

from servers import free_port, require_program, wait_until
from servers.sftp_keys import Account


class OpenSsh(Account):
    """`with OpenSsh(folder) as server`. Each of `settings` is a line of sshd_config, and wins over ours."""

    def __init__(self, home, *settings, sftp="internal-sftp"):
        self.program = require_program("sshd", "Debian's openssh-server")
        super().__init__(home)
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self.log = home / "sshd.log"
        self._settings = [*settings, f"Subsystem sftp {sftp}"] if sftp else list(settings)

    def start(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
        # Another test may take the port between our look and sshd's start.
        for _ in range(5):
            self.port = free_port()
            if self._launch():
                return
        raise RuntimeError(f"sshd did not start: {self.log.read_text()}")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def ssh_command(self, port=None):
        """The arguments with which OpenSSH's own client logs in, as for `rsync -e`. The host comes after."""
        return [
            require_program("ssh", "Debian's openssh-client"),
            *("-F", os.devnull, "-i", str(self.key_file), "-p", str(port or self.port), "-l", self.user),
            *("-c", "aes128-gcm@openssh.com", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes"),
            *("-o", f"UserKnownHostsFile={self.known_hosts}", "-o", "UpdateHostKeys=no"),
            *("-o", "IdentityAgent=none"),
        ]

    def _launch(self):
        lines = [
            *self._settings,
            f"ListenAddress 127.0.0.1:{self.port}",
            f'HostKey "{self.home}/host_key"',
            f'AuthorizedKeysFile "{self.authorized_keys}"',
            f'SetEnv "HOME={self.home}"',
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "MaxStartups 200",
        ]
        config = self.home / "sshd_config"
        config.write_text("\n".join(lines) + "\n")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [self.program, "-D", "-e", "-f", config], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(lambda: self.process.poll() is not None or "listening" in self.log.read_text(), "sshd")
        return self.process.poll() is None
