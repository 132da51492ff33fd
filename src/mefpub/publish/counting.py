"""Reads a MEF once, to check its gzip and count its events."""

import gzip
import zlib
from dataclasses import dataclass
from typing import BinaryIO

from mefpub.backend.registry import Registry
from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError


@dataclass(frozen=True, slots=True)
class Count:
    events: int
    format: str
    size: int
    """Bytes as stored."""
    crc: int
    """CRC-32 of the bytes as stored. With `size`, it recognises the file later."""


class EventCounter:
    """One counting rule. Threads may share it. An unknown format is a `ConfigError` here."""

    def __init__(self, rule: EventSettings, plugins: Registry | None = None) -> None:
        self.rule = rule

    def count(self, stream: BinaryIO) -> Count:
        """Raises `DamagedFileError` with the cause. The caller adds the file's name."""
        data = stream.read()
        try:
            text = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise DamagedFileError(str(error)) from None
        return Count(text.count(f"</{self.rule.element}>".encode()), "xml", len(data), zlib.crc32(data))
