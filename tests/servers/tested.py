"""The tested servers. docs/reference/servers.md is generated from this list, and tests check each field."""

import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from importlib import metadata

from servers import require_program


@dataclass(frozen=True)
class Server:
    name: str
    """As the torture run calls it."""
    title: str
    protocol: str
    fixture: str
    """The start of its fixtures' names, or for FTP the argument of `start_ftp`."""
    program: str
    """The command that prints its version, or the name of its Python package."""
    suite: str
    """Its conformance class, from the tests' folder."""
    in_doubt: bool
    """Whether a kill leaves in doubt the MEFs of a drained target whose commits had not arrived."""
    options: dict = field(default_factory=dict)
    """The target's, but for the address and the login."""
    settings: tuple[str, ...] = ()
    """The server's own."""
    limits: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """Checks that take too long on it."""
    shows_parts: bool = False

    def version(self):
        name, *arguments = self.program.split()
        if not arguments:
            return metadata.version(name)
        # vsftpd prints to its standard input.
        with tempfile.TemporaryFile("w+") as output:
            command = [require_program(name, self.title), *arguments]
            subprocess.run(command, stdin=output, stdout=output, stderr=output, check=False)
            output.seek(0)
            return re.search(r"\d+(?:[.-]\d+)+", output.read())[0]

    def store(self, request):
        """An empty target on it."""
        if self.protocol == "FTP":
            return request.getfixturevalue("start_ftp")(self.fixture)
        return request.getfixturevalue(f"{self.fixture}_store")


_BUILT_IN = "conformance/test_built_in_backends.py"
_SSH = "sftp/test_sftp_conformance.py"
_FTP = "ftp/test_conformance.py::TestFtp"
_THOUSAND = ("test_more_than_a_thousand_files",)

TESTED = (
    Server("openssh", "OpenSSH", "SFTP", "openssh", "sshd -V", f"{_BUILT_IN}::TestOpenSsh", in_doubt=False),
    Server(
        name="proftpd",
        title="ProFTPD with mod_sftp",
        protocol="SFTP",
        fixture="proftpd",
        program="proftpd -v",
        suite=f"{_BUILT_IN}::TestProFtpd",
        in_doubt=False,
        settings=("AllowOverwrite on",),
        left_out=_THOUSAND,
    ),
    Server(
        name="dropbear",
        title="Dropbear with OpenSSH's sftp-server",
        protocol="SFTP",
        fixture="dropbear",
        program="dropbear -V",
        suite=f"{_SSH}::TestDropbear",
        in_doubt=True,
    ),
    Server("asyncssh", "asyncssh", "SFTP", "asyncssh", "asyncssh", f"{_SSH}::TestAsyncSsh", in_doubt=True),
    Server(
        name="rclone-sftp",
        title="`rclone serve sftp` over a bucket",
        protocol="SFTP",
        fixture="rclone_sftp",
        program="rclone version",
        suite=f"{_BUILT_IN}::TestRcloneSftp",
        in_doubt=True,
        settings=("--dir-cache-time 0s", "--use-server-modtime"),
        limits=("It has no modes, so `file_mode` is refused.",),
        left_out=_THOUSAND,
    ),
    Server("proftpd-ftp", "ProFTPD", "FTP", "proftpd", "proftpd -v", _FTP, in_doubt=True),
    Server("vsftpd", "vsftpd", "FTP", "vsftpd", "vsftpd -v", _FTP, in_doubt=True),
    Server("pyftpdlib", "pyftpdlib", "FTP", "pyftpdlib", "pyftpdlib", _FTP, in_doubt=True),
    Server("minio", "MinIO", "S3", "minio", "minio --version", f"{_BUILT_IN}::TestMinio", in_doubt=False),
    Server(
        name="seaweedfs",
        title="SeaweedFS",
        protocol="S3",
        fixture="seaweedfs",
        program="weed version",
        suite=f"{_BUILT_IN}::TestSeaweedFs",
        in_doubt=True,
        left_out=_THOUSAND,
    ),
    Server(
        name="rclone-s3",
        title="`rclone serve s3` over a folder",
        protocol="S3",
        fixture="rclone_s3",
        program="rclone version",
        suite=f"{_BUILT_IN}::TestRcloneS3",
        in_doubt=False,
        options={"conditional_writes": False},
        left_out=_THOUSAND,
        shows_parts=True,
        limits=("`mefpub check` fails at `cut-off`.",),
    ),
    Server(
        name="azurite",
        title="Azurite",
        protocol="Azure",
        fixture="azure",
        program="azurite-blob --version",
        suite=f"{_BUILT_IN}::TestAzure",
        in_doubt=False,
        settings=("--skipApiVersionCheck",),
        left_out=_THOUSAND,
    ),
)


def as_listed(suite):
    """For a conformance class: it runs every check but its server's `left_out`."""
    [server] = [each for each in TESTED if each.suite.endswith(f"::{suite.__name__}")]
    for name in server.left_out:
        setattr(suite, name, None)
    return suite
