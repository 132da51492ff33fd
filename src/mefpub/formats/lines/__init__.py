"""The lines of meta files and reports: `minGtc,maxGtc,eventCount,mefName`."""

from mefpub.formats.lines.merge import merge_packed, merge_report
from mefpub.formats.lines.reader import BadLine, Columns, read_columns, read_counts, read_lines
from mefpub.formats.lines.strict import Entry, write_lines

__all__ = [
    "BadLine",
    "Columns",
    "Entry",
    "merge_packed",
    "merge_report",
    "read_columns",
    "read_counts",
    "read_lines",
    "write_lines",
]
