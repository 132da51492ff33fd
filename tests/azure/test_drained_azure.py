"""What uncommitted blocks give a drained target, and what they do not."""

import shutil

import pytest

from mefpub.backend import NotFoundError
from samples import mef_name
from servers.azure_front import refuse
from servers.drained import DrainedTarget
from servers.http_front import lose_reply, lose_request
from servers.object_targets import stage, target_on

MEF = mef_name(1, 1)


@pytest.fixture
def drained(cli, spool, azure_store):
    return DrainedTarget(cli, spool, azure_store, 3)


@pytest.mark.parametrize("fault", ["503", "lost request", "lost reply"])
def test_a_failed_commit_needs_no_operator(drained, azure_front, azure_store, fault):
    acts = {"503": refuse(503, "ServerBusy"), "lost request": lose_request}
    azure_front.on("commit", acts.get(fault, lose_reply(then=drained.consumer.take)), name=MEF)
    assert drained.finish() == []
    assert azure_store.uncommitted() == []
    assert azure_front.seen("delete", "mef_") == []


@pytest.mark.parametrize("operation", ["block", "blocks", "commit"])
def test_a_crash_needs_no_operator(drained, azure_front, azure_store, operation):
    azure_front.on(operation, lose_reply(then=drained.kill), name=MEF)
    assert drained.publish_in_a_process() == -9
    azure_front.wait_until_idle()
    drained.consumer.take()
    assert drained.finish() == []
    assert azure_store.uncommitted() == []
    assert azure_front.seen("delete", "mef_") == []


def test_blocks_that_expired_with_their_witness_prove_nothing(cli, spool, azure_front, azure_store):
    # One commit at a time, or `expire` could delete a blob that was committed after it had listed them.
    drained = DrainedTarget(cli, spool, azure_store, 3, options=azure_store.options | {"concurrency": 1})

    def expire(request, forward):
        for name in azure_store.uncommitted():
            azure_store.remove(name)

    azure_front.on("commit", expire, name=MEF)
    assert MEF in drained.finish()


def test_a_commit_drops_every_other_copy_of_its_name(azure_store):
    with target_on(azure_store) as target:
        late, first = stage(target, MEF, once=True), stage(target, MEF, once=True)
        assert target.uploads.commit([first]) == [None]
        azure_store.remove(MEF)
        assert all(isinstance(answer, NotFoundError) for answer in target.uploads.commit([late, first]))
    assert azure_store.names() == []


def test_a_discard_spares_a_file_that_shows_meanwhile(azure_front, azure_store):
    with target_on(azure_store) as paused, target_on(azure_store) as successor:
        copy = stage(paused, MEF, once=True)

        def commit_first(request, forward):
            assert paused.uploads.commit([copy]) == [None]
            return forward(request)

        azure_front.on("block", commit_first)
        successor.uploads.discard([copy])
    assert azure_store.get(MEF) == b"content"


def test_a_discard_does_not_stop_a_commit_that_is_on_its_way(azure_front, azure_store):
    with target_on(azure_store) as paused, target_on(azure_store) as successor:
        copy = stage(paused, MEF, once=True)

        def discard_first(request, forward):
            successor.uploads.discard([copy])
            return forward(request)

        azure_front.on("commit", discard_first)
        assert paused.uploads.commit([copy]) == [None]
    assert azure_store.get(MEF) == b"content"


def test_a_late_commit_doubles_nothing_after_a_takeover(drained, azure_front, cli, spool):
    late = []

    def pause(request, forward):
        late.append(request)
        drained.kill()

    azure_front.on("commit", pause, name=MEF)
    assert drained.publish_in_a_process() == -9
    azure_front.wait_until_idle()
    shutil.rmtree(spool / ".mefpub")
    drained.store.remove(".mefpub-lease")
    assert drained.publish() == []
    assert azure_front.forward(*late).status == 400
    assert drained.consumer.take() == sorted(drained.lines)


def test_check_passes_and_leaves_nothing(drained, cli, azure_store):
    outcome = cli("check")
    assert outcome.code == 0, outcome.out + outcome.err
    assert azure_store.all_names() == azure_store.uncommitted() == []


def test_a_done_file_in_a_folder_shows_once_after_a_lost_reply(cli, spool, azure_front, azure_store):
    DrainedTarget(cli, spool, azure_store, 1, folders="dt=%Y", done_file="{name}.done")
    paths = [f"dt=2023/{MEF}", f"dt=2023/{MEF}.done"]
    take = lose_reply(then=lambda: [azure_store.remove(path) for path in paths])
    azure_front.on("commit", take, name=f"{MEF}.done")
    assert [cli("publish").code, cli("publish").code] == [0, 0]
    assert [commit.key for commit in azure_front.seen("commit")] == [f"mef/{path}" for path in paths]
    assert (azure_store.names("dt="), azure_store.uncommitted()) == ([], [])
