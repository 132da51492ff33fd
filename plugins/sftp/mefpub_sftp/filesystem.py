"""The connection as an fsspec filesystem, for programs that want one."""

import errno
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from mefpub.backend import AlreadyExistsError, NotFoundError, StorageError
from mefpub_sftp.sftp.client import Client
from mefpub_sftp.sftp.packets import Answer, Attributes


class SftpFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Caches nothing, never overwrites in `mv`, and serves one thread at a time."""

    protocol = "sftp"
    root_marker = "/"
    cachable = False

    def __init__(self, client: Client) -> None:
        super().__init__(use_listings_cache=False)
        self.client = client

    @classmethod
    def _strip_protocol(cls, path: Any) -> str:
        text = str(path)
        if text.startswith("sftp://"):
            text = "/" + text.removeprefix("sftp://").partition("/")[2]
        return text.rstrip("/") or text[:1] or "."

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        path = self._strip_protocol(path)
        with _os_errors(path):
            entries = [_info(posixpath.join(path, name), found) for name, found in self.client.scan(path)]
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return _info(path, _only(self.client.stat([path]), path))

    def exists(self, path: str, **kwargs: Any) -> bool:
        """Raises if the server does not say, where fsspec's own would answer "no"."""
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        path = self._strip_protocol(path)
        return _only(self.client.read([path], 1 << 62), path)[start:end]

    def mv(self, path1: str, path2: str, **kwargs: Any) -> None:
        with _os_errors(path1):
            self.client.move(self._strip_protocol(path1), self._strip_protocol(path2))

    def rm_file(self, path: str) -> None:
        _only(self.client.remove([self._strip_protocol(path)]), path)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        path = self._strip_protocol(path)
        if self.exists(path):
            raise FileExistsError(errno.EEXIST, "the name is taken", path)
        if create_parents:
            self.makedirs(posixpath.dirname(path), exist_ok=True)
        with _os_errors(path):
            self.client.make_folders([path])

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not (exist_ok and self.isdir(path)):
            self.mkdir(path)

    def rmdir(self, path: str) -> None:
        with _os_errors(path):
            self.client.remove_folder(self._strip_protocol(path))

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        if mode not in ("rb", "wb"):
            raise NotImplementedError(f"the mode {mode!r} is not supported")
        with _os_errors(path):
            return self.client.open(path) if mode == "rb" else self.client.create(path)


@contextmanager
def _os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        codes: dict[type, int] = {NotFoundError: errno.ENOENT, AlreadyExistsError: errno.EEXIST}
        raise OSError(codes.get(type(error), errno.EIO), str(error), path) from error


def _only(answers: Sequence[Answer | StorageError], path: str) -> Answer:
    [answer] = answers
    with _os_errors(path):
        if isinstance(answer, StorageError):
            raise answer
        return answer


def _info(path: str, attributes: Attributes) -> dict[str, Any]:
    kind = "directory" if attributes.is_folder else "file"
    return {"name": path, "type": kind, "size": max(attributes.size, 0), "mtime": attributes.mtime}
