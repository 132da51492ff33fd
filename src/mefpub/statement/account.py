"""One target's part of a statement, before it is held against the others."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from operator import attrgetter
from zoneinfo import ZoneInfo

from mefpub.audit.api import sign_of_deliveries
from mefpub.audit.findings import nothing_audited_finding, overlap_finding
from mefpub.audit.period import Period
from mefpub.formats.ranges import GtcSet
from mefpub.formats.receipts import gtc_order
from mefpub.receipts.store import StoredReceipts, takes_receipts
from mefpub.statement.across import Side
from mefpub.statement.coverage import PeriodCoverage, period_coverage
from mefpub.statement.day_list import gtcs_of
from mefpub.statement.findings import dated, gap_finding
from mefpub.statement.loads import Loads, delivered
from mefpub.statement.parser import ReportParser
from mefpub.statement.reports import Reports
from mefpub.statement.results import DayTotals, StatementFinding, TargetStatement, Verdict, added_up
from mefpub.storage.target import Target

_UNREAD = ("unreadable-file", "no-report")


@dataclass(frozen=True)
class Account:
    side: Side
    zone: ZoneInfo
    coverage: PeriodCoverage
    days: list[DayTotals]
    takes_receipts: bool
    own_findings: list[StatementFinding]

    def findings(self) -> list[StatementFinding]:
        """By day. A gap is left out where a file on another target already names it."""
        reports, target = self.side.reports, self.side.name
        lacking = [each.file for each in self.side.findings if each.kind == "one-target-only" and each.file]
        named = GtcSet(map(gtcs_of, lacking))
        gaps = self.coverage.gaps if reports.is_whole else []
        found = [
            *self.own_findings,
            *self.side.findings,
            *(gap_finding(part, day, target) for gap, day in gaps for part in named.missing(gap)),
            *(dated(overlap_finding(overlap, target), day) for overlap, day in self.coverage.overlaps),
        ]
        # A report of another period matters only if it may have the answer.
        if any(each.kind in ("gap", "one-target-only", "unknown-file") for each in found):
            found += (dated(each, None) for each in chain(*reports.unreadable.values()))
        found += (dated(each, day) for day, own in reports.findings.items() for each in own)
        # One key at a time, since a tuple for each finding would take as much memory as the findings.
        for key in (
            lambda each: gtc_order(each.file or ""),
            attrgetter("kind"),
            lambda each: each.day or date.min,
        ):
            found.sort(key=key)
        return found

    def statement(
        self, engine: str | None, base: Side | None, findings: list[StatementFinding]
    ) -> TargetStatement:
        by_day = Counter(each.day for each in findings)
        days = {day: DayTotals(day=day) for day in by_day if day} | {each.day: each for each in self.days}
        totals = added_up(self.days) | {"differences": len(findings)}
        return TargetStatement(
            engine=engine,
            target=self.side.name,
            verdict=_verdict(findings, totals["files"], totals["awaiting_files"]),
            error=None,
            timezone=self.zone.key,
            takes_receipts=self.takes_receipts,
            compared_with=base.name if base else None,
            adjustments=self.side.adjustments(base) if base else (),
            days=tuple(replace(days[day], differences=by_day[day]) for day in sorted(days)),
            **totals,
        )


def read_account(target: Target, period: Period, zone: ZoneInfo, parser: ReportParser) -> Account:
    reports = Reports(target, period, parser)
    coverage, stored = period_coverage(reports), StoredReceipts(target)
    findings, takes = [], takes_receipts(target, stored)
    if takes:
        loads = Loads(reports, stored, zone)
        days = [loads.settle(each) for each in coverage.days.values()]
        findings += [*loads.findings, *(loads.unknown(period) if reports.is_whole else ())]
        findings += (dated(each, None) for each in stored.findings)
    else:
        days = [delivered(each) for each in coverage.days.values()]
    if not reports.has_report() and (sign := sign_of_deliveries(target)):
        findings.append(dated(nothing_audited_finding(sign, target.name), None))
    return Account(Side(reports, coverage.days), zone, coverage, days, takes, findings)


def _verdict(findings: list[StatementFinding], files: int, awaiting: int) -> Verdict:
    if any(each.kind in _UNREAD for each in findings):
        return "incomplete"
    return "differences" if findings else "awaiting" if awaiting else "agreed" if files else "empty"
