"""The kinds into which a backend sorts its failures. The core decides what to retry."""

import errno

from mefpub.errors import TargetError

_PERMANENT_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
_PERMANENT_ERRNOS |= {errno.ENAMETOOLONG, errno.EXDEV, errno.ENOTEMPTY}


class StorageError(TargetError):
    """A failed request. Its text is shown to operators, so it must contain no secret."""


class TransientError(StorageError):
    """Trying again may work.

    The request may have taken effect all the same, unless `refused` says that the store is known
    not to have acted on it.
    """

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


class PermanentError(StorageError):
    """The store refused, did nothing, and will refuse again."""


class NotFoundError(PermanentError):
    """The store answered that there is no such file. Never use it when the store did not answer."""


class CutOffError(NotFoundError):
    """A commit that was cut off has used the staged copy up, and may or may not have shown the file."""


class AlreadyExistsError(PermanentError):
    """The name is taken, and the file there was left alone."""


class ChangedError(PermanentError):
    """The file is no longer the version that was read, and was left alone."""


class TooLargeError(PermanentError):
    """The file is larger than the reader's limit."""


def as_storage_error(error: Exception) -> StorageError:
    if isinstance(error, StorageError):
        return error
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, FileNotFoundError):
        return NotFoundError("no such file or directory")
    if isinstance(error, FileExistsError):
        return AlreadyExistsError("the name is taken")
    if isinstance(error, PermissionError | IsADirectoryError | NotADirectoryError):
        return PermanentError(cause)
    if isinstance(error, OSError) and error.errno in _PERMANENT_ERRNOS:
        return PermanentError(cause)
    return TransientError(cause)
