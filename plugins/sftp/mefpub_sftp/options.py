"""The `options` table of an SFTP target."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mefpub.backend import ConfigError, Size


@dataclass(frozen=True, kw_only=True)
class SftpOptions:
    key_file: Path | None = None
    passphrase: str | None = field(default=None, repr=False)
    passphrase_env: str | None = None
    password: str | None = field(default=None, repr=False)
    password_env: str | None = None
    agent: bool = True
    known_hosts: Path | None = None
    ssh_config: Path | None = None

    channels: int = 8
    open_files: int | None = None
    write_size: Size | None = None
    pipeline: bool = True
    reuse_handles: bool = True
    fsync: bool = True
    posix_rename: bool = True
    system_ssh: bool = False

    def __post_init__(self) -> None:
        for secret in ("password", "passphrase"):
            if getattr(self, secret) is not None and getattr(self, f"{secret}_env") is not None:
                raise ValueError(f"give {secret} or {secret}_env, not both")
        if not 1 <= self.channels <= 64:
            raise ValueError("channels must be between 1 and 64")
        if self.open_files is not None and self.open_files < 1:
            raise ValueError("open_files must be 1 or more")
        if self.write_size is not None and not 512 <= self.write_size <= 255 * 1024:
            raise ValueError('write_size must be between 512 and "255KiB"')

    def secret(self, name: str) -> str | None:
        """The "password" or the "passphrase", from its option or from the environment."""
        variable = getattr(self, f"{name}_env")
        if variable is not None and not os.environ.get(variable):
            # The variable's name stays out of the message, in case it is the secret itself.
            raise ConfigError(
                f"options.{name}_env: the environment variable that it names is empty or not set"
            )
        return os.environ[variable] if variable else getattr(self, name)
