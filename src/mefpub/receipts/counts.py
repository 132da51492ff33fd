"""Reads a column of event counts as spreadsheets write them."""

import re
from collections.abc import Collection

# The group separator, if there is one, differs from the decimal mark.
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([,.'\u2019\s_])(?:[0-9]{2,3}\2)*[0-9]{3})(?:(?!\2)[.,]0+)?")
_PLAIN = re.compile(r"([0-9]+)(?:[.,]0+)?")
_EITHER = re.compile(r"[1-9][0-9]{0,2}([.,])000")
_NO_COUNT = ("", "-", "null", "n/a", "\\n")
_MOST_DIGITS = 18


class CountError(ValueError):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(cause)
        self.text = text


def read_counts(cells: Collection[str], separator: str) -> dict[str, int | None]:
    """What each distinct cell means. The others say whether `2.000` is two or two thousand."""
    marks = ".," if separator == ";" else "."
    either = [cell for cell in cells if (match := _EITHER.fullmatch(cell)) and match[1] in marks]
    counts = {cell: _count(cell) for cell in set(cells).difference(either)}
    with_decimals = {cell[-4:] for cell in counts if _PLAIN.fullmatch(cell)}
    for cell in either:
        if not any(counts.keys() - either):
            cause = f"may be {cell[:-4]} or {cell[:-4]}000; have it written without a separator"
            raise CountError(cell, cause)
        counts[cell] = int(cell[:-4]) if cell[-4:] in with_decimals else _count(cell)
    return counts


def _count(cell: str) -> int | None:
    if cell.casefold() in _NO_COUNT:
        return None
    match = _GROUPED.fullmatch(cell) or _PLAIN.fullmatch(cell)
    digits = re.sub("[^0-9]", "", match[1]) if match else ""
    if 0 < len(digits) <= _MOST_DIGITS:
        return int(digits)
    if re.fullmatch(r"[0-9.,]+[eE]\+?[0-9]+", cell):
        raise CountError(cell, "may have been rounded by a spreadsheet; have it written in full")
    raise CountError(cell, "is not a whole number; correct it")
