"""A generated MEF in doubt, which the consumer lacks although it has some of its events."""

import shutil

import pytest

from mefpub import make_config, publish_spool, read_status
from pods import billed, generate, pod, ranges
from samples import write_config

ALL = list(range(1, 7))


@pytest.fixture
def doubts(tmp_path, local_store):
    """The settings, and two MEFs in doubt: ours with the GTCs 1-6, and another instance's with 1-3."""
    a, b = pod(tmp_path, "a", [local_store]), pod(tmp_path, "b", [local_store])
    ours, theirs = generate(a, range(1, 7)), generate(b, range(1, 4))
    # All that publishers leave which died around their commits, and kept no journal.
    (local_store.folder / "lst_1_6_1.txt").write_text(f"1,6,6,{ours.name}\n")
    (local_store.folder / "lst_1_3_1.txt").write_text(f"1,3,3,{theirs.name}\n")
    (ours.parent / theirs.name).write_bytes(theirs.read_bytes())
    publish_spool(make_config(a))
    assert [each.kind for each in read_status(make_config(a)).findings] == ["in-doubt"] * 2
    write_config(tmp_path / "mefpub.toml", a)
    return make_config(a), ours.name, theirs.name


def from_cron(cli):
    for command in ("publish", "generate", "publish", "generate"):
        cli(command)


def test_only_the_gtcs_that_the_target_lacks_are_sent_however_often_it_is_said(cli, doubts, local_store):
    config, ours, theirs = doubts
    cli("recover", "--delivered", theirs)
    for command in ("publish", "generate", "publish"):
        assert "with nothing sent" in cli("recover", "--resend", ours, "--dry-run").out
        assert cli("recover", "--resend", ours).code == 3
        cli(command)
    cli("generate")

    refusal = cli("recover", "--resend", ours)

    assert refusal.code == 2 and "`mefpub resend t0 --gtc 1-6`" in refusal.err
    assert ranges(local_store) == ["4-6"]
    assert read_status(config).findings == ()


def test_a_mef_that_the_same_command_takes_as_delivered_counts(cli, doubts, local_store):
    _, ours, theirs = doubts
    cli("recover", "--resend", ours, "--delivered", theirs)
    from_cron(cli)
    assert ranges(local_store) == ["4-6"]


def test_it_waits_for_the_word_on_a_mef_that_it_overlaps(cli, doubts, local_store):
    _, ours, theirs = doubts
    assert cli("recover", "--resend", ours).code == 3
    cli("recover", "--delivered", theirs)
    from_cron(cli)
    assert ranges(local_store) == ["4-6"]


@pytest.mark.parametrize("commands", [[(0, 1)], [(0,), (1,)], [(1,), (0,)]], ids=str)
def test_two_that_the_consumer_lacks_bring_each_event_once(cli, doubts, local_store, commands):
    config, *names = doubts
    for command in commands:
        cli("recover", *(f"--resend={names[at]}" for at in command))
    from_cron(cli)
    assert (billed(local_store), read_status(config).findings) == (ALL, ())


def test_one_that_comes_back_to_the_spool_is_cut(cli, doubts, local_store, tmp_path):
    config, ours, theirs = doubts
    (config.spool.path / ours).rename(tmp_path / ours)
    cli("recover", "--resend", ours, "--resend", theirs)
    (tmp_path / ours).rename(config.spool.path / ours)
    from_cron(cli)
    assert (billed(local_store), read_status(config).findings) == (ALL, ())


def test_it_is_sent_whole_only_once_generate_has_advised_that(cli, doubts, local_store):
    config, ours, theirs = doubts
    for folder in config.stream.path.glob("[!.]*"):
        shutil.rmtree(folder)
    cli("recover", "--resend", ours, "--delivered", theirs)
    assert f"--resend {ours}" in cli("generate").out
    cli("publish")
    assert ranges(local_store) == []

    assert cli("recover", "--resend", ours).code == 0

    assert ranges(local_store) == ["1-6"]
