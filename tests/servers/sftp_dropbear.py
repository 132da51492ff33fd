"""The real Dropbear on a loopback port, with OpenSSH's sftp-server behind it."""

import glob
import os
import subprocess

import pytest

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.sftp_keys import Account


class Dropbear(Daemon, Account):
    """`with Dropbear(folder) as server`.

    It takes keys only from an account's home, so nss_wrapper gives it an account whose home is `folder`.
    """

    user = "mef"

    def __init__(self, home):
        self.program = require_program("dropbear", "Debian's dropbear-bin")
        if not glob.glob("/usr/lib/*/libnss_wrapper.so"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("install Debian's libnss-wrapper")
        super().__init__(home)
        self.port = free_port()
        (home / ".ssh").mkdir()
        self.authorized_keys = self.authorized_keys.rename(home / ".ssh" / "authorized_keys")
        for path in (home, home / ".ssh", self.authorized_keys):
            path.chmod(0o700)
        (home / "passwd").write_text(f"{self.user}:*:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        (home / "group").write_text(f"{self.user}:x:{os.getgid()}:\n")
        convert = [require_program("dropbearconvert", "Debian's dropbear-bin"), "openssh", "dropbear"]
        subprocess.run([*convert, "host_key", "host_key.dropbear"], cwd=home, check=True, capture_output=True)

    def environment(self):
        return {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": str(self.home / "passwd"),
            "NSS_WRAPPER_GROUP": str(self.home / "group"),
        }

    def command(self):
        files = ("-r", self.home / "host_key.dropbear", "-P", self.home / "pid")
        return [self.program, "-F", "-E", "-s", "-j", "-k", *files, "-p", f"127.0.0.1:{self.port}"]
