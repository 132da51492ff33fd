"""An audit as one HTML page that needs no other file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from mefpub.audit import charts
from mefpub.audit.findings import loss_text, period_text, run_text, some_of
from mefpub.audit.page import Label, Summary, render
from mefpub.audit.parts import Part, parts_of
from mefpub.audit.results import Audit
from mefpub.formats.wording import counted
from mefpub.system.clock import Clock

# A browser lays out only the first fold of each list. The rest of a longer list is in the CSV and JSON.
_FOLD = 100
_MOST_ROWS = 5000
_MOST_FILES = 20


def audit_html(audits: Iterable[Audit], failures: Mapping[str, str] | None = None) -> str:
    """One page for all the audits. `failures` gives the error of each target that has none."""
    return parts_html(parts_of(audits, failures), [])


def parts_html(parts: Sequence[Part], zones: Sequence[ZoneInfo]) -> str:
    """`zones` are those of the reports' days, as far as they are known."""
    periods = (period_text(part.audit.first_day, part.audit.last_day) for part in parts if part.audit)
    summary = Summary(
        title="MEF audit",
        subject=parts[0].name if len(parts) == 1 else None,
        period=", ".join(dict.fromkeys(periods)) or "none",
        zone=", ".join(dict.fromkeys(zone.key for zone in zones)) or "that of the reports",
        made_at=datetime.fromtimestamp(Clock().time(), zones[0] if zones else UTC),
        verdict=_verdict(parts),
        notes=_notes(parts),
    )
    return render(
        "mefpub.audit",
        "audit.html",
        "zoom.js",
        summary=summary,
        parts=parts,
        charts=charts,
        run_text=run_text,
        loss_text=loss_text,
        fold=_FOLD,
        most_rows=_MOST_ROWS,
        most_files=_MOST_FILES,
    )


def _verdict(parts: Sequence[Part]) -> Label:
    audits = [part.audit for part in parts if part.audit]
    kinds = Counter(each.kind for audit in audits for each in audit.findings)
    found = [counted(number, kind) for kind in ("gap", "overlap") if (number := kinds.pop(kind, 0))]
    found += [f"{counted(kinds.total(), 'finding')} about the reports"] if kinds else []
    if failed := len(parts) - len(audits):
        return Label("bad", ", ".join([f"Incomplete: {counted(failed, 'target')} not audited", *found]))
    if found:
        return Label("bad", ", ".join(found))
    if any(audit.files for audit in audits):
        return Label("good", "No GTC is missing or doubled")
    return Label("open", "No report lists a file")


def _notes(parts: Sequence[Part]) -> list[str]:
    def named(test: Iterable[object]) -> str:
        own = (part for part, is_so in zip(parts, test, strict=True) if is_so)
        return some_of([f"{part.name} of {part.engine}" if part.engine else part.name for part in own])

    accepted = sum(len(part.audit.accepted) for part in parts if part.audit)
    resolved = sum(len(part.audit.resolved) for part in parts if part.audit)
    notes = {
        "Could not be read: {}.": named(part.error is not None for part in parts),
        "Look at {}.": len(parts) > 1 and named(part.audit and part.audit.findings for part in parts),
        "No report lists a file on {}.": len(parts) > 1
        and named(part.verdict.tone == "open" for part in parts),
        "That leaves out {} that an operator has accepted.": accepted and counted(accepted, "range"),
        "Trimming has resolved {}.": resolved and counted(resolved, "overlap"),
    }
    return [text.format(words) for text, words in notes.items() if words]
