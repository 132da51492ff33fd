"""Holds back the MEFs of our own `generate` that repeat GTCs which a target has.

Two instances cut the same events at different places, and a MEF can be older than a failover. So what is
new is decided here, under the lease. `generate/recut.py` makes MEFs of the GTCs that the target lacks.
"""

from collections.abc import Iterable
from dataclasses import replace

from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import PARTLY_REPLACED, finding_for
from mefpub.ledger.recall import recall
from mefpub.ledger.rows import Record, State
from mefpub.publish.summary import PassSummary
from mefpub.spool.folder import SpoolFile

# What ISA-L writes for `generate`: no name, no time and no operating system. gzip and zlib name the system.
_GZIP_HEADER = bytes.fromhex("1f8b08000000000000ff")
_TO_CUT = "to cut\n"
_REPEATS = (
    "some of its GTCs are published, or may be, under other names; `mefpub generate` makes a MEF of the "
    "others, and compares the events once the target has them all"
)
_CANNOT_CUT = f"{_TO_CUT}no event files\n"
_UNPROVED = "unproved\n"
_SENDABLE = (State.PENDING, State.RESEND, State.HELD)


def generates(config: Config) -> bool:
    return bool(config.stream.path and config.spool.path and config.generate.enabled)


def without_repeats(
    config: Config, ledger: Ledger, summary: PassSummary, files: Iterable[SpoolFile]
) -> Iterable[SpoolFile]:
    """For a pass, under the lease. Those that are left out are held or stay damaged, each with a finding."""
    # An interrupted `recover --resend` did not know of the MEFs that have come or gone out since.
    decided = ledger.unreported(State.RESEND)
    if lapsed := [record.put_back() for record in decided if not (record.forced or record.resend)]:
        ledger.save(lapsed)
    return without_generated_repeats(config, ledger, summary, files)


def without_generated_repeats(
    config: Config, ledger: Ledger, summary: PassSummary, files: Iterable[SpoolFile]
) -> Iterable[SpoolFile]:
    if not generates(config):
        return files
    ordered = sorted(files, key=lambda file: file.mef)
    recall(summary.target, ledger, (file.mef for file in ordered))
    known = ledger.records([file.name for file in ordered])
    taken = taken_gtcs(ledger)
    passed, held = [], []
    for file in ordered:
        record = known.get(file.name) or Record(file.name, State.PENDING)
        gtcs = file.mef.gtcs
        if taken.missing(gtcs) != [gtcs] and (repeat := _as_repeat(record, file)):
            held.append(replace(repeat, size=file.size, mtime_ns=file.mtime_ns))
            continue
        passed.append(file)
        if record.state in _SENDABLE:
            # A MEF and the parts that were cut from it for another target can be in one pass.
            taken.add(gtcs)
    ledger.save([record for record in held if record != known.get(record.name)])
    name = summary.target.name
    summary.add_findings(waiting_finding(r, name) if awaits_cut(r) else finding_for(r, name) for r in held)
    return passed


def _as_repeat(record: Record, file: SpoolFile) -> Record | None:
    if record.state is State.DAMAGED and (record.note == PARTLY_REPLACED or is_generated(file)):
        # A valid copy under its name would send events again too.
        return replace(record, note=PARTLY_REPLACED, digest=None)
    if record.state in (State.PENDING, State.HELD) and is_generated(file):
        note = record.note if (record.note or "").startswith((_UNPROVED, _CANNOT_CUT)) else _TO_CUT + _REPEATS
        return replace(record, state=State.HELD, note=note)
    return None


def held_for_cut(record: Record, file: SpoolFile) -> Record:
    return replace(record, state=State.HELD, note=_TO_CUT + _REPEATS, size=file.size, mtime_ns=file.mtime_ns)


def taken_gtcs(ledger: Ledger) -> GtcSet:
    """The GTCs that the target has, or may have."""
    unsure = ledger.unreported(State.IN_DOUBT, State.COMMITTING, State.FOUND)
    return GtcSet([*ledger.coverage(GtcRange(0, MAX_GTC)), *(record.mef.gtcs for record in unsure)])


def awaits_cut(record: Record) -> bool:
    return record.state is State.HELD and (record.note or "").startswith(_TO_CUT)


def can_be_cut(record: Record) -> bool:
    """`generate` has not found the event files wanting."""
    return awaits_cut(record) and not (record.note or "").startswith(_CANNOT_CUT)


def after_cut(record: Record, *, is_complete: bool) -> Record:
    return replace(record, note=(_TO_CUT if is_complete else _CANNOT_CUT) + _REPEATS)


def awaiting_cut(ledger: Ledger) -> list[Record]:
    return list(filter(awaits_cut, ledger.unreported(State.HELD)))


def as_unproved(record: Record, cause: str) -> Record:
    """The target has all of its GTCs, but perhaps with other events. That is for an operator."""
    return replace(record, note=f"{_UNPROVED}all of its GTCs are published under other names, but {cause}")


def waiting_finding(record: Record, target: str) -> Finding:
    return Finding(State.HELD.value, _REPEATS, record.name, target)


def is_generated(file: SpoolFile) -> bool:
    try:
        with file.path.open("rb") as stream:
            return stream.read(len(_GZIP_HEADER)) == _GZIP_HEADER
    except OSError:
        # It could become readable before it is staged.
        return True
