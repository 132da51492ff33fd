"""The receipts that a target keeps: small files that never change, a few for each filing day.

Their answers add up in any order and may repeat. So a crash or a paused writer can leave a file too many,
and nothing wrong.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain

from mefpub.errors import DamagedFileError, TargetError
from mefpub.formats.findings import Finding, command
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MefName
from mefpub.formats.receipts import (
    Answer,
    AnswerGroup,
    DayReceipts,
    Receipt,
    decode_answers,
    encode_answers,
    filing_day,
)
from mefpub.storage.layout import unique
from mefpub.storage.target import Target

_FILE = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})_[0-9a-f]+\.json")
# A publisher merges a day's files now and then, and may do so while they are being read.
_LOOKS = 5


class StoredReceipts:
    """Making it lists the files. It needs no lease."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._unreadable: dict[str, str] = {}
        self.changed_at: dict[date, float] = {}
        """When each day's newest file was written."""
        self.paths = self._list()

    @property
    def days(self) -> list[date]:
        return sorted(self.paths)

    @property
    def findings(self) -> list[Finding]:
        """For the files that `read` had to leave out."""
        return [unreadable_finding(self._target, *each) for each in self._unreadable.items()]

    def read(self, day: date) -> DayReceipts:
        for _ in range(_LOOKS):
            found = read_answers(self._target, self.paths.get(day, []))
            if not any(isinstance(each, FileNotFoundError) for each in found.values()):
                self._unreadable.update((p, str(e)) for p, e in found.items() if isinstance(e, Exception))
                return DayReceipts.of(chain(*(each for each in found.values() if isinstance(each, list))))
            self.paths = self._list()
        raise TargetError(f"{self._target.name}: the receipts of {day} keep changing; run this again")

    def of(self, names: Iterable[str]) -> dict[str, Receipt]:
        days = sorted(by_filing_day(names).items())
        return {each.name: each for day, own in days for each in self.read(day).receipts(set(own))}

    def _list(self) -> dict[date, list[str]]:
        control, paths = self._target.control, defaultdict(list)
        for file in control.files(control.layout.receipts):
            if day := day_of_path(file.name):
                paths[day].append(file.name)
                self.changed_at[day] = max(self.changed_at.get(day, 0), file.mtime_ns / 1e9)
        return dict(paths)


def day_of_path(path: str) -> date | None:
    """None for a file that is not ours."""
    match = _FILE.fullmatch(path.rpartition("/")[2])
    try:
        return date.fromisoformat(match[1]) if match else None
    except ValueError:
        return None


def takes_receipts(target: Target, stored: StoredReceipts) -> bool:
    return target.settings.expects_receipts or bool(stored.paths)


def by_filing_day(names: Iterable[str]) -> dict[date, list[str]]:
    days = defaultdict(list)
    for name in names:
        if mef := MefName.parse(name):
            days[filing_day(mef.time)].append(name)
    return days


def read_answers(target: Target, paths: Sequence[str]) -> dict[str, list[AnswerGroup] | Exception]:
    """Each stored file's answers, or its error from `cat`, or a `DamagedFileError`."""
    if not paths:
        return {}
    found = target.control.filesystem.cat(list(paths), on_error="return", limit=MAX_LIST_BYTES, expand=False)
    for path, data in found.items():
        try:
            found[path] = decode_answers(data) if isinstance(data, bytes) else data
        except DamagedFileError as error:
            found[path] = error
    return dict(found)


def write_answers(target: Target, day: date, answers: Mapping[str, Sequence[Answer]]) -> str:
    """Add a file, and return its path. It is for the owner of the lease."""
    fs, folder = target.control.writable_filesystem, target.control.layout.receipts
    if fs.can_rename:
        fs.mkdir(folder)
    path = f"{folder}/{day.isoformat()}_{unique()}.json"
    # The name is random, so only this very write has taken it: a library may send a request twice.
    with suppress(FileExistsError):
        fs.pipe_file(path, encode_answers(answers))
    return path


def unreadable_finding(target: Target, path: str, cause: str) -> Finding:
    message = (
        f"{cause}; make it readable, or move it away and run {command('receipts', '--target', target.name)}, "
        "which restores the receipts that the ledger has"
    )
    return Finding("unreadable-file", message, path, target.name)
