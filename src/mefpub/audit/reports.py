"""The summaries of a target's reports, or of reports on this machine, by day."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

from mefpub.audit.cache import kept_summaries, shows_every_write
from mefpub.audit.files import ListFile, Reports, Unparsed, parse_report, read_listed, with_listing
from mefpub.audit.period import Period
from mefpub.audit.summaries import Pause, Report, Summary, summarise
from mefpub.backend import FileInfo
from mefpub.formats.days import parse_day_label
from mefpub.formats.groups import in_batches
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.ranges import GtcRange
from mefpub.storage.target import Target

# Not the whole name: a copy may have gained an ending such as .csv.
_DATED = re.compile(r"(?:rep|cmr)_-?[0-9]+_([0-9]{2}[A-Za-z]{3}[0-9]{4})")
# The service keeps the memory that it has once had, so few reports are fetched at a time.
_GROUP_FILES, _GROUP_BYTES = 1000, 4 * 1024 * 1024


def no_pause() -> None:
    pass


def target_reports(
    target: Target,
    cache: Path | None,
    asked: Period | None,
    *,
    pause: Pause = no_pause,
    wanted: Sequence[GtcRange] = (),
    listed: Reports | None = None,
) -> list[Report]:
    """With a `cache` folder, only those are read that have changed since an audit with the same one.

    Where a listing may hide an edit, the days that were `asked` for are read too, and the one before them.
    """

    def is_trusted(file: FileInfo, day: date) -> bool:
        is_asked = asked and (day in asked or (asked.first and asked.first - day == timedelta(days=1)))
        return not is_asked or shows_every_write(target.control, file)

    def read(files: list[FileInfo]) -> Iterator[tuple[FileInfo, bytes | Exception]]:
        for group in in_batches(files, _GROUP_FILES, _GROUP_BYTES):
            yield from read_listed(target, group)

    def reports(days: dict[FileInfo, date]) -> list[Report]:
        trusted = (file for file, day in days.items() if is_trusted(file, day))
        with kept_summaries(cache, target.control, trusted) as known:
            errors = summarise(list(days), read, known, pause, wanted)
        return [
            Report(parse_report(target, Unparsed(file.name, errors[file], day)))
            if file in errors
            else Report(ListFile(file.name, day), known[file])
            for file, day in days.items()
        ]

    return with_listing(target, reports, listed)


def local_reports(paths: Iterable[str]) -> list[Report]:
    """Each one's day is the date in its name. Those without one come last."""
    days = {path: _day_in_name(path) for path in paths}
    in_order = sorted(days, key=lambda path: (not days[path], days[path]))
    # A pipe cannot be read twice.
    piped = {path: _read_file(path) for path in in_order if not os.path.isfile(path)}

    def read(some: list[str]) -> Iterator[tuple[str, bytes | Exception]]:
        return ((path, piped[path] if path in piped else _read_file(path)) for path in some)

    known: dict[str, Summary] = {}
    errors = summarise(in_order, read, known, no_pause)
    return [
        Report(ListFile.parse(path, errors[path], days[path]))
        if path in errors
        else Report(ListFile(path, days[path]), known[path])
        for path in in_order
    ]


def _day_in_name(path: str) -> date | None:
    dated = _DATED.search(os.path.basename(path))
    return parse_day_label(dated[1]) if dated else None


def _read_file(path: str) -> bytes | Exception:
    """Not by fsspec's `cat`, which has no limit, and takes a path with `[` or `*` for a pattern."""
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_LIST_BYTES + 1)
    except (OSError, ValueError) as error:
        return error
    if len(data) > MAX_LIST_BYTES:
        return ValueError(f"it is larger than the limit of {MAX_LIST_BYTES} bytes")
    return data
