"""The seals that a listing shows, and reading them."""

from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING

from mefpub.backend import FileInfo
from mefpub.errors import DamagedFileError
from mefpub.report.files import MAKE_READABLE
from mefpub.seal.document import MAX_SEAL_BYTES
from mefpub.seal.names import SIGNATURE_SUFFIX, SealName

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem


class SealFiles:
    def __init__(self, listing: Iterable[FileInfo]) -> None:
        """Other files in the listing are ignored."""
        self.seals: dict[SealName, FileInfo] = {}
        self.signatures: dict[SealName, FileInfo] = {}
        self.last: dict[date, SealName] = {}
        """Each day's newest seal."""
        for file in listing:
            stem = file.name.removesuffix(SIGNATURE_SUFFIX)
            if not file.is_folder and (name := SealName.parse(stem)):
                if stem == file.name:
                    self.add(name, file)
                else:
                    self.signatures[name] = file

    def add(self, name: SealName, file: FileInfo) -> None:
        self.seals[name] = file
        self.last[name.day] = max(name, self.last.get(name.day, name))


def read_file(fs: "TargetFileSystem", name: str, limit: int = MAX_SEAL_BYTES) -> bytes:
    """Raises `DamagedFileError`, with the cause alone."""
    return content_of(fs.cat([name], on_error="return", limit=limit, expand=False)[name])


def content_of(answer: bytes | Exception) -> bytes:
    if isinstance(answer, bytes):
        return answer
    if isinstance(answer, FileNotFoundError):
        raise DamagedFileError("it has gone")
    advice = f" ({MAKE_READABLE})" if isinstance(answer, PermissionError) else ""
    raise DamagedFileError(f"it cannot be read: {answer}{advice}")
