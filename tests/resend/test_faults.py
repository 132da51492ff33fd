"""A fault at every step of a resend. The same command then runs again, and each MEF has gone out twice."""

import os
import random

import pytest

from faults.every_step import CRASHES, faults_for
from faults.partner_stories import TOGETHER
from faults.steps import Fault, at
from faults.world import DAY, LEASE
from mefpub import Resend, cancel_resend, read_status, resume_resend
from mefpub.resend import sender
from resend.rig import site_of, states

WAYS = {
    "drained": {},
    "kept": {"drained": False},
    "partner": {**TOGETHER, "control": "aside"},
    "drop box": {"control": "rename", "denies_looks": True},
    "direct": {"upload": "direct"},
}


def restart(site):
    return site.node


def a_pass_first(site):
    assert site.node.publish().error is None
    return site.node


def failover(site):
    site.time.sleep(LEASE + 2)
    assert site.standby.publish().error is None
    return site.standby


def failover_and_back(site):
    failover(site)
    return site.node


def all_is_lost(site):
    site.lose_ledger()
    (site.store.control or site.store).files.pop(".mefpub-journal", None)
    return site.node


MEANWHILE = [restart, a_pass_first, failover, failover_and_back, all_is_lost]
EVERY_STEP = [("rename", "drained", restart)]
SAMPLED = [
    ("rename", "drained", failover),
    ("rename", "drained", all_is_lost),
    ("rename", "partner", failover),
    ("rename", "kept", all_is_lost),
    ("multipart", "drained", a_pass_first),
    ("put", "drained", failover_and_back),
    ("rename", "drop box", restart),
    ("rename", "direct", restart),
]
ALL = bool(os.environ.get("ALL_FAULTS"))
EVERYTHING = [
    (kind, way, meanwhile)
    for kind in ("rename", "multipart", "put")
    for way in WAYS
    for meanwhile in MEANWHILE
    if kind == "rename" or way not in ("direct", "drop box")
]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(sender, "WINDOW", 2)


def delivered_yesterday(site):
    names = site.deliver(3, then_wait=DAY)
    site.deliver(then_wait=60)
    site.clear()
    if not site.drained:
        # The operator has moved these away, and no consumer.
        assert site.node.report(adopt=True).error is None
    return names


def answer_doubts(site, node, result):
    unsure = [each.file for each in result.findings if each.kind == "in-doubt"]
    got = [name for name in dict.fromkeys(unsure) if site.arrived[name] > 1]
    if unsure:
        assert node.decide(delivered=got, resend=sorted(set(unsure) - set(got))).error is None
    return unsure


@pytest.mark.parametrize(
    ("kind", "way", "meanwhile"),
    EVERYTHING if ALL else EVERY_STEP + SAMPLED,
    ids=lambda each: getattr(each, "__name__", each),
)
def test_each_mef_goes_out_once_more_through_any_fault(kind, way, meanwhile):
    with site_of(kind, **WAYS[way]) as site:
        names = delivered_yesterday(site)
        lists, go_back, steps = site.lists(), site.checkpoint(), []
        assert set(states(site.resend(gtcs="1-15", plan=steps.append)).values()) == {"sent"}
        cases = [(n, step, fault) for n, step in enumerate(steps) for fault in faults_for(step)]
        if not ALL:
            crashes = [case for case in cases if case[1].writes and case[2] is Fault.CRASH_AFTER]
            rest = random.Random(1).sample([case for case in cases if case[1].writes], 3)
            is_full = (kind, way, meanwhile) in EVERY_STEP
            cases = rest + (crashes if is_full else random.Random(2).sample(crashes, 5))
        is_resolved = kind == "rename" and way not in ("direct", "drop box")
        may_doubt = way != "kept" and not (is_resolved and meanwhile in (restart, a_pass_first, failover))
        for number, step, fault in cases:
            go_back()
            try:
                site.resend(gtcs="1-15", plan=at(lambda _: True, fault, skip=number))
                node = meanwhile(site)
                result = site.resend(gtcs="1-15", node=node)
                assert isinstance(result, Resend), result
                assert not answer_doubts(site, node, result) or may_doubt or fault not in CRASHES
                result = site.resend(gtcs="1-15", node=node)
                assert (states(result), result.findings) == (dict.fromkeys(names, "sent before"), ())
                assert node.publish().findings == ()
                assert [site.arrived[name] for name in names] == [2, 2, 2]
                assert way != "partner" or min(site.announced[name] for name in names) >= 2
                assert site.lists() == lists
                if meanwhile is restart and not may_doubt and fault in CRASHES:
                    assert (
                        site.call(lambda config, target: read_status(config, [target])).targets[0].resent == 3
                    )
                history = site.history(names[0], node=node)
                assert [each.number for each in history.deliveries] == [1, 2]
                assert "ticket 7" in [each.reason for each in history.decisions]
            except AssertionError as error:
                error.add_note(f"The fault was {fault.name} at step {number}: {step}")
                raise


def interrupted(site, names):
    """The first window has gone, and the third MEF is about to be staged."""
    is_third = at(lambda step: step.action == "stage" and step.name == names[2], Fault.CRASH_BEFORE)
    assert site.resend(since="25h ago", until="1h ago", plan=is_third) is None


def test_the_same_command_finishes_it_though_its_times_have_moved_on():
    with site_of() as site:
        names = delivered_yesterday(site)
        interrupted(site, names)
        site.time.sleep(DAY)

        assert states(site.resend(since="25h ago", until="1h ago"))[names[2]] == "sent"
        assert [site.arrived[name] for name in names] == [2, 2, 2]


def test_another_resend_waits_until_the_interrupted_one_has_ended():
    with site_of() as site:
        names = delivered_yesterday(site)
        interrupted(site, names)

        assert "`mefpub resend target --resume`" in str(site.resend(*names, reason="ticket seven"))
        assert [each.kind for each in site.history().findings] == ["unfinished-resend"]
        assert states(site.call(resume_resend)) == {names[2]: "sent"}
        assert [site.arrived[name] for name in names] == [2, 2, 2]


def test_cancelling_leaves_the_rest_as_it_was():
    with site_of() as site:
        names = delivered_yesterday(site)
        before = site.history(names[2]).deliveries
        interrupted(site, names)

        assert states(site.call(cancel_resend, reason="the wrong day")) == {names[2]: "not sent"}

        assert site.node.publish().published == 0
        assert [site.arrived[name] for name in names] == [2, 2, 1]
        history = site.history(names[2])
        assert (history.deliveries, history.findings) == (before, ())
        assert [(each.action, each.reason) for each in history.decisions] == [
            ("resend", "ticket 7"),
            ("resend --cancel", "the wrong day"),
        ]


def findings_of_status(site):
    status = site.node.run(lambda target: read_status(site.node.config, [target]))
    return [each.kind for each in status.findings]


@pytest.mark.parametrize("has_ended", [False, True])
def test_recover_says_that_it_cannot_send_a_mef_in_doubt_that_has_left_the_spool(has_ended):
    with site_of("put") as site:
        name = delivered_yesterday(site)[0]
        site.resend(
            name, plan=at(lambda step: (step.action, step.name) == ("commit", name), Fault.CRASH_BEFORE)
        )
        result = site.resend(name) if has_ended else site.node.publish()
        assert [each.kind for each in result.findings] == ["in-doubt"]
        (site.node.spool / name).unlink()

        [finding] = site.node.decide(resend=[name]).findings

        assert (finding.kind, finding.file, site.arrived[name]) == ("no-copy", name, 1)
        assert findings_of_status(site) == ["no-copy" if has_ended else "unfinished-resend"]
        (site.node.spool / name).write_bytes(site.made[name].data)
        assert (states(site.resend(name)), site.arrived[name]) == ({name: "sent"}, 2)
        assert findings_of_status(site) == []


@pytest.mark.parametrize("answer", ["copy", "delivered"])
def test_status_shows_a_duplicate_in_doubt_that_is_to_go_again_and_has_left_the_spool(answer):
    with site_of("put") as site:
        [first] = site.deliver()
        twin = site.make_mef(like=site.made[first])
        site.node.publish()
        crash = at(lambda step: (step.action, step.name) == ("commit", twin.name), Fault.CRASH_BEFORE)
        site.node.decide(resend=[twin.name], plan=crash)
        assert [each.kind for each in site.node.publish().findings] == ["in-doubt"]
        (site.node.spool / twin.name).unlink()

        assert [each.kind for each in site.node.decide(resend=[twin.name]).findings] == ["no-copy"]

        assert findings_of_status(site) == ["no-copy"]
        if answer == "copy":
            (site.node.spool / twin.name).write_bytes(twin.data)
            assert site.node.publish().published == 1
        else:
            assert site.node.decide(delivered=[twin.name]).error is None
        assert findings_of_status(site) == []


def test_a_pass_does_not_finish_it_with_a_file_that_has_changed_since():
    with site_of() as site:
        names = delivered_yesterday(site)
        interrupted(site, names)
        (site.node.spool / names[2]).write_bytes(site.made[names[0]].data)

        assert site.node.publish().published == 0
        assert [each.kind for each in site.call(resume_resend).findings] == ["no-copy"]
        assert site.arrived[names[2]] == 1


@pytest.mark.parametrize(("meanwhile", "last"), [("publish", "sent"), ("cancel", "not sent")])
def test_a_long_resend_lets_other_commands_have_their_turn(monkeypatch, meanwhile, last):
    with site_of() as site:
        names = delivered_yesterday(site)
        new, results = site.make_mef().name, []
        other = site.node.publish if meanwhile == "publish" else lambda: site.call(cancel_resend)
        monkeypatch.setattr(sender, "_TURN_SECONDS", 0)
        monkeypatch.setattr(site.time, "sleep", lambda seconds: results.append(other()))

        assert list(states(site.resend(*names)).values()) == ["sent", "sent", last]

        assert len(results) == 1
        expected = [2, 2, 2, 1] if meanwhile == "publish" else [2, 2, 1, 0]
        assert [site.arrived[name] for name in (*names, new)] == expected
