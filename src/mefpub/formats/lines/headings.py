"""Tells what people write above a table from a line of it that was damaged."""

import re
from itertools import takewhile

_COLUMN = re.compile(r"gtc|min|max|first|last|start|end|from|event|count|name|file|mef|col|field", re.I)
_SUBJECT = re.compile(
    r"\b(?:(?:report|mef|meta|gtc|event|export|sheet|table|list|bill|publish|generat|creat|source)[a-z]*\d*\b"
    r"|(?:rep|cmr|lst)_\d|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d\d? ?[a-z]{3,9} ?\d{4}\b)",
    re.I,
)
_DAMAGE = re.compile(r"mef_\d|\.gz\b|^\W*\d+\W*[,;|\t]\W*\d|[\x00-\x08\x0b-\x1f\x7f\ufffd]|<[!?/a-z]", re.I)
_PADDING = " \t\ufeff\"',;|"


def is_note(line: str) -> bool:
    """Whether a line is a header, a comment or a spreadsheet's hint, wherever it stands."""
    text = line.lstrip(_PADDING)
    if _DAMAGE.search(text):
        return False
    return text.startswith("#") or bool(re.fullmatch(r'sep=.?"?', text)) or _is_header(text)


def count_titles(lines: list[str]) -> int:
    """How many of the lines above a file's first MEF, blank ones among them, are its heading.

    Words are a title if they speak of such a file or give a date, or if a header or a blank row sets
    them off from the table. Other words may be all that is left of a line.
    """
    titles = 0
    for at, line in enumerate(takewhile(_may_be_title, lines)):
        text = line.strip(_PADDING)
        if not text or _is_header(text) or (at == titles and (is_note(line) or _SUBJECT.search(text))):
            titles = at + 1
    return titles


def _is_header(text: str) -> bool:
    cells = [
        cell for cell in re.split(r"[,;|\t]" if re.search(r"[,;|\t]", text) else " ", text) if cell.strip()
    ]
    named = sum(bool(_COLUMN.search(cell)) for cell in cells)
    return 3 <= len(cells) <= 12 and named >= 3 and not re.search(r"\d{3}", text)


def _may_be_title(line: str) -> bool:
    text = line.strip(_PADDING)
    if not text or is_note(line):
        return True
    # Bytes of a legacy encoding are taken for letters, but noise is made of little else.
    foreign = len(re.findall("[\udc80-\udcff]", text))
    worded = re.search(r"[^\W\d_]{2}", text) or _SUBJECT.search(text)
    return len(text) <= 500 and bool(worded) and foreign * 3 <= len(text) and not _DAMAGE.search(text)
