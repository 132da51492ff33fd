"""A delivery that is only inferred, commits that the store voids or never finishes, and the ways out."""

from unittest.mock import patch

import pytest

from faults.memory import MemoryBackend
from faults.partner_stories import lose_ledger_and_journal
from faults.steps import Fault, at
from faults.stories import finish, interrupted, on_mef, voiding
from faults.world import GRACE, LEASE, doubts, world_of
from mefpub.backend import PermanentError, TransientError
from mefpub.publish.batch import WINDOW


def in_spool(world, node=0):
    return {path.name for path in world.nodes[node].spool.iterdir()}


def always(fault, where=None):
    return lambda step: fault if (where or on_mef("commit"))(step) else None


@pytest.mark.parametrize("kind", ["rename", "multipart"])
@pytest.mark.parametrize("way", ["release", "delivered"])
def test_keep_leaves_an_inferred_delivery_until_it_is_confirmed(kind, way):
    with world_of(kind, drained=True, keep="0s") as world:
        answered = world.make_mef()
        finish(world)
        mef = interrupted(world, Fault.CRASH_AFTER)
        assert (finish(world).findings, in_spool(world)) == ((), {mef.name})
        assert world.witness.has_arrived(answered.name)

        words = {"release": True} if way == "release" else {"delivered": [mef.name]}
        assert world.nodes[0].decide(**words).error is None
        assert (finish(world).published, in_spool(world)) == (0, set())


def test_a_copy_that_turns_up_after_the_word_that_it_was_delivered_can_be_released():
    with world_of("put", drained=True, keep="0s") as world:
        [node], mef = world.nodes, interrupted(world, Fault.CRASH_AFTER)
        (node.spool / mef.name).unlink()
        lose_ledger_and_journal(world)
        world.time.sleep(LEASE + 2)
        assert node.decide(delivered=[mef.name]).error is None
        (node.spool / mef.name).write_bytes(mef.data)
        assert (finish(world).published, in_spool(world)) == (0, {mef.name})

        assert node.decide(release=True).released == (mef.name,)

        assert (finish(world).published, in_spool(world)) == (0, set())


def test_a_wrong_inference_keeps_the_last_copy_and_is_repaired_by_a_resend():
    with world_of("rename", drained=True, keep="0s", nodes="ab") as world:
        node, mef = world.nodes[0], interrupted(world, Fault.CRASH_BEFORE)
        [copy] = [name for name, file in world.store.files.items() if file.data == mef.data]
        world.store.remove(copy)
        with patch.object(world, "require_promises"):
            assert node.publish().findings == ()
        assert (world.witness.arrived, in_spool(world)) == ({}, {mef.name})
        world.witness.broken.clear()

        assert node.decide(resend=[mef.name]).published == 1
        assert (finish(world).published, in_spool(world)) == (0, set())
        assert finish(world, world.nodes[1]).findings == ()


def test_a_proved_delivery_is_never_sent_again():
    with world_of("rename", drained=True) as world:
        mef = world.make_mef()
        finish(world)
        assert "it is delivered" in str(world.nodes[0].decide(resend=[mef.name]).error)


def test_a_resend_does_not_apply_to_a_delivery_that_its_own_pass_infers():
    with world_of("rename", drained=True, nodes="ab") as world:
        mef = interrupted(world, Fault.CRASH_AFTER)
        world.time.sleep(LEASE + 2)
        assert "it is delivered" in str(world.nodes[1].decide(resend=[mef.name]).error)
        finish(world, world.nodes[1])


@pytest.mark.parametrize("heir", [0, 1], ids=["restart", "standby"])
@pytest.mark.parametrize("fault", [None, Fault.LOST_REPLY, Fault.CRASH_AFTER])
def test_an_upload_that_its_repeated_completion_voids_is_in_doubt(fault, heir):
    with world_of("multipart", drained=True, keep="0s", nodes="ab") as world, voiding():
        mef, plan = world.make_mef(), iter([Fault.ERROR, fault])
        world.nodes[0].publish(lambda step: next(plan) if step.is_on_mef("commit") else None)
        world.time.sleep(LEASE + 2)
        assert doubts(world.nodes[heir].publish()) == [mef.name]
        assert in_spool(world, heir) == {mef.name}


def test_an_upload_that_its_first_completion_voids_is_sent_again():
    with world_of("multipart", drained=True, keep="0s") as world, voiding(times=1):
        world.make_mef()
        result = finish(world)
        assert (result.published, result.findings, in_spool(world)) == (1, (), set())


def test_a_rename_that_shows_the_file_and_then_fails_is_in_doubt_where_it_is_not_atomic():
    def copy_and_fail(backend, file):
        if not file.name.startswith("mef_"):
            return commit(backend, file)
        backend.files[file.name] = backend.files[file.token]
        raise PermanentError("cannot delete the source")

    commit = MemoryBackend._commit
    with (
        world_of("rename", drained=True, atomic_rename=False) as world,
        patch.object(MemoryBackend, "_commit", copy_and_fail),
    ):
        mef = world.make_mef()
        assert doubts(finish(world)) == [mef.name]


def test_atomic_rename_lets_a_staged_copy_prove_what_the_backend_does_not_know():
    with world_of("link", drained=True, atomic_rename=True) as world:
        interrupted(world, Fault.CRASH_BEFORE)
        assert finish(world).findings == ()


@pytest.mark.parametrize(("kind", "drained"), [("rename", False), ("rename", True), ("multipart", True)])
def test_a_commit_that_is_refused_for_good_after_a_crash_ends(kind, drained):
    with world_of(kind, drained=drained) as world:
        mef = interrupted(world, Fault.CRASH_BEFORE)
        refusals = iter([Fault.REFUSAL] * (world.settings.retries + 1))
        result = world.nodes[0].publish(
            lambda step: next(refusals, None) if step.is_on_mef("commit") else None
        )
        assert (result.error, doubts(result)) == (None, [mef.name] if drained else [])
        finish(world)
        assert world.store.leftovers() == []


def test_a_commit_that_keeps_failing_holds_up_no_other_and_is_in_doubt_after_the_grace():
    with world_of("rename", drained=True) as world:
        [node], mef = world.nodes, world.make_mef()
        failing = always(Fault.ERROR, lambda step: step.action == "commit" and step.name == mef.name)
        assert mef.name in str(node.publish(failing).error)
        other = world.make_mef()
        assert mef.name in str(node.publish(failing).error)
        assert world.witness.has_arrived(other.name)

        world.time.sleep(GRACE)
        assert doubts(node.publish(failing)) == [mef.name]
        finish(world)


def test_no_more_than_a_window_of_commits_is_ever_open():
    with world_of("rename", drained=True, retries=0) as world:
        for _ in range(WINDOW + 5):
            world.make_mef()
        assert f"commits of {WINDOW} MEFs do not end" in str(
            world.nodes[0].publish(always(Fault.ERROR)).error
        )
        assert finish(world).findings == ()


@pytest.mark.parametrize("kind", ["rename", "multipart"])
@pytest.mark.parametrize("word", ["resend", "delivered"])
def test_recover_ends_a_commit_that_the_store_will_not_even_answer_about(kind, word):
    with world_of(kind, drained=True, nodes="ab") as world:
        mef = interrupted(world, Fault.CRASH_BEFORE if word == "resend" else Fault.CRASH_AFTER)
        with patch.object(MemoryBackend, "find_staged", side_effect=TransientError("no answer")):
            assert "no answer" in str(world.nodes[0].publish().error)
            result = world.nodes[0].decide(**{word: [mef.name]})
        assert (result.error, result.findings) == (None, ())
        for node in world.nodes:
            assert finish(world, node).findings == ()
        assert world.store.leftovers() == []


def test_a_resend_that_is_repeated_after_its_crash_delivers_once():
    with world_of("rename", drained=True) as world:
        [node], mef = world.nodes, interrupted(world, Fault.CRASH_BEFORE)
        world.store.clear_out(-1)
        assert doubts(node.publish()) == [mef.name]
        node.decide(at(on_mef("commit"), Fault.CRASH_AFTER), resend=[mef.name])
        assert "it is delivered" in str(node.decide(resend=[mef.name]).error)
        finish(world)


def test_release_confirms_nothing_that_its_own_pass_infers():
    with world_of("rename", drained=True, keep="0s") as world:
        [node], mef = world.nodes, interrupted(world, Fault.CRASH_AFTER)
        assert [node.decide(release=True).released for _ in range(2)] == [(), (mef.name,)]


def test_a_mef_that_is_known_to_be_unsent_cannot_be_taken_as_delivered():
    with world_of("rename", drained=True) as world:
        mef = interrupted(world, Fault.REFUSAL)
        assert "it is pending" in str(world.nodes[0].decide(delivered=[mef.name]).error)
        finish(world)


def test_the_pass_that_notices_a_consumer_resolves_its_crash_by_the_rules_for_one():
    with world_of("put") as world:
        world.consuming = True
        world.make_mef()
        world.make_mef()
        world.nodes[0].publish()
        mef = interrupted(world, Fault.CRASH_AFTER, on_mef("commit"))
        assert doubts(finish(world)) == [mef.name]


def test_nothing_is_inferred_from_an_upload_that_a_store_used_up_as_it_died():
    with world_of("multipart", drained=True, keep="0s") as world:
        mef, uploads, steps = world.make_mef(), world.store.uploads, []

        def plan(step):
            if step.is_on_mef("commit"):
                del uploads[next(token for token, (name, _) in uploads.items() if name == mef.name)]
            if step.place == "target" and (steps or step.is_on_mef("commit")):
                steps.append(step)
                return Fault.ERROR if len(steps) <= 2 else None

        assert doubts(world.nodes[0].publish(plan)) == [mef.name]


def test_no_staged_copy_gives_way_to_a_journal_whose_refused_rename_has_shown_it():
    def copy_and_fail(backend, staged, version):
        replace(backend, staged, version)
        if staged.name == ".mefpub-journal":
            raise PermanentError("cannot delete the source")

    replace = MemoryBackend.replace
    with world_of("rename", drained=True, nodes="ab") as world:
        finish(world)
        world.make_mef()
        with patch.object(MemoryBackend, "replace", copy_and_fail):
            assert "cannot delete" in str(world.nodes[0].publish().error)
        assert finish(world, world.nodes[1]).findings == ()
