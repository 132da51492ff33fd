"""`read_history`, and what a time selector makes of deliveries whose time the ledger lacks."""

import hashlib
from datetime import date, datetime, timedelta

import pytest

from faults.steps import Fault, at
from faults.witness import ZONE
from faults.world import DAY, HOUR, LEASE
from mefpub import ConfigError
from mefpub.ledger import search
from resend.rig import site_of, states

NOON = datetime(2023, 4, 14, 12, tzinfo=ZONE)


@pytest.fixture
def site():
    """It delivered one MEF each at 12:00, 13:00 and 14:00 yesterday."""
    with site_of(meta_retention=2 * DAY) as site:
        site.names = [name for _ in range(3) for name in site.deliver(then_wait=HOUR)]
        site.time.sleep(DAY - 3 * HOUR)
        yield site


def names_in(history):
    return [each.name for each in history.deliveries]


def test_each_delivery_has_its_time_digest_and_evidence(site):
    found = site.history()

    assert [(e.name, e.time, e.time_from, e.evidence, e.sha256) for e in found.deliveries] == [
        (
            name,
            NOON + timedelta(hours=n),
            "commit",
            "answered",
            hashlib.sha256(site.made[name].data).hexdigest(),
        )
        for n, name in enumerate(site.names)
    ]
    assert (found.zone, found.notes, found.findings) == (ZONE.key, (), ())


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ({"since": "yesterday 13:00"}, [1, 2]),
        ({"until": "yesterday 13:00"}, [0]),
        ({"since": "yesterday 13:00", "until": "04:00"}, [1, 2]),
        ({"since": "yesterday", "until": "yesterday"}, [0, 1, 2]),
        ({"since": NOON + timedelta(minutes=1), "until": date(2023, 4, 14), "gtcs": "1..6"}, [1]),
        ({"gtcs": "5 \u2013 6"}, [0, 1]),
        ({"gtcs": 11}, [2]),
        ({"gtcs": "11-1,000"}, [2]),
        ({"since": "2h ago"}, []),
    ],
    ids=str,
)
@pytest.mark.parametrize("node", ["node", "standby"])
def test_the_selectors_give_the_same_with_and_without_the_ledger(
    site, monkeypatch, selectors, expected, node
):
    monkeypatch.setattr(search, "_END_OF_PAGE", search._END_OF_PAGE.replace("20000", "1"))

    found = site.history(**selectors, node=getattr(site, node))

    assert names_in(found) == [site.names[n] for n in expected]


@pytest.mark.parametrize(
    ("selectors", "cause"),
    [
        ({"since": "14:00", "until": "yesterday 04:00"}, "which is not before --until"),
        ({"since": "yesterday 02:00", "until": "04:00"}, "--until is ambiguous: it has no day"),
        ({"gtcs": "10-1"}, "the lower first"),
        ({"since": 5}, "is not a time"),
    ],
)
def test_a_wrong_selector_is_refused(site, selectors, cause):
    error = site.history(**selectors)

    assert isinstance(error, ConfigError)
    assert cause in str(error)


def test_after_a_lost_ledger_the_meta_files_give_the_times_and_not_the_rebuild(site):
    site.lose_ledger()
    site.node.publish()

    found = site.history(since="yesterday 12:30", until="yesterday 13:30")

    [delivery] = found.deliveries
    assert (delivery.time, delivery.time_from) == (NOON + timedelta(hours=1), "meta file")
    assert (delivery.evidence, delivery.sha256) == ("reported", None)
    assert "the ledger lacks the delivery time of 1 MEF" in found.notes[0]
    assert site.history(since="1h ago").deliveries == ()
    resent = site.resend(since="yesterday 12:30", until="yesterday 13:30")
    assert [(each.name, each.state, each.checked) for each in resent.mefs] == [
        (site.names[1], "sent", "count")
    ]
    assert len(resent.notes) == 2


def test_a_mef_that_is_known_only_by_its_day_is_never_missed_in_silence(site):
    site.time.sleep(3 * DAY)
    assert site.node.publish().purged
    site.lose_ledger()
    hours = {"since": "2023-04-14 12:30", "until": "2023-04-14 13:30"}

    found, resent = site.history(**hours), site.resend(**hours)

    assert [(each.time, each.day) for each in found.deliveries] == [(None, date(2023, 4, 14))] * 3
    assert "3 MEFs with only a day may lie outside these times" in found.notes
    assert [(each.kind, each.file) for each in resent.findings] == [("unknown-time", n) for n in site.names]
    assert set(site.arrived.values()) == {1}
    assert site.history(since="2023-04-15").deliveries == ()
    assert set(states(site.resend(since="2023-04-14", until="2023-04-14")).values()) == {"sent"}


def test_a_delivery_that_was_resolved_later_has_the_time_of_its_batch(site):
    name = site.make_mef().name
    site.node.publish(at(lambda step: step.is_on_mef("commit"), Fault.CRASH_AFTER))
    site.time.sleep(HOUR / 2)
    assert [(each.name, each.state) for each in site.history(since="today").undelivered] == [
        (name, "committing")
    ]
    site.node.publish()

    [delivery] = site.history(since="11:59", until="12:01").deliveries

    assert (delivery.name, delivery.evidence, delivery.time_from) == (name, "inferred", "meta file")


def test_resends_and_decisions_outlive_the_ledger(site, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "alice")
    site.resend(site.names[0], reason="billing\n lost it")
    site.time.sleep(HOUR)
    site.resend(site.names[0], reason="and again")
    before = site.history(site.names[0])
    site.time.sleep(LEASE + 2)
    site.standby.publish()

    assert site.history(site.names[0], node=site.standby) == before == site.history(site.names[0])
    assert [each.time - NOON for each in before.deliveries] == [timedelta(hours=n) for n in (0, 24, 25)]
    assert [each.decision for each in before.deliveries] == [None, *(each.id for each in before.decisions)]
    assert [(each.reason, each.who.split()[:2]) for each in before.decisions] == [
        ("billing lost it", ["alice", "as"]),
        ("and again", ["alice", "as"]),
    ]
    assert site.history(site.names[1]).decisions == ()


def test_the_decisions_of_recover_are_on_record_with_what_they_sent(site):
    site.lose_ledger()
    site.node.publish()
    site.time.sleep(60)
    site.node.decide(resend=site.names[:1], delivered=site.names[1:2], reason="billing says so")
    site.node.decide(release=True)
    site.lose_ledger()

    found = site.history()

    assert {(each.action, each.mefs, each.reason, each.sent) for each in found.decisions} == {
        ("recover --delivered", (site.names[1],), "billing says so", ()),
        ("recover --resend", (site.names[0],), "billing says so", (site.names[0],)),
        ("recover --release", (site.names[2],), None, ()),
    }
    assert names_in(found) == [site.names[0], *site.names]


def test_a_damaged_record_is_a_finding_and_stops_a_resend(site):
    site.resend(site.names[0])
    [name] = [name for name in site.store.files if name.startswith(".mefpub-outcome-")]
    site.store.put(name, b'{"format": 1, "decis')

    assert ("unreadable-file", name) in [(each.kind, each.file) for each in site.history().findings]
    assert name in str(site.resend(site.names[0]))
    assert site.arrived[site.names[0]] == 2
