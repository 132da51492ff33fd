"""The names in a `stream_events` tree."""

import re
from dataclasses import dataclass, replace
from typing import Self

from mefpub.formats.ranges import GtcRange, parse_range

CURRENT = "cur_events"
FILE_PREFIXES = ("mtx", "evt", "sef")
FOLDER_PREFIXES = ("dir", "rdy", "sef")
INCOMPLETE = ".mefpub-incomplete"
"""Lies in a directory on an object store for as long as it is being copied."""

_NUMBER = "([0-9]{1,20})"
_NAME = re.compile(rf"([a-z]{{3}})_{_NUMBER}_{_NUMBER}_{_NUMBER}(?:\.gz)?")
_EXPIRED = re.compile(rf"\.mefpub-expired_{_NUMBER}_{_NUMBER}")


@dataclass(frozen=True, order=True, slots=True)
class StreamName:
    """`<prefix>_<minTxnLogFileTime>_<minGtc>_<maxGtc>`, and `.gz` on a compressed file. Sorts in GTC order.

    `time` is opaque: it need not be a date.
    """

    gtcs: GtcRange
    time: int
    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def prefix(self) -> str:
        return self.text[:3]

    @classmethod
    def of(cls, prefix: str, time: int, gtcs: GtcRange, suffix: str = "") -> Self:
        return cls(gtcs, time, f"{prefix}_{time}_{gtcs.min_gtc}_{gtcs.max_gtc}{suffix}")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The name of an event file."""
        return cls._parse(text) if text[:3] in FILE_PREFIXES else None

    @classmethod
    def parse_folder(cls, text: str) -> Self | None:
        return cls._parse(text) if text[:3] in FOLDER_PREFIXES and not text.endswith(".gz") else None

    @classmethod
    def _parse(cls, text: str) -> Self | None:
        if not (match := _NAME.fullmatch(text)):
            return None
        # What is still growing may not know its end yet.
        high = max(match[3], match[4], key=int) if match[1] in ("mtx", "dir") else match[4]
        gtcs = parse_range(match[3], high)
        return cls(gtcs, int(match[2]), text) if gtcs else None

    def with_prefix(self, prefix: str) -> Self:
        return replace(self, text=prefix + self.text[3:])


def is_meant_as_stream_name(text: str) -> bool:
    return text[:3] in (*FILE_PREFIXES, *FOLDER_PREFIXES) and text[3:4] == "_"


def expiry_marker(gtcs: GtcRange) -> str:
    """The name of the empty file that says that these GTCs were removed on purpose."""
    return f".mefpub-expired_{gtcs.min_gtc}_{gtcs.max_gtc}"


def parse_expiry_marker(text: str) -> GtcRange | None:
    match = _EXPIRED.fullmatch(text)
    return match and parse_range(match[1], match[2])
