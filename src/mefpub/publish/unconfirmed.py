"""Checks the last step of a ledger that ended before the target could show that step."""

from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import State
from mefpub.storage.journal import JournalRecord
from mefpub.storage.lease_record import LedgerMark
from mefpub.storage.target import Target


def check_unconfirmed(
    target: Target, ledger: Ledger, mark: LedgerMark, journal: JournalRecord | None
) -> None:
    """For a ledger whose last step the target, at `mark`, does not show.

    That step's staged copies or meta file may have gone into an empty mount point, or been removed under
    another copy of this ledger. No commit follows a step that a journal lacks.
    """
    records = list(ledger.unreported(State.COMMITTING))
    if journal:
        started = {(entry.name, entry.token) for entry in journal.committing}
        records = [record.put_back() for record in records if (record.name, record.token) not in started]
    else:
        records = [record for record in records if record.token]
        found = target.uploads.find([record.staged for record in records])
        names = sorted({record.meta for record in records if record.meta})
        metas = dict(zip(names, target.control.stat(names), strict=True))
        for record, is_staged in zip(records, found, strict=True):
            if not is_staged:
                record.target_time = None
            elif not metas.get(record.meta or ""):
                record.put_back()
    with ledger.transaction():
        ledger.save(records)
        # The target never gets that step's token, since a backup that has it knows nothing of this look.
        ledger.save_header(ledger.header.advanced(mark))
