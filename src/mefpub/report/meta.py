"""Publishes the meta file of a batch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from mefpub.formats.calendar import Calendar
from mefpub.formats.lines import Entry, write_lines
from mefpub.formats.names import MetaName
from mefpub.formats.ranges import GtcRange

if TYPE_CHECKING:
    from mefpub.storage.writable import WritableFileSystem


@dataclass(frozen=True, slots=True)
class MetaFile:
    name: str
    day: date
    """The report day of its MEFs: the day of its mtime on the target."""


def meta_name(entries: Sequence[Entry], time: int) -> MetaName:
    """`time` is the mtime of its first MEF in the spool."""
    low = min(entry.mef.gtcs.min_gtc for entry in entries)
    return MetaName.of(max(time, 0), GtcRange(low, max(entry.mef.gtcs.max_gtc for entry in entries)))


def write_meta(fs: "WritableFileSystem", calendar: Calendar, entries: Sequence[Entry], time: int) -> MetaFile:
    """Write the meta file, under the first name from `time` on that is free or is already today's copy."""

    def dated(name: str) -> MetaFile:
        return MetaFile(name, calendar.day_of(fs.modified(name).timestamp()))

    data = write_lines(entries)
    name = meta_name(entries, time)
    while True:
        with suppress(FileExistsError):
            fs.pipe_file(name.text, data, mode="create")
            return dated(name.text)
        with suppress(FileNotFoundError):
            is_same = fs.cat([name.text], on_error="return", limit=len(data))[name.text] == data
            if is_same and (meta := dated(name.text)).day >= calendar.today:
                return meta
        name = MetaName.of(name.time + 1, name.gtcs)
