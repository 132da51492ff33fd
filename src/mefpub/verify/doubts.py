"""Gives the findings about a MEF in doubt the advice of its ledger or journal: only a decision ends them."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import finding_for
from mefpub.ledger.journal import records_in
from mefpub.ledger.rows import Record, State
from mefpub.storage.journal import read_journal
from mefpub.storage.mef_place import MefPlace

_KINDS = ("unreported", "unpublished", "damaged")


def with_ledger_advice(findings: Sequence[Finding], file: Path | None, place: MefPlace) -> list[Finding]:
    names, target = (
        sorted({each.file for each in findings if each.file and each.kind in _KINDS}),
        place.target,
    )
    records: dict[str, Record] = {}
    # The findings are about the target, and stand without a ledger or a journal.
    if names and file:
        with (
            suppress(MefpubError, OSError),
            ledger_errors(file),
            closing(Ledger.for_reading(file if file.is_file() else None)) as ledger,
        ):
            records = ledger.records(names)
    if len(records) < len(names) and place.is_drained:
        with suppress(MefpubError):
            found = read_journal(target, place.lease)
            journal = records_in(found.record, target.clock.time()) if found and found.record else []
            records = {record.name: record for record in journal} | records
    advice: dict[str | None, str] = {
        name: finding_for(record, target.name).message
        for name, record in records.items()
        if record.state is State.IN_DOUBT
    }
    return [
        replace(each, message=f"{each.message.partition('; ')[0]}; it is in doubt: {advice[each.file]}")
        if each.file in advice and each.kind in _KINDS
        else each
        for each in findings
    ]
