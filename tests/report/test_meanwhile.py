"""The service delivers new MEFs while it reconciles, and that reconcile leaves them alone."""

import time
from types import SimpleNamespace

import pytest

from instances import SteppedClock, instances, start  # noqa: F401
from mefpub.backend import TransientError
from mefpub.publish import meanwhile, resync
from mefpub.report.index import Index
from mefpub.service.publish_task import PublishTask
from samples import mef_name, write_mef
from servers import wait_until


@pytest.fixture
def reconcile_with(start, spool, local_store, monkeypatch):  # noqa: F811
    """Runs a service up to the end of its first routine reconcile. At the step, a spool file is offered."""

    def run(step, make, **target):
        tasks, made, seen, ended = [], [], [], []
        real_init, real_step, real_reconcile = PublishTask.__init__, getattr(Index, step), resync._reconcile

        def at_the_step(index, *arguments):
            if len(ended) != 1 or made:
                return real_step(index, *arguments)
            made.append(make().name)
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
        monkeypatch.setattr(meanwhile, "LONG_LISTING_MEFS", 0)
        monkeypatch.setattr(meanwhile, "_LOOK_EVERY", 0)
        monkeypatch.setattr("mefpub.report.index._STEPS_BETWEEN_PAUSES", 1)
        first = write_mef(spool, 1, 10).name
        target = local_store.settings(max_clock_skew="1d", reconcile_every="10m", **target)
        service = {"watch": False, "rescan": "1d"}
        # Whatever the hour, no midnight comes within this test.
        zone = "Etc/GMT+6" if time.gmtime().tm_hour in (23, 0) else "UTC"
        clock = SteppedClock(time.time())
        settings = {"timezone": zone, "spool": {"path": spool}, "targets": {"t": target}, "service": service}
        clock.follow(start(settings, clock=clock))
        wait_until(lambda: local_store.names("rep_"), "the first report")

        clock.pass_time(601)
        wait_until(lambda: len(ended) >= 2, "the routine reconcile")
        return SimpleNamespace(mefs=[first, *made], seen=sorted(seen), result=ended[1])

    return run


def reported(store):
    [report] = store.names("rep_")
    return [each.split(b",")[3].decode() for each in store.get(report).splitlines()]


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("step", ["list_from", "read_files", "add_deliveries", "sift", "meta_files"])
def test_a_mef_goes_out_within_a_reconcile(reconcile_with, spool, local_store, step, drained):
    run = reconcile_with(step, lambda: write_mef(spool, 11, 20), drained=drained)

    assert run.seen == sorted(run.mefs)
    assert (run.result.published, run.result.findings, run.result.error) == (1, (), None)
    assert reported(local_store) == run.mefs


def test_a_mef_that_the_ledger_knows_is_looked_at_after_the_reconcile(reconcile_with, spool, caplog):
    run = reconcile_with("sift", lambda: write_mef(spool, 1, 10, events=4))

    assert run.result.findings == ()
    wait_until(lambda: f"conflict: t: {run.mefs[0]}" in caplog.text, "the conflict")


def test_a_mef_whose_sending_ends_the_attempt_is_not_forgotten(
    reconcile_with, spool, local_store, monkeypatch
):
    real_send = PublishTask._send_named
    errors = [TransientError("the connection was lost")]

    def send(task, session, names, to_cut):
        if errors and names == {mef_name(11, 20)}:
            raise errors.pop()
        real_send(task, session, names, to_cut)

    monkeypatch.setattr(PublishTask, "_send_named", send)

    run = reconcile_with("sift", lambda: write_mef(spool, 11, 20))

    wait_until(lambda: reported(local_store) == run.mefs, "the MEF's line")
    assert not errors
