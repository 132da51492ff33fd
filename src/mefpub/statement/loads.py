"""Delivered against loaded. A day whose receipts all agree is settled without a look at any one of them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta, tzinfo
from functools import cached_property
from itertools import compress, count, repeat
from operator import eq, ne

from mefpub.audit.period import Period
from mefpub.formats.days import day_of, first_instant
from mefpub.formats.findings import Finding
from mefpub.formats.receipts import filing_day
from mefpub.receipts.findings import difference, receipt_finding, unknown_finding
from mefpub.receipts.store import StoredReceipts
from mefpub.statement.day_list import DayList, Line, time_of
from mefpub.statement.due import Deadline
from mefpub.statement.findings import dated
from mefpub.statement.reports import Reports
from mefpub.statement.results import DayTotals, StatementFinding
from mefpub.storage.decisions import read_decisions

# In place of a count.
_UNANSWERED = -1
_NOT_LOADED = "it is not loaded, going by the receipts"
# After this many findings, the advice says NAME. A text for each of a month's MEFs would double the memory.
_OWN_ADVICE = 1000


def delivered(listed: DayList) -> DayTotals:
    """The totals of a day that needs no receipts."""
    files, events = len(listed.events), sum(filter(None, listed.events))
    return DayTotals(
        day=listed.day,
        files=files,
        events=events,
        uncounted_files=listed.events.count(None),
        exempt_files=files,
        exempt_events=events,
    )


class Loads:
    """Give it each day of the period, and then ask for the `unknown` files."""

    def __init__(self, reports: Reports, stored: StoredReceipts, zone: tzinfo) -> None:
        self.findings: list[StatementFinding] = []
        self._reports, self._target, self._stored, self._zone = reports, reports.target, stored, zone
        self._deadline = Deadline(reports, zone)
        self._read: set[date] = set()
        self._unclaimed: dict[str, int | None] = {}
        """The receipts that were read and that no line has taken out yet, with their counts."""
        self._disputed: set[str] = set()
        self._accepted: set[str] = set()

    def settle(self, listed: DayList) -> DayTotals:
        totals, names, events = delivered(listed), listed.names, listed.events
        self._read_for(names[:1] + names[-1:])
        counts = list(map(self._unclaimed.pop, names, repeat(_UNANSWERED)))
        if _UNANSWERED in counts and self._read_for(compress(names, map(eq, counts, repeat(_UNANSWERED)))):
            counts = list(map(self._unclaimed.pop, names, counts))
        differing = [] if counts == events else list(compress(count(), map(ne, counts, events)))
        unanswered = [
            Line(names[at], events[at], listed.day) for at in differing if counts[at] == _UNANSWERED
        ]
        disputed = self._disputed.intersection(names) if self._disputed else set()
        disputed.update(names[at] for at in differing if counts[at] not in (None, _UNANSWERED))

        figures = Counter(loaded_files=totals.files - len(unanswered), loaded_events=totals.events)
        figures["loaded_events"] -= sum(line.events or 0 for line in unanswered)
        figures["accepted_files"] = len(self._accepted.intersection(names)) if self._accepted else 0
        figures.update(self._unanswered(unanswered, listed.day))
        if disputed:
            figures.update(self._dispute(disputed, dict(zip(names, events, strict=True)), listed.day))
        return replace(totals, day=listed.day, **{"exempt_files": 0, "exempt_events": 0, **figures})

    def unknown(self, period: Period) -> Iterator[StatementFinding]:
        """A file that no report lists belongs to the period of its name, and to that of its receipt."""
        shared = set(self._read)
        start = first_instant(period.first, self._zone) if period.first else 0
        end = first_instant(period.last + timedelta(1), self._zone) if period.last else 2**63
        names: set[str] = set()
        for day in sorted(set(self._stored.days) - shared):
            if filing_day(start) <= day <= filing_day(end - 1):
                self._read_day(day)
            # Later days with a report are left to their own period.
            elif self._stored.changed_at[day] >= start and (
                day < filing_day(start) or not self._reports.has_report(day)
            ):
                groups = self._stored.read(day).groups
                names.update(*(group.events for group in groups if start <= group.time < end))
        names.update(self._unclaimed)
        for name, receipt in sorted(self._stored.of(names - self._reports.find(names).keys()).items()):
            made, taken = day_of(time_of(name), self._zone), day_of(receipt.time, self._zone)
            # The time in a name need not be near its delivery. Then only its neighbours can place it.
            is_beside_ours = filing_day(time_of(name)) in shared and not self._reports.has_report(made)
            if not receipt.is_accepted and (made in period or taken in period or is_beside_ours):
                shown = made if made in period else taken if taken in period else None
                yield dated(unknown_finding(receipt, self._target.name), shown, None, receipt.events)

    def _unanswered(self, lines: list[Line], day: date) -> dict[str, int]:
        since = self._target.settings.receipts_since
        if since and day < since:
            return {"exempt_files": len(lines), "exempt_events": sum(line.events or 0 for line in lines)}
        may_wait, waiting = self._deadline.may_wait(day), []
        for line in lines:
            if may_wait and not self._deadline.has_passed(line.name):
                waiting.append(line.events or 0)
            else:
                self.findings.append(dated(self._no_receipt(line.name), day, line.events))
        return {"awaiting_files": len(waiting), "awaiting_events": sum(waiting)}

    def _no_receipt(self, name: str) -> Finding:
        if len(self.findings) < _OWN_ADVICE:
            return receipt_finding("no-receipt", _NOT_LOADED, name, self._target.name)
        return Finding("no-receipt", self._shared_advice, name, self._target.name)

    @cached_property
    def _shared_advice(self) -> str:
        return receipt_finding("no-receipt", _NOT_LOADED, "NAME", self._target.name).message

    @cached_property
    def _resent(self) -> set[str]:
        return set(read_decisions(self._target).resent())

    def _dispute(self, names: set[str], listed: dict[str, int | None], day: date) -> Counter[str]:
        """How these receipts change the figures, in which each was taken for one correct load."""
        change: Counter[str] = Counter()
        for name, receipt in sorted(self._stored.of(names).items()):
            events = listed[name]
            loaded = receipt.loads * ((events or 0) if receipt.events is None else receipt.events)
            change["loaded_files"] -= not receipt.loads
            change["loaded_events"] += 0 if events is None else loaded - events
            is_resent = receipt.loads > 1 and name in self._resent
            if finding := difference(receipt, events, self._target.name, is_resent=is_resent):
                self.findings.append(dated(finding, day, events, loaded))
        return change

    def _read_for(self, names: Iterable[str]) -> bool:
        """Whether that was anything new."""
        days = set(map(filing_day, set(map(time_of, names)))) - self._read
        for day in sorted(days):
            self._read_day(day)
        return bool(days)

    def _read_day(self, day: date) -> None:
        if day not in self._read:
            self._read.add(day)
            receipts = self._stored.read(day)
            self._unclaimed |= receipts.loaded
            self._unclaimed |= dict.fromkeys(receipts.rejected)
            self._disputed.update(receipts.rejected, receipts.repeated)
            self._accepted |= receipts.accepted
