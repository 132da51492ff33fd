"""Real FTP servers on a loopback port. Each serves this machine's files, as the user who runs it."""

import grp
import os
import pwd
import subprocess
import sys
from urllib.parse import quote

from servers import free_port, require_program
from servers.daemon import Daemon
from servers.store import FolderStore

PASSWORD = "s3cret-word"


class FtpDaemon(Daemon):
    """`with Server(folder, *settings) as server`. With `tls`, a `Certificates`, it demands TLS."""

    user = "mef"
    uid, gid = os.getuid(), os.getgid()

    def __init__(self, home, *settings, tls=None):
        self.home, self.settings, self.tls = home, settings, tls
        self.port = free_port()
        self.options = {"password": PASSWORD} | ({"ca_bundle": str(tls.ca)} if tls else {})

    def url(self, folder, port=None):
        """`port` is that of a relay. Data connections still go straight to the server."""
        scheme = "ftps" if self.tls else "ftp"
        return f"{scheme}://{self.user}@127.0.0.1:{port or self.port}{quote(str(folder))}"

    def store(self, folder):
        store = FolderStore(folder, self.url(folder), dict(self.options))
        store.server = self
        return store


class ProFtpdFtp(FtpDaemon):
    """Each setting is a further line of proftpd.conf. By default it neither overwrites nor resumes."""

    def command(self):
        program = require_program("proftpd", "Debian's proftpd-core and proftpd-mod-crypto")
        home, uid, gid = self.home, self.uid, self.gid
        openssl = require_program("openssl", "Debian's openssl")
        digest = subprocess.check_output([openssl, "passwd", "-1", PASSWORD], text=True).strip()
        (home / "passwd").touch(0o600)
        (home / "passwd").write_text(f"{self.user}:{digest}:{uid}:{gid}::{home}:/bin/sh\n")
        lines = [
            "DefaultAddress 127.0.0.1",
            "SocketBindTight on",
            "UseIPv6 off",
            "UseReverseDNS off",
            f"Port {self.port}",
            f"User {pwd.getpwuid(uid).pw_name}",
            f"Group {grp.getgrgid(gid).gr_name}",
            f'PidFile "{home}/pid"',
            f'ScoreboardFile "{home}/scoreboard"',
            "ControlsEngine off",
            "DelayTable none",
            "WtmpLog off",
            "TransferLog none",
            "AuthOrder mod_auth_file.c",
            f'AuthUserFile "{home}/passwd"',
            "RequireValidShell off",
            "UseFtpUsers off",
            "RootLogin on",
        ]
        if self.tls:
            lines += [
                "LoadModule mod_tls.c",
                "TLSEngine on",
                "TLSRequired on",
                f'TLSECCertificateFile "{self.tls.certificate}"',
                f'TLSECCertificateKeyFile "{self.tls.key}"',
            ]
        (home / "proftpd.conf").write_text("\n".join([*lines, *self.settings]) + "\n")
        return [program, "--nodaemon", "-S", "127.0.0.1", "--config", home / "proftpd.conf"]


class Vsftpd(FtpDaemon):
    """Each setting is a further line of vsftpd.conf. It has no MLSD, and hides dot files.

    Without a system account it has only the anonymous user, so that one gets a password and all rights.
    """

    user = "ftp"

    def command(self):
        program = require_program("vsftpd", "Debian's vsftpd, or unpack it as .ci/run does")
        home = self.home
        (home / "passwords").write_text(f"{PASSWORD}\n")
        lines = [
            "listen=YES",
            "listen_address=127.0.0.1",
            f"listen_port={self.port}",
            "background=NO",
            "run_as_launching_user=YES",
            "seccomp_sandbox=NO",
            "delay_failed_login=0",
            "anonymous_enable=YES",
            "secure_email_list_enable=YES",
            f"email_password_file={home}/passwords",
            f"anon_root={home}",
            "anon_world_readable_only=NO",
            "anon_umask=022",
            *(f"{right}_enable=YES" for right in ("write", "anon_upload", "anon_mkdir_write")),
            "anon_other_write_enable=YES",
        ]
        if self.tls:
            lines += [
                *(f"{each}=YES" for each in ("ssl_enable", "allow_anon_ssl")),
                *(f"force_anon_{each}_ssl=YES" for each in ("logins", "data")),
                f"rsa_cert_file={self.tls.certificate}",
                f"rsa_private_key_file={self.tls.key}",
            ]
        (home / "vsftpd.conf").write_text("\n".join([*lines, *self.settings]) + "\n")
        # So that a folder's mode binds the server, whoever runs the tests.
        limits = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if self.uid == 0 else []
        return [*limits, program, home / "vsftpd.conf"]


class Pyftpdlib(FtpDaemon):
    """Each setting is a further argument of its command line."""

    def environment(self):
        return {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}

    def command(self):
        address = ("--interface", "127.0.0.1", "--port", str(self.port))
        account = ("--username", self.user, "--password", PASSWORD, "--directory", "/", "--write")
        command = [sys.executable, "-m", "pyftpdlib", *address, *account, *self.settings]
        if self.tls:
            command += ["--tls", "--tls-control-required", "--tls-data-required"]
            command += ["--certfile", self.tls.certificate, "--keyfile", self.tls.key]
        return command
