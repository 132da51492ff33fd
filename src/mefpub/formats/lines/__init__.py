"""The lines of meta files and reports: `minGtc,maxGtc,eventCount,mefName`."""

from mefpub.formats.lines.reader import (
    BadLine,
    Columns,
    Entry,
    merge_report,
    normalised,
    read_columns,
    read_counts,
    read_lines,
    write_lines,
)

__all__ = [
    "BadLine",
    "Columns",
    "Entry",
    "merge_report",
    "normalised",
    "read_columns",
    "read_counts",
    "read_lines",
    "write_lines",
]
