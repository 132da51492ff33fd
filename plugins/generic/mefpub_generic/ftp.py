"""What fsspec's FTP filesystem gets wrong, for targets that were set up on it."""

import ftplib
from contextlib import suppress
from typing import Any

from mefpub.backend import PermanentError, Upload

SHIPPED = "use the ftps backend: an ftps:// URL, with only the options password and ca_bundle"


def store(filesystem: Any, upload: Upload, path: str) -> None:
    """fsspec sends a STOR for each piece of a file, and ProFTPD refuses the second by default."""
    with upload.open() as source:
        filesystem.ftp.storbinary(f"STOR {path}", source, filesystem.blocksize)
    filesystem.invalidate_cache()


def check_not_found(filesystem: Any, folder: str) -> None:
    """fsspec says "not found" of a folder whenever it cannot list the one above."""
    with suppress(ftplib.error_perm):
        filesystem.ftp.cwd(folder)
        raise PermanentError(
            f"{folder} exists, but fsspec cannot list it, as on a server that demands TLS session reuse; "
            f"{SHIPPED if filesystem.tls else 'use the ftp backend, with only the option password'}"
        )
