"""The service delivers new MEFs while it reconciles, and that reconcile leaves them alone."""

import time

import pytest

from instances import SteppedClock, instances, start  # noqa: F401
from mefpub.publish import meanwhile, resync
from mefpub.report.index import Index
from mefpub.service.publish_task import PublishTask
from samples import write_mef
from servers import wait_until


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("step", ["list_from", "read_files", "add_deliveries", "sift", "meta_files"])
def test_a_mef_goes_out_within_a_reconcile(start, spool, local_store, monkeypatch, caplog, step, drained):  # noqa: F811
    tasks, made, seen, ended = [], [], [], []
    real_init, real_step, real_reconcile = PublishTask.__init__, getattr(Index, step), resync._reconcile

    def at_the_step(index, *arguments):
        if len(ended) != 1 or made:
            return real_step(index, *arguments)
        made.append(write_mef(spool, 11, 20).name)
        tasks[0].offer(made)
        if step == "list_from":
            wait_until(lambda: made[0] in local_store.names("mef_"), "the MEF, while the listing waits")
        return real_step(index, *arguments)

    def reconcile(session, *arguments):
        expired = real_reconcile(session, *arguments)
        seen.extend(local_store.names("mef_") if made else ())
        ended.append(session.summary.result())
        return expired

    monkeypatch.setattr(PublishTask, "__init__", lambda *a: (tasks.append(a[0]), real_init(*a))[1])
    monkeypatch.setattr(Index, step, at_the_step)
    monkeypatch.setattr(resync, "_reconcile", reconcile)
    monkeypatch.setattr(meanwhile, "LONG_LISTING_BYTES", 0)
    monkeypatch.setattr(meanwhile, "_LOOK_EVERY", 0)
    monkeypatch.setattr("mefpub.report.index._STEPS_BETWEEN_PAUSES", 1)
    first = write_mef(spool, 1, 10).name
    target = local_store.settings(drained=drained, max_clock_skew="1d", reconcile_every="10m")
    service = {"watch": False, "rescan": "1d"}
    # Whatever the hour, no midnight comes within this test.
    zone = "Etc/GMT+6" if time.gmtime().tm_hour in (23, 0) else "UTC"
    clock = SteppedClock(time.time())
    settings = {"timezone": zone, "spool": {"path": spool}, "targets": {"t": target}, "service": service}
    clock.follow(start(settings, clock=clock))
    wait_until(lambda: local_store.names("rep_"), "the first report")

    clock.pass_time(601)
    wait_until(lambda: len(ended) == 2, "the routine reconcile")

    assert sorted(seen) == sorted([first, *made])
    assert (ended[1].published, ended[1].findings, ended[1].error) == (1, (), None)
    [report] = local_store.names("rep_")
    assert [each.split(b",")[3].decode() for each in local_store.get(report).splitlines()] == [first, *made]
