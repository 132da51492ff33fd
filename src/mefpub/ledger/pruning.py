"""Removes the rows of deliveries that have ended, and that are older than `ledger_retention`."""

import json
import os
from collections import defaultdict
from dataclasses import replace
from datetime import date
from pathlib import Path

from mefpub.formats.calendar import Calendar
from mefpub.formats.names import MefName
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDay, PrunedDays
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import Evidence, Record
from mefpub.ledger.tally import forget_slots, tallying
from mefpub.storage.target import Target

STEP_ROWS = 2000
_DAY = 86400
_NEXT = """SELECT day, name FROM mefs WHERE state = 'delivered' AND (day, name) > (?, ?) AND day < ?
    ORDER BY day, name LIMIT ?"""


def retained_since(target: Target, calendar: Calendar) -> float:
    """By the earlier of the two clocks. A meta file's MEFs keep their rows as long as it stays."""
    settings = target.settings
    retention = max(settings.ledger_retention, settings.meta_retention, _DAY)
    return max(min(calendar.now, target.clock.time()) - retention, 2 * _DAY)


def first_retained_day(target: Target, calendar: Calendar) -> date:
    return calendar.day_of(retained_since(target, calendar))


def prune_step(target: Target, ledger: Ledger, spool: Path, since: float, before: date) -> bool:
    """Look at the next `STEP_ROWS` rows of the days `before`, once each day. Returns whether more wait."""
    header = ledger.header
    if header.pruned_before == str(before) or header.resending or header.needs_rebuild:
        return False
    keys = ledger.connection.execute(_NEXT, (*header.pruned_to, str(before), STEP_ROWS)).fetchall()
    if not keys and not any(header.pruned_to):
        return False
    ended = [each for each in ledger.records([name for _, name in keys]).values() if _has_ended(each, since)]
    receipts = ReceiptTables(ledger)
    awaited = receipts.open_among([record.name for record in ended], target.settings)
    # Only its row can prove the delivery of a spool file, or show that the file has changed.
    gone = [each for each in ended if each.name not in awaited and _is_absent(spool / each.name)]
    has_more = len(keys) == STEP_ROWS
    with ledger.transaction():
        _remove(ledger, gone)
        receipts.forget([record.name for record in gone])
        if has_more:
            ledger.save_header(replace(header, pruned_to=keys[-1]))
        else:
            forget_slots(ledger.connection, since)
            ledger.save_header(replace(header, pruned_to=("", ""), pruned_before=str(before)))
    return has_more


def _has_ended(record: Record, since: float) -> bool:
    """And a report line can stand in for the row."""
    # A row that was learnt from a report has the time of that.
    is_recent = bool(record.meta or record.resend) and (record.time or 0) >= since
    # Without evidence, an operator accepted other content than the spool's.
    is_in_question = record.evidence in (None, Evidence.INFERRED)
    return record.reported and not (is_recent or is_in_question or record.done or record.dropped is not None)


def _is_absent(path: Path) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _remove(ledger: Ledger, records: list[Record]) -> None:
    by_day: dict[date, list[tuple[MefName, int | None]]] = defaultdict(list)
    for record in records:
        assert record.day
        by_day[record.day].append((record.mef, record.events))
    pruned, names = PrunedDays(ledger), [record.name for record in records]
    pruned.save({day: PrunedDay.of(own).joined(pruned.days.get(day)) for day, own in by_day.items()})
    ledger.cover(record.mef.gtcs for record in records)
    with tallying(ledger.connection, names):
        query = "DELETE FROM mefs WHERE name IN (SELECT value FROM json_each(?))"
        ledger.connection.execute(query, (json.dumps(names),))
