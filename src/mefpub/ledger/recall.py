"""Finds pruned deliveries again, in the reports of their days.

A recalled row is like a rebuilt one: it keeps its MEF from going out, and proves nothing to `spool.keep`.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date

from mefpub.formats.groups import in_groups
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.lines import BadLine, read_counts
from mefpub.formats.names import MefName, ReportName
from mefpub.formats.ranges import GtcRange
from mefpub.formats.wording import counted
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.rows import RECALLED, Evidence, Record, State
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


def recall(target: Target, ledger: Ledger, mefs: Iterable[MefName]) -> None:
    """Give a row to each of these that is a pruned delivery. It comes before any decision to send one.

    If a report that could list it is lost or short, it is taken for one, since all its GTCs were delivered.
    """
    pruned = PrunedDays(ledger)
    suspects = pruned.days_of(mefs)
    states = ledger.states([mef.text for mef in suspects]) if suspects else {}
    by_day: dict[date, list[str]] = defaultdict(list)
    for mef, days in suspects.items():
        for day in days if states.get(mef.text, State.PENDING) == State.PENDING else ():
            by_day[day].append(mef.text)
    listed: dict[str, Record] = {}
    presumed: dict[str, Record] = {}
    for day, names in by_day.items():
        counts = _report(target, ledger, day)
        listed |= {name: _row(target, name, counts[name], day) for name in names if name in counts}
        unlisted = [name for name in names if name not in counts]
        if unlisted and len(counts) < max(pruned.days[day].files + ledger.reported_on(day), 1):
            presumed |= {name: _row(target, name, None, day) for name in unlisted}
    if unsure := sorted(presumed.keys() - listed.keys()):
        log.warning(
            "%s: took %s as delivered, such as %s: its GTCs were, before ledger_retention, and the report "
            "of %s is gone, unreadable or short; `mefpub recover --resend` sends one that the consumer lacks",
            *(target.name, counted(len(unsure), "MEF"), unsure[0], presumed[unsure[0]].day),
        )
    _save(ledger, pruned, list((presumed | listed).values()))


def recall_named(target: Target, ledger: Ledger, names: Iterable[str]) -> None:
    recall(target, ledger, filter(None, map(MefName.parse, names)))


def recall_within(target: Target, ledger: Ledger, gtcs: GtcRange) -> bool:
    """Give a row to each delivery that is `pruned_within` these GTCs. Returns whether there is any."""
    found = pruned_within(target, ledger, gtcs)
    _save(ledger, PrunedDays(ledger), found)
    return bool(found)


def pruned_within(target: Target, ledger: Ledger, gtcs: GtcRange) -> list[Record]:
    """The listed, pruned deliveries that have any of these GTCs."""

    def is_wanted(name: str) -> bool:
        return bool((mef := MefName.parse(name)) and mef.gtcs.overlaps(gtcs))

    days = [day for day, each in PrunedDays(ledger).days.items() if each.gtcs.overlaps(gtcs)]
    return list({each.name: each for each in look_up(target, ledger, days, is_wanted)}.values())


def look_up(
    target: Target,
    ledger: Ledger,
    days: Iterable[date],
    is_wanted: Callable[[str], bool],
    unread: list[date] | None = None,
) -> Iterator[Record]:
    """The rows that these days' reports stand in for. It saves none. `unread` gets the days that lack one."""
    for day in sorted(days):
        if not (counts := _report(target, ledger, day)) and unread is not None:
            unread.append(day)
        for names in in_groups(filter(is_wanted, counts)):
            known = ledger.states(names)
            yield from (_row(target, name, counts[name], day) for name in names if name not in known)


def _report(target: Target, ledger: Ledger, day: date) -> dict[str, str | None]:
    """Each MEF with its count. Empty if the report has gone, or the store refuses it."""
    if not (report := ReportName.parse(ledger.report_of(day) or "")):
        return {}
    # Another publisher may have closed it since.
    names = sorted({str(report), str(report.as_closed())})
    contents = target.control.filesystem.cat(names, on_error="return", limit=MAX_LIST_BYTES, expand=False)
    parts = (part for data in contents.values() if isinstance(data, bytes) for part in read_counts(data))
    return {name: events for part in parts if not isinstance(part, BadLine) for name, events in part}


def _row(target: Target, name: str, events: str | None, day: date) -> Record:
    count = None if events is None else int(events)
    record = Record(name, State.DELIVERED, count, day=day, reported=True, note=RECALLED)
    record.time, record.evidence = target.clock.time(), Evidence.REPORTED
    return record


def _save(ledger: Ledger, pruned: PrunedDays, records: Sequence[Record]) -> None:
    """Each moves from its day's totals back to the rows'."""
    if not records:
        return
    files, events = Counter(record.day for record in records), Counter[date | None]()
    for record in records:
        events[record.day] += record.events or 0
    days = {
        day: replace(each, files=max(each.files - files[day], 0), events=max(each.events - events[day], 0))
        for day, each in pruned.days.items()
        if day in files
    }
    with ledger.transaction():
        ledger.save(records)
        pruned.save(days)
