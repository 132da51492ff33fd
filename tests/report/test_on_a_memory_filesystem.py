"""The rules for meta files and reports, on fsspec's memory filesystem and with no target at all."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from mefpub.backend import FileInfo, TransientError
from mefpub.config.settings import TargetSettings
from mefpub.formats.calendar import Calendar
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.report.daily import ReportWriter
from mefpub.report.index import Index
from mefpub.report.meta import write_meta
from mefpub.report.purge import plan_purge
from mefpub.report.reconcile import plan_reconcile
from mefpub.storage.layout import Layout

ZONE = ZoneInfo("America/Los_Angeles")
LAYOUT = Layout(".mefpub")
DAY = 86400
# 15 April in UTC, and still 14 April in the zone.
EVENING = 1681538341
OPEN, CLOSED = "rep_1681455600_14Apr2023", "cmr_1681455600_14Apr2023"


class Memory(MemoryFileSystem):
    """With the three extensions, a clock, relative paths and a store of its own."""

    cachable, can_rename = False, True

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs, self.now, self.writes = {}, [""], EVENING, 0

    def scan(self, path="", *, prefixes=("",), brief=()):
        for name in self.names():
            if name.startswith(prefixes):
                yield FileInfo(name, self.size(name), int(self.modified(name).timestamp()) * 10**9)

    def replace(self, path, data, guard):
        guard()
        self.pipe_file(path, bytes(data))

    def pipe_file(self, path, value, mode="overwrite"):
        super().pipe_file(path, value, mode=mode)
        self.writes += 1
        self.redate(path, self.now)

    def cat(self, paths, on_error="raise", **options):
        return {path: self.cat_file(path) if self.exists(path) else FileNotFoundError() for path in paths}

    read_lists = cat

    def redate(self, path, time):
        self.store[self._strip_protocol(path)].modified = datetime.fromtimestamp(time, UTC)

    def names(self, prefix=""):
        return sorted(name[1:] for name in self.store if name.startswith(f"/{prefix}"))

    def gtcs_in(self, report):
        return [int(line.split(b",")[0]) for line in self.cat_file(report).splitlines()]

    @property
    def calendar(self):
        return Calendar(ZONE, self.now, True)


@pytest.fixture
def fs():
    return Memory()


def entry(low, high):
    return Entry(MefName.parse(f"mef_1681538286_{low}_{high}.xml.gz"), 7)


def writer(fs, guard=lambda: None):
    return ReportWriter(fs, LAYOUT, "billing", guard)


def publish(fs, *entries, missing=()):
    meta = write_meta(fs, fs.calendar, entries, EVENING)
    for each in entries:
        if each not in missing:
            fs.pipe_file(each.mef.text, b"events")
    return meta


def reconcile(fs, calendar=None):
    """Returns the meta files that may be purged."""
    calendar = calendar or fs.calendar
    with Index(fs, LAYOUT) as index:
        index.list_target()
        index.read_files(0)
        plan = plan_reconcile(index, calendar, "billing")
        for day in plan.days:
            assert list(plan.apply(day, writer(fs))) == [plan.preview(day)]
        return [name for names in plan_purge(index, calendar, TargetSettings(url="/")) for name in names]


def test_a_meta_file_is_named_for_its_range_and_belongs_to_the_local_day_of_its_mtime(fs):
    meta = publish(fs, entry(1034, 2033), entry(1, 1033))
    assert (meta.name, meta.day) == (f"lst_1_2033_{EVENING}.txt", date(2023, 4, 14))


def test_a_meta_file_is_never_replaced(fs):
    first = publish(fs, entry(1, 9))
    assert publish(fs, entry(1, 9)) == first
    assert publish(fs, entry(1, 4), entry(5, 9)).name == f"lst_1_9_{EVENING + 1}.txt"
    assert fs.gtcs_in(first.name) == [1]


def test_a_report_is_sorted_by_number_and_lists_only_published_mefs(fs):
    publish(
        fs,
        entry(1, 1033),
        entry(1034, 2033),
        entry(999, 5033),
        entry(6000, 6001),
        missing=[entry(6000, 6001)],
    )
    reconcile(fs)
    assert fs.gtcs_in(OPEN) == [1, 999, 1034]


def test_with_nothing_new_a_report_is_not_written(fs):
    publish(fs, entry(1, 9))
    reconcile(fs)
    writes = fs.writes
    reconcile(fs)
    assert not writer(fs).update(fs.calendar, date(2023, 4, 14), [entry(1, 9)], [OPEN]).written
    assert fs.writes == writes


@pytest.mark.parametrize("can_rename", [True, False])
def test_a_report_is_closed_on_the_next_day_if_the_clocks_agree(fs, can_rename):
    fs.can_rename = can_rename
    publish(fs, entry(1, 9))
    fs.now += DAY
    reconcile(fs, Calendar(ZONE, fs.now, False))
    assert fs.names("rep") == [OPEN]
    reconcile(fs)
    assert (fs.names("rep"), fs.gtcs_in(CLOSED)) == ([], [1])


def test_the_mefs_of_a_redated_meta_file_are_listed_on_that_date(fs):
    meta = publish(fs, entry(1, 9))
    reconcile(fs)
    fs.redate(meta.name, EVENING - DAY)
    reconcile(fs)
    assert fs.gtcs_in("cmr_1681369200_13Apr2023") == fs.gtcs_in(OPEN) == [1]


def test_a_report_that_was_moved_aside_is_merged_back(fs):
    fs.pipe_file(LAYOUT.aside(OPEN), b"20,29,7,mef_1681538286_20_29.xml.gz\n")
    publish(fs, entry(1, 9))
    reconcile(fs)
    assert (fs.gtcs_in(OPEN), fs.names(".")) == ([1, 20], [])


def test_a_meta_file_expires_after_two_weeks_unless_one_of_its_mefs_is_unaccounted_for(fs):
    whole = publish(fs, entry(1, 9))
    publish(fs, entry(10, 19), missing=[entry(10, 19)])
    fs.now += 14 * DAY
    assert reconcile(fs) == []
    fs.now += 1
    assert reconcile(fs) == [whole.name]


def test_a_guard_that_raises_stops_the_write(fs):
    def guard():
        raise PermissionError

    with pytest.raises(PermissionError):
        writer(fs, guard).update(fs.calendar, date(2023, 4, 14), [entry(1, 9)], [])
    assert fs.names() == []


def test_a_known_report_that_has_gone_is_not_started_again(fs):
    with pytest.raises(TransientError, match="no longer there"):
        writer(fs).update(fs.calendar, date(2023, 4, 14), [entry(1, 9)], [OPEN])
    assert fs.names() == []
