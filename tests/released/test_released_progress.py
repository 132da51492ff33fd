"""Today's code carries on from a release's event files, and from the progress of `generate` and `verify`."""

import json
import shutil

import pytest

from released.archives import DAY
from stream_rig import ids, ids_in, lines, named_range, through, transaction


def billed(site):
    return [event for mef in sorted(site.received(), key=named_range) for event in ids_in(mef)]


def take_mefs(site):
    """So that only the saved progress knows of them."""
    for mef in site.spool.glob("mef_*"):
        mef.rename(site.consumer / mef.name)


def test_event_files_are_read_and_the_tree_grows(upgraded, cli):
    upgraded("generated")
    assert cli("stream", "write", input=lines(through(71, 95), events=1)).code == 0
    read = cli("stream", "read", "--from", 1, "--to", 95)
    assert list(map(json.loads, read.out.splitlines())) == [transaction(n, 1) for n in through(1, 95)]
    assert cli("stream", "check").code == 0


@pytest.mark.parametrize("name", ["generated", "mid-hand-over"])
@pytest.mark.parametrize("lost", [None, "state", "tree/.mefpub"])
@pytest.mark.parametrize("later", [5, 400 * DAY])
def test_generate_goes_on_from_either_copy_of_its_progress(upgraded, cli, name, lost, later):
    site = upgraded(name, later)
    take_mefs(site)
    if lost:
        shutil.rmtree(site.folder / lost)
    assert cli("stream", "write", input=lines(through(71, 80), events=1)).code == 0
    assert cli("generate", "--flush").code == 0
    assert cli("publish").code == 0
    assert billed(site) == ids(through(1, 80), events=1)
    assert not list(site.spool.glob(".mefpub-generate-*"))


def test_a_sender_that_repeats_itself_across_the_upgrade_doubles_nothing(upgraded, cli):
    site = upgraded("generated")
    take_mefs(site)
    assert cli("stream", "write", input=lines(through(55, 80), events=1)).code == 0
    assert cli("generate", "--flush").code == 0
    assert cli("publish").code == 0
    assert billed(site) == ids(through(1, 80), events=1)


def test_a_deep_verification_reads_only_what_was_left(upgraded, cli):
    site = upgraded("mid-verify", DAY)
    outcome = cli("verify", "--deep", "--json")
    assert (outcome.code, outcome.json["resumed"], outcome.json["recounted"]) == (0, 3, 5)
    assert outcome.json["events"] == 15
    assert not list(site.folder.glob("state/verify-*"))
