"""An audit as CSV that a spreadsheet neither runs nor rounds."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from mefpub.audit.parts import Part, parts_of
from mefpub.audit.results import Audit
from mefpub.formats.groups import in_groups
from mefpub.formats.ranges import GtcRange

_COLUMNS = ("target", "kind", "day", "min_gtc", "max_gtc", "gtcs", "files", "events", "file", "detail")
# A spreadsheet keeps 15 digits of a number.
_EXACT = 10**15
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA = re.compile(r"""(^|;)(?=[ "]*[=+\-@])""")


def audit_csv(audits: Iterable[Audit], failures: Mapping[str, str] | None = None) -> str:
    """One table for all the audits. `failures` gives the error of each target that has none."""
    return parts_csv(parts_of(audits, failures))


def parts_csv(parts: Sequence[Part]) -> str:
    engine = ("engine",) if any(part.engine for part in parts) else ()
    rows = (
        {**dict.fromkeys(engine, part.engine), "target": part.target, **row}
        for part in sorted(parts, key=lambda part: part.audit is None)
        for row in (_rows(part.audit) if part.audit else [{"kind": "error", "detail": part.error}])
    )
    return "".join(csv_table((*_COLUMNS, *engine), rows))


def csv_table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Its text in pieces, since there may be a row for each of a month's MEFs."""
    header: Mapping[str, object] = {column: column for column in columns}
    for group in in_groups(chain([header], rows)):
        text = io.StringIO()
        csv.DictWriter(text, columns).writerows({key: _cell(row[key]) for key in row} for row in group)
        yield text.getvalue()


def _rows(audit: Audit) -> Iterator[dict[str, object]]:
    for day in audit.days:
        ends = {"min_gtc": day.min_gtc, "max_gtc": day.max_gtc}
        yield {"kind": "day", "day": day.day, **ends, "files": day.files, "events": day.events}
    for gap in audit.gaps:
        detail = f"follows {gap.before or 'start_gtc'}"
        yield {"kind": "gap", "day": gap.day, **_run(gap.gtcs), "file": gap.after, "detail": detail}
    for overlap in audit.overlaps:
        yield {"kind": "overlap", **_run(overlap.gtcs), "files": len(overlap.files)}
        yield from ({"kind": "overlap-file", **_run(overlap.gtcs), "file": name} for name in overlap.files)
    for name, runs in audit.lost_if_deleted.items():
        yield from ({"kind": "lost-if-deleted", **_run(run), "file": name} for run in runs)
    for accepted in audit.accepted:
        yield {"kind": f"accepted-{accepted.kind}", **_run(accepted.gtcs), "detail": accepted.reason}
    for each in audit.resolved:
        yield {"kind": "resolved-overlap", **_run(each.gtcs), "files": len(each.files), "detail": each.reason}
    for finding in audit.findings:
        if finding.kind not in ("gap", "overlap"):
            yield {"kind": finding.kind, "file": finding.file, "detail": finding.message}


def _run(gtcs: GtcRange) -> dict[str, int]:
    return {"min_gtc": gtcs.min_gtc, "max_gtc": gtcs.max_gtc, "gtcs": gtcs.width}


def _cell(value: object) -> str:
    if isinstance(value, int):
        return str(value) if value < _EXACT else f"'{value}"
    text = "" if value is None else str(value)
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return _FORMULA.sub(r"\1'", text)
