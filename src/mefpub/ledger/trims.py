"""What a ledger knows of overlapping and of trimmed MEFs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import PROOF, Record, State
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.overlaps.record import Trim

_LARGEST = 2**63 - 1
# A cast reads the digits at the start of a text, and gives the largest integer for any number above that.
_OVERLAPPING = """
    SELECT name FROM (
        SELECT name, substr(name, instr(substr(name, 5), '_') + 5) AS gtcs FROM mefs WHERE state = 'delivered'
    ) WHERE CAST(substr(gtcs, instr(gtcs, '_') + 1) AS INTEGER) >= ? AND CAST(gtcs AS INTEGER) <= ?
"""


def delivered_within(ledger: Ledger, gtcs: GtcRange) -> list[MefName]:
    """The delivered MEFs that have any of these GTCs. This reads every row."""
    rows = ledger.connection.execute(_OVERLAPPING, (min(gtcs.min_gtc, _LARGEST), min(gtcs.max_gtc, _LARGEST)))
    return sorted(mef for (name,) in rows if (mef := MefName.parse(name)) and mef.gtcs.overlaps(gtcs))


def latest_proved(ledger: Ledger, most: int) -> dict[str, bytes]:
    """The digests of the proved deliveries among the `most` MEFs with the latest times in their names."""
    query = (
        "SELECT name, digest FROM (SELECT * FROM mefs ORDER BY name DESC LIMIT ?) "
        "WHERE state = 'delivered' AND evidence IN (?, ?, ?, ?) AND digest IS NOT NULL"
    )
    return dict(ledger.connection.execute(query, (most, *PROOF)))


def trim_totals(ledger: Ledger) -> tuple[int, int]:
    """How many trimmed MEFs were delivered, and the events that they dropped. It reads only their rows."""
    query = "SELECT count(*), total(dropped) FROM mefs WHERE dropped > 0 AND state = 'delivered'"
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


def learn_trims(target: Target, ledger: Ledger, own_files: Iterable[str]) -> None:
    """For the deliveries that another ledger trimmed."""
    if not (names := sorted(filter(None, map(target.layout.trimmed_mef, own_files)))):
        return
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
