"""Report days, with the target's clock and this machine's under the test's control."""

import logging
import os

import pytest

from clocks import ClockedDisk, FakeClock
from mefpub import make_config, open_target, publish_spool, purge_target, reconcile_target
from mefpub.errors import ConfigError
from samples import (
    EXAMPLE_META,
    EXAMPLE_META_NAME,
    EXAMPLE_REPORT,
    EXAMPLE_REPORT_NAME,
    EXAMPLE_TIME,
    EXAMPLE_ZONE,
    line,
    mef_name,
    write_mef,
)

DAY = 86400
REP_14, CMR_14 = "rep_1681455600_14Apr2023", EXAMPLE_REPORT_NAME
REP_15, CMR_15 = "rep_1681542000_15Apr2023", "cmr_1681542000_15Apr2023"
MIDNIGHT = 1681542000


class Site:
    def __init__(self, store, spool):
        self.store, self.spool = store, spool
        self.clock = FakeClock(EXAMPLE_TIME)
        self.disk = ClockedDisk(self.clock)

    def target(self, timezone=EXAMPLE_ZONE, **settings):
        url = f"clocked://{self.store.folder}"
        return open_target(url, plugins=[self.disk], clock=self.clock, timezone=timezone, **settings)

    def add(self, low, high):
        return write_mef(self.spool, low, high, mtime=self.clock.time())

    def publish(self, **settings):
        [result] = publish_spool(
            make_config({"spool": {"path": self.spool}}), [self.target(**settings)]
        ).targets
        assert result.error is None
        return result

    def reports(self):
        return {name: self.store.get(name) for name in self.store.names() if name[:4] in ("rep_", "cmr_")}

    def fill_as_the_vendor(self):
        self.store.put(EXAMPLE_META_NAME, EXAMPLE_META, EXAMPLE_TIME)
        for row in EXAMPLE_META.decode().splitlines():
            self.store.put(row.split(",")[3], b"opaque", EXAMPLE_TIME + 3 * DAY)


@pytest.fixture
def site(local_store, spool):
    return Site(local_store, spool)


def test_the_worked_example_to_the_byte(site):
    site.fill_as_the_vendor()

    reconcile_target(site.target())
    assert site.reports() == {REP_14: EXAMPLE_REPORT}

    site.clock.set(MIDNIGHT)
    assert reconcile_target(site.target()).closed == (CMR_14,)
    assert site.reports() == {CMR_14: EXAMPLE_REPORT}


def test_the_worked_example_given_only_a_path(site, cli):
    site.fill_as_the_vendor()

    assert cli("report", site.store.url, "--tz", EXAMPLE_ZONE).code == 0
    assert site.reports() == {CMR_14: EXAMPLE_REPORT}
    assert cli("purge", site.store.url).code == 0
    assert (site.reports(), site.store.names("lst_")) == ({CMR_14: EXAMPLE_REPORT}, [])


def test_with_nothing_new_the_report_is_not_written(site):
    site.add(1, 10)
    site.publish()
    before = os.stat(site.store.folder / REP_14)
    site.clock.advance(1000)

    assert site.publish().reports == reconcile_target(site.target()).reports == ()

    after = os.stat(site.store.folder / REP_14)
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_first_pass_of_a_day_closes_the_last_though_nothing_is_new(site):
    site.clock.set(MIDNIGHT - 0.001)
    site.add(1, 10)
    site.publish()
    assert site.reports() == {REP_14: line(1, 10)}

    site.clock.set(MIDNIGHT)
    site.publish()
    assert site.reports() == {CMR_14: line(1, 10)}
    site.add(11, 20)
    site.publish()
    assert site.reports() == {CMR_14: line(1, 10), REP_15: line(11, 20)}


def test_a_late_mef_joins_its_closed_day(site):
    site.store.put("lst_1_20_1681538341.txt", line(1, 10) + line(11, 20), EXAMPLE_TIME)
    site.store.put(mef_name(11, 20), b"x")
    site.clock.advance(DAY)
    reconcile_target(site.target())
    site.store.put(mef_name(1, 10), b"x")

    reconcile_target(site.target())

    assert site.reports() == {CMR_14: line(1, 10) + line(11, 20)}


def test_a_redated_meta_file_moves_its_mefs_at_the_next_full_reconcile(site):
    site.add(1, 10)
    [meta] = site.publish().meta_files
    os.utime(site.store.folder / meta, (EXAMPLE_TIME - DAY,) * 2)

    site.clock.advance(60)
    assert site.publish().reports == ()
    site.clock.advance(15 * 60)
    site.publish()

    assert site.reports() == {"cmr_1681369200_13Apr2023": line(1, 10), REP_14: line(1, 10)}


def test_the_newest_of_two_meta_files_decides_and_they_are_purged_together(site):
    site.store.put("lst_1_10_1681538341.txt", line(1, 10), EXAMPLE_TIME)
    site.store.put("lst_1_10_1681624741.txt", line(1, 10), EXAMPLE_TIME + DAY)
    site.store.put(mef_name(1, 10), b"x")

    site.clock.advance(14.5 * DAY)
    assert purge_target(site.target()).purged == ()
    site.clock.advance(DAY)
    assert purge_target(site.target()).purged == ("lst_1_10_1681538341.txt", "lst_1_10_1681624741.txt")
    assert site.reports() == {CMR_15: line(1, 10)}


def test_an_unsent_mef_holds_its_meta_file_until_it_is_covered_or_accepted(site):
    for low, high in [(1, 10), (11, 20), (21, 30)]:
        site.store.put(f"lst_{low}_{high}_1.txt", line(low, high), EXAMPLE_TIME)
    site.store.put("lst_31_40_1.txt", b"31,40,garbled\n", EXAMPLE_TIME)
    site.store.put(REP_14, line(1, 4, time=2) + line(5, 12, time=2))

    result = purge_target(site.target(accepted=[{"min_gtc": 21, "max_gtc": 40}]))

    assert site.store.names("lst_") == ["lst_11_20_1.txt", "lst_31_40_1.txt"]
    assert [(each.kind, each.file) for each in result.findings] == [("unreadable-line", "lst_31_40_1.txt")]


def test_publishing_purges_too(site):
    site.add(1, 10)
    [meta] = site.publish().meta_files
    site.clock.advance(14 * DAY + 1)

    assert site.publish().purged == (meta,)
    assert site.store.names() == [CMR_14, mef_name(1, 10)]


def test_a_named_but_unsent_mef_keeps_its_meta_file_that_day_and_gets_a_new_one_later(site):
    site.store.put("lst_1_20_1681538341.txt", line(1, 10) + line(11, 20), EXAMPLE_TIME)
    site.add(1, 10)
    assert site.publish().meta_files == ()

    site.store.put("lst_11_20_1681538341.txt", line(11, 20), EXAMPLE_TIME)
    site.add(11, 20)
    site.clock.advance(DAY)

    assert site.publish().meta_files == ("lst_11_20_1681538342.txt",)
    reconcile_target(site.target())
    assert site.reports() == {CMR_14: line(1, 10), REP_15: line(11, 20)}


def test_days_go_by_the_targets_clock(site):
    site.clock.set(MIDNIGHT - 30)
    site.disk.ahead = 60
    site.add(1, 10)

    assert site.publish().skew == 60
    assert site.reports() == {REP_15: line(1, 10)}


def test_past_the_skew_limit_mefs_go_out_but_nothing_is_closed_or_purged(site, caplog):
    site.add(1, 10)
    site.publish()
    site.disk.ahead = 20 * DAY
    site.add(11, 20)

    with caplog.at_level(logging.WARNING, "mefpub"):
        result = site.publish()

    assert (result.published, result.closed, result.purged) == (1, (), ())
    assert "CLOCK SKEW" in caplog.text
    assert [name[:3] for name in site.reports()] == ["rep", "rep"]
    site.clock.advance(20 * DAY)
    site.disk.ahead = 0
    assert site.publish().closed == (CMR_14,)


@pytest.mark.parametrize("offset", ["-7h", EXAMPLE_ZONE])
def test_mtimes_in_local_time_are_corrected_by_a_setting(site, offset):
    site.clock.set(MIDNIGHT + 60)
    site.disk.ahead = -7 * 3600
    site.add(1, 10)

    assert site.publish(mtime_offset=offset).skew == 0
    reconcile_target(site.target(mtime_offset=offset))
    assert site.reports() == {REP_15: line(1, 10)}


def test_the_recorded_zone_holds_until_a_rezone(site):
    site.add(1, 10)
    site.publish()
    site.add(11, 20)
    site.publish(timezone=None)
    with pytest.raises(ConfigError, match="--rezone"):
        reconcile_target(site.target("UTC"))

    site.clock.advance(10)
    reconcile_target(site.target("UTC"), rezone=True)
    site.clock.advance(10)
    site.add(21, 30)
    site.publish(timezone=None)

    assert site.reports() == {CMR_14: line(1, 10) + line(11, 20), "rep_1681516800_15Apr2023": line(21, 30)}


def test_a_date_has_one_report_whatever_the_zone(site):
    site.add(1, 10)
    site.publish()
    reconcile_target(site.target("Pacific/Honolulu"), rezone=True)
    site.add(11, 20)

    site.publish(timezone="Pacific/Honolulu")

    assert site.reports() == {REP_14: line(1, 10) + line(11, 20)}


def test_a_vendors_reports_in_another_zone_are_not_listed_twice(site):
    site.fill_as_the_vendor()
    site.store.put(CMR_14, EXAMPLE_REPORT)
    site.clock.advance(2 * DAY)

    reconcile_target(site.target("UTC"))

    assert site.reports() == {CMR_14: EXAMPLE_REPORT}
