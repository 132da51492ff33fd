"""`generate` and `publish` on two machines, each with its own tree, spool and state."""

import os
import time

import pytest

from pods import billed, consume, generate, pod, ranges
from released.dated import set_time
from samples import write_config


@pytest.fixture
def stale(cli, tmp_path, local_store):
    """The MEF 1-30 of the machine that `cli` runs on. The other machine has delivered 1-10."""
    a, b = pod(tmp_path, "a", [local_store]), pod(tmp_path, "b", [local_store])
    a["spool"]["keep"] = "0s"
    path = generate(a, range(1, 31))
    generate(b, range(1, 11))
    write_config(tmp_path / "mefpub.toml", a)
    assert cli("publish", "-c", write_config(tmp_path / "b.toml", b)).code == 0
    return path


def test_publish_holds_a_stale_mef_and_generate_cuts_it_again(cli, stale, local_store):
    assert cli("publish", "--dry-run").code == 3
    [finding] = cli("publish", "--json").json["findings"]
    assert (finding["kind"], finding["file"]) == ("held", stale.name)
    assert "`mefpub generate`" in finding["message"] and ranges(local_store) == ["1-10"]
    assert [len(cli("generate", "--json").json["mefs"]) for _ in range(2)] == [1, 0]
    commands = ("publish", "generate", "publish", "status", "audit")
    assert [cli(command).code for command in commands] == [3, 0, 0, 0, 0]
    assert billed(local_store) == list(range(1, 31)) and not stale.exists()


def test_it_is_compared_with_a_delivery_beyond_the_retention_too(cli, stale, local_store, monkeypatch):
    assert cli("publish").code == 3
    set_time(int(time.time()) + 100 * 86400, monkeypatch.setattr)

    assert [cli(command).code for command in ("publish", "generate") * 2] == [3, 0, 3, 0]

    assert cli("publish").code == 0
    assert billed(local_store) == list(range(1, 31)) and not stale.exists()


def test_once_a_consumer_has_taken_the_others_it_stays_until_it_is_released(cli, stale, local_store):
    taken = []
    for _ in range(3):
        taken += consume(local_store)
        codes = [cli(command).code for command in ("generate", "publish")]
    assert codes == [0, 0] and taken == list(range(1, 31)) and stale.exists()
    assert [cli("recover", "--release").code, cli("publish").code] == [0, 0]
    assert not stale.exists() and billed(local_store) == []


@pytest.mark.parametrize("has_renamed", [False, True])
def test_a_crash_as_the_new_mef_is_handed_over_changes_nothing(cli, stale, local_store, has_renamed):
    rename = os.rename

    def crash(source, destination):
        is_handover = os.path.dirname(destination) == str(stale.parent)
        if has_renamed or not is_handover:
            rename(source, destination)
        if is_handover:
            raise SystemExit(9)

    cli("publish")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "rename", crash)
        assert cli("generate").code == 9
    assert [cli(command).code for command in ("generate", "publish") * 2] == [0, 3, 0, 0]
    assert ranges(local_store) == ["1-10", "11-30"]
