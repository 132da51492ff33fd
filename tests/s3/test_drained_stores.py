"""`mefpub publish` to drained stores that void, forget or half finish an upload, or get a put twice."""

import signal
import threading

import pytest

from samples import mef_name
from servers.drained import DrainedTarget
from servers.http_front import lose_reply, lose_request
from servers.s3_front import S3Front, refuse

FIRST = mef_name(1, 1)


@pytest.fixture
def drained(cli, spool):
    return lambda store, count=2, **settings: DrainedTarget(cli, spool, store, count, **settings)


@pytest.mark.parametrize("is_repeat", [False, True], ids=["first completion", "after a 503"])
@pytest.mark.parametrize("then", ["nothing", "looks fail", "killed at the next request"])
def test_a_conflict_voids_the_upload(drained, minio_front, minio_store, is_repeat, then):
    target = drained(minio_store, count=1, retries=1)

    def void(request, forward):
        if then == "looks fail":
            minio_front.on("parts list uploads", lose_request, times=None)
        elif then != "nothing":
            minio_front.on("", lambda request, forward: target.kill())
        return minio_front.void(request, forward)

    if is_repeat:
        minio_front.on("complete", refuse(503, "ServiceUnavailable"), name=FIRST)
    minio_front.on("complete", void, name=FIRST)
    assert (target.publish_in_a_process() == -signal.SIGKILL) == then.startswith("killed")
    assert FIRST in target.kept + minio_store.names()
    minio_front.rules.clear()
    in_doubt = target.finish()
    assert is_repeat or in_doubt == []


@pytest.mark.parametrize("is_killed", [False, True], ids=["reply lost", "killed"])
def test_the_conflict_that_voids_a_repeat_is_never_heard(drained, minio_front, minio_store, is_killed):
    target = drained(minio_store)

    def void_in_silence(request, forward):
        minio_front.void(request, forward)
        if is_killed:
            target.kill()

    minio_front.on("complete", refuse(503, "ServiceUnavailable"), name=FIRST)
    minio_front.on("complete", void_in_silence, name=FIRST)
    target.publish_in_a_process()
    assert target.finish() == [FIRST]


@pytest.mark.parametrize(
    ("kind", "done"), [("minio", "{name}.done"), ("s3", "{name}.done"), ("s3", "ok.{name}")]
)
def test_the_fence_aborts_unfinished_uploads_in_dated_folders(request, drained, kind, done):
    store, front = request.getfixturevalue(f"{kind}_store"), request.getfixturevalue(f"{kind}_front")
    target = drained(store, folders="dt=%Y-%m-%d", done_file=done)
    paths = [f"dt=2023-04-15/{each}" for name in target.lines for each in (name, done.format(name=name))]
    front.on("put", lose_reply(target.kill), name="lst_")
    assert target.publish_in_a_process() == -signal.SIGKILL
    left = {upload for path in paths for upload in store.uploads(path)}
    assert len(left) == 4
    assert target.cli("publish").code == 0
    assert left <= {each.query["uploadId"] for each in front.seen("abort")}
    assert [upload for path in paths for upload in store.uploads(path)] == []
    assert all(store.get(path) for path in paths)


def test_a_first_completion_that_is_voided_in_silence_leaves_the_original(drained, minio_front, minio_store):
    """It looks just like a delivery to a quick consumer, so it is the one case that is inferred wrongly."""
    target = drained(minio_store)
    minio_front.on("complete", lambda *call: minio_front.void(*call) and None, name=FIRST)
    target.cli("publish")
    assert target.kept == [FIRST]
    assert target.cli("recover", "--resend", FIRST).code == 0
    assert target.finish() == []


@pytest.mark.parametrize("is_killed", [False, True], ids=["publisher lives", "publisher killed"])
def test_a_gateway_that_restarts_forgets_its_uploads(drained, rclone_s3_store, is_killed):
    lock, restarts = threading.Lock(), []

    def restart_once(request, forward):
        with lock:
            if not restarts:
                restarts.append(request)
                if is_killed:
                    target.kill()
                rclone_s3_store.server.restart()
                return None
        return forward(request)

    with S3Front(rclone_s3_store) as front:
        front.on("complete", restart_once, times=None)
        target = drained(rclone_s3_store, count=50)
        target.publish_in_a_process()
        assert 1 <= len(target.finish()) <= 32


@pytest.mark.parametrize(
    ("kind", "in_doubt"), [("minio", []), ("seaweedfs", range(2, 33))], ids=["minio", "seaweedfs"]
)
def test_a_publisher_that_is_killed_as_its_first_mef_shows(request, drained, kind, in_doubt):
    """No other completion of the window arrives. On SeaweedFS, the uploads that are left prove nothing."""
    store = request.getfixturevalue(f"{kind}_store")

    def lose_when_killed(request, forward):
        target.process.wait()

    with S3Front(store) as front:
        target = drained(store, count=40)
        front.on("complete", lose_reply(then=target.kill), name=FIRST)
        front.on("complete", lose_when_killed, times=None)
        assert target.publish_in_a_process() == -signal.SIGKILL
        front.wait_until_idle()
        front.rules.clear()
        assert target.consumer.take() == [FIRST]
        assert target.finish() == sorted(mef_name(n, n) for n in in_doubt)


@pytest.mark.parametrize("is_killed", [False, True], ids=["publisher lives", "publisher killed"])
def test_minio_stops_a_completion_before_the_object_shows(
    drained, minio_server, minio_front, minio_store, is_killed
):
    target = drained(minio_store)

    def stop_halfway(request, forward):
        minio_server.forget_parts(request.query["uploadId"])
        if is_killed:
            target.kill()

    minio_front.on("complete", stop_halfway, name=FIRST)
    target.publish_in_a_process()
    minio_front.wait_until_idle()
    assert target.finish() == [FIRST]


@pytest.mark.parametrize("command", ["check", "publish"])
def test_a_library_that_may_repeat_a_put_is_a_finding(drained, s3_store, command):
    s3_store.url = s3_store.url.replace("s3", "s3a", 1)
    s3_store.options = {"visibility": "put", "storage": s3_store.options}
    outcome = drained(s3_store).cli(command)
    assert outcome.code == 3 and "put_once" in outcome.out + outcome.err
    assert drained(s3_store, put_once=True).cli(command).code == 0
