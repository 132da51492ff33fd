"""Publishes the meta file of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from mefpub.backend import Content
from mefpub.formats.lines import Entry, write_lines
from mefpub.formats.names import MetaName
from mefpub.formats.ranges import GtcRange
from mefpub.storage.small_files import create_file, written_at
from mefpub.storage.target import Target
from mefpub.storage.target_time import Calendar


@dataclass(frozen=True, slots=True)
class MetaFile:
    name: str
    day: date
    """The report day of its MEFs."""


def meta_name(entries: Sequence[Entry], time: int) -> MetaName:
    low = min(entry.mef.gtcs.min_gtc for entry in entries)
    return MetaName.of(max(time, 0), GtcRange(low, max(entry.mef.gtcs.max_gtc for entry in entries)))


def publish_meta(target: Target, calendar: Calendar, entries: Sequence[Entry], time: int) -> MetaFile:
    """Write the meta file, under the first name from `time` on that is free or is already today's copy."""
    data = write_lines(entries)
    name = meta_name(entries, time)
    while True:
        if staged := create_file(target, name.text, data):
            return MetaFile(name.text, calendar.day_of(written_at(target, staged)))
        [content], [info] = target.read([name.text], len(data)), target.stat([name.text])
        same = isinstance(content, Content) and content.data == data
        if same and info and calendar.day_of(info.mtime) >= calendar.today:
            return MetaFile(name.text, calendar.day_of(info.mtime))
        name = MetaName.of(name.time + 1, name.gtcs)
