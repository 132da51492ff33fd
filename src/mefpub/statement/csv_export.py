"""A statement as CSV that a spreadsheet neither runs nor rounds."""

from collections.abc import Iterator, Mapping

from mefpub.audit.csv_export import csv_table
from mefpub.statement.results import Statement, TargetStatement, Totals
from mefpub.statement.wording import summary_of

_LOADS = ("loaded_files", "loaded_events", "awaiting_files", "awaiting_events")
_COLUMNS = (
    "engine",
    "target",
    "kind",
    "day",
    "files",
    "events",
    *_LOADS,
    "differences",
    "file",
    "other_events",
    "detail",
)


def statement_csv(statement: Statement) -> str:
    """A row for the verdict, for each target's total, days and adjustments, and for each finding."""
    return "".join(csv_pieces(statement))


def csv_pieces(statement: Statement) -> Iterator[str]:
    return csv_table(_COLUMNS, _rows(statement))


def _rows(statement: Statement) -> Iterator[Mapping[str, object]]:
    summary = summary_of(statement)
    detail = f"{statement.verdict}, {summary.period}, {summary.zone}, made {statement.made_at.isoformat()}"
    yield {"kind": "verdict", "differences": len(statement.findings), "detail": detail}
    for each in statement.targets:
        place = {"engine": each.engine, "target": each.target}
        if not each.error:
            detail = each.verdict if each.takes_receipts else f"{each.verdict}, takes no receipts"
            yield {**place, "kind": "total", **_figures(each, each), "detail": detail}
        yield from ({**place, "kind": "day", "day": day.day, **_figures(day, each)} for day in each.days)
        for step in each.adjustments:
            detail = f"{step.reason}, against {each.compared_with}"
            yield {
                **place,
                "kind": "adjustment",
                "files": step.files,
                "events": step.events,
                "detail": detail,
            }
    for finding in statement.findings:
        fields = ("engine", "target", "kind", "day", "events", "file", "other_events")
        yield {**{field: getattr(finding, field) for field in fields}, "detail": finding.message}


def _figures(totals: Totals, target: TargetStatement) -> dict[str, int]:
    fields = ("files", "events", "differences", *(_LOADS if target.takes_receipts else ()))
    return {field: getattr(totals, field) for field in fields}
