"""The FTP and FTPS backends. The name `mefpub_ftp` belongs to a plugin that may be installed beside them."""

from mefpub.backend import Backend, hookimpl
from mefpub_ftps.backend import FtpBackend, FtpsBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [FtpBackend, FtpsBackend]
