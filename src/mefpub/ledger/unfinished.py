"""The files that lie on a target under a MEF's name, and that no report may list yet."""

from pathlib import Path

from mefpub.formats.calendar import Calendar
from mefpub.formats.groups import in_groups
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import DIFFERENT
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.trims import trims_of
from mefpub.report.index import Index
from mefpub.spool.folder import list_spool
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

# The ledger knows more about these than that a file of the name is there.
_KEPT = (State.DELIVERED, State.COMMITTING, State.CONFLICT, State.RESEND)


def learn_unfinished(
    target: Target, ledger: Ledger, index: Index, calendar: Calendar, spool: Path | None
) -> None:
    """Record the conflicts and the done files that are owed, and keep those MEFs out of the reports."""
    _exclude_direct(target, index)
    _learn_conflicts(target, ledger, index, spool)
    index.exclude(record.name for record in ledger.unreported(State.CONFLICT) if record.meta)
    lacking = _lacking_done_files(target, index, calendar)
    known = ledger.states([record.name for record in lacking])
    owed = [record for record in lacking if known.get(record.name) not in _KEPT]
    if owed:
        _keep_checksums(target, ledger, owed)
        with ledger.transaction():
            ledger.save(owed)
            ledger.cover(record.mef.gtcs for record in owed)
    # Those that the ledger knows as delivered are reported on its word, once their done files have shown.
    index.exclude(record.name for record in lacking if known.get(record.name) != State.DELIVERED)


def _keep_checksums(target: Target, ledger: Ledger, owed: list[Record]) -> None:
    """A row in doubt says what was sent, and a consumer may take the MEF before it can be read."""
    rows = ledger.records([record.name for record in owed])
    for record in owed:
        row, path = rows.get(record.name), record.staged.name
        if not (row and row.state is State.IN_DOUBT and row.path):
            continue
        # The path of one that has gone was taken from the settings, which may have changed.
        if row.path == path or target.stat([path]) == [None]:
            record.path, record.done = row.path, target.layout.done_path(row.path)
            record.sent_size, record.sent_digest = row.sent_as(row.path)


def exclude_unfinished(target: Target, index: Index, calendar: Calendar) -> None:
    """For a command without a ledger."""
    _exclude_direct(target, index)
    index.exclude([record.name for record in _lacking_done_files(target, index, calendar)])


def _exclude_direct(target: Target, index: Index) -> None:
    """A direct upload can leave a part under the final name, so a file's presence proves nothing."""
    if any(placement.direct for placement in target.layout.placements):
        index.exclude([mef for _, mef in index.unlisted()])


def _learn_conflicts(target: Target, ledger: Ledger, index: Index, spool: Path | None) -> None:
    """An earlier publisher may have left part of a MEF, which the size of the spool's copy shows."""
    for unlisted in in_groups(index.unlisted()) if spool and spool.is_dir() else ():
        metas = {mef: meta for meta, mef in unlisted}
        states = ledger.states(list(metas))
        unknown = (name for name in metas if states.get(name, State.PENDING) in (State.PENDING, State.FOUND))
        files = list(list_spool(spool, only=unknown)) if spool else []
        infos = target.stat_mefs([file.name for file in files])
        sizes = {
            file.name: info.size
            for file, info in zip(files, infos, strict=True)
            if info and info.size != file.size and not is_encrypted(info.name)
        }
        trimmed = {name: trim.sent.size for name, trim in trims_of(target, sizes).items()}
        ledger.save(
            [
                Record(name, State.CONFLICT, meta=metas[name], note=DIFFERENT)
                for name, size in sizes.items()
                if size != trimmed.get(name)
            ]
        )


def _lacking_done_files(target: Target, index: Index, calendar: Calendar) -> list[Record]:
    """For the MEFs that an interrupted publisher left without their done files."""
    layout = target.layout
    if not layout.current.done_file:
        return []
    entries = list(index.unreported())
    infos = target.stat_mefs([entry.mef for entry in entries])
    # One that a consumer has taken since the listing may lack its done file all the same.
    paths = [info.name if info else layout.mef_path(e.mef) for e, info in zip(entries, infos, strict=True)]
    found = target.stat([layout.done_path(path) or "" for path in paths])
    return [
        Record(
            entry.mef,
            State.DELIVERED,
            entry.events,
            entry.meta,
            calendar.day_of(entry.mtime),
            time=target.clock.time(),
            evidence=Evidence.REPORTED,
            path=path,
            done=layout.done_path(path),
        )
        for entry, path, info in zip(entries, paths, found, strict=True)
        if not info
    ]
