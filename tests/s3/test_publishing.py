"""`mefpub publish` against an S3 that misbehaves."""

import time

import pytest

from samples import line, mef_name, write_mef
from servers.http_front import lose_reply, lose_request
from servers.object_targets import Consumer, configure, reported
from servers.s3_front import COMMITS, refuse

FIRST, SECOND = mef_name(1, 10), mef_name(11, 20)
LINES = line(1, 10) + line(11, 20)

both_ways = pytest.mark.parametrize("drained", [False, True])


@pytest.fixture
def publish(cli, s3_front, s3_store, spool, tmp_path):
    write_mef(spool, 1, 10)
    write_mef(spool, 11, 20)

    def run(**settings):
        configure(tmp_path, spool, s3_store, **settings)
        return cli("publish")

    return run


def assert_delivered(outcome, store, spool):
    assert outcome.code == 0, outcome.err
    assert {name: store.get(name) for name in store.names("mef_")} == {
        path.name: path.read_bytes() for path in spool.glob("mef_*")
    }
    assert (reported(store), store.uploads()) == (LINES, [])


@both_ways
@pytest.mark.parametrize(
    "fault",
    [lose_reply(), lose_request, refuse(409, "ConditionalRequestConflict"), refuse(200, "InternalError")],
    ids=["lost reply", "lost request", "409", "200 with an error"],
)
def test_a_failed_commit_is_resolved(publish, s3_front, s3_store, spool, fault, drained):
    s3_front.on(COMMITS, fault, name=FIRST)
    assert_delivered(publish(drained=drained), s3_store, spool)


@pytest.mark.parametrize("name", ["lst_", "rep_", ".mefpub-lease"])
def test_a_lost_reply_about_a_small_file_is_resolved(publish, s3_front, s3_store, spool, name):
    s3_front.on("put", lose_reply(), name=name)
    assert_delivered(publish(), s3_store, spool)
    assert len(s3_store.names("lst_")) == 1


def test_a_mef_that_was_taken_before_its_reply_was_lost_is_not_sent_again(publish, s3_front, s3_store):
    consumer = Consumer(s3_store)
    s3_front.on(COMMITS, lose_reply(then=consumer.take), name=FIRST)
    assert [publish(drained=True).code, publish(drained=True).code] == [0, 0]
    assert (consumer.take(), reported(s3_store)) == (sorted([FIRST, SECOND]), LINES)


def test_an_upload_that_a_conflict_voided_is_sent_again(publish, s3_front, s3_store, spool):
    s3_front.on("complete", s3_front.void, name=FIRST)
    assert_delivered(publish(drained=True), s3_store, spool)


@both_ways
def test_a_different_file_that_arrives_first_is_left_alone(publish, s3_front, s3_store, drained):
    def race(request, forward):
        s3_store.put(FIRST, b"somebody else's")
        return forward(request)

    s3_front.on(COMMITS, race, name=FIRST)
    assert publish(drained=drained).code == 3
    assert (s3_store.get(FIRST), s3_store.uploads()) == (b"somebody else's", [])


@both_ways
def test_a_store_without_conditions(publish, s3_front, s3_store, spool, drained):
    s3_front.refuse_conditions()
    assert_delivered(publish(drained=drained), s3_store, spool)


def test_a_store_that_ignores_conditions_overwrites_nothing(publish, s3_front, s3_store):
    s3_front.ignore_conditions()
    s3_store.put(FIRST, b"somebody else's")
    assert publish().code == 3
    assert (s3_store.get(FIRST), s3_store.names("mef_")) == (b"somebody else's", sorted([FIRST, SECOND]))


@both_ways
def test_permissions_on_the_prefix_are_enough(publish, s3_front, s3_store, spool, drained):
    s3_front.permit_only_the_prefix(list_uploads=drained)
    assert_delivered(publish(drained=drained), s3_store, spool)
    assert s3_front.seen("bucket") == []


def test_etags_need_not_be_md5s(publish, s3_front, s3_store, spool):
    def encrypted(request, forward):
        response = forward(request)
        response.headers["etag"] = '"0123456789abcdef0123456789abcdef"'
        return response

    s3_front.on("put", encrypted, name="mef_", times=None)
    assert_delivered(publish(), s3_store, spool)


def test_a_mef_stamped_at_the_start_of_its_upload_is_reported_by_its_meta_file(
    publish, s3_front, s3_store, spool
):
    s3_front.stamp_multipart_at_start(now=lambda: time.time() - 2 * 86400)
    assert_delivered(publish(drained=True), s3_store, spool)
    assert s3_store.mtime(FIRST) < time.time() - 86400
    [report], [meta] = s3_store.names("rep_") + s3_store.names("cmr_"), s3_store.names("lst_")
    assert int(report.split("_")[1]) == s3_store.mtime(meta) // 86400 * 86400


def test_a_skewed_clock_is_named(publish, s3_front):
    s3_front.skew_clock(1850)
    outcome = publish()
    assert outcome.code == 1
    assert "clock skew: this machine's clock is 18" in outcome.err and "s behind the store's" in outcome.err


def test_expired_credentials_stop_the_pass_until_they_are_renewed(publish, s3_front, s3_store, spool):
    s3_front.accept_only("renewed")
    outcome = publish(retries=0)
    assert outcome.code == 1 and "expired" in outcome.err
    s3_store.options |= {"access_key_id": "renewed", "secret_access_key": "secret"}
    assert_delivered(publish(), s3_store, spool)


def test_a_missing_bucket_is_named(publish, s3_store):
    s3_store.url = "s3://never-made/mef"
    outcome = publish()
    assert outcome.code == 1 and "does not exist" in outcome.err
