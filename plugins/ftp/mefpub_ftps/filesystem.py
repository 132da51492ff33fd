"""An FTP server as an fsspec filesystem. Paths are absolute.

FTP refuses an absent file and a forbidden one with the same code. A MEF that is wrongly taken for absent
is sent twice or never, so `NotFoundError` is raised only where `info` has established it.
"""

import ftplib
import io
import posixpath
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from mefpub.backend import NotFoundError, PermanentError, TransientError
from mefpub_ftps.download import Download
from mefpub_ftps.errors import FAILURES, classify, says_absent
from mefpub_ftps.listing import Entry, parse_facts, parse_list, parse_time
from mefpub_ftps.pool import Pool
from mefpub_ftps.session import Session

# vsftpd's reply when stat() finds no regular file. A command or name that it forbids gets another.
_NO_REGULAR_FILE = "550 Could not get file size."
# vsftpd ends the listing of a folder that it may not read with 226 and these words.
_NOT_LISTED = "failed to open directory"
_LONGEST_LINE = 8192


class RenameRefusedError(PermanentError):
    """The server refused RNTO. One that renames by a copy may have shown the new name first."""


def _absent() -> NotFoundError:
    return NotFoundError("no such file or directory")


class FtpFileSystem(AbstractFileSystem):  # type: ignore[misc]
    protocol = ("ftp", "ftps")
    root_marker = "/"
    cachable = False

    def __init__(self, pool: Pool) -> None:
        super().__init__(use_listings_cache=False)
        self.pool = pool
        self._listed: dict[str, set[str]] | None = None
        self._listing_lock = threading.RLock()
        self.home, features = "/", ""
        with pool.session() as session:
            with suppress(ftplib.error_perm):
                self.home = session.pwd() or "/"
            with suppress(ftplib.error_perm):
                features = session.sendcmd("FEAT")
        self._has_mlst = "MLST" in features.upper().split()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Inside, one listing of a folder serves as the proof for all the names that it lacks."""
        self._listed = {}
        try:
            yield
        finally:
            self._listed = None

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        with self.pool.session() as session:
            try:
                return self._look(session, path)._asdict() | {"name": path}
            except ftplib.error_perm as error:
                failure = error
        self._require_listed(path)
        raise failure

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        infos = [each._asdict() | {"name": posixpath.join(path, each.name)} for each in self.entries(path)]
        return infos if detail else [info["name"] for info in infos]

    def entries(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[Entry]:
        return [entry for entry in self._list(folder, prefixes) if entry.name not in ("", ".", "..")]

    def modified(self, path: str) -> datetime:
        with self._about(path), self.pool.session() as session:
            return parse_time(session.voidcmd(f"MDTM {path}")[4:].strip())

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> BinaryIO:
        if mode != "rb":
            raise NotImplementedError("a file is written whole, by `store`")
        with suppress(ftplib.error_perm), self._about(path):
            return io.BufferedReader(Download(self.pool, f"RETR {path}"))
        # It is there now, but may have been created just after the error.
        with self._about(path):
            return io.BufferedReader(Download(self.pool, f"RETR {path}"))

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def store(self, source: BinaryIO, path: str) -> None:
        try:
            session = self.pool.take()
        except FAILURES as error:
            raise TransientError(str(classify(error) or error), refused=True) from error
        try:
            try:
                session.store(source, path)
            finally:
                self.pool.give_back(session)
        except ftplib.error_perm:
            self._require_folder(posixpath.dirname(path))
            raise

    def mv(self, path1: str, path2: str, **kwargs: Any) -> None:
        """Most servers replace a taken name. An error that is `refused` came before RNTO was sent."""
        is_asked = False
        try:
            with self._about(path1), self.pool.session() as session:
                if not (reply := session.sendcmd(f"RNFR {path1}")).startswith("3"):
                    raise ftplib.error_reply(reply)
                is_asked = True
                session.voidcmd(f"RNTO {path2}")
        except NotFoundError:
            raise
        except FAILURES as error:
            cause = classify(error) or error
            if isinstance(cause, PermanentError):
                raise (RenameRefusedError if is_asked else PermanentError)(str(cause)) from error
            raise TransientError(str(cause), refused=not is_asked) from error

    def rm_file(self, path: str) -> None:
        with self._about(path), self.pool.session() as session:
            session.voidcmd(f"DELE {path}")

    def mkdir(self, path: str, create_parents: bool = False, **kwargs: Any) -> None:
        """A folder that exists is success. No parent is made."""
        with self.pool.session() as session:
            try:
                session.voidcmd(f"MKD {path}")
                return
            except ftplib.error_perm as error:
                if _can_enter(session, path):
                    return
                failure = error
        self._require_folder(posixpath.dirname(path))
        raise failure

    def rmdir(self, path: str) -> None:
        with self._about(path), self.pool.session() as session:
            session.voidcmd(f"RMD {path}")

    @contextmanager
    def _about(self, path: str) -> Iterator[None]:
        """Turns a refused request into `NotFoundError` if `path` is absent."""
        try:
            yield
        except ftplib.error_perm:
            with suppress(ftplib.error_perm):
                self.info(path)
            raise

    def _look(self, session: Session, path: str) -> Entry:
        """Raises the server's error if the replies prove neither presence nor absence."""
        try:
            size = session.voidcmd(f"SIZE {path}")[4:].strip()
        except ftplib.error_perm as error:
            if says_absent(error, path):
                raise _absent() from None
            if self._has_mlst and (entry := _facts(session, path)):
                return entry
            if _can_enter(session, path):
                return Entry(path, "directory")
            if str(error) == _NO_REGULAR_FILE and _can_enter(session, posixpath.dirname(path)):
                raise _absent() from None
            raise
        if not size.isdecimal():
            raise PermanentError(f"the server gave {size[:40]!r} for a file's size")
        return Entry(path, "file", int(size))

    def _require_folder(self, path: str) -> None:
        """Raises `NotFoundError` if it is absent. ProFTPD's CWD says so also behind a forbidden folder."""
        with self.pool.session() as session:
            if _can_enter(session, path):
                return
        self._require_listed(path)

    def _require_listed(self, path: str) -> None:
        """Raises `NotFoundError` if its folder is absent, or has a full listing that lacks it."""
        folder, name = posixpath.split(path)
        if not name:
            return
        with self._listing_lock:
            listed = {} if self._listed is None else self._listed
            # A name that an earlier listing had may be gone by now.
            if name in listed.get(folder, (name,)):
                try:
                    listed[folder] = {entry.name for entry in self._list(folder, ("",))}
                except ftplib.error_perm:
                    return
            names = listed[folder]
        if name in names:
            return
        if name.startswith(".") and not self._has_mlst and not any(each.startswith(".") for each in names):
            raise PermanentError(
                f"the server does not say whether {name} exists, and may hide such names from listings; "
                'set staging_prefix = "_mefpub"'
            )
        raise _absent()

    def _list(self, folder: str, prefixes: tuple[str, ...]) -> list[Entry]:
        try:
            with self.pool.session() as session:
                if self._has_mlst:
                    return _entries(session, f"MLSD {folder}", prefixes)
                # LIST would take the folder's name for a pattern.
                session.voidcmd(f"CWD {folder}")
                with suppress(ftplib.error_perm):
                    return _entries(session, "LIST -a", prefixes)
                return _entries(session, "LIST", prefixes)
        except ftplib.error_perm:
            self._require_folder(folder)
            raise


def _facts(session: Session, path: str) -> Entry | None:
    try:
        lines = session.voidcmd(f"MLST {path}").split("\n")
    except ftplib.error_perm as error:
        if says_absent(error, path):
            raise _absent() from None
        return None
    entry = parse_facts(lines[1].lstrip() if len(lines) > 2 else "")
    return None if entry.type == "other" else entry


def _can_enter(session: Session, path: str) -> bool:
    try:
        session.voidcmd(f"CWD {path}")
    except ftplib.error_perm:
        return False
    return True


def _entries(session: Session, command: str, prefixes: tuple[str, ...]) -> list[Entry]:
    parse = parse_facts if command.startswith("MLSD") else parse_list
    entries, last = [], ""
    with session.start_transfer(command).makefile("r", encoding="utf-8", errors="replace") as stream:
        while (last := stream.readline(_LONGEST_LINE)).endswith("\n"):
            if last != "\n" and (entry := parse(last[:-1])).name.startswith(prefixes):
                entries.append(entry)
    if len(last) == _LONGEST_LINE:
        raise PermanentError(f"a line of the server's listing has more than {_LONGEST_LINE} characters")
    if _NOT_LISTED in (reply := session.end_transfer()):
        raise ftplib.error_perm(reply)
    # Only now is it known that a line without an end was not cut off.
    return [*entries, entry] if last and (entry := parse(last)).name.startswith(prefixes) else entries
