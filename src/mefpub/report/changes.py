"""How a report's lines differ from those that it had."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from mefpub.formats.lines import Columns, Entry, merge_report
from mefpub.formats.names import MefName
from mefpub.formats.wording import counted

Counts = Mapping[str, int | None]
"""A report's MEFs by name, each with its events if a line gives them."""


def counts_of(*reports: Columns) -> dict[str, int | None]:
    """Of two lines for one MEF, the first with a count matters."""
    counts: dict[str, int | None] = {}
    for columns in reports:
        for name, events in zip(columns.names, columns.events, strict=True):
            if counts.get(name) is None:
                counts[name] = events
    return counts


def report_of(counts: Counts) -> bytes:
    """The report with just these lines, as a publisher writes it."""
    entries = (Entry(mef, events) for name, events in counts.items() if (mef := MefName.parse(name)))
    return merge_report([], entries)


@dataclass(frozen=True)
class Changes:
    removed: tuple[str, ...]
    added: tuple[str, ...]
    recounted: tuple[tuple[str, int, int | None], ...]
    """Each MEF with its former count, and its present one."""

    @classmethod
    def between(cls, before: Counts, now: Counts) -> Self:
        return cls(
            tuple(name for name in before if name not in now),
            tuple(name for name in now if name not in before),
            tuple(
                (name, n, now[name]) for name, n in before.items() if n is not None and now.get(name, n) != n
            ),
        )

    @property
    def only_adds(self) -> bool:
        return bool(self.added and not self.removed and not self.recounted)

    def __str__(self) -> str:
        parts = []
        if self.recounted:
            name, before, now = self.recounted[0]
            more = f", and {counted(len(self.recounted) - 1, 'more count')} changed" * (
                len(self.recounted) > 1
            )
            parts.append(f"the count of {name} was {before} and is {'gone' if now is None else now}{more}")
        for names, verb in ((self.removed, "lost"), (self.added, "gained")):
            if names:
                more = f" and {len(names) - 1:,} more" * (len(names) > 1)
                parts.append(f"it has {verb} the line of {names[0]}{more}")
        return ", and ".join(parts) or "its MEFs and counts are the same, but its text is not"
