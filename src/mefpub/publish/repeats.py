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
from mefpub.ledger.findings import CUT_OFF, PARTLY_REPLACED, WAS_DIFFERENT, finding_for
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
_UNPROVED = "unproved\n"
_SENDABLE = (State.PENDING, State.RESEND, State.HELD)


def generates(config: Config) -> bool:
    return bool(config.stream.path and config.spool.path and config.generate.enabled)


def without_repeats(
    config: Config, ledger: Ledger, summary: PassSummary, files: Iterable[SpoolFile]
) -> Iterable[SpoolFile]:
    """Call it under the lease. Those that are left out are held or stay damaged, each with a finding."""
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
    if record.state is State.DAMAGED and (record.note == PARTLY_REPLACED or _is_generated(file)):
        # A valid copy under its name would send events again too.
        return replace(record, note=PARTLY_REPLACED, digest=None)
    if record.state in (State.PENDING, State.HELD) and _is_generated(file):
        note = record.note if (record.note or "").startswith(_UNPROVED) else _TO_CUT + _REPEATS
        return replace(record, state=State.HELD, note=note)
    return None


def needs_cut(ledger: Ledger, record: Record, file: SpoolFile) -> bool:
    """Of a MEF in doubt that the consumer lacks: whether other MEFs have brought only some of its GTCs."""
    # A further delivery, or one that replaces a bad file, is sent under its own name.
    if record.forced or record.resend or record.note in (CUT_OFF, WAS_DIFFERENT):
        return False
    gtcs = record.mef.gtcs
    return bool(ledger.coverage(gtcs)) and not ledger.covers(gtcs) and _is_generated(file)


def held_for_cut(record: Record, file: SpoolFile) -> Record:
    return replace(record, state=State.HELD, note=_TO_CUT + _REPEATS, size=file.size, mtime_ns=file.mtime_ns)


def taken_gtcs(ledger: Ledger) -> GtcSet:
    """The GTCs that the target has, or may have."""
    unsure = ledger.unreported(State.IN_DOUBT, State.COMMITTING, State.FOUND)
    return GtcSet([*ledger.coverage(GtcRange(0, MAX_GTC)), *(record.mef.gtcs for record in unsure)])


def awaits_cut(record: Record) -> bool:
    return record.state is State.HELD and (record.note or "").startswith(_TO_CUT)


def awaiting_cut(ledger: Ledger) -> list[Record]:
    return list(filter(awaits_cut, ledger.unreported(State.HELD)))


def as_unproved(record: Record, cause: str) -> Record:
    """The target has all of its GTCs, but perhaps with other events. That is for an operator."""
    return replace(record, note=f"{_UNPROVED}all of its GTCs are published under other names, but {cause}")


def waiting_finding(record: Record, target: str) -> Finding:
    return Finding(State.HELD.value, _REPEATS, record.name, target)


def _is_generated(file: SpoolFile) -> bool:
    try:
        with file.path.open("rb") as stream:
            return stream.read(len(_GZIP_HEADER)) == _GZIP_HEADER
    except OSError:
        # It could become readable before it is staged.
        return True
