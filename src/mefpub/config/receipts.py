"""The settings that say how a consumer writes its CSV files."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

Repeats = Literal["auto", "same", "new"]


def first_day(value: object) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("is not a date; write one such as 2026-11-01") from None


def folded(word: str) -> str:
    """A heading or a status without the letter case, spaces and punctuation that people vary."""
    return "".join(filter(str.isalnum, word.casefold())) or word.strip()


@dataclass(frozen=True, kw_only=True)
class CsvSettings:
    """A heading that is set must be in every file. One that is not has its default, and may be missing."""

    file: str = "file"
    events: str | None = None
    status: str | None = None
    id: str | None = None
    loaded: tuple[str, ...] = ("loaded",)
    rejected: tuple[str, ...] = ("rejected",)
    ignored: tuple[str, ...] = ()
    repeats: Repeats = "auto"

    def __post_init__(self) -> None:
        headings = [
            folded(each) for each in (self.file, self.events, self.status, self.id) if each is not None
        ]
        if not all(headings) or len(set(headings)) < len(headings):
            raise ValueError("file, events, status and id must be different headings")
        kinds = [set(map(folded, words)) for words in (self.loaded, self.rejected, self.ignored)]
        if len(set().union(*kinds)) < sum(map(len, kinds)):
            raise ValueError("a word is in more than one of loaded, rejected and ignored")
