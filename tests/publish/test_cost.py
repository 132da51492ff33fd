"""What a pass asks of the target and reads from the spool, counted and never timed."""

import gzip
import itertools
import os
import random
import sys
import time

import pytest

from mefpub import make_config, open_target, publish_spool, reconcile_target
from samples import line, mef_name, write_mef


@pytest.fixture(params=["sftp", "s3"])
def counted(request):
    """A store, and a function that gives the number of requests so far."""
    store = request.getfixturevalue(f"{request.param}_store")
    if request.param == "sftp":
        return store, store.server.requests.total
    front = request.getfixturevalue("s3_front")
    return store, lambda: len(front.requests)


def test_a_routine_pass_makes_the_same_requests_whatever_the_history(counted, spool):
    store, requests = counted
    config = make_config({"spool": {"path": spool}})
    lows = itertools.count(10**6, 10)

    def routine_pass():
        for low in itertools.islice(lows, 5):
            write_mef(spool, low, low + 9, time=2 * 10**9)
        before = requests()
        with open_target(store.url, options=store.options) as target:
            [result] = publish_spool(config, [target]).targets
        assert (result.error, result.published) == (None, 5)
        return requests() - before

    routine_pass()
    without_history = routine_pass()
    for gtc in range(1, 1101):
        store.put(mef_name(gtc, gtc), b"")
    for gtc in range(1, 51):
        store.put(f"lst_{gtc}_{gtc}_{int(time.time())}.txt", line(gtc, gtc), 1681538341)
    store.put("cmr_1681516800_15Apr2023", b"".join(line(gtc, gtc) for gtc in range(1, 1101)))
    with open_target(store.url, options=store.options) as target:
        assert reconcile_target(target, state=config.state_folder).findings == ()

    assert routine_pass() == without_history > 0


def test_a_kept_mef_is_not_read_again(spool, local_store):
    config = make_config({"spool": {"path": spool}})
    kept = write_mef(spool, 1, 10)
    publish_spool(config, [open_target(local_store.url)])
    status = kept.stat()
    kept.write_bytes(bytes(status.st_size))
    os.utime(kept, ns=(status.st_atime_ns, status.st_mtime_ns))
    write_mef(spool, 11, 20)

    [result] = publish_spool(config, [open_target(local_store.url)]).targets

    assert (result.published, result.findings) == (1, ())


@pytest.mark.parametrize("interpreter", [sys.executable, "/bin/false", "/nowhere"])
def test_a_backlog_is_counted_in_other_processes_or_without_them(
    spool, local_store, monkeypatch, interpreter
):
    noise = random.Random(0).randbytes(3_000_000).hex()
    content = gzip.compress(f"<a><MtxEventRecordData>{noise}</MtxEventRecordData></a>".encode(), 1)
    for low in range(1, 7):
        (spool / mef_name(low, low)).write_bytes(content[:-1] if low == 3 else content)
    monkeypatch.setattr(sys, "executable", interpreter)

    [result] = publish_spool(make_config({"spool": {"path": spool}}), [open_target(local_store.url)]).targets

    assert (result.published, result.events) == (5, 5)
    assert [(each.kind, each.file) for each in result.findings] == [("damaged", mef_name(3, 3))]
