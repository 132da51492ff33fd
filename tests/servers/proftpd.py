"""The real ProFTPD with mod_sftp on a loopback port, for the user who runs it."""

import grp
import os
import pwd

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.sftp_keys import Account

# From `openssl passwd -5 -salt mefpub`.
_PASSWORD_HASH = "$5$mefpub$4c9S6B1EoM8N6MU4eoubRBL3OSGE8DVYV7nC0jLWov0"


class ProFtpd(Daemon, Account):
    """`with ProFtpd(folder) as server`. Each of `settings` is a further line of proftpd.conf."""

    user = "mef"
    password = "open sesame"

    def __init__(self, home, *settings):
        self.program = require_program("proftpd", "Debian's proftpd-core and proftpd-mod-crypto")
        super().__init__(home)
        self.port = free_port()
        self._settings = settings

    def command(self):
        home, uid, gid = self.home, os.getuid(), os.getgid()
        # mod_sftp reads public keys only in the form of RFC 4716.
        (home / "authorized_keys.rfc4716").write_text(
            "".join(
                f"---- BEGIN SSH2 PUBLIC KEY ----\n{line.split()[1]}\n---- END SSH2 PUBLIC KEY ----\n"
                for line in self.authorized_keys.read_text().splitlines()
            )
        )
        (home / "passwd").touch(0o600)
        (home / "passwd").write_text(f"{self.user}:{_PASSWORD_HASH}:{uid}:{gid}::{home}:/bin/sh\n")
        lines = [
            "LoadModule mod_sftp.c",
            "DefaultAddress 127.0.0.1",
            "SocketBindTight on",
            "UseIPv6 off",
            "UseReverseDNS off",
            f"Port {self.port}",
            f"User {pwd.getpwuid(uid).pw_name}",
            f"Group {grp.getgrgid(gid).gr_name}",
            f'PidFile "{home}/pid"',
            "ScoreboardFile off",
            "ControlsEngine off",
            "DelayTable none",
            "WtmpLog off",
            "TransferLog none",
            "AuthOrder mod_auth_file.c",
            f'AuthUserFile "{home}/passwd"',
            "RequireValidShell off",
            "UseFtpUsers off",
            "RootLogin on",
            "AllowOverwrite on",
            "SFTPEngine on",
            f'SFTPHostKey "{home}/host_key"',
            f'SFTPAuthorizedUserKeys "file:{home}/authorized_keys.rfc4716"',
            *self._settings,
        ]
        (home / "proftpd.conf").write_text("\n".join(lines) + "\n")
        return [self.program, "--nodaemon", "-S", "127.0.0.1", "--config", home / "proftpd.conf"]
