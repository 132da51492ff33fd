"""An FTP backend for mefpub. A listing's times may be as coarse as a day, so it asks MDTM for each."""

import ftplib
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from mefpub.backend import (
    Backend,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    StampedAt,
    StorageError,
    Visibility,
    hookimpl,
)

mefpub_api_version = 1


class FtpBackend(Backend):
    name = "ftp"
    schemes = ("ftp",)
    visibility = Visibility.RENAME
    mtime_semantics = MtimeSemantics(
        field="MDTM",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.LAST_WRITE,
        resolution=1,
        kept_by_rename=True,
    )

    def connect(self) -> Any:
        from fsspec.implementations.ftp import FTPFileSystem

        url = self.location
        return FTPFileSystem(url.host, url.port or 21, url.user, url.password, timeout=url.timeout)

    def info(self, path: str) -> Mapping[str, Any]:
        # fsspec would list the whole directory to describe one file.
        self.fs.ftp.voidcmd("TYPE I")
        try:
            return {"name": path, "type": "file", "size": self.fs.ftp.size(path)}
        except ftplib.error_perm:
            self.fs.ftp.cwd(path)
            return {"name": path, "type": "directory"}

    def mtime(self, info: Mapping[str, Any]) -> datetime:
        return datetime.strptime(self.fs.ftp.voidcmd(f"MDTM {info['name']}")[4:18], "%Y%m%d%H%M%S")

    def classify(self, error: Exception) -> StorageError:
        if not isinstance(error, ftplib.error_perm):
            return super().classify(error)
        # 550 stands for most refusals, and only its words tell them apart.
        absent = str(error).startswith("550") and not any(w in str(error) for w in ("denied", "privileges"))
        return NotFoundError(str(error)) if absent else PermanentError(str(error))


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [FtpBackend]
