"""Staging by `objects.move` on a drained target, and a store that lacks it."""

import pytest

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, TransientError
from samples import mef_name
from servers.drained import DrainedTarget
from servers.gcs_front import refusal, refuse
from servers.http_front import Front, Response, lose_reply, lose_request
from servers.object_targets import send, stage, target_on

MEF = mef_name(1, 1)
STAGED = ".mefpub-stage-"


@pytest.fixture
def drained(cli, spool, gcs_store):
    return DrainedTarget(cli, spool, gcs_store, 3)


@pytest.fixture
def without_move(gcs_front):
    """The emulator's own answer, for as long as the rule is there."""
    gcs_front.on("move", lambda request, forward: Front.forward(gcs_front, request), times=None)


def leftovers(store):
    return [name for name in store.all_names() if name.startswith(STAGED)]


def test_a_commit_is_one_create_only_move_that_dates_the_file(gcs_front, gcs_store):
    with target_on(gcs_store, options={"storage_class": "NEARLINE"}) as target:
        copy = stage(target, "dt=1/" + MEF, once=True)
        gcs_store.resource(copy.token)["timeCreated"] = "2020-01-01T00:00:00.000Z"
        gcs_front.requests.clear()
        assert target.uploads.commit([copy]) == [None]
        [move] = gcs_front.requests
        assert target.uploads.unfinished([copy.name]) == []
    assert (move.method, move.operation, move.query["ifGenerationMatch"]) == ("POST", "move", "0")
    assert move.target.count("/") == 9
    assert gcs_store.resource(copy.name)["contentType"] == "application/gzip"
    assert gcs_store.mtime(copy.name) > 1_700_000_000


def test_each_reply_to_a_move_is_sorted_and_none_is_retried(gcs_front, gcs_store):
    with target_on(gcs_store) as target:
        for reply, kind, refused in [
            (refusal(412, reason="conditionNotMet"), AlreadyExistsError, None),
            (refusal(404, "No such object: bucket/x"), NotFoundError, None),
            (Response(404, b"Not Found"), TransientError, False),
            (refusal(403, reason="forbidden"), PermanentError, None),
            (refusal(429), TransientError, True),
            (refusal(503), TransientError, False),
            (Response(200, b"{}"), TransientError, False),
            (None, TransientError, False),
        ]:
            gcs_front.requests.clear()
            gcs_front.on("move", lambda request, forward, reply=reply: reply, name=MEF)
            answer = send(target, MEF, once=True)
            assert isinstance(answer, kind) and getattr(answer, "refused", None) == refused, reply
            assert len(gcs_front.seen("move", MEF)) == 1


@pytest.mark.parametrize("fault", ["503", "429", "lost request", "lost reply"])
def test_a_failed_commit_needs_no_operator(drained, gcs_front, gcs_store, fault):
    acts = {"503": refuse(503), "429": refuse(429), "lost request": lose_request}
    gcs_front.on("move", acts.get(fault, lose_reply(then=drained.consumer.take)), name=MEF)
    assert drained.finish() == []
    assert leftovers(gcs_store) == []


@pytest.mark.parametrize("operation", ["insert", "move"])
def test_a_503_while_staging_does_not_end_the_staging(drained, gcs_front, operation):
    gcs_front.on(operation, refuse(503), name=STAGED)
    assert drained.finish() == []
    assert len(gcs_front.seen("move", "mef_")) == 3


@pytest.mark.parametrize(("operation", "name"), [("insert", STAGED), ("move", STAGED), ("move", MEF)])
def test_a_crash_needs_no_operator_and_leaves_nothing(drained, gcs_front, gcs_store, operation, name):
    gcs_front.on(operation, lose_reply(then=drained.kill), name=name)
    assert drained.publish_in_a_process() == -9
    gcs_front.wait_until_idle()
    assert leftovers(gcs_store)
    drained.consumer.take()
    assert drained.finish() == []
    assert leftovers(gcs_store) == []


def test_copies_that_were_removed_with_their_witness_prove_nothing(drained, gcs_front, gcs_store):
    def clean_up(request, forward):
        with gcs_store.lock:
            for name in leftovers(gcs_store):
                gcs_store.remove(name)

    gcs_front.on("move", clean_up, name=MEF)
    assert MEF in drained.finish()


def test_the_copies_of_a_target_inside_this_one_are_not_listed(gcs_store):
    with target_on(gcs_store) as outer, target_on(gcs_store, url=gcs_store.url + "/inner") as inner:
        ours, _ = stage(outer, MEF, once=True), stage(inner, MEF, once=True)
        found = outer.uploads.unfinished([outer.layout.witness, MEF, f"inner/{MEF}"])
    assert [(copy.name, copy.token) for copy in found] == [(MEF, ours.token)]


@pytest.mark.parametrize(
    "reply", [Response(404, b"Not Found"), refusal(404, "No such object: x"), refusal(400), refusal(403)]
)
def test_however_a_store_refuses_the_move_files_are_put(gcs_front, gcs_store, reply):
    gcs_front.on("move", lambda request, forward: reply, times=None)
    with target_on(gcs_store) as target:
        assert send(target, MEF, once=True) is send(target, mef_name(2, 2), once=True) is None
    assert gcs_store.all_names() == [MEF, mef_name(2, 2)]
    assert len(gcs_front.seen("move")) == 1


def test_without_move_check_warns_and_a_lost_reply_is_in_doubt(drained, gcs_front, without_move, cli):
    assert "cannot wait unseen" in " ".join(cli("check").out.split())
    gcs_front.on("insert", lose_reply(then=lambda: drained.consumer.take()), name=MEF)
    assert drained.finish() == [MEF]
    assert len(gcs_front.seen("insert", MEF)) == 1


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_commit_that_was_never_staged_is_still_resolved(drained, gcs_front, without_move, is_taken):
    """Its row in the ledger has no token, like those of an earlier release."""
    gcs_front.on("insert", lose_reply(then=drained.kill), name=MEF)
    assert drained.publish_in_a_process() == -9
    gcs_front.wait_until_idle()
    gcs_front.rules.clear()
    if is_taken:
        drained.consumer.take()
    assert (MEF in drained.finish()) == is_taken
