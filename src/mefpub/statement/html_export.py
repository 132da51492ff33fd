"""A statement as one HTML page to print, which needs no other file and runs no script."""

from mefpub.audit.page import render
from mefpub.statement import wording
from mefpub.statement.results import Statement, StatementFinding

# Of one kind. That is about twenty printed pages, and the CSV and JSON have the rest.
_MOST_ROWS = 1000


def statement_html(statement: Statement) -> str:
    """The verdict, the totals, each difference, and then the days."""
    groups: dict[str, list[StatementFinding]] = {heading: [] for heading in wording.HEADINGS}
    for finding in statement.findings:
        groups[wording.heading_of(finding.kind)].append(finding)
    return render(
        "mefpub.statement",
        "statement.html",
        statement=statement,
        summary=wording.summary_of(statement),
        groups=groups,
        wording=wording,
        bases={(each.engine, each.target): each for each in statement.targets},
        most_rows=_MOST_ROWS,
    )
