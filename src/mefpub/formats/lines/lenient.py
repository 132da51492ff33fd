"""One line of a report or meta file, after a person, a spreadsheet or another program has written it."""

import csv
import re
from dataclasses import dataclass
from itertools import permutations

from mefpub.formats.names import MefName

_LAYOUT = "minGtc,maxGtc,eventCount,mefName"
_WRAPPING = " \t\u00a0\u202f\u200b\ufeff\udca0\x1a\"'\u2018\u2019\u201c\u201d="
_WIDE_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}
_CANDIDATE = re.compile(r"(?<![A-Za-z0-9._+-])mef_[0-9][A-Za-z0-9._+/\\-]*")
_PLAIN = re.compile(r"\+?([0-9]{1,20})(?:[.,](?:0{1,2}|0{4,}))?")
_GROUPED = re.compile(r"[0-9]{1,3}([., '_\u2019\u00a0\u202f\udca0])[0-9]{3}(?:\1[0-9]{3}){0,5}([.,]0{1,2})?")
_ROUNDED = re.compile(r"([0-9]{1,20})(?:[.,]([0-9]{1,20}))?[eE]\+?([0-9]{1,3})")


@dataclass(frozen=True, slots=True)
class Reading:
    """What a line says."""

    mefs: tuple[MefName, ...] = ()
    events: int | None = None
    doubt: str | None = None
    """Why the line, or a part of it, cannot be trusted."""
    standard: bool = False
    """It has our four fields and nothing else, so writing it afresh loses nothing."""
    bare: bool = False
    """It has no count, and nothing that the name does not tell."""


def read_line(line: str) -> Reading:
    candidates = list(dict.fromkeys(_CANDIDATE.findall(line)))
    mefs = tuple(mef for mef in map(MefName.parse, candidates) if mef)
    if not candidates:
        return Reading(doubt=f"{_shown(line)} names no MEF; expected {_LAYOUT}")
    if len(mefs) < len(candidates):
        broken = next(word for word in candidates if not MefName.parse(word))
        return Reading(mefs, doubt=f"{_shown(broken)} is not a MEF's name; expected mef_TIME_MIN_MAX.xml.gz")
    if len(mefs) > 1:
        return Reading(mefs, doubt="it names more than one MEF; put each on a line of its own")
    fields, at = _fields(line, mefs[0].text)
    events, doubt = _count(fields, at, mefs[0])
    if re.search(r"\.\.[/\\]", line):
        doubt = "the MEF's name has a path that leads out of the target; only the name itself is used"
    standard = len(fields) == 4 and fields[3] == mefs[0].text and _agrees(fields[:2], mefs[0])
    bare = events is None and (standard or line.strip(_WRAPPING + ",;|") == mefs[0].text)
    return Reading(mefs, events, doubt, standard and not doubt, bare and not doubt)


def _cells(line: str, delimiter: str) -> list[str]:
    """A line's cells without their quotes and padding, and without empty columns around the four."""
    cells = next(csv.reader([line.strip(" \ufeff")], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip(_WRAPPING) for cell in cells]
    filled = [at for at, cell in enumerate(cells) if cell]
    return cells[min(filled[0], max(filled[-1] - 3, 0)) : filled[-1] + 1] if filled else []


def _fields(line: str, name: str) -> tuple[list[str], int]:
    """The cells by the delimiter that sets the name apart, and the place of the name among them."""
    # A spreadsheet that took the whole line for one cell saves it inside one pair of quotes.
    for text in (line, line.strip(_WRAPPING + ",;")):
        for delimiter in "\t;|, ":
            cells = _cells(text, delimiter) if delimiter in text else []
            for at, cell in enumerate(cells):
                is_name = cell == name or (cell.endswith((f"/{name}", f"\\{name}")) and "," not in cell)
                if is_name and len(cells) > 1 and not (delimiter == " " and cells[0].endswith((",", ";"))):
                    return cells, at
    return [line], 0


def _count(fields: list[str], at: int, mef: MefName) -> tuple[int | None, str | None]:
    """The event count if the line tells it, and any doubt."""
    before, others = fields[max(at - 3, 0) : at], fields[:at] + fields[at + 1 :]
    if len(before) == 3 and _agrees(before[:2], mef):
        return _events(before[2], before[:2])
    # Four columns in another order. With the name last, a right first GTC shows that the order is ours.
    if len(others) == 3 and not (at == 3 and _number(others[0]) == mef.gtcs.min_gtc):
        for *gtcs, cell in permutations(others):
            if _agrees(gtcs, mef):
                return _events(cell, gtcs) if _number(cell) is not None else (None, None)
    if rounded := next((cell for cell in others if _ROUNDED.fullmatch(cell) and _number(cell) is None), None):
        return _events(before[2], ())[0] if at == 3 else None, _rounded(rounded)
    if at == 3 and any(_number(cell) is not None for cell in before[:2]):
        said = f"{_shown(before[0])} to {_shown(before[1])}"
        return _events(before[2], ())[0], f"the GTCs {said} disagree with {mef}; the name's are used"
    return None, None


def _agrees(cells: list[str], mef: MefName) -> bool:
    return [_number(cell) for cell in cells] == [mef.gtcs.min_gtc, mef.gtcs.max_gtc]


def _number(cell: str) -> int | None:
    cell = cell.translate(_WIDE_DIGITS)
    if plain := _PLAIN.fullmatch(cell):
        return int(plain[1])
    if power := _ROUNDED.fullmatch(cell):
        # Nothing was rounded away if every digit is still written out.
        decimals, exponent = power[2] or "", int(power[3])
        exact = len(decimals) >= exponent and not decimals[exponent:].strip("0")
        return int(power[1] + decimals[:exponent]) if exact else None
    grouped = _GROUPED.fullmatch(cell)
    return int(cell.removesuffix(grouped[2] or "").replace(grouped[1], "")) if grouped else None


def _events(cell: str, gtcs: list[str] | tuple[()]) -> tuple[int | None, str | None]:
    number = _number(cell)
    if number is None and cell:
        bad = f"the event count {_shown(cell)} is not a whole number"
        return None, _rounded(cell) if _ROUNDED.fullmatch(cell) else bad
    # The name has confirmed the GTCs, so a mark that groups their digits is known to do just that.
    if (mark := re.fullmatch(r"\d{1,3}([.,])\d{3}", cell)) and not any(
        (grouped := _GROUPED.fullmatch(gtc)) and grouped[1] == mark[1] for gtc in gtcs
    ):
        return None, f"the event count {cell!r} may be a fraction or {number}; write digits only"
    return number, None


def _rounded(cell: str) -> str:
    return f"{_shown(cell)} is a number that a spreadsheet has rounded; save the column as text"


def _shown(text: str) -> str:
    return ascii(text if len(text) <= 80 else text[:77] + "...")
