"""A backlog on S3, where one batch is on its way while the next is prepared or staged."""

import threading
from collections import Counter

import pytest

from mefpub.publish import side_commit
from overlaps.rig import Billing, once
from samples import line, mef_name, write_mef
from servers.http_front import lose_reply, lose_request
from servers.object_targets import configure, reported
from servers.s3_front import COMMITS, refuse

GTCS = range(1, 16)
NAMES = [mef_name(gtc, gtc) for gtc in GTCS]
BATCH = 5
SECOND_META = "lst_6_10_"


@pytest.fixture
def publish(cli, s3_front, s3_store, spool, tmp_path, monkeypatch):
    monkeypatch.setattr(side_commit, "_FEWEST_FILES", BATCH)
    s3_store.options["concurrency"] = 4
    for gtc in GTCS:
        write_mef(spool, gtc, gtc)

    def run(**settings):
        configure(tmp_path, spool, s3_store, batch_size=BATCH, **settings)
        return cli("publish", "--json")

    return run


def assert_delivered(outcome, store):
    assert outcome.code == 0, outcome.err
    assert sorted(store.names("mef_")) == sorted(NAMES)
    assert (reported(store), store.uploads()) == (b"".join(line(gtc, gtc) for gtc in GTCS), [])


def hold(front, held, until, then=lambda request, forward: forward(request)):
    """Keep one commit waiting for another request. The list gets whether that came."""
    came, waits = threading.Event(), []

    def note(request, forward):
        came.set()
        return forward(request)

    def wait(request, forward):
        waits.append(came.wait(20))
        return then(request, forward)

    front.on(until[0], note, name=until[1])
    front.on(COMMITS, wait, name=held)
    return waits


def test_the_next_batch_is_prepared_during_a_commit(publish, s3_front, s3_store):
    waits = hold(s3_front, NAMES[0], ("put", SECOND_META))
    assert_delivered(publish(), s3_store)
    assert waits == [True]
    commits = [request.name for request in s3_front.seen("put", "mef_")]
    assert [NAMES.index(name) // BATCH for name in commits] == [0] * 5 + [1] * 5 + [2] * 5


def test_a_batch_is_reported_during_the_next_commit(publish, s3_front, s3_store):
    waits = hold(s3_front, NAMES[BATCH], ("put", "lst_11_15_"))
    s3_front.on("put", refuse(403, "AccessDenied"), name=NAMES[-1], times=None)
    assert publish().code == 1
    assert waits == [True]
    assert s3_front.requests.index(s3_front.seen("put", "rep_")[0]) < s3_front.requests.index(
        s3_front.seen("put", "lst_11_15_")[0]
    )
    assert reported(s3_store) == b"".join(line(gtc, gtc) for gtc in GTCS[:-1])


def test_the_next_batch_of_a_drained_target_is_staged_during_a_commit(publish, s3_front, s3_store):
    waits = hold(s3_front, NAMES[0], ("part", NAMES[2 * BATCH - 1]))
    assert_delivered(publish(drained=True), s3_store)
    assert waits == [True]
    assert Counter(request.name for request in s3_front.seen("begin", "mef_")) == Counter(NAMES)


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("fault", [lose_reply(), lose_request], ids=["lost reply", "lost request"])
def test_a_commit_fails_beside_the_next_batch(publish, s3_front, s3_store, fault, drained):
    until = ("part", NAMES[BATCH]) if drained else ("put", SECOND_META)
    waits = hold(s3_front, NAMES[1], until, fault)
    assert_delivered(publish(drained=drained), s3_store)
    assert waits == [True]
    assert len(s3_store.names("lst_")) == 3


def test_the_answers_are_recorded_if_the_next_batch_cannot_be_prepared(publish, s3_front, s3_store):
    s3_front.on("put", refuse(403, "AccessDenied"), name="lst_6_", times=None)
    outcome = publish()
    assert (outcome.code, outcome.json["published"]) == (1, BATCH)
    s3_front.rules.clear()
    assert_delivered(publish(), s3_store)
    assert Counter(request.name for request in s3_front.seen("put", "mef_")) == Counter(NAMES)


def test_a_pass_that_fails_leaves_no_upload_of_the_next_batch(publish, s3_front, s3_store):
    s3_front.on("put", refuse(403, "AccessDenied"), name="rep_", times=None)
    assert publish(drained=True).code == 1
    assert s3_front.seen("begin", NAMES[BATCH])
    assert not [upload for upload in s3_store.uploads() if "mef_" in str(upload)]


def test_a_batch_that_repeats_gtcs_waits_for_the_one_before(publish, s3_front, s3_store, spool):
    write_mef(spool, 5, 5, time=1681538287)
    waits = hold(s3_front, NAMES[0], ("put", NAMES[1]))
    assert publish().code == 3
    assert waits == [True]
    puts = [request.name for request in s3_front.seen("put")]
    second = next(at for at, name in enumerate(puts) if name.startswith("lst_6_"))
    assert any(name.startswith("rep_") for name in puts[:second])


def test_a_prepared_batch_keeps_the_file_that_was_trimmed_for_it(cli, s3_store, spool, tmp_path, monkeypatch):
    monkeypatch.setattr(side_commit, "_FEWEST_FILES", 1)
    billing = Billing(cli, tmp_path, spool)
    billing.store = s3_store
    billing.configure()
    low, _, trimmed = (billing.write(*gtcs).name for gtcs in ((1, 10), (11, 20), (16, 30)))
    billing.publish()
    before = {name: s3_store.get(name) for name in (low, trimmed)}
    for name in before:
        s3_store.remove(name)
    billing.configure(overlaps="send", batch_size=1)

    billing.run("recover", "--resend", low, "--resend", trimmed, "billing")

    assert {name: s3_store.get(name) for name in before} == before
    assert billing.events() == once(30)
