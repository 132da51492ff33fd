"""Sorts a server's replies into the kinds of error. A reply's code says little, so its words count too."""

import ftplib
import re
import ssl

from mefpub.backend import PermanentError, StorageError, TransientError

# strerror(ENOENT), and Windows' two messages for it.
_ABSENT = re.compile(r"no such file or directory|cannot find the (file|path) specified", re.IGNORECASE)
# The last two are all that vsftpd and ProFTPD say of a full disk.
_FULL = re.compile(
    "^452|no space left|quota exceeded|failure writing to local file|transfer aborted. input/output error",
    re.IGNORECASE,
)
# ProFTPD refuses a client too many with 530, as it does a wrong password.
_BUSY = re.compile(r"^530.*(maximum number|too many (conn|user|client))", re.IGNORECASE)
_RIGHTS = "; `mefpub check` shows what this account may do"

FAILURES = (ftplib.Error, OSError, EOFError, StorageError)
"""All that a request may raise."""


class IncompleteUploadError(PermanentError):
    """An upload failed for good after it had started, so a part of it may be on the server."""


def says_absent(error: ftplib.error_perm, path: str) -> bool:
    """550 alone also stands for "forbidden". The reply may quote the path, whose words must not count."""
    return str(error).startswith("550") and bool(_ABSENT.search(str(error).replace(path, "")))


def classify(error: Exception) -> StorageError | None:
    """None for an error that is not particular to FTP or TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return PermanentError(
            f"the server's certificate is not accepted: {error.verify_message.rstrip('.')}; use the host "
            "name that it was issued for, and set options.ca_bundle if a private CA issued it"
        )
    if isinstance(error, EOFError):
        return TransientError("the server closed the connection")
    if not isinstance(error, ftplib.Error):
        return None
    reply = "".join(filter(str.isprintable, " ".join(str(error).split())))[:300]
    message = f"the server answered: {reply}"
    if _FULL.search(reply):
        return PermanentError(message)
    if not isinstance(error, ftplib.error_perm) or _BUSY.search(reply):
        return TransientError(message)
    return PermanentError(message + _RIGHTS if reply.startswith(("550", "553")) else message)
