"""The hooks beyond storage, through a real publishing pass."""

import gzip
import logging
from datetime import date

import pytest

import mefpub
from mefpub.audit.api import audit_target
from mefpub.backend import EventFormat, hookimpl
from samples import (
    EXAMPLE_META,
    EXAMPLE_META_NAME,
    EXAMPLE_REPORT,
    EXAMPLE_REPORT_NAME,
    EXAMPLE_TIME,
    EXAMPLE_ZONE,
    mef_name,
    write_mef,
)


class Recorder:
    def __init__(self, store):
        self.store, self.batches, self.days, self.findings = store, [], [], []

    def reported(self):
        return b"".join(map(self.store.get, self.store.names(("rep_", "cmr_")))).decode().splitlines()

    @hookimpl
    def mefpub_batch_published(self, target, meta_file, entries):
        lines = list(map(str, entries))
        done = set(lines) <= set(self.reported()) and {e.mef.text for e in entries} <= {*self.store.names()}
        self.batches.append(
            (target, self.store.get(meta_file).decode().splitlines() == lines, done, len(lines))
        )

    @hookimpl
    def mefpub_day_closed(self, report, day, target=None):
        self.days.append((target, day, report, report in self.store.names()))

    @hookimpl
    def mefpub_finding(self, finding):
        self.findings.append((finding.kind, finding.file))


class Failing:
    def __init__(self, error):
        self.error = error

    @hookimpl
    def mefpub_batch_published(self):
        raise self.error

    @hookimpl
    def mefpub_day_closed(self):
        raise self.error

    @hookimpl
    def mefpub_finding(self):
        raise self.error


@pytest.fixture
def publish(local_store, spool):
    def run(*plugins, events=None, **settings):
        config = mefpub.make_config({"spool": {"path": spool}, "events": events or {}})
        with mefpub.open_target(
            local_store.url, name="billing", timezone=EXAMPLE_ZONE, plugins=plugins, **settings
        ) as target:
            return mefpub.publish_spool(config, [target])

    return run


def plant_a_past_day(store):
    store.put(EXAMPLE_META_NAME, EXAMPLE_META, mtime=EXAMPLE_TIME)
    for line in EXAMPLE_META.decode().splitlines():
        store.put(line.rpartition(",")[2], b"")


def test_each_batch_is_told_once_it_is_delivered_and_reported(publish, local_store, spool):
    for low in (1, 11, 21):
        write_mef(spool, low, low + 9)
    recorder = Recorder(local_store)
    publish(recorder, batch_size=2)
    publish(recorder, batch_size=2)
    assert recorder.batches == [("billing", True, True, 2), ("billing", True, True, 1)]


def test_a_closed_day_is_told_once(publish, local_store):
    plant_a_past_day(local_store)
    recorder = Recorder(local_store)
    publish(recorder, reconcile_every=0)
    publish(recorder, reconcile_every=0)
    assert recorder.days == [("billing", date(2023, 4, 14), EXAMPLE_REPORT_NAME, True)]


def test_a_day_whose_lines_take_several_writes_is_closed_by_the_last(publish, local_store, monkeypatch):
    class Reader:
        @hookimpl
        def mefpub_day_closed(self, report):
            told.append(local_store.get(report))

    told = []
    monkeypatch.setattr("mefpub.report.reconcile._LINES_AT_ONCE", 2)
    plant_a_past_day(local_store)
    [result] = publish(Reader()).targets
    assert told == [EXAMPLE_REPORT]
    assert (result.reported, result.reports) == (6, (EXAMPLE_REPORT_NAME,))
    assert local_store.names(("rep_", "cmr_")) == [EXAMPLE_REPORT_NAME]


def test_findings_of_publishing_and_of_the_audit_are_told(publish, local_store, spool):
    write_mef(spool, 1, 10)
    (spool / mef_name(11, 20)).write_bytes(b"not gzip")
    write_mef(spool, 21, 30)
    recorder = Recorder(local_store)
    publish(recorder)
    assert recorder.findings == [("damaged", mef_name(11, 20))]
    audit_target(mefpub.open_target(local_store.url, plugins=[recorder]))
    assert [kind for kind, _ in recorder.findings] == ["damaged", "gap"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (SystemExit("no queue"), "SystemExit: no queue"),
        (OSError("cannot reach https://me:s3cret@hooks.example/T0/s3cret?k=s3cret"), "https://hooks.example"),
    ],
)
def test_a_failing_listener_is_logged_and_stops_nothing(publish, local_store, spool, caplog, error, cause):
    plant_a_past_day(local_store)
    write_mef(spool, 7001, 7010)
    (spool / mef_name(7011, 7020)).write_bytes(b"not gzip")
    before, after = Recorder(local_store), Recorder(local_store)
    with caplog.at_level(logging.WARNING, "mefpub"):
        result = publish(before, Failing(error), after)
    assert result.finished and mef_name(7001, 7010) in local_store.names()
    assert [len(told) for each in (before, after) for told in (each.batches, each.days, each.findings)] == [
        1
    ] * 6
    for hook in ("mefpub_batch_published", "mefpub_day_closed", "mefpub_finding"):
        [line] = [line for line in caplog.messages if line.startswith(f"plugin Failing: {hook} failed: ")]
        assert line.endswith(cause)
    assert "s3cret" not in caplog.text


class Rows(EventFormat):
    name = "rows"

    def recognises(self, head):
        return head.startswith(b"row")

    def count(self, chunks, element):
        return sum(chunk.count(b"\n") for chunk in chunks)

    @hookimpl
    def mefpub_event_formats(self):
        return [self]


@pytest.mark.parametrize("setting", ["auto", "rows"])
def test_a_plugin_counts_events(publish, local_store, spool, setting):
    (spool / mef_name(1, 10)).write_bytes(gzip.compress(b"row\n" * 7))
    publish(Rows(), events={"format": setting})
    assert Recorder(local_store).reported() == [f"1,10,7,{mef_name(1, 10)}"]
