"""The `options` table of an FTP or FTPS target."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class FtpOptions:
    password: str | None = field(default=None, repr=False)
    ca_bundle: Path | None = None
    implicit_tls: bool = False
    connections: int = 8
    rename_replaces: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.connections <= 64:
            raise ValueError("connections must be between 1 and 64")
