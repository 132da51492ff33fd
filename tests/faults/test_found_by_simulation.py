"""Short histories of receipts, resends and failovers, at which the simulation has pointed."""

from functools import partial

from faults.lying import RepeatingWrites
from faults.partner_stories import TOGETHER, lose_ledger_and_journal
from faults.paths import mef_at
from faults.steps import Fault, at
from faults.stories import finish, first_delivery, interrupted, on_mef, standby_takes_over, unmount
from faults.world import DAY, HOUR, LEASE, doubts, world_of
from mefpub import resend_files, resume_resend, take_receipts
from overlaps.rig import Billing, once, xml
from resend.rig import site_of
from samples import mef_bytes


def answer(node, name, content=b""):
    (path := node.world.folder / name).write_bytes(content)
    return node.run(partial(take_receipts, node.config, files=[path]))


def loads(node, mef, times):
    rows = "".join(f"{mef.name},{number}\n" for number in range(1, times + 1))
    return answer(node, "loads.csv", f"file,load_id\n{rows}".encode())


def resend(node, mef, reason, plan=None):
    """The witness counts the next delivery as the first."""
    del node.world.witness.arrived[mef.gtcs]
    return node.run(partial(resend_files, node.config, names=[mef.name], reason=reason, apply=True), plan)


def test_receipts_are_stored_by_a_library_that_sends_each_write_twice():
    with world_of("multipart", drained=True) as world:
        mef = first_delivery(world)
        world.store.backend_class, world.store.repeated = RepeatingWrites, set()
        world.store.lies = lambda _, chance: "receipts" in world.trace[-1][1].name
        result = answer(world.nodes[0], f"{mef.name}.ack")
        assert (result.new, result.receipted) == (1, 1)
        assert any("receipts" in name for name in world.store.repeated)


def test_the_rejection_of_a_part_proves_nothing_to_a_new_ledger():
    with world_of("rename", drained=True, upload="direct") as world:
        [node], mef = world.nodes, interrupted(world, Fault.CRASH_BEFORE, on_mef("finish"))
        world.look()
        assert world.witness.cut_off == {mef.name}
        lose_ledger_and_journal(world)
        assert answer(node, f"{mef.name}.nak").resolved == ()
        assert doubts(finish(world)) == [mef.name]


def test_the_late_receipt_of_one_resend_does_not_prove_the_next():
    with world_of("put", drained=True) as world:
        [node], mef = world.nodes, first_delivery(world)
        resend(node, mef, "first")
        resend(node, mef, "second", at(on_mef("commit"), Fault.CRASH_BEFORE))
        assert doubts(node.publish()) == [mef.name]
        world.time.sleep(5)
        assert loads(node, mef, 2).resolved == ()
        assert loads(node, mef, 3).resolved == (mef.name,)


def test_a_done_file_has_the_journals_checksum_if_the_mef_goes_during_the_rebuild():
    with world_of("put", drained=True, nodes="ab", **TOGETHER) as world:
        world.consuming = False
        interrupted(world, Fault.LATE)
        world.deliver_late()
        world.time.sleep(LEASE + 2)
        assert world.nodes[1].publish(at(lambda step: step.is_on_done("stat"), world.consume)).error is None
        assert world.witness.announced


def test_a_done_file_follows_such_a_mef_although_the_folders_have_changed():
    with world_of("put", drained=True, nodes="ab", done_file="{name}.done") as world:
        world.consuming = False
        mef = interrupted(world, Fault.LATE)
        world.deliver_late()
        world.time.sleep(LEASE + 2)
        world.change_settings(folders="%Y")
        assert world.nodes[1].publish(at(on_mef("stat"), world.consume)).error is None
        assert list(world.witness.announced) == [f"{mef.name}.done"]


def test_no_done_file_has_the_checksum_of_a_resend_that_another_publisher_replaced():
    with world_of("put", drained=True, nodes="ab", **TOGETHER) as world:
        (a, b), mef = world.nodes, first_delivery(world)
        resend(a, mef, "lost", at(on_mef("commit"), Fault.CRASH_BEFORE))
        assert doubts(a.publish()) == [mef.name]
        assert doubts(b.publish()) == [mef.name]
        assert b.decide(resend=[mef.name]).published == 1
        assert b.run(partial(resume_resend, b.config)).findings == ()
        assert doubts(a.publish()) == [mef.name]
        assert a.decide(delivered=[mef.name]).error is None
        world.require_complete()


def test_a_report_line_ends_the_conflict_that_a_paused_publisher_saw_in_its_successors_ciphertext():
    with world_of("multipart", drained=True, nodes="ab", **TOGETHER) as world:
        world.consuming = False
        first_delivery(world)
        world.make_mef()
        result = world.nodes[0].publish(at(on_mef("stat"), standby_takes_over(world)))
        assert [finding.kind for finding in result.findings] == ["conflict"]
        # The journal has only the latest commits.
        world.make_mef()
        finish(world, world.nodes[1])
        world.consume()
        assert finish(world).findings == ()


def test_an_overlap_with_a_mef_that_was_trimmed_to_no_events_is_resolved(cli, tmp_path, spool):
    billing = Billing(cli, tmp_path, spool)
    billing.configure(top={"events": {"id": "EventId"}})
    billing.write(1, 10)
    billing.write(9, 12, xml([9, 10]))
    billing.write(12, 15, xml(range(11, 14)))
    billing.run("publish")
    assert billing.events() == once(13)
    billing.run("audit", "billing")


def test_a_conflict_that_outlasts_its_meta_file_gets_no_second_line():
    with site_of(drained=False, meta_retention=DAY) as site:
        [name] = site.deliver()
        site.lose_ledger()
        (site.node.spool / name).write_bytes(mef_bytes(7))
        for _ in range(3):
            site.deliver(0, then_wait=2 * DAY)
        before = site.lists()

        assert site.node.decide(delivered=[name]).findings == ()

        assert (site.node.publish().findings, site.lists()) == ((), before)


def test_a_mount_that_vanishes_beside_a_control_place_is_not_taken_for_a_consumer():
    with world_of("rename", control="put") as world:
        for _ in range(2):
            first_delivery(world)
        world.time.sleep(HOUR)

        assert world.nodes[0].report(at(on_mef("stat"), unmount(world))).error

        world.store.mounted = True
        assert finish(world).findings == ()


def test_a_done_file_left_in_a_drop_box_does_not_pass_for_that_of_a_resend():
    with site_of(control="put", denies_looks=True, **TOGETHER) as site:
        site.consuming = False
        [name] = site.deliver()
        site.store.remove(next(filter(mef_at, site.store.files)))
        site.look()

        site.resend(name)
        assert "its done file" in str(site.node.publish().error)
        site.clear()

        assert site.node.publish().error is None
        assert (site.arrived[name], site.announced[name]) == (2, 2)


def test_a_resend_in_doubt_gets_no_second_line_from_a_ledger_that_inherits_the_doubt():
    with site_of("put") as site:
        [name] = site.deliver(then_wait=DAY)
        site.resend(name, plan=at(on_mef("commit"), Fault.CRASH_BEFORE))
        assert doubts(site.node.publish()) == [name]
        assert site.standby.decide(resend=[name]).published == 1
        site.standby.run(partial(resume_resend, site.standby.config))
        assert doubts(site.node.publish()) == [name]
        before = site.lists()

        assert site.standby.decide(delivered=[name]).error is None

        assert site.lists() == before


def test_the_events_of_a_duplicate_that_was_said_to_go_do_not_answer_its_doubt():
    with world_of("put", drained=True) as world:
        [node], name = world.nodes, world.make_mef(like=first_delivery(world)).name
        assert [each.kind for each in node.publish().findings] == ["held"]
        node.decide(at(on_mef("commit"), Fault.CRASH_BEFORE), resend=[name])

        [finding] = node.publish().findings

        assert (finding.kind, finding.file) == ("in-doubt", name)
        assert "whether this very delivery arrived" in finding.message
        assert "or its events" not in finding.message
