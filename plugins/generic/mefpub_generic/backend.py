"""A store that is known only through fsspec. What fsspec cannot tell comes from the target's options."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from mefpub.backend import (
    Abilities,
    Backend,
    ConfigError,
    Duration,
    FileInfo,
    Location,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    Staged,
    StampedAt,
    StorageError,
    Upload,
    Visibility,
)

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# As seconds this is the year 5138 and as milliseconds 1973, so a larger number is in a finer unit.
_LARGEST_SECONDS = 1e11
# A shorter value protects nothing, and hiding it would garble ordinary words.
_SHORTEST_SECRET = 4
# These have had backends of their own from the start, so no target reaches them through this one.
_NEVER_CLAIMED = ("file", "gs", "s3", "sftp")
# Protocols whose servers write a file in place.
_FILE_SERVERS = {"ftp", "smb", "webdav"}
# What libraries call the setting that is false when a certificate goes unchecked.
_CERTIFICATE_CHECKS = ("verify", "connection_verify", "ssl_verify", "verify_ssl")
_HIDDEN = 'the server hides the file that was just written; set staging_prefix = "_mefpub"'


@dataclass(frozen=True)
class GenericOptions:
    visibility: Visibility | None = None
    rename_replaces: bool = False
    mtime_field: str | None = None
    mtime_resolution: Duration = 2.0
    storage: Mapping[str, Any] = field(default_factory=dict, repr=False)


class GenericBackend(Backend):
    name = "generic"
    schemes = ()
    Options = GenericOptions
    abilities = Abilities(put_once=False)
    mtime_semantics = MtimeSemantics(
        field="modified()",
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.UPLOAD_START,
        resolution=GenericOptions.mtime_resolution,
        kept_by_rename=False,
        redate="depends on the store",
    )

    def __init__(self, location: Location, options: Any, filesystem: "AbstractFileSystem | None" = None):
        super().__init__(location, options, filesystem)
        if options.visibility is None:
            raise ConfigError(
                "options.visibility: this setting is required, since the generic backend serves this "
                f'{location.scheme}:// target. Set "rename" if the store renames a file in one step. Set '
                '"put" only for an object store, which shows nothing of an upload until that is complete. '
                "A wrong choice lets a consumer see partial files"
            )
        if filesystem is not None and options.storage:
            raise ConfigError("options.storage has no effect on a filesystem that is already made; remove it")
        self._kind = _filesystem_class(location.scheme) if filesystem is None else type(filesystem)
        protocol = self._kind.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self._is_fsspec_ftp = self._kind.__module__ == "fsspec.implementations.ftp"
        self.abilities = Abilities(
            rename_replaces=options.rename_replaces,
            # Only a store in this process has no reply to lose.
            put_once=self._kind.__module__ == "fsspec.implementations.memory",
        )
        self.mtime_semantics = replace(
            self.mtime_semantics,
            field=options.mtime_field or self.mtime_semantics.field,
            resolution=options.mtime_resolution,
        )

    @cached_property
    def visibility(self) -> Visibility:  # type: ignore[override]
        return Visibility(self.options.visibility)

    @classmethod
    def claims(cls, scheme: str) -> bool:
        import fsspec

        return scheme not in _NEVER_CLAIMED and scheme in (*fsspec.available_protocols(), *fsspec.registry)

    def check_warnings(self) -> list[str]:
        found = []
        if "ftp" in self._protocols:
            from mefpub_generic.ftp import SHIPPED

            unchecked = "fsspec's FTP accepts any TLS certificate, so an impostor can get the password"
            plain = "ftp:// sends the password and the files unencrypted"
            found.append(f"{unchecked if getattr(self.fs, 'tls', False) else plain}; {SHIPPED}")
        found += (
            f"options.storage turns the check of the server's certificate off; remove {key} = false"
            for key, value in _settings(self.options.storage)
            if key in _CERTIFICATE_CHECKS and value is False
        )
        if self.visibility is Visibility.PUT and self._protocols & _FILE_SERVERS:
            found.append(
                'a file server shows an upload as it arrives, so with visibility = "put" a crash leaves a '
                "part of a MEF under its name; use a backend that renames (see `mefpub backends`)"
            )
        return found

    @cached_property
    def root(self) -> str:
        # Only the filesystem knows whether a URL's host is a server or the first part of the path.
        place = self.location
        source = self.fs if self.borrowed else self._kind
        return str(source._strip_protocol(f"{place.scheme}://{unquote(place.host)}{place.path}"))

    def connect(self) -> "AbstractFileSystem":
        arguments = dict(self._kind._get_kwargs_from_urls(self.location.url))
        if self.location.user and "username" in arguments:
            arguments["username"] = self.location.user
        if self.location.password:
            arguments["password"] = self.location.password
        if "timeout" in inspect.signature(self._kind.__init__).parameters:
            arguments["timeout"] = self.location.timeout
        arguments |= {**self.options.storage, "skip_instance_cache": True}
        try:
            return self._kind(**arguments)
        except (TypeError, ValueError) as error:
            cause = self._without_secrets(str(error))
            raise ConfigError(f"options.storage: {self._kind.__name__} refuses them: {cause}") from None

    def start(self) -> None:
        super().start()
        if self.visibility is Visibility.RENAME:
            # Some filesystems would make a missing directory with the first write.
            try:
                self.info(self.root)
            except FileNotFoundError:
                if self._is_fsspec_ftp:
                    from mefpub_generic.ftp import check_not_found

                    check_not_found(self.fs, self.root)
                raise

    def scan(self, folder: str, prefixes: tuple[str, ...], brief: tuple[str, ...]) -> Iterator[FileInfo]:
        found = False
        for info in super().scan(folder, prefixes, brief):
            found = True
            yield info
        # fsspec answers alike for an empty prefix and for a missing bucket.
        if not found and self.visibility is Visibility.PUT and (bucket := self.root.partition("/")[0]):
            with suppress(PermissionError):
                self.info(bucket)

    def write(self, upload: Upload, path: str) -> None:
        if self._is_fsspec_ftp:
            from mefpub_generic.ftp import store

            store(self.fs, upload, path)
        else:
            super().write(upload, path)

    def stage(self, uploads: Sequence[Upload]) -> list[Staged | StorageError]:
        return [
            PermanentError(_HIDDEN)
            if isinstance(answer, NotFoundError) and self._remove_unseen(upload)
            else answer
            for upload, answer in zip(uploads, super().stage(uploads), strict=True)
        ]

    def _remove_unseen(self, upload: Upload) -> bool:
        """A staged copy that `info` did not find, and that can be removed, was there but hidden."""
        try:
            self.info(self.path(upload.staging_name.rpartition("/")[0]))
            self.fs.rm_file(self.path(upload.staging_name))
        except Exception:
            return False
        return True

    # Only `info` can be relied on to raise FileNotFoundError, so these two ask it.
    def rename(self, source: str, destination: str, *, overwrite: bool) -> None:
        self.info(source)
        super().rename(source, destination, overwrite=overwrite)

    def remove(self, names: Sequence[str]) -> list[StorageError | None]:
        def remove_one(name: str) -> None:
            # The look comes second, so that a file that the server hides is removed all the same.
            try:
                self.fs.rm_file(self.path(name))
            except Exception:
                self.info(self.path(name))
                raise

        return self.each(names, remove_one)

    def mtime(self, info: Mapping[str, Any]) -> datetime | float:
        key = self.options.mtime_field
        with suppress(NotImplementedError):
            if (time := _as_time(info.get(key) if key else self.fs.modified(info["name"]))) is not None:
                return time
        lack = f"no time under {key!r}" if key else "no modified()"
        raise PermanentError(
            f"{self._kind.__name__} gives {lack}; set options.mtime_field to the one of these that is a "
            f"file's mtime: {', '.join(sorted(info))}"
        )

    def classify(self, error: Exception) -> StorageError:
        if isinstance(error, NotImplementedError):
            return PermanentError(f"{self._kind.__name__} lacks an operation that a target needs")
        failure = super().classify(error)
        if failure is not error:
            failure.args = (self._without_secrets(str(failure)),)
        return failure

    def _without_secrets(self, text: str) -> str:
        """Any storage option may be a secret, and an unknown library may quote it."""
        for secret in sorted(_texts([self.location.password, self.options.storage]), key=len, reverse=True):
            text = text.replace(secret, "***")
        return re.sub(r"(://[^\s?]*\?)\S+", r"\1***", text)


def _filesystem_class(scheme: str) -> "type[AbstractFileSystem]":
    import fsspec

    try:
        kind: type[AbstractFileSystem] = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise ConfigError(f"fsspec's {scheme}:// is not installed: {error.msg or error.__cause__}") from None
    if kind.__module__ == "fsspec.implementations.sftp":
        raise ConfigError(f"fsspec's {scheme}:// trusts any host key; use the sftp backend, with sftp://")
    return kind


def _settings(table: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        yield from _settings(value) if isinstance(value, Mapping) else [(key, value)]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _as_time(value: object) -> datetime | float | None:
    if isinstance(value, int | float):
        while value > _LARGEST_SECONDS:
            value /= 1000
        return value
    if isinstance(value, str):
        from email.utils import parsedate_to_datetime

        with suppress(ValueError):
            return datetime.fromisoformat(re.sub("^([0-9]{8})(?=[0-9]{6})", r"\1T", value))
        # A zone is required, or the "Apr 14 22:59" of a listing would pass for a time.
        with suppress(ValueError):
            return time if (time := parsedate_to_datetime(value)).tzinfo else None
    return value if isinstance(value, datetime) else None
