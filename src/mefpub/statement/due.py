"""Which MEFs were delivered so lately that their receipts are not due yet."""

import math
from datetime import date, timedelta, tzinfo
from functools import cached_property

from mefpub.audit.files import find_metas, read_metas
from mefpub.formats.days import first_instant
from mefpub.formats.names import MetaName
from mefpub.formats.ranges import GtcSet
from mefpub.statement.day_list import gtcs_of
from mefpub.statement.reports import Reports


class Deadline:
    """A report gives only the day. The hour is that of the meta file, which is looked at only if needed."""

    def __init__(self, reports: Reports, zone: tzinfo) -> None:
        self._reports, self._target, self._zone = reports, reports.target, zone
        within = self._target.settings.receipt_within
        self._cut_off = math.inf if within is None else self._target.clock.time() - within

    def may_wait(self, day: date) -> bool:
        return (
            min(first_instant(day + timedelta(1), self._zone), self._reports.written_at(day)) > self._cut_off
        )

    def has_passed(self, name: str) -> bool:
        """For a MEF of a day that `may_wait`."""
        recent, older = self._batches
        return name not in recent and older.covers(gtcs_of(name))

    @cached_property
    def _batches(self) -> tuple[set[str], GtcSet]:
        """The MEFs of the meta files since the cut-off, and the GTCs of the others."""
        fs, recent, older = self._target.control.filesystem, [], []
        for file in find_metas(fs):
            if file.mtime_ns / 1e9 > self._cut_off:
                recent.append(file)
            elif meta := MetaName.parse(file.name):
                older.append(meta.gtcs)
        return {name for _, meta in read_metas(fs, recent) for name in meta.columns.names}, GtcSet(
            sorted(older)
        )
