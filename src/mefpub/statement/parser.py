"""Parses the reports of one engine's targets. They list nearly the same lines, and those are parsed once."""

from datetime import date

from mefpub.audit.files import ListFile, Unparsed
from mefpub.formats.lines import Columns
from mefpub.formats.lines.strict import blocks, read_clean
from mefpub.formats.packed import Packed
from mefpub.statement.day_list import DayList, shared_lines


class ReportParser:
    def __init__(self) -> None:
        self._known: dict[date, tuple[Packed, DayList]] = {}
        """Reports in which every line is clean and follows the one before."""

    def parse(self, report: Unparsed, *, remember: bool) -> tuple[DayList, ListFile]:
        """Its lines, and what is wrong with it."""
        if isinstance(report.content, bytes) and (lines := self._parse_clean(report.day, report.content)):
            if remember and len(lines.runs) == 1 and report.day not in self._known:
                self._known[report.day] = (Packed(report.content), lines)
            return lines, ListFile(report.name, report.day)
        file = ListFile.parse(*report)
        return DayList.of(report.day, file.columns), file

    def _parse_clean(self, day: date, content: bytes) -> DayList | None:
        text, known = self._known.get(day, (b"", None))
        if not (known and (shared := shared_lines(content.decode("latin-1"), bytes(text).decode()))):
            return _clean(day, content)
        head, tail = _clean(day, content[: shared.start]), _clean(day, content[shared.stop :])
        return head and tail and head + known.part(shared.theirs) + tail


def _clean(day: date, content: bytes) -> DayList | None:
    columns = Columns()
    for block in map(read_clean, blocks(content)):
        if block is None:
            return None
        columns.min_gtcs.extend(block.min_gtcs)
        columns.max_gtcs.extend(block.max_gtcs)
        columns.events.extend(map(int, block.events))
        columns.names.extend(block.names)
    return DayList.of(day, columns)
