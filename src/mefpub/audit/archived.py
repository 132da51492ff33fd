"""Old reports that were archived: which gaps they may explain, and when a command needs them."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, timedelta
from itertools import accumulate

from mefpub.audit.files import ListFile
from mefpub.audit.results import DayTotal
from mefpub.formats.days import day_of
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange
from mefpub.storage.target import Target

_ARCHIVED_SHOWN = 20
_DAY = timedelta(days=1)


class ReportedDays:
    """The days of a target whose reports could be read."""

    def __init__(self, target: Target, days: Iterable[DayTotal]) -> None:
        totals = list(days)
        self.days = {each.day for each in totals}
        # In UTC, since an audit need not know the target's zone. So it may be one day off.
        self.last_old_day = day_of(target.clock.time() - target.settings.meta_retention, UTC) - _DAY
        self._last_absent = self.last_old_day
        while self._last_absent in self.days and self._last_absent > date.min:
            self._last_absent -= _DAY
        self._gtcs = {
            each.day: GtcRange(each.min_gtc, each.max_gtc)
            for each in totals
            if each.day and each.min_gtc is not None and each.max_gtc is not None
        }
        self._in_order = sorted(self._gtcs)
        self._highest = list(accumulate((self._gtcs[day].max_gtc for day in self._in_order), max))

    def may_hide(self, gap: GtcRange) -> bool:
        """Whether an old day without a report may have listed these GTCs.

        That is any day from the one before the gap opened, since a MEF is often delivered a day late.
        """
        for day in reversed(self._in_order[: bisect_right(self._highest, gap.max_gtc) + 1]):
            if self._gtcs[day].min_gtc < gap.min_gtc:
                return day - self._last_absent <= _DAY
        return True


def from_start_on(
    archived: Iterable[ListFile], lowest_gtcs: Mapping[date, int], start_gtc: int | None
) -> list[ListFile]:
    """The archived reports that do not lie before `start_gtc`, going by each readable day's lowest GTC."""
    is_cut_off = lowest_gtcs and start_gtc is not None and start_gtc >= min(lowest_gtcs.values())
    first_day = min(lowest_gtcs) if is_cut_off else date.min
    return [report for report in archived if report.day and report.day >= first_day]


def archived_findings(reports: Sequence[ListFile], target: str | None) -> list[Finding]:
    """For archived reports that a command needs. There may be one for each day of years."""
    advice = "or, to leave its day out, set the target's start_gtc to the first GTC of the later reports"
    findings = [
        replace(finding, message=f"{finding.message}; {advice}")
        for report in reports[:_ARCHIVED_SHOWN]
        for finding in report.findings(target)
    ]
    if rest := reports[_ARCHIVED_SHOWN:]:
        message = f"{len(rest):,} more old reports cannot be read, up to {rest[-1].name}; treat them alike"
        findings.append(Finding("unreadable-file", message, None, target))
    return findings
