"""Decides whether a MEF, its meta lines and its report lines agree."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from mefpub.audit.findings import accept_text, resend_text, some_of
from mefpub.formats.calendar import Calendar
from mefpub.formats.days import LONGEST_DAY, first_instant
from mefpub.formats.findings import Finding, command
from mefpub.formats.names import MefName, ReportName
from mefpub.formats.ranges import GtcSet
from mefpub.formats.wording import counted
from mefpub.overlaps.record import Trim
from mefpub.report.history import is_before_start
from mefpub.report.orphans import orphan_advice
from mefpub.seal.findings import accept_day_text
from mefpub.verify.inventory import Delivery, Line, Record


@dataclass(frozen=True, kw_only=True)
class Comparison:
    target: str
    drained: bool
    sees_mefs: bool
    """False if the MEFs could not be listed, so that an absent one may well be there."""
    calendar: Calendar
    reports: Mapping[str, ReportName]
    archived_days: Collection[str]
    """Those whose reports the store will not give, as a ledger writes them."""
    excused: GtcSet
    start_gtc: int | None
    reported: Callable[[], GtcSet]
    """The GTCs of all reports. It is seldom needed."""
    trims: Callable[[list[str]], Mapping[str, Trim]]
    busy_since: float | None
    """A publisher is at work, and a meta file of this time or later may be that of its batch."""
    complete: bool
    """Every report and meta file could be read, so that "none names it" means something."""

    def in_flight(self, record: Record) -> bool:
        since = self.busy_since
        return since is not None and not record.reports and any(meta.mtime >= since for meta in record.metas)

    def findings(self, record: Record) -> Iterator[Finding]:
        for check in (self._presence, self._counts, self._day):
            if finding := check(record):
                yield replace(finding, file=record.name, target=self.target)

    def _presence(self, record: Record) -> Finding | None:
        if record.reports:
            if record.size is not None or self.drained or not self.sees_mefs or _inside(record, self.excused):
                return None
            return Finding(
                "missing",
                f"{record.reports[0].file} lists it, but it is not on the target; set drained = true if a "
                f"consumer takes MEFs away, or else, {resend_text(record.name, self.target)}",
            )
        if not self.complete or self.in_flight(record):
            return None
        if record.delivery and not (record.metas and record.size is not None):
            return self._removed_line(record, record.delivery)
        if not record.metas:
            if is_before_start(record.name, self.start_gtc):
                return None
            return Finding("orphan", f"no meta file and no report names it; {orphan_advice(self.target)}")
        meta = _newest(record).file
        if record.size is not None:
            return Finding(
                "unreported", f"{meta} names it, but no report lists it; run {command('report', self.target)}"
            )
        mef = MefName.parse(record.name)
        if mef is None or self.excused.covers(mef.gtcs) or self.reported().covers(mef.gtcs):
            return None
        if not self.sees_mefs:
            return Finding(
                "unreported",
                f"{meta} names it, but no report lists it, and the target could not be searched for it; run "
                f"{command('publish', '--to', self.target)}, which finishes it or says what it needs",
            )
        return Finding(
            "unpublished",
            f"{meta} names it, but it is neither on the target nor in a report; with a copy in the spool, "
            f"run {command('publish', '--to', self.target)}; if it is lost for good, {accept_text(mef.gtcs)}",
        )

    def _removed_line(self, record: Record, delivery: Delivery) -> Finding | None:
        if _inside(record, self.excused) or delivery.day in self.archived_days:
            return None
        return Finding(
            "line-removed",
            f"the ledger has it in the report of {delivery.day}, but no report lists it any more; run "
            f"{command('report', self.target, '--restore', delivery.day)}; if that report was archived on "
            "purpose, set start_gtc past it",
        )

    def _counts(self, record: Record) -> Finding | None:
        sent = record.delivery.events if record.delivery else None
        wrong = [line for line in record.reports if line.events not in (None, sent)]
        # If the MEF itself has yet another count, no line is known to be right.
        if sent is not None and wrong and record.recounted in (None, sent, wrong[0].events):
            return self._edited_count(wrong[0], sent, is_recounted=record.recounted is not None)
        lines = [*record.metas, *record.reports]
        if len({record.recounted, *(line.events for line in lines)} - {None}) < 2:
            return None
        # A meta file may have named the original before that came to be trimmed.
        if trim := self.trims([record.name]).get(record.name):
            counts = {line.events for line in record.metas} - {trim.original.events}
            counts |= {record.recounted, *(line.events for line in record.reports)}
            if counts <= {None, trim.sent.events}:
                return None
        said = some_of([f"{line.file} says {line.events}" for line in lines if line.events is not None])
        if record.recounted is None:
            return Finding(
                "count-mismatch",
                f"its event counts differ: {said}; {command('verify', self.target, '--deep')} counts them "
                "while it is on the target; correct the line that is wrong",
            )
        return Finding(
            "count-mismatch",
            f"its event count is {record.recounted}, but {said}; correct each line that differs, and keep a "
            f"meta file's mtime; if most files differ, {command('count', '--learn', self.target)} finds the "
            "rule that they were counted by",
        )

    def _edited_count(self, line: Line, events: int, *, is_recounted: bool) -> Finding:
        day = self.reports[line.file].day
        return Finding(
            "count-mismatch",
            f"it was delivered with {counted(events, 'event')}, but {line.file} says {line.events}; run "
            f"{command('report', self.target, '--restore', day)}; if the line was corrected on purpose, run "
            f"{accept_day_text(day, self.target)}"
            + ("" if is_recounted else f"; {command('verify', self.target, '--deep')} counts the MEF again"),
        )

    def _day(self, record: Record) -> Finding | None:
        """A line stays when its meta file is re-dated, so one report of the right day is enough."""
        if not (record.metas and record.reports and self.complete):
            return None
        meta = _newest(record)
        try:
            day = self.calendar.day_of(meta.mtime)
            days = {day, *self.calendar.former_days(meta.mtime)}
            reports = (self.reports[line.file] for line in record.reports)
            if any(each.day in days or self._fits_own_midnight(each, meta.mtime) for each in reports):
                return None
        except (OverflowError, ValueError, OSError):
            return Finding("wrong-day", f"the mtime of {meta.file} is no date; re-date that file")
        return Finding(
            "wrong-day",
            f"{some_of([line.file for line in record.reports])} lists it, but {meta.file} is dated {day} "
            f"in {self.calendar.zone}; run {command('report', self.target)}, or re-date the meta file",
        )

    def _fits_own_midnight(self, report: ReportName, mtime: int) -> bool:
        """A report that was written in another zone goes by its own midnight."""
        epoch = report.epoch
        return epoch != first_instant(report.day, self.calendar.zone) and epoch <= mtime < epoch + LONGEST_DAY


def _newest(record: Record) -> Line:
    return max(record.metas, key=lambda meta: (meta.mtime, meta.file))


def _inside(record: Record, gtcs: GtcSet) -> bool:
    mef = MefName.parse(record.name)
    return mef is not None and gtcs.covers(mef.gtcs)
