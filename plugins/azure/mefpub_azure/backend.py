"""Azure Blob Storage as a target. Every command imports this module, so adlfs is imported on first use."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, cast

import mefpub.backend as api
from mefpub.backend import ConfigError, FileInfo, NotFoundError, Staged, StorageError, Upload


@dataclass(frozen=True, kw_only=True)
class AzureOptions:
    connection_string: str | None = field(default=None, repr=False)
    account_name: str | None = None
    mef_access_tier: Literal["Hot", "Cool", "Cold"] | None = None
    concurrency: int = 32

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z0-9]{0,24}", self.account_name or ""):
            raise ValueError("account_name must be at most 24 lower-case letters and digits")
        if not 1 <= self.concurrency <= 100:
            raise ValueError("concurrency must be between 1 and 100")


class AzureBackend(api.ObjectStore):
    name = "azure"
    schemes = ("az", "abfs")
    library = "adlfs"
    requires: ClassVar[Mapping[str, str]] = {"adlfs": "mefpub[azure]"}
    Options = AzureOptions
    mtime_semantics = api.MtimeSemantics(
        field="last_modified",
        clock=api.MtimeClock.SERVICE,
        stamped_at=api.StampedAt.UPLOAD_END,
        resolution=1.0,
        kept_by_rename=False,
        redate="set the blob's metadata, which dates it now",
    )
    abilities = api.Abilities(exclusive_create=True, conditional_replace=True, staged_uploads=True)

    def __init__(self, location: api.Location, options: AzureOptions, filesystem: Any = None):
        host = re.fullmatch(r"([a-z0-9]+)\.(?:dfs|blob)\.([a-z0-9.]+)", location.host)
        container = location.user if host and location.user else location.url.split("/")[2]
        if location.password or not re.fullmatch("[a-z0-9][a-z0-9-]+", container):
            raise ConfigError(
                "write az://CONTAINER/PATH or abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
            )
        super().__init__(replace(location, host=container, user=None), options, filesystem)
        if options.mef_access_tier and not self.is_stock:
            raise ConfigError("a subclass of AzureBlobFileSystem cannot apply mef_access_tier; remove it")
        self._account = (host[1], f"{host[1]}.blob.{host[2]}") if host else (options.account_name, None)

    change_folder = api.ObjectStore.change_folder

    def connect(self) -> Any:
        from adlfs import AzureBlobFileSystem

        secret, (account, host) = self.options.connection_string, self._account
        try:
            filesystem = AzureBlobFileSystem(
                account, connection_string=secret, account_host=host, anon=False, skip_instance_cache=True
            )
        except ValueError:
            # The library's message may quote the secret.
            raise ConfigError("set a valid connection_string, or account_name, in the options") from None
        if account not in (None, filesystem.service_client.account_name):
            raise ConfigError(f"the connection string is not for the account {account}")
        return filesystem

    def start(self) -> None:
        from mefpub_azure.blocks import Blocks
        from mefpub_azure.container import Container

        self._container = Container(self.fs, self.location.host, self.location.timeout)
        self._blocks = Blocks(self._container)

    def disconnect(self, filesystem: Any) -> None:
        for client in filter(None, (filesystem.service_client, filesystem.credential)):
            self._container.wait(client.close())

    def classify(self, error: Exception) -> StorageError:
        from mefpub_azure.container import translate

        return super().classify(translate(error, self.location.host))

    def pages(self, prefix: str) -> Iterator[list[FileInfo]]:
        return self._container.pages(prefix)

    def stat(self, names: Sequence[str]) -> list[FileInfo | StorageError]:
        stem = self.prefix + os.path.commonprefix(names)  # noqa: RUF071
        keys = self._container.keys(stem) if len(names) > self.WORTH_A_PAGE else None
        listed = [name for name in names if keys is None or self.prefix + name in keys]
        answers = self.each(listed, lambda name: self._container.describe(self.prefix + name, name))
        found = dict(zip(listed, answers, strict=True))
        return [found.get(name, NotFoundError("no such blob")) for name in names]

    def download(self, key: str) -> Iterator[api.Content]:
        stream = self._container.call("download_blob", key, decompress=False)
        for _ in range(0, stream.size or 1, 2**22):
            yield api.Content(self._container.wait(stream.read(2**22)), stream.properties.etag)

    def delete(self, key: str) -> None:
        if not self.is_stock:
            return super().delete(key)
        self._container.call("delete_blob", key)

    def stage_copy(self, upload: Upload) -> Staged:
        # Azure takes no empty block.
        token = self._blocks.stage(self.prefix + upload.name, upload) if upload.size else None
        return Staged(upload.name, token, upload)

    def put(self, file: Staged, version: str | None) -> str | None:
        key = self.prefix + file.name
        headers = {"x-ms-blob-content-type": self.content_type(key)}
        if self.options.mef_access_tier and self.is_mef(key):
            headers["x-ms-access-tier"] = self.options.mef_access_tier
        if version:
            headers["If-None-Match" if version == self.ABSENT else "If-Match"] = version
        if file.token or file.upload is None:
            self._blocks.commit(key, file.token or "", headers)
        elif self.is_stock:
            made = self._container.put(file.upload, "upload_blob", key, b"", overwrite=True, headers=headers)
            return cast("str | None", made.get("etag"))
        else:
            condition = {"mode": "create"} if version == self.ABSENT else {"if_match": version}
            self.pipe(file.upload, content_settings={"content_type": self.content_type(key)}, **condition)
        return None

    def find_staged(self, staged: Sequence[Staged]) -> list[bool | StorageError]:
        return self.each(staged, lambda file: file.token in self._blocks.tokens(self.prefix + file.name))

    def discard(self, staged: Sequence[Staged]) -> list[StorageError | None]:
        return self.each(staged, lambda file: self._blocks.discard(self.prefix + file.name, file.token or ""))

    def staged_uploads(self, names: Sequence[str]) -> list[Staged]:
        """Only those of `names`. Discarding others would free nothing, and no meta file names them."""
        answers = self.all(names, lambda name: self._blocks.tokens(self.prefix + name))
        return [Staged(name, token) for name, tokens in zip(names, answers, strict=True) for token in tokens]
