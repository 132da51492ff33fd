"""A WebDAV backend for mefpub, on webdav4. Its filesystem renames by a copy, so this sends MOVE itself."""

from dataclasses import dataclass, field
from typing import Any

from mefpub.backend import (
    Abilities,
    AlreadyExistsError,
    Backend,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    StampedAt,
    StorageError,
    Upload,
    Visibility,
    hookimpl,
)

mefpub_api_version = 1

# The client's fault, except for a timeout, a lock and too many requests, which all pass.
_PERMANENT = set(range(400, 500)) - {408, 423, 429}


@dataclass(frozen=True)
class WebDavOptions:
    password: str | None = field(default=None, repr=False)


class WebDavBackend(Backend):
    name = "webdav"
    schemes = ("dav", "davs")
    Options = WebDavOptions
    visibility = Visibility.RENAME
    # Not `rename_replaces`: by RFC 4918, a MOVE onto a taken name deletes that file first.
    abilities = Abilities(exclusive_create=True)
    mtime_semantics = MtimeSemantics(
        field="modified",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.UPLOAD_START,
        resolution=1,
        kept_by_rename=False,
    )

    def connect(self) -> Any:
        from httpx import URL
        from webdav4.fsspec import WebdavFileSystem

        url = self.location
        server = URL(scheme="https" if url.scheme == "davs" else "http", host=url.host, port=url.port)
        login = (url.user, self.options.password or url.password or "") if url.user else None
        return WebdavFileSystem(server, login, retry=False, timeout=url.timeout, skip_instance_cache=True)

    def disconnect(self, filesystem: Any) -> None:
        filesystem.client.http.close()

    def write(self, upload: Upload, path: str) -> None:
        # The filesystem would make any missing folder, even the target.
        with upload.open() as source:
            self.fs.client.upload_fileobj(source, path, overwrite=True)

    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        # Servers refuse an absent source in several ways, and only this look gives "not found".
        self.info(source)
        self.fs.client.move(source, destination, overwrite=overwrite)

    def classify(self, error: Exception) -> StorageError:
        from webdav4 import client

        if isinstance(error, client.ResourceNotFound):
            return NotFoundError("no such file or directory")
        if isinstance(error, client.ResourceAlreadyExists):
            return AlreadyExistsError("the name is taken")
        if isinstance(error, client.ForbiddenOperation | client.InsufficientStorage):
            return PermanentError(str(error))
        if isinstance(error, client.HTTPError) and error.status_code in _PERMANENT:
            return PermanentError(str(error))
        return super().classify(error)


@hookimpl
def mefpub_backends() -> list[type[Backend]]:
    return [WebDavBackend]
