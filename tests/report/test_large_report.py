"""What a day's large report costs: its requests, its downloads, and how often it is uploaded."""

import codecs
import itertools
import json
import shutil
import time
import tracemalloc
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from clocks import ClockedDisk, FakeClock
from instances import SteppedClock, instances, start  # noqa: F401
from mefpub import (
    audit_target,
    make_config,
    open_target,
    publish_spool,
    read_status,
    verify_target,
)
from mefpub.formats.lines import merge_packed, merge_report, read_lines
from mefpub.formats.names import ReportName
from mefpub.formats.packed import Packed
from mefpub.publish import resync
from mefpub.publish.report_pace import INTERVAL
from mefpub.report.index import Index
from mefpub.storage.writable import WritableFileSystem
from samples import line, write_mef
from servers import wait_until

LINES = 7000
# It is about noon there, so no day ends by itself.
ZONE = ZoneInfo(f"Etc/GMT{time.gmtime().tm_hour - 12:+}")


def lines(count, first=1):
    return b"".join(line(gtc, gtc) for gtc in range(first, first + count))


class Site:
    """A target whose report of today has `count` lines, for the GTCs from 1 on."""

    def __init__(self, store, spool, count=LINES, **settings):
        self.store, self.spool, self.count = store, spool, count
        self.report = str(ReportName.of(datetime.now(ZONE).date(), ZONE))
        store.put(self.report, lines(count))
        target = store.settings(max_clock_skew="2d", reconcile_every="1d", start_gtc=count + 1, **settings)
        self.settings = {"timezone": ZONE.key, "spool": {"path": spool}, "targets": {"t": target}}
        self._gtcs = itertools.count(count + 1)

    def add(self):
        gtc = self.count = next(self._gtcs)
        return write_mef(self.spool, gtc, gtc).name

    def run(self, start, caplog):  # noqa: F811
        self.clock, self._caplog = SteppedClock(time.time()), caplog
        self.service = start({**self.settings, "service": {"rescan": "1d"}}, clock=self.clock)
        self.clock.follow(self.service)
        return self

    def deliver(self):
        """One more MEF, in a pass of its own."""
        passes = self._caplog.text.count(": published ")
        name = self.add()
        wait_until(lambda: self._caplog.text.count(": published ") > passes, "the pass")
        return name

    def backlog(self, after=0):
        """By `status`, so many seconds from now."""
        with open_target(self.store.url, clock=FakeClock(self.clock.time() + after)) as target:
            status = read_status(make_config(self.settings), [target])
        assert status.delivered == (not status.targets[0].backlog)
        return status.targets[0].backlog

    @property
    def waiting(self):
        report = self.store.get(self.report)
        assert report == lines(report.count(b"\n"))
        return self.count - report.count(b"\n")


@pytest.fixture
def uploads(monkeypatch):
    """The sizes of the reports that were written."""
    sizes, real = [], WritableFileSystem._replace
    monkeypatch.setattr(WritableFileSystem, "_replace", lambda *a: (real(*a), sizes.append(len(a[2])))[0])
    return sizes


@pytest.mark.parametrize("server", ["s3", "minio"])
def test_one_more_mef_takes_seven_requests_and_no_download(request, server, spool, start, caplog):  # noqa: F811
    front = request.getfixturevalue(f"{server}_front")
    site = Site(front.store, spool, 20_000 if server == "s3" else 3).run(start, caplog)
    site.deliver()
    front.requests.clear()

    site.deliver()

    assert [(each.operation, each.name[:4]) for each in front.requests] == [
        *(("get", ".mef"), ("list", "")),
        *(("put", "lst_"), ("list", "")),
        *(("put", ".mef"), ("put", "mef_"), ("put", "rep_")),
    ]
    assert site.waiting == 0


@pytest.mark.parametrize("server", ["gcs", "azure"])
def test_our_own_report_is_not_downloaded_from_other_stores(request, server, spool, start, caplog):  # noqa: F811
    front, store = request.getfixturevalue(f"{server}_front"), request.getfixturevalue(f"{server}_store")
    site = Site(store, spool, 3).run(start, caplog)
    site.deliver()
    front.requests.clear()

    site.deliver()
    assert len(front.seen(name="rep_")) == 1
    assert site.waiting == 0

    store.put(site.report, b"# checked\n" + lines(site.count))
    site.deliver()
    assert store.get(site.report) == b"# checked\n" + lines(site.count)


@pytest.mark.parametrize("store_is", ["strict", "ignoring conditions", "refusing conditions"])
def test_an_edit_of_our_own_report_is_kept(s3_front, spool, start, caplog, store_is):  # noqa: F811
    if store_is != "strict":
        (s3_front.ignore_conditions if store_is.startswith("ignoring") else s3_front.refuse_conditions)()
    site = Site(s3_front.store, spool, 3).run(start, caplog)
    site.deliver()
    site.deliver()
    edited = lines(site.count).replace(b"2,2,3", b"2,2,4")
    site.store.put(site.report, edited)

    site.deliver()

    assert site.store.get(site.report) == edited + line(site.count, site.count)


def test_a_lease_that_is_taken_after_the_look_stops_the_commit(s3_front, spool, start, caplog):  # noqa: F811
    site = Site(s3_front.store, spool, 3).run(start, caplog)
    first = site.deliver()

    def take_over(request, forward):
        lease = json.loads(site.store.get(".mefpub-lease"))
        lease["holder"]["session"] = lease["ledger"]["id"] = "another"
        site.store.put(".mefpub-lease", json.dumps(lease).encode())
        return forward(request)

    s3_front.on("put", take_over, name="lst_")
    site.add()
    site.service.wait_for_role("standby")

    assert site.store.names("mef_") == [first]


@pytest.mark.parametrize("drained", [False, True])
def test_a_steady_flow_is_reported_at_intervals(local_store, spool, start, caplog, uploads, drained):  # noqa: F811
    site = Site(local_store, spool, drained=drained).run(start, caplog)
    waiting = [(site.deliver(), site.waiting)[1] for _ in range(6)]
    assert waiting == [0, 0, 0, 1, 2, 3]

    config = site.service.config
    with open_target(local_store.url, start_gtc=LINES + 1, drained=drained) as target:
        verification = verify_target(target, state=config.state_folder)
        assert (verification.findings, verification.in_flight) == ((), 3)
        assert audit_target(target).findings == ()
        assert read_status(config, [target]).delivered

    for _ in range(12):
        site.clock.pass_time(INTERVAL / 6)
        site.deliver()
    assert len(uploads) == 3 + 2
    site.clock.pass_time(INTERVAL)
    assert site.waiting == 0

    site.clock.pass_time(INTERVAL)
    site.deliver()
    assert site.waiting == 0


def test_a_small_report_is_updated_for_each_mef(local_store, spool, start, caplog):  # noqa: F811
    site = Site(local_store, spool, 100).run(start, caplog)
    assert [(site.deliver(), site.waiting)[1] for _ in range(5)] == [0] * 5


@pytest.fixture
def flowing(local_store, spool, start, caplog):  # noqa: F811
    def flowing(**settings):
        site = Site(local_store, spool, **settings).run(start, caplog)
        for _ in range(5):
            site.deliver()
        assert site.waiting == 2
        return site

    return flowing


def test_status_excuses_waiting_lines_for_as_long_as_they_may_wait(flowing):
    site = flowing()
    assert [site.backlog(after) for after in (0, 90, 121)] == [0, 0, 2]


def test_status_does_not_excuse_lines_whose_report_cannot_be_read(flowing):
    site = flowing()
    site.store.put(site.report, b"noise 1 2\n" * 10_001)

    site.clock.pass_time(INTERVAL + 1)

    assert site.backlog() == 2


def test_a_service_that_stops_reports_the_rest(flowing):
    site = flowing()
    site.service.stop()
    assert site.waiting == 0
    assert not json.loads(site.store.get(".mefpub-lease")).get("unfinished")


@pytest.mark.parametrize(("drained", "has_ledger"), [(False, True), (True, False)])
def test_the_next_pass_writes_the_lines_that_a_crash_left(flowing, monkeypatch, drained, has_ledger):
    site = flowing(drained=drained)
    monkeypatch.setattr("mefpub.service.publish_task.PublishTask.close", lambda task: task.target.close())
    site.service.stop()
    config = make_config(site.settings)
    assert site.backlog() == 2
    for name in site.store.names("mef_") if drained else ():
        site.store.remove(name)
    if not has_ledger:
        shutil.rmtree(config.state_folder)
        site.store.put(".mefpub-lease", site.store.get(".mefpub-lease"), time.time() - 3600)

    [result] = publish_spool(config).targets

    assert (result.error, result.findings, result.published, site.waiting) == (None, (), 0, 0)


@pytest.fixture
def before_midnight(local_store, spool, start, caplog):  # noqa: F811
    def before_midnight(**settings):
        clock = SteppedClock(datetime(2023, 4, 14, 23, 59, 55, tzinfo=UTC).timestamp())
        site = Site(local_store, spool, **settings)
        local_store.remove(site.report)
        site.report, site.clock, site._caplog = "rep_1681430400_14Apr2023", clock, caplog
        local_store.put(site.report, lines(LINES))
        site.settings["targets"]["t"]["url"] = f"clocked://{local_store.folder}"
        clock.follow(start({**site.settings, "timezone": "UTC"}, clock=clock, plugins=[ClockedDisk(clock)]))
        for _ in range(5):
            site.deliver()
        assert site.waiting == 2
        return site

    return before_midnight


def test_a_day_is_closed_with_the_lines_that_waited(before_midnight, local_store):
    site = before_midnight()

    site.clock.pass_time(7)

    assert local_store.names("rep_") == []
    assert local_store.get("cmr_1681430400_14Apr2023") == lines(site.count)


def test_lines_that_wait_at_midnight_are_not_taken_for_lost(before_midnight, monkeypatch, caplog):
    site, real_if_due, real_sift = before_midnight(drained=True), resync.if_due, Index.sift

    def after_midnight(session, meanwhile):
        def send_one_more(index, *arguments):
            meanwhile._send({name := site.add()})
            meanwhile.sent.add(name)
            real_sift(index, *arguments)

        if session.summary.published and session.lease.calendar.today.day == 14:
            site.clock.advance(7)
            monkeypatch.setattr(Index, "sift", send_one_more)
        return real_if_due(session, meanwhile)

    monkeypatch.setattr(resync, "if_due", after_midnight)
    site.deliver()
    site.clock.pass_time(1)

    assert site.store.get("cmr_1681430400_14Apr2023") == lines(site.count - 1)
    assert "report-restored" not in caplog.text


@pytest.mark.parametrize("drained", [False, True])
def test_a_backlog_does_not_rewrite_it_for_each_batch(local_store, spool, uploads, drained):
    site = Site(local_store, spool, batch_size=2, drained=drained)
    for _ in range(20):
        site.add()
    config = make_config(site.settings)
    target = site.settings["targets"]["t"]

    with open_target(**target, timezone=ZONE.key, clock=FakeClock(time.time())) as target:
        [result] = publish_spool(config, [target]).targets

    assert (result.error, result.reported, len(result.meta_files)) == (None, 20, 10)
    assert (len(uploads), site.waiting) == (2, 0)


def test_no_more_lines_wait_than_the_journal_can_bear(local_store, spool, uploads, monkeypatch):
    monkeypatch.setattr("mefpub.publish.report_pace.LARGE_BYTES", 0)
    site = Site(local_store, spool, 3, batch_size=2, drained=True)
    for _ in range(20):
        site.add()

    with open_target(
        **site.settings["targets"]["t"], timezone=ZONE.key, clock=FakeClock(time.time())
    ) as target:
        publish_spool(make_config(site.settings), [target])

    assert 2 < len(uploads) < 10
    assert site.waiting == 0


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_lines_are_added_without_a_whole_copy_of_the_report(line_end):
    heading, whole = b"# checked by finance\nmin,max,events,file\n", lines(200_000)
    new = line(1, 1) + line(100_000, 100_000) + line(200_000, 200_000)
    old = lines(99_998, 2) + lines(99_999, 100_001)
    report = Packed(codecs.BOM_UTF8 + (heading + old).replace(b"\n", line_end))
    tracemalloc.start()
    try:
        merged = merge_packed([report], read_lines(new + line(150_000, 150_000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert bytes(merged) == heading + whole
    assert peak < len(whole)


@pytest.mark.parametrize("size", range(200, 207))
def test_a_line_or_its_end_may_lie_across_two_pieces(monkeypatch, size):
    monkeypatch.setattr("mefpub.formats.packed._PIECE_BYTES", size)
    odd = b"".join(line(gtc, gtc) for gtc in range(1, 200, 2))
    entries = list(read_lines(lines(200)))

    for line_end in (b"\r\n", b"\r"):
        saved = odd.replace(b"\n", line_end)
        assert merge_report([saved], entries) == lines(200)
        assert merge_report([saved.decode().encode("utf-16")], entries) == lines(200)
        assert list(read_lines(saved + b"mef_1_2"))[-1].number == 101
    for at in range(1, 12):
        assert merge_report([lines(20, at + 1) + lines(at)], entries[:40]) == lines(40)
        assert merge_report([lines(at, 21) + lines(20)], entries[:40]) == lines(40)


@pytest.mark.parametrize("server", ["s3", "gcs", "azure", "local"])
@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_two_large_files_of_a_day_are_merged(request, server, spool, monkeypatch, has_temporary_folder):
    for module in ("filesystem", "writable"):
        monkeypatch.setattr(f"mefpub.storage.{module}.LARGEST_WHOLE", 1000)
    site = Site(request.getfixturevalue(f"{server}_store"), spool, 100)
    site.store.put(site.report, lines(60, 41))
    site.store.put(closed := f"cmr{site.report[3:]}", lines(60).replace(b"\n", b"\r\n"))
    site.add()
    if not has_temporary_folder:
        monkeypatch.setattr("tempfile.tempdir", str(spool / "absent"))

    [result] = publish_spool(make_config(site.settings)).targets

    assert (result.error, result.findings, site.store.names("rep_")) == (None, (), [])
    assert site.store.get(closed) == lines(101)


def test_an_edit_just_before_a_large_report_is_replaced_is_kept(s3_front, spool, monkeypatch):
    monkeypatch.setattr("mefpub.storage.filesystem.LARGEST_WHOLE", 1000)
    site, edits = Site(s3_front.store, spool, 100), [b"# checked\n" + lines(100)]

    def edit_first(request, forward):
        if edits:
            site.store.put(site.report, edits.pop())
        return forward(request)

    s3_front.on("put", edit_first, name="rep_")
    site.add()

    [result] = publish_spool(make_config(site.settings)).targets

    assert (result.error, site.store.get(site.report)) == (None, b"# checked\n" + lines(101))


def test_reports_in_any_order_are_merged_from_sorted_runs(monkeypatch):
    monkeypatch.setattr("mefpub.formats.lines.rewrite._RUN_ROWS", 500)
    backwards = b"".join(reversed(lines(4000).splitlines(keepends=True)))

    assert merge_report([backwards, lines(3000, 2001)], []) == lines(5000)
