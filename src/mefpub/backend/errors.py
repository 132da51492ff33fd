"""The kinds into which a backend sorts its failures. The core decides what to retry."""

from mefpub.errors import TargetError


class StorageError(TargetError):
    """A failed request. Its text is shown to operators, so it must hold no secret."""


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
