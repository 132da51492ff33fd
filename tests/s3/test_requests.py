"""What the S3 backend sends, and what it makes of each reply."""

import random
import re
import threading
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    NotFoundError,
    PermanentError,
    Staged,
    TransientError,
)
from mefpub.errors import TargetError
from samples import mef_name
from servers import free_port, wait_until
from servers.http_front import Response, cut_reply, lose_reply
from servers.object_targets import download, send, stage, target_on
from servers.s3 import MotoStore
from servers.s3_front import COMMITS, refusal, refuse

MEF = mef_name(1, 10)
REPORT = "rep_1681455600_14Apr2023"
MIB = 2**20


@pytest.fixture
def target(s3_front, s3_store):
    with target_on(s3_store) as target:
        yield target


def fate(error):
    if isinstance(error, TransientError):
        return "refused" if error.refused else "unknown"
    return {AlreadyExistsError: "taken", NotFoundError: "gone"}.get(type(error), error and "permanent")


def test_a_commit_is_one_create_only_put_with_a_checksum(target, s3_front):
    assert send(target, MEF, b"") is None
    [put] = s3_front.requests
    assert (put.operation, put.headers["if-none-match"]) == ("put", "*")
    assert put.headers["content-md5"] == "1B2M2Y8AsgTpgAmY7PhCfg=="
    assert put.headers["content-type"] == "application/gzip"
    assert not [name for name in put.headers if "checksum" in name or name in ("content-encoding", "expect")]


@pytest.mark.parametrize("once", [False, True])
def test_each_reply_to_a_commit_is_sorted_and_none_is_retried(target, s3_front, once):
    elsewhere = {"location": f"{s3_front.endpoint}/elsewhere/{MEF}"}
    for reply, expected in [
        (refusal(412, "PreconditionFailed"), "taken"),
        (refusal(409, "ConditionalRequestConflict"), "refused"),
        (refusal(503, "SlowDown"), "unknown"),
        (refusal(503, "SlowDownWrite"), "unknown"),
        (refusal(503, "RequestTimeout"), "unknown"),
        (refusal(499, "ClientDisconnected"), "unknown"),
        (refusal(507, "XMinioStorageFull"), "permanent"),
        (refusal(400, "RequestTimeout"), "refused"),
        (refusal(400, "ExpiredToken"), "refused"),
        (refusal(307, "TemporaryRedirect", headers=elsewhere), "refused"),
        (refusal(301, "PermanentRedirect", headers=elsewhere), "permanent"),
        (refusal(403, "AccessDenied"), "permanent"),
        (refusal(404, "NoSuchBucket"), "permanent"),
        (Response(404, b"<html>Not Found</html>"), "permanent"),
        (refusal(500, "InternalError"), "unknown"),
        (Response(503, b"upstream connect error"), "unknown"),
        (Response(504), "unknown"),
        (Response(200, b"<html>Welcome</html>"), "unknown"),
        (refusal(200, "InternalError"), "unknown"),
        (Response(200, b"   "), "unknown"),
        (None, "unknown"),
    ]:
        s3_front.requests.clear()
        s3_front.on(COMMITS, lambda request, forward, reply=reply: reply)
        assert fate(send(target, MEF, once=once)) == expected, reply
        assert len(s3_front.seen(COMMITS)) == 1


@pytest.mark.parametrize("once", [False, True])
def test_a_lost_reply_on_a_warm_connection_is_not_retried(target, s3_front, s3_store, once):
    target.files()
    s3_front.on(COMMITS, lose_reply())
    assert fate(send(target, MEF, once=once)) == "unknown"
    assert (len(s3_front.seen(COMMITS)), s3_store.get(MEF)) == (1, b"content")


def test_a_slow_completion_is_read_to_its_end(target, s3_front):
    def padded(request, forward):
        return Response(200, b"  \n" + forward(request).body, chunked=True)

    s3_front.on("complete", padded, times=2)
    assert send(target, MEF, once=True) is None
    assert fate(send(target, MEF, once=True)) == "taken"


def test_half_of_a_completions_reply_is_no_success(target, s3_front):
    s3_front.on("complete", cut_reply)
    assert fate(send(target, MEF, once=True)) == "unknown"


def test_a_refused_connection_did_nothing(s3_store):
    with target_on(s3_store, options={"endpoint_url": f"http://127.0.0.1:{free_port()}"}) as target:
        assert fate(send(target, MEF)) == "refused"


def test_a_connection_that_the_server_closed_is_not_used(target, s3_front):
    def close_after(request, forward):
        response = forward(request)
        response.hang_up = True
        return response

    s3_front.on("put", close_after)
    assert send(target, REPORT) is None
    wait_until(lambda: s3_front.hang_ups, "the server to hang up")
    assert send(target, MEF) is None


def test_a_refused_write_does_not_fail_the_next_one(minio_store):
    minio_store.put(MEF, b"first")
    with target_on(minio_store) as target:
        assert [fate(send(target, MEF)) for _ in range(30)] == ["taken"] * 30


def test_a_refusal_is_heard_while_a_large_body_is_still_being_sent(minio_store):
    with target_on(minio_store, options={"access_key_id": "testing", "secret_access_key": "wrong"}) as target:
        assert "secret key does not belong" in str(send(target, MEF, bytes(32 * MIB)))


def test_writes_share_a_connection_until_it_has_idled_for_long(target, s3_front, monkeypatch):
    def note_thread(request, forward):
        # The server has one thread for each connection.
        threads.append(threading.current_thread())
        return forward(request)

    threads, now = [], time.monotonic
    s3_front.on("put", note_thread, times=None)
    assert [send(target, "a"), send(target, "b")] == [None, None]
    monkeypatch.setattr("mefpub_s3.connections.time", SimpleNamespace(monotonic=lambda: now() + 16))
    assert send(target, "c") is None
    assert threads[0] is threads[1] is not threads[2]


def test_a_stalled_server_fails_a_batch_without_trying_each_file(s3_front, s3_store):
    s3_front.on("put", s3_front.stall, times=None)
    with target_on(s3_store, options={"concurrency": 2}, timeout=0.1) as target:
        answers = target.uploads.commit([stage(target, mef_name(n, n)) for n in range(50)])
    assert fate(answers[0]) == "unknown"
    assert [fate(answer) for answer in answers[4:]] == ["refused"] * 46


def test_a_download_that_breaks_off_is_never_taken_for_whole(target, s3_front, s3_store):
    s3_store.put(MEF, b"0123456789")
    s3_front.on("get", cut_reply)
    assert target.read_one(MEF, 100).data == b"0123456789"
    s3_front.on("get", cut_reply)
    assert download(target, MEF) == b"0123456789"
    assert len(s3_front.seen("get")) == 4


def test_the_store_refuses_a_body_that_was_damaged_on_the_way(minio_front, minio_store):
    def damage(request, forward):
        request.body = request.body.upper()
        return forward(request)

    minio_front.on("put", damage)
    with target_on(minio_store) as target:
        assert fate(send(target, MEF)) == "refused"
    assert minio_store.names() == []


@pytest.mark.parametrize("size", [6, 8])
def test_a_source_of_another_size_is_not_sent(target, s3_front, tmp_path, size):
    (tmp_path / MEF).write_bytes(b"content")
    [answer] = target.uploads.commit(
        target.uploads.stage([target.uploads.new("mef", MEF, tmp_path / MEF, size)])
    )
    assert (fate(answer), s3_front.requests) == ("permanent", [])


def test_a_vanished_source_is_not_the_stores_not_found(target, s3_store, tmp_path):
    uploads = [target.uploads.new("mef", MEF, tmp_path / "gone", 7, once=once) for once in (False, True)]
    plain, once = target.uploads.stage(uploads)
    assert [fate(*target.uploads.commit([plain])), fate(once)] == ["permanent", "permanent"]
    assert s3_store.uploads() == []


def test_a_large_file_goes_in_parts_in_bounded_memory(minio_store, tmp_path):
    data = random.Random(1).randbytes(11 * MIB)
    (tmp_path / MEF).write_bytes(data)
    with target_on(minio_store, options={"part_size": "5MiB"}) as target:
        target.files()
        tracemalloc.start()
        answer = send(target, MEF, tmp_path / MEF)
        with target.filesystem.open(MEF) as file:
            size = sum(map(len, iter(lambda: file.read(2**16), b"")))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (answer, size) == (None, len(data))
        assert peak < 3 * MIB
        assert fate(send(target, MEF, tmp_path / MEF)) == "taken"
    assert minio_store.get(MEF) == data
    assert minio_store.head(MEF)["ETag"].endswith('-3"')
    assert minio_store.uploads(MEF) == []


def test_a_part_that_fails_shows_nothing_and_leaves_nothing(s3_front, s3_store):
    s3_front.on("part", lose_reply())
    with target_on(s3_store, options={"part_size": "5MiB"}) as target:
        assert fate(send(target, MEF, bytes(5 * MIB + 1))) == "refused"
    assert (s3_store.names(), s3_store.uploads()) == ([], [])


def test_another_process_finishes_an_upload_whose_parts_list_in_pages(minio_front, minio_store):
    data = bytes(5 * MIB) + b"end"

    def one_a_page(request, forward):
        response = forward(request)
        if "part-number-marker" not in request.query:
            text = response.body.replace(b"<IsTruncated>false", b"<IsTruncated>true")
            text = re.sub(rb"<NextPartNumberMarker>\d+", b"<NextPartNumberMarker>1", text)
            response.body = text[: text.rindex(b"<Part>")] + b"</ListPartsResult>"
        return response

    minio_front.on("parts", one_a_page, times=None)
    with target_on(minio_store, options={"part_size": "5MiB"}) as target:
        token = stage(target, MEF, data, once=True).token
        target.close()
        assert target.uploads.commit([Staged(MEF, token)]) == [None]
    assert minio_store.get(MEF) == data


def test_only_this_targets_unfinished_mefs_are_listed(target, s3_store):
    for key in ("mef/notes", "mef/mef_old/mef_1.gz", "mef2/mef_1.gz", "mef_1.gz"):
        s3_store.client.create_multipart_upload(Bucket=s3_store.bucket, Key=key)
    ours = stage(target, MEF, once=True)
    assert target.uploads.unfinished([]) == [Staged(MEF, ours.token)]


@pytest.mark.parametrize("kind", ["s3_store", "minio_store"])
def test_the_unfinished_upload_of_a_mef_in_a_folder_is_listed(request, kind):
    with target_on(request.getfixturevalue(kind)) as target:
        staged = [stage(target, name, once=True) for name in (f"dt=2023-04-15/{MEF}", MEF)]
        found = target.uploads.unfinished([file.name for file in staged])
    assert found == [Staged(file.name, file.token) for file in staged]


def test_a_drained_target_needs_to_list_its_uploads(s3_front, s3_store):
    s3_front.permit_only_the_prefix()
    with target_on(s3_store) as plain, target_on(s3_store, drained=True) as drained:
        assert plain.uploads.unfinished([MEF]) == []
        with pytest.raises(TargetError, match="needs s3:ListBucketMultipartUploads"):
            drained.uploads.unfinished([MEF])


@pytest.mark.parametrize("once", [False, True])
def test_a_store_that_refuses_conditions_is_looked_at_first(target, s3_front, s3_store, once):
    s3_front.refuse_conditions()
    assert send(target, MEF, once=once) is None
    assert not target.backend.abilities.exclusive_create
    s3_front.requests.clear()
    assert fate(send(target, MEF, b"other", once=once)) == "taken"
    assert (s3_front.seen(COMMITS), s3_store.get(MEF)) == ([], b"content")


def test_each_condition_falls_back_alone(target, s3_front, s3_store):
    s3_front.refuse_conditions("if-match")
    send(target, REPORT, b"first")
    version = target.read_one(REPORT, 100).version
    target.backend.replace(stage(target, REPORT, b"second"), version)
    with pytest.raises(ChangedError):
        target.backend.replace(stage(target, REPORT, b"stale"), version)
    abilities = target.backend.abilities
    assert (abilities.exclusive_create, abilities.conditional_replace) == (True, False)
    assert s3_store.get(REPORT) == b"second"


def test_a_501_for_something_else_changes_no_ability(minio_store):
    with target_on(minio_store, options={"server_side_encryption": "AES256"}) as target:
        answer = send(target, MEF)
        assert fate(answer) == "permanent" and "KMS" in str(answer)
        assert target.backend.abilities.exclusive_create


def test_an_option_guards_a_store_that_ignores_conditions(s3_front, s3_store):
    s3_front.ignore_conditions()
    s3_store.put(MEF, b"first")
    with target_on(s3_store, options={"conditional_writes": False}) as target:
        assert not target.backend.abilities.exclusive_create
        assert fate(send(target, MEF)) == "taken"
        s3_front.on("list", lose_reply(), times=None)
        assert fate(send(target, mef_name(11, 20))) == "refused"
    assert (s3_store.names(), s3_store.get(MEF)) == ([MEF], b"first")


def test_a_removed_report_is_not_the_version_that_was_read(target, s3_store):
    send(target, REPORT)
    version = target.read_one(REPORT, 100).version
    s3_store.remove(REPORT)
    with pytest.raises(ChangedError):
        target.backend.replace(stage(target, REPORT), version)


@pytest.mark.parametrize("kind", ["s3_store", "minio_store"])
def test_a_missing_bucket_is_no_absent_file_and_is_not_made(request, kind):
    store = request.getfixturevalue(kind)
    with target_on(store, url="s3://never-made/mef") as target:
        backend = target.backend
        for answer in (*backend.stat([MEF]), *backend.read([MEF], 9), send(target, MEF)):
            assert isinstance(answer, PermanentError) and not isinstance(answer, NotFoundError)
            assert "the bucket never-made does not exist" in str(answer)
        with pytest.raises(NotFoundError):
            list(backend.scan("", ("",), ()))


def test_folder_markers_are_not_files(target, s3_store):
    for name in ("", "sef_1/", "sef_1/a", "empty/"):
        s3_store.put(name, b"")
    assert [(info.name, info.is_folder) for info in target.files()] == [("empty", True), ("sef_1", True)]
    assert [info.name for info in target.files("sef_1")] == ["sef_1/a"]


def test_a_target_may_be_a_whole_bucket(moto_client):
    store = MotoStore(moto_client, prefix="")
    with target_on(store) as target:
        assert send(target, MEF) is None
        assert target.files() == target.stat([MEF])
    assert store.names() == [MEF]


def test_a_batch_of_new_names_is_looked_up_in_one_request(target, s3_front, s3_store):
    for low in range(1200):
        s3_store.put(mef_name(low, low), b"x")
    s3_store.put(REPORT, b"x")
    new = [mef_name(low, low, time=1681538287) for low in range(1200, 2200)]
    assert target.stat(new) == [None] * 1000
    assert len(s3_front.requests) == 1
    found = target.stat([mef_name(0, 0), *new])
    assert found[0].size == 1 and found[1:] == [None] * 1000
    assert len(s3_front.requests) <= 4


@pytest.mark.parametrize("kind", ["s3_store", "minio_store"])
def test_stat_agrees_with_scan_on_any_mix_of_names(request, kind):
    store, chance = request.getfixturevalue(kind), random.Random(7)
    names = sorted({"".join(chance.choices("ab+ é", k=chance.randint(1, 5))) + "x" for _ in range(400)})
    names += [".a", ".b", "ax.old", "dir/ax"]
    with target_on(store) as target:
        present = [name for name in names if chance.random() < 0.8]
        assert not any(target.uploads.commit([stage(target, name, name.encode()) for name in present]))
        listed = {info.name: info for info in target.files() + target.files("dir") if not info.is_folder}
        assert sorted(listed) == sorted(present)
        for wanted in ([".a", ".b"], *(chance.choices(names, k=k) for k in (1, 2, 3, 5, 20, 300))):
            assert target.stat(wanted) == [listed.get(name) for name in wanted]


def test_an_empty_page_that_is_not_the_last_proves_nothing(target, s3_front, s3_store):
    s3_store.put(MEF, b"x")
    empty = (
        b"<ListBucketResult><IsTruncated>true</IsTruncated>"
        b"<NextContinuationToken>mef/</NextContinuationToken></ListBucketResult>"
    )
    s3_front.on("list", lambda request, forward: Response(200, empty))
    assert target.stat([MEF])[0].size == 1


def test_a_page_that_is_not_s3s_proves_no_absence(target, s3_front):
    staged = stage(target, MEF, once=True)
    s3_front.on("", lambda request, forward: Response(200, b"<html>Welcome</html>"), times=None)
    for answer in (*target.backend.stat([MEF]), *target.backend.find_staged([staged])):
        assert isinstance(answer, TransientError) and "check endpoint_url" in str(answer)


def test_the_libraries_repeat_no_request_that_fails_or_stalls(s3_front, s3_store):
    for fault in (refuse(503, "SlowDown"), refuse(500, "InternalError"), s3_front.stall):
        s3_front.requests.clear()
        s3_front.on("", fault, times=3)
        with target_on(s3_store, timeout=1) as target:
            backend = target.backend
            answers = [*backend.stat([MEF]), *backend.read([MEF], 9), *backend.remove([MEF])]
        assert [fate(answer) for answer in answers] == ["unknown"] * 3
        assert len(s3_front.requests) == 3


def test_a_listing_is_asked_for_a_page_at_a_time(target, s3_front, s3_store):
    for low in range(1001):
        s3_store.put(mef_name(low, low), b"x")
    s3_store.put(REPORT, b"x")
    listing = target.backend.scan("", ("mef_",), ())
    next(listing)
    assert [request.query["prefix"] for request in s3_front.requests] == ["mef/mef_"]
    assert (len(list(listing)), len(s3_front.requests)) == (1000, 2)


def test_a_denied_read_is_absent_only_if_the_listing_says_so(target, s3_front, s3_store):
    s3_store.put(MEF, b"x")
    s3_front.on("get", refuse(403, "AccessDenied"), times=None)
    denied, absent = target.read([MEF, REPORT], 100)
    assert "needs s3:GetObject" in str(denied)
    assert absent is None
