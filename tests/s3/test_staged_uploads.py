"""What an unfinished upload proves, on each real server."""

import socket
from urllib.parse import urlsplit

import pytest

from mefpub.backend import CutOffError, NotFoundError, PermanentError, Staged, TransientError
from samples import mef_name
from servers import wait_until
from servers.http_front import lose_request
from servers.object_targets import stage, target_on
from servers.s3_front import refuse

MEF = mef_name(1, 10)


@pytest.fixture(params=["minio", "seaweedfs", "rclone_s3"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def target(store):
    with target_on(store, drained=True) as target:
        yield target


def recorded(staged):
    return Staged(staged.name, staged.token)


def test_a_finished_upload_is_gone_and_cannot_show_its_object_again(target, store):
    staged = recorded(stage(target, MEF, once=True))
    assert target.uploads.find([staged]) == [True]
    assert target.uploads.commit([staged]) == [None]
    assert target.backend.find_staged([staged]) == [False]
    store.remove(MEF)
    assert [type(error) for error in target.uploads.commit([staged])] == [NotFoundError]
    assert store.names() == []


def test_discarding_a_finished_upload_leaves_its_object(target, store):
    staged = stage(target, MEF, bytes(300_000), once=True)
    assert target.uploads.commit([staged]) == [None]
    target.uploads.discard([staged])
    assert store.get(MEF) == bytes(300_000)


def test_a_discarded_upload_is_not_found_by_the_process_that_began_it(target, store):
    staged = stage(target, MEF, once=True)
    with target.clone() as successor:
        successor.uploads.discard([recorded(staged)])
    assert isinstance(target.uploads.commit([staged])[0], NotFoundError)
    assert (target.backend.find_staged([staged]), store.names()) == ([False], [])


@pytest.mark.parametrize(
    ("name", "content"), [(".mefpub-witness", b""), ("_mefpub-witness", b"x"), ("tmp/mefpub-witness", b"x")]
)
def test_an_upload_that_is_no_mef_is_listed_when_it_is_asked_for(target, name, content):
    assert target.uploads.unfinished([name, MEF]) == []
    mef, witness = recorded(stage(target, MEF, once=True)), recorded(stage(target, name, content, once=True))
    stage(target, f"{name}.theirs", once=True)
    assert target.uploads.find([witness]) == [True]
    assert set(target.uploads.unfinished([MEF, name])) == {mef, witness}
    assert target.uploads.unfinished([MEF]) == [mef]
    target.uploads.discard([witness])
    assert target.uploads.find([witness]) == [False]


def test_minio_finishes_a_completion_whose_client_has_died(minio_front, minio_store):
    def send_and_hang_up(request, forward):
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        server = urlsplit(minio_store.endpoint)
        with socket.create_connection((server.hostname, server.port)) as link:
            link.sendall(f"POST {request.target} HTTP/1.1\r\n{head}\r\n".encode() + request.body)

    names = [mef_name(n, n) for n in range(1, 31)]
    minio_front.on("complete", send_and_hang_up, times=None)
    with target_on(minio_store, drained=True) as target:
        for name in names:
            target.uploads.commit([stage(target, name, once=True)])
    wait_until(lambda: minio_store.names() == sorted(names), "MinIO to show each object")


def test_an_upload_that_is_listed_without_its_parts_proves_nothing(minio_server, minio_store):
    with target_on(minio_store, drained=True) as target:
        staged = stage(target, MEF, once=True)
        minio_server.forget_parts(staged.token)
        assert [type(answer) for answer in target.backend.find_staged([staged])] == [CutOffError]
        # First with the parts' tags that this process remembers, and then without.
        for _ in range(2):
            assert [type(answer) for answer in target.uploads.commit([staged])] == [CutOffError]
        target.uploads.discard([staged])
    assert minio_store.uploads(MEF) == []


def test_a_conflict_is_answered_before_anything_else_is_asked(s3_front, s3_store):
    with target_on(s3_store, drained=True) as target:
        staged = stage(target, MEF, once=True)
        s3_front.requests.clear()
        s3_front.on("complete", s3_front.void)
        s3_front.on("", lose_request, times=None)
        [answer] = target.uploads.commit([staged])
    assert isinstance(answer, TransientError) and answer.refused and "409" in str(answer)
    assert [request.operation for request in s3_front.requests] == ["complete"]


def test_a_full_store_fails_the_staging_for_good_and_keeps_no_upload(minio_front, minio_store):
    minio_front.on("part", refuse(507, "XMinioStorageFull"))
    with target_on(minio_store, drained=True) as target:
        assert type(stage(target, MEF, once=True)) is PermanentError
        assert (len(minio_front.seen("part")), minio_store.uploads(MEF)) == (1, [])
        assert target.uploads.commit([stage(target, MEF, once=True)]) == [None]
