"""What a ledger knows of overlapping and of trimmed MEFs."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import PROOF, Record, State
from mefpub.spool.folder import SpoolFile, list_spool
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.overlaps.record import Trim

_LARGEST = 2**63 - 1
# A failover is taken to repeat no more than the MEFs of this time, some thirty of them.
_REPEATED_NS = 15 * 60 * 10**9
# A cast reads the digits at the start of a text, and gives the largest integer for any number above that.
_GTCS = "substr(name, instr(substr(name, 5), '_') + 5)"
_MIN_GTC, _MAX_GTC = f"CAST({_GTCS} AS INTEGER)", f"CAST(substr({_GTCS}, instr({_GTCS}, '_') + 1) AS INTEGER)"
_BY_GTC = f"CREATE INDEX IF NOT EXISTS delivered_by_gtc ON mefs ({_MAX_GTC}) WHERE state = 'delivered'"


def delivered_within(ledger: Ledger, gtcs: GtcRange) -> list[MefName]:
    """The delivered MEFs that have a row, and any of these GTCs."""
    query = f"SELECT name FROM mefs WHERE state = 'delivered' AND {_MAX_GTC} >= ? AND {_MIN_GTC} <= ?"
    rows = _by_gtc(ledger).execute(query, (min(gtcs.min_gtc, _LARGEST), min(gtcs.max_gtc, _LARGEST)))
    return sorted(mef for (name,) in rows if (mef := MefName.parse(name)) and mef.gtcs.overlaps(gtcs))


def proved_like(ledger: Ledger, mefs: Sequence[MefName]) -> dict[tuple[GtcRange, bytes | None], str]:
    """The proved deliveries that end at the same GTCs as these, by their GTCs and digests."""
    if not mefs:
        return {}
    query = f"SELECT name FROM mefs WHERE state = 'delivered' AND {_MAX_GTC} = ?"
    db = _by_gtc(ledger)
    names = [name for mef in mefs for (name,) in db.execute(query, (min(mef.gtcs.max_gtc, _LARGEST),))]
    return {(row.mef.gtcs, row.digest): name for name, row in ledger.records(names).items() if row.is_proved}


def _by_gtc(ledger: Ledger) -> sqlite3.Connection:
    """Only a ledger that has met an overlap or a duplicate pays for the index. A full disk does without."""
    with suppress(sqlite3.OperationalError):
        ledger.connection.execute(_BY_GTC)
    return ledger.connection


def latest_proved(ledger: Ledger, most: int) -> dict[str, bytes]:
    """The digests of the proved deliveries among the `most` MEFs with the latest times in their names."""
    query = (
        "SELECT name, digest FROM (SELECT * FROM mefs ORDER BY name DESC LIMIT ?) "
        "WHERE state = 'delivered' AND evidence IN (?, ?, ?, ?) AND digest IS NOT NULL"
    )
    return dict(ledger.connection.execute(query, (most, *PROOF)))


def trim_totals(ledger: Ledger) -> tuple[int, int]:
    """How many trimmed MEFs are finished, and the events that they dropped. It reads only their rows."""
    query = "SELECT count(*), total(dropped) FROM mefs WHERE dropped > 0 AND state IN ('delivered', 'waived')"
    files, events = ledger.connection.execute(query).fetchone()
    return files, int(events)


def trims_of(target: Target, names: Iterable[str]) -> "dict[str, Trim]":
    if not (names := list(names)):
        return {}
    from mefpub.overlaps.record import read_trims

    return read_trims(target.control.filesystem, target.layout, names)


def note_trim(record: Record, trim: "Trim", path: str) -> None:
    """Make the row describe the original in the spool, and the trimmed MEF at `path`."""
    record.size, record.digest = trim.original.size, trim.original.digest
    record.events, record.dropped = trim.sent.events, trim.dropped
    if not is_encrypted(path):
        record.sent_size, record.sent_digest = trim.sent.size, trim.sent.digest


def learn_trims(target: Target, ledger: Ledger, files: Iterable[str]) -> list[str]:
    """For the deliveries that another ledger trimmed. `files` may have their records, and any others."""
    if not (names := sorted(filter(None, map(target.layout.trimmed_mef, files)))):
        return []
    rows = {
        n: r for n, r in ledger.records(names).items() if r.state is State.DELIVERED and r.dropped is None
    }
    trims = [
        trim
        for name, trim in trims_of(target, rows).items()
        if trim.describes(rows[name].events) and rows[name].digest in (None, trim.original.digest)
    ]
    for trim, info in zip(trims, target.stat_mefs([trim.name for trim in trims]), strict=True):
        record = rows[trim.name]
        if record.digest is None:
            # The spool's file has yet to be compared with the original.
            record.mtime_ns = None
        note_trim(record, trim, info.name if info else record.path or target.layout.mef_path(trim.name))
    ledger.save([rows[trim.name] for trim in trims])
    return [trim.name for trim in trims]


def needed_for_trimming(target: Target, ledger: Ledger, spool: Path) -> Callable[[SpoolFile], bool]:
    """Tells the spool files that a trim may have to read, where the target will not give them back."""
    settings = target.settings
    is_readable = not (settings.drained or settings.encrypts or ledger.header.has_undeclared_consumer)
    if settings.overlaps == "send" or is_readable:
        return lambda file: False
    waiting, highest = GtcSet(), None
    for files in in_groups(list_spool(spool)):
        states = ledger.states([file.name for file in files])
        for file in files:
            state, gtcs = states.get(file.name), file.mef.gtcs
            if state == State.DELIVERED:
                highest = max(highest or file, file, key=lambda each: each.mef.gtcs.max_gtc)
            elif state != State.WAIVED and gtcs.max_gtc >= (settings.start_gtc or 0):
                waiting.add(gtcs)
    # Not by the clock, since an engine may be down for any time before its standby repeats these.
    since = highest.mtime_ns - _REPEATED_NS if highest and settings.overlaps == "trim" else float("inf")
    return lambda file: file.mtime_ns >= since or waiting.missing(file.mef.gtcs) != [file.mef.gtcs]
