"""Gives the findings about a MEF in doubt the ledger's advice, since only a decision ends them."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import finding_for
from mefpub.ledger.rows import State

_KINDS = ("unreported", "unpublished", "damaged")


def with_ledger_advice(findings: Sequence[Finding], file: Path | None, target: str) -> list[Finding]:
    names = sorted({each.file for each in findings if each.file and each.kind in _KINDS})
    advice: dict[str | None, str] = {}
    if names and file:
        # The findings are about the target, and stand without a ledger.
        with suppress(MefpubError, OSError), ledger_errors(file):
            with closing(Ledger.for_reading(file if file.is_file() else None)) as ledger:
                records = ledger.records(names).values()
            advice = {r.name: finding_for(r, target).message for r in records if r.state is State.IN_DOUBT}
    return [
        replace(each, message=f"{each.message.partition('; ')[0]}; it is in doubt: {advice[each.file]}")
        if each.file in advice and each.kind in _KINDS
        else each
        for each in findings
    ]
