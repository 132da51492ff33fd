"""Each story keeps the promises as mefpub is, and breaks one when a single safeguard is taken out."""

import os
from unittest.mock import patch

import pytest

from faults import every_step, partner_safeguards, partner_stories, safeguards, stories
from faults.real import Disk
from faults.removal import changed
from faults.witness import BrokenPromise
from faults.world import world_of
from mefpub.formats.receipts import Answer, Receipt
from mefpub.ledger.receipts import ReceiptTables
from mefpub.overlaps.match import Matcher
from mefpub.publish import sender
from mefpub.publish.trimming import Trimming
from mefpub.receipts import record
from mefpub_local import syscalls
from simulation import seeds_of, simulate


def _as_if_all_were_acknowledged(real, tables, names):
    names = list(names)
    return {name: Receipt.of(name, [Answer("loaded")]) for name in names} | real(tables, names)


def _one_event_more(real, matcher):
    return tuple((first, last + 1) for first, last in real(matcher))


SAFEGUARDS = safeguards.SAFEGUARDS | partner_safeguards.SAFEGUARDS
SAFEGUARDS |= {
    "trimming or holding": patch.object(Trimming, "outcomes", lambda *_: {}),
    "a batch that ends at an overlap": patch.object(sender, "cut_at_overlaps", lambda _, files: [files]),
    "trimming only what was delivered": changed(Matcher, "positions", _one_event_more),
    "a receipt for each proof": changed(ReceiptTables, "of", _as_if_all_were_acknowledged),
    "receipts on the target": changed(record, "write_answers", lambda real, to, day, _: real(to, day, {})),
}
_PLAIN, _PARTNERS = {"drained": True, "batch_size": 1}, partner_stories.TOGETHER
_WITH_KEEP = (stories.refused_commit, partner_stories.other_content_in_the_standbys_spool)


@pytest.mark.parametrize(
    ("safeguard", "story", "store", "broken"), safeguards.CASES + partner_safeguards.CASES
)
def test_a_story_needs_its_safeguard(safeguard, story, store, broken):
    kind, _, way = store.partition(" ")
    settings = _PARTNERS | {"drained": way == "drained"} if way else _PLAIN

    def tell():
        with world_of(kind, nodes="ab", keep="0s" if story in _WITH_KEEP else None, **settings) as world:
            story(world)

    tell()
    with SAFEGUARDS[safeguard], pytest.raises(AssertionError if way else BrokenPromise, match=broken):
        tell()


@pytest.mark.parametrize(
    "story",
    [
        stories.pause_before_the_commit,
        stories.janitor_after_a_crash,
        stories.mount_vanishes_during_a_rebuild,
        stories.late_lease_write_and_restored_ledger,
        stories.older_backup_and_then_the_newer,
    ],
)
def test_a_story_that_two_safeguards_cover(story):
    with world_of("rename", drained=True, nodes="ab", batch_size=1) as world:
        story(world)
        assert len(world.witness.arrived) == len(world.made)


def test_a_commit_needs_the_rename_that_does_not_overwrite(local_store):
    def tell():
        with world_of(Disk(local_store)) as world:
            stories.name_taken_just_before_the_commit(world)

    tell()
    with (
        patch.object(syscalls, "rename_noreplace", os.rename),
        pytest.raises(BrokenPromise, match="overwritten"),
    ):
        tell()


def test_a_fault_at_every_step_finds_a_missing_safeguard():
    with (
        SAFEGUARDS["the committing record"],
        world_of("rename", drained=True, **every_step.SETTINGS) as world,
        pytest.raises(BrokenPromise, match="twice"),
    ):
        every_step.survive_all(world, every_step.first_pass, may_doubt=False)


@pytest.mark.parametrize(
    ("safeguard", "setup", "broken"),
    [
        ("the committing record", {}, ""),
        ("the rebuild", {}, ""),
        ("the lease's token", {"retries": 3, "keep": None, "overlaps": None, "stream": False}, ""),
        ("finishing done files", {}, "no done file"),
        ("trimming or holding", {"overlaps": "hold"}, "twice"),
        ("a batch that ends at an overlap", {"overlaps": "trim"}, "twice"),
        ("trimming only what was delivered", {"overlaps": "trim"}, "was trimmed from"),
        ("a receipt for each proof", {"receipts": "acks", "store": "put"}, "false proof"),
        ("receipts on the target", {"receipts": "acks"}, "untrue statement"),
    ],
)
def test_the_simulation_finds_a_missing_safeguard_and_names_the_seed(safeguard, setup, broken):
    with SAFEGUARDS[safeguard]:
        for seed in seeds_of(200, sort="cron", drained=True, **setup):
            try:
                simulate(seed)
            except BrokenPromise as error:
                assert f"--seed {seed}" in error.__notes__[-1]
                if broken in str(error):
                    return
    pytest.fail(f"no history ended in {broken!r}")
