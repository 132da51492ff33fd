"""The names of the three kinds of file on a target."""

import re
from dataclasses import dataclass, replace
from datetime import date, tzinfo
from typing import Self

from mefpub.formats.days import day_label, first_instant, parse_day_label
from mefpub.formats.ranges import GtcRange, parse_range

MEF_PREFIX = "mef_"
META_PREFIX = "lst_"
REPORT_PREFIXES = ("rep_", "cmr_")
SEAL_PREFIX = "seal_"

_NUMBER = "([0-9]{1,20})"
# The suffix admits no separator or quote, so a name is safe both in a line and in a path.
MEF_SUFFIX_PATTERN = r"(?:\.xml|[._+-][A-Za-z0-9._+-]{0,180}|)\.gz"
_MEF = re.compile(rf"mef_{_NUMBER}_{_NUMBER}_{_NUMBER}{MEF_SUFFIX_PATTERN}")
_META = re.compile(rf"lst_{_NUMBER}_{_NUMBER}_{_NUMBER}\.txt")
_REPORT = re.compile(r"(rep|cmr)_(-?[0-9]{1,12})_([0-9]{2}[A-Za-z]{3}[0-9]{4})")


@dataclass(frozen=True, order=True, slots=True)
class MefName:
    """`mef_<time>_<minGtc>_<maxGtc><suffix>`. Sorts in GTC order."""

    gtcs: GtcRange
    time: int
    text: str

    def __str__(self) -> str:
        return self.text

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _MEF.fullmatch(text)
        gtcs = match and parse_range(match[2], match[3])
        return cls(gtcs, int(match[1]), text) if match and gtcs else None

    @classmethod
    def of(cls, time: int, gtcs: GtcRange, suffix: str = ".xml.gz") -> Self:
        return cls(gtcs, time, f"mef_{time}_{gtcs.min_gtc}_{gtcs.max_gtc}{suffix}")


@dataclass(frozen=True, order=True, slots=True)
class MetaName:
    """`lst_<minGtc>_<maxGtc>_<time>.txt`."""

    gtcs: GtcRange
    time: int
    text: str

    def __str__(self) -> str:
        return self.text

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _META.fullmatch(text)
        gtcs = match and parse_range(match[1], match[2])
        return cls(gtcs, int(match[3]), text) if match and gtcs else None

    @classmethod
    def of(cls, time: int, gtcs: GtcRange) -> Self:
        return cls(gtcs, time, f"lst_{gtcs.min_gtc}_{gtcs.max_gtc}_{time}.txt")


@dataclass(frozen=True, order=True, slots=True)
class ReportName:
    """`rep_<epoch of local midnight>_<DDMonYYYY>`, or `cmr_…` once the day is closed."""

    day: date
    epoch: int
    closed: bool

    def __str__(self) -> str:
        return f"{'cmr' if self.closed else 'rep'}_{self.epoch}_{day_label(self.day)}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _REPORT.fullmatch(text)
        day = match and parse_day_label(match[3])
        name = cls(day, int(match[2]), match[1] == "cmr") if match and day else None
        return name if str(name) == text else None

    @classmethod
    def of(cls, day: date, zone: tzinfo, *, closed: bool = False) -> Self:
        return cls(day, first_instant(day, zone), closed)

    def as_closed(self) -> Self:
        return replace(self, closed=True)
