"""The names of seals and of their signatures."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Self

from mefpub.formats.days import day_label
from mefpub.formats.names import SEAL_PREFIX, ReportName

SIGNATURE_SUFFIX = ".asc"
_SEAL = re.compile(r"seal_(.+)_([1-9][0-9]{0,8})\.json")


@dataclass(frozen=True, order=True, slots=True)
class SealName:
    """`seal_<the report's epoch and date>_<n>.json`, where `n` counts a day's seals from 1."""

    day: date
    number: int
    epoch: int

    def __str__(self) -> str:
        return f"{SEAL_PREFIX}{self.epoch}_{day_label(self.day)}_{self.number}.json"

    @property
    def signature(self) -> str:
        return f"{self}{SIGNATURE_SUFFIX}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _SEAL.fullmatch(text)
        report = match and ReportName.parse(f"cmr_{match[1]}")
        return cls(report.day, int(match[2]), report.epoch) if match and report else None
