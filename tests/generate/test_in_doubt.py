"""A generated MEF in doubt, which the consumer lacks although it has some of its events."""

import pytest

from mefpub import make_config, publish_spool, read_status
from pods import billed, generate, pod, ranges
from samples import write_config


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


def test_only_the_gtcs_that_the_target_lacks_are_sent(cli, doubts, local_store):
    config, ours, theirs = doubts
    cli("recover", "--resend", theirs)
    assert "with nothing sent" in cli("recover", "--resend", ours, "--dry-run").out
    assert cli("recover", "--resend", ours).code == 3
    assert ranges(local_store) == ["1-3"]
    for command in ("generate", "publish", "generate"):
        cli(command)
    assert billed(local_store) == list(range(1, 7))
    assert read_status(config).findings == ()


def test_a_mef_that_the_same_command_takes_as_delivered_counts(cli, doubts, local_store):
    _, ours, theirs = doubts
    cli("recover", "--resend", ours, "--delivered", theirs)
    for command in ("generate", "publish"):
        cli(command)
    assert ranges(local_store) == ["4-6"]


def test_it_is_sent_whole_if_none_of_its_gtcs_is_published(cli, doubts, local_store):
    _, ours, _ = doubts
    cli("recover", "--resend", ours)
    assert ranges(local_store) == ["1-6"]
