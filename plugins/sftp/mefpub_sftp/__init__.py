"""The backend for SFTP servers."""

from mefpub.backend import Backend, hookimpl
from mefpub_sftp.backend import SftpBackend

mefpub_api_version = 1


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [SftpBackend]
