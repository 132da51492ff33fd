"""Decides whether a MEF, its meta lines and its report lines agree."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from mefpub.audit.inventory import MetaLine, Record, ReportLine
from mefpub.audit.wording import some_of
from mefpub.formats.days import LONGEST_DAY, first_instant
from mefpub.formats.findings import Finding
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.target.target_time import Calendar

# A header and a trailer.
_SMALLEST_GZIP = 18


@dataclass(frozen=True, kw_only=True)
class Judge:
    target: str
    drained: bool
    calendar: Calendar
    epochs: Mapping[str, int]
    """The midnight in each report's name."""
    excused: GtcSet
    reported: Callable[[], GtcSet]
    """The GTCs of all reports. It is seldom needed."""
    busy_since: float | None
    """A publisher is at work, and a meta file of this time or later may be that of its batch."""
    complete: bool
    """Every report and meta file could be read, so that "none names it" means something."""
    deep: bool

    def in_flight(self, record: Record) -> bool:
        since = self.busy_since
        return since is not None and not record.reports and any(meta.mtime >= since for meta in record.metas)

    def findings(self, record: Record) -> Iterator[Finding]:
        for check in (self._presence, self._size, self._counts, self._day):
            if verdict := check(record):
                yield Finding(*verdict, record.name, self.target)

    def _presence(self, record: Record) -> tuple[str, str] | None:
        if record.reports:
            if record.size is not None or self.drained or _inside(record, self.excused):
                return None
            return "missing", (
                f"{record.reports[0].file} lists it, but it is not on the target; put it back, "
                "or set drained = true if a consumer takes MEFs away"
            )
        if not self.complete or self.in_flight(record):
            return None
        if not record.metas:
            return "orphan", "no meta file and no report names it; find out who put it there"
        meta = _newest(record).file
        if record.size is not None:
            return "unreported", f"{meta} names it, but no report lists it; run `mefpub report`"
        if _inside(record, self.excused) or _inside(record, self.reported()):
            return None
        return "unpublished", (
            f"{meta} names it, but it is neither on the target nor in a report; "
            "run `mefpub publish`, and `mefpub recover` if that does not settle it"
        )

    def _size(self, record: Record) -> tuple[str, str] | None:
        if self.deep or record.size is None or record.size >= _SMALLEST_GZIP:
            return None
        return "damaged", f"has {record.size} bytes, too few for a gzip file; replace it with a good copy"

    def _counts(self, record: Record) -> tuple[str, str] | None:
        lines: list[MetaLine | ReportLine] = [*record.metas, *record.reports]
        if len({record.recounted, *(line.events for line in lines)} - {None}) < 2:
            return None
        said = some_of([f"{line.file} says {line.events}" for line in lines if line.events is not None])
        if record.recounted is None:
            return "count-mismatch", f"its event counts differ: {said}; `mefpub verify --deep` counts them"
        return "count-mismatch", (
            f"its event count is {record.recounted}, but {said}; "
            "if most files differ, `mefpub count --learn` finds the rule that they were counted by"
        )

    def _day(self, record: Record) -> tuple[str, str] | None:
        """A line stays when its meta file is re-dated, so one report of the right day is enough."""
        if not (record.metas and record.reports and self.complete):
            return None
        meta = _newest(record)
        try:
            day = self.calendar.day_of(meta.mtime)
            days = {day, *self.calendar.former_days(meta.mtime)}
            if any(line.day in days or self._fits_own_midnight(line, meta.mtime) for line in record.reports):
                return None
        except (OverflowError, ValueError, OSError):
            return "wrong-day", f"the mtime of {meta.file} is no date; re-date that file"
        return "wrong-day", (
            f"{some_of([line.file for line in record.reports])} lists it, but {meta.file} is dated {day} "
            f"in {self.calendar.zone}; run `mefpub report`, or re-date the meta file"
        )

    def _fits_own_midnight(self, line: ReportLine, mtime: int) -> bool:
        """A report that was written in another zone is judged by its own midnight."""
        epoch = self.epochs[line.file]
        return epoch != first_instant(line.day, self.calendar.zone) and epoch <= mtime < epoch + LONGEST_DAY


def _newest(record: Record) -> MetaLine:
    return max(record.metas, key=lambda meta: (meta.mtime, meta.file))


def _inside(record: Record, gtcs: GtcSet) -> bool:
    mef = MefName.parse(record.name)
    return mef is not None and gtcs.covers(mef.gtcs)
