"""`bandwidth`, and what shows early on a slow link."""

import gzip
import logging
import random
import time
from datetime import datetime, time as time_of_day
from zoneinfo import ZoneInfo

import pytest

import mefpub
from clocks import FakeClock
from mefpub.backend import hookimpl
from mefpub_local.backend import LocalBackend
from samples import mef_name

ZONE = ZoneInfo("Asia/Tokyo")
DAYTIME = [{"from": "08:00", "to": "20:00", "limit": "100KB"}]


def fill(spool, count, size):
    """MEFs that do not compress below `size`. Returns their bytes."""
    for gtc in range(1, count + 1):
        event = f"<MtxEventRecordData>{random.Random(gtc).randbytes(size).hex()}</MtxEventRecordData>"
        (spool / mef_name(gtc, gtc)).write_bytes(gzip.compress(f"<events>{event}</events>".encode(), 1))
    return sum(path.stat().st_size for path in spool.iterdir())


class Arrivals:
    """A plugin that notes when each batch was reported."""

    mefpub_api_version = 1

    def __init__(self, clock):
        self.clock, self.times = clock, []

    @hookimpl
    def mefpub_batch_published(self):
        self.times.append(self.clock.monotonic())


def publish(spool, url, clock=None, *, plugins=(), progress=None, **settings):
    config = mefpub.make_config({"spool": {"path": spool}})
    with mefpub.open_target(url, clock=clock, timezone=ZONE, plugins=plugins, **settings) as target:
        [result] = mefpub.publish_spool(config, [target], progress=progress).targets
    assert result.error is None
    return result


@pytest.mark.parametrize("kind", ["local", "openssh"])
def test_a_backlog_keeps_to_the_limit_and_its_first_mefs_show_within_seconds(request, spool, kind, caplog):
    """The local backend copies in the kernel, so it stands for any that does not read by `Upload.open`."""
    store, size = request.getfixturevalue(f"{kind}_store"), fill(spool, 100, 20_000)
    clock, shown = FakeClock(time.time()), []
    arrivals = Arrivals(clock)
    caplog.set_level(logging.INFO, "mefpub")

    publish(
        spool,
        store.url,
        clock,
        options=store.options,
        bandwidth="100KB",
        plugins=[arrivals],
        progress=lambda name, done, total: shown.append(done),
    )

    assert size / clock.monotonic() == pytest.approx(100_000, rel=0.03)
    assert arrivals.times[0] < 2.5 and len(store.names("mef_")) == 100
    assert shown == sorted(shown) and len(set(shown)) > 50 and shown[-1] == 100
    assert "of 100 MEFs sent, at 0.10 MB/s" in caplog.text


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_the_limit_is_for_all_connections_together(request, spool, kind):
    store, size = request.getfixturevalue(f"{kind}_store"), fill(spool, 16, 20_000)
    times = []
    publish(
        spool,
        store.url,
        options=store.options,
        bandwidth="250KB",
        progress=lambda *_: times.append(time.time()),
    )
    assert times[-1] - times[0] > 0.9 * size / 250_000


@pytest.mark.parametrize(
    ("timetable", "hour", "is_limited"),
    [
        (DAYTIME, 8, True),
        (DAYTIME, 20, False),
        ([{"from": "22:00", "to": "6:00", "limit": "100KB"}], 2, True),
        ([{"from": "22:00", "to": "6:00", "limit": "100KB"}], 12, False),
        ([{"from": time_of_day(0), "to": "24:00", "limit": "0.8 Mbit/s"}], 12, True),
        ([*DAYTIME, {"from": "20:00", "to": "08:00", "limit": "100KB/s"}], 23, True),
    ],
)
def test_a_timetable_goes_by_the_configured_zone(spool, local_store, timetable, hour, is_limited):
    size = fill(spool, 20, 20_000)
    clock = FakeClock(datetime(2026, 3, 2, hour, tzinfo=ZONE).timestamp())
    publish(spool, local_store.url, clock, bandwidth=timetable)
    assert clock.monotonic() == pytest.approx(size / 100_000 * is_limited, abs=0.2)


def test_a_limit_that_ends_in_mid_backlog_ends_at_once(spool, local_store):
    fill(spool, 100, 20_000)
    clock = FakeClock(datetime(2026, 3, 2, 19, 59, 55, tzinfo=ZONE).timestamp())
    publish(spool, local_store.url, clock, bandwidth=DAYTIME)
    assert 5 <= clock.monotonic() < 5.5


@pytest.mark.parametrize(("speed", "most_batches"), [(200_000, 6), (50_000_000, 1)])
def test_a_link_that_is_slow_by_itself_gets_short_batches(spool, local_store, speed, most_batches):
    fill(spool, 50, 100_000)
    clock = FakeClock(time.time())
    arrivals = Arrivals(clock)

    class Link(LocalBackend):
        name, schemes = "link", ("link",)

        def stage(self, uploads):
            clock.sleep(sum(upload.size for upload in uploads) / speed)
            return super().stage(uploads)

    class Plugin:
        mefpub_api_version = 1

        @hookimpl
        def mefpub_backends(self):
            return [Link]

    result = publish(spool, f"link://{local_store.url}", clock, plugins=[Plugin(), arrivals])

    assert result.published == 50 and arrivals.times[0] < 3 and len(arrivals.times) <= most_batches
    assert [name for name in local_store.all_names() if "stage" in name] == []


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("fast", "an amount a second"),
        ("20Mb", "bits or bytes"),
        ("20 mb/s", "bits or bytes"),
        (0, "at least"),
        ([{"from": "08:00", "limit": "1MB"}], "from, to and limit"),
        ([{"from": "8am", "to": "20:00", "limit": "1MB"}], "times of day"),
        ([{"from": "08:00", "to": "08:00", "limit": "1MB"}], "ends when it starts"),
        ([*DAYTIME, {"from": "19:00", "to": "07:00", "limit": "1MB"}], "overlap"),
    ],
)
def test_a_bad_limit_is_refused(tmp_path, value, cause):
    with pytest.raises(mefpub.ConfigError, match=f"bandwidth: .*{cause}"):
        mefpub.open_target(tmp_path, bandwidth=value)
