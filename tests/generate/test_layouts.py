"""`generate` learns what was billed where MEFs lie in folders, are encrypted or cannot be seen."""

import shutil

import pytest

from mefpub.backend import PermanentError
from partners import DONE, FOLDERS
from pods import generate, pod
from samples import write_config
from stream_rig import paths


def bill_and_lose_everything(cli, engine, *, code=0):
    engine.write([1, 2])
    cli("generate", "--flush")
    assert cli("publish").code == code
    shutil.rmtree(engine.spool)
    shutil.rmtree(engine.tree / ".mefpub")
    engine.write([3])


@pytest.mark.parametrize("keeps", ["reports", "MEFs"])
def test_either_the_reports_or_the_ciphertexts_tell(cli, engine, partner, local_store, public_key, keeps):
    settings = {"folders": FOLDERS, "done_file": DONE, "encrypt_to": [str(public_key)]}
    engine.set("targets", billing=local_store.settings(control=partner.control.url, **settings))
    bill_and_lose_everything(cli, engine)
    for path in (
        [*local_store.folder.glob("*/mef_*")] if keeps == "reports" else partner.control.folder.glob("rep_*")
    ):
        path.unlink()
    assert cli("generate", "--flush").code == 0
    assert engine.mef_ranges() == [(3, 3)]


def test_the_journal_tells_what_a_drop_box_has_and_no_report_lists(
    cli, engine, partner, drop_box, monkeypatch
):
    box = drop_box()
    engine.set(
        "targets",
        billing=box.settings(control=partner.control.url, upload="direct", done_file=DONE, retries=0),
    )
    monkeypatch.setattr(
        "mefpub.publish.done_files.commit_files", lambda target, staged: [PermanentError("no")] * len(staged)
    )
    bill_and_lose_everything(cli, engine, code=1)
    assert len(box.names("mef_")) == 1 and partner.control.names("rep_") == []
    assert cli("generate", "--flush").code == 0
    assert engine.mef_ranges() == [(3, 3)]


def test_an_empty_control_place_is_not_taken_for_nothing_billed(cli, engine, partner, local_store):
    engine.set("targets", billing=local_store.settings())
    bill_and_lose_everything(cli, engine)
    engine.set("targets", billing=local_store.settings(control=partner.control.url))
    outcome = cli("generate", "--flush")
    assert (outcome.code, "still on the target" in outcome.err, engine.mefs()) == (2, True, [])


@pytest.mark.parametrize("kind", ["folders", "encrypted", "drop box"])
def test_a_held_mef_is_cut_again_and_leaves_only_if_its_events_were_seen(
    cli, tmp_path, partner, local_store, public_key, drop_box, kind
):
    store = drop_box() if kind == "drop box" else local_store
    settings = {
        "folders": {"folders": FOLDERS},
        "encrypted": {"folders": FOLDERS, "encrypt_to": [public_key]},
        "drop box": {"control": partner.control.url, "upload": "direct"},
    }[kind]
    a, b = pod(tmp_path, "a", [store]), pod(tmp_path, "b", [store])
    stale = generate(a, range(1, 31))
    generate(b, range(1, 11))
    a["spool"]["keep"] = "0s"
    a["targets"] = b["targets"] = {"billing": store.settings(**settings)}
    write_config(tmp_path / "mefpub.toml", a)
    assert cli("publish", "-c", write_config(tmp_path / "b.toml", b)).code == 0
    assert [cli(command).code for command in ("publish", "generate") * 3] == [3, 0, 3, 0, 0, 0]
    assert len(list(store.folder.rglob("mef_*"))) == 2 and cli("audit", "--json").json["max_gtc"] == 30
    assert stale.exists() == (kind != "folders")


def test_the_tree_and_the_archive_take_no_setting_from_a_target(
    cli, engine, partner, local_store, public_key
):
    settings = {"folders": FOLDERS, "done_file": DONE, "encrypt_to": [str(public_key)], "file_mode": "0600"}
    engine.set(
        "targets", billing=local_store.settings(control=partner.control.url, upload="direct", **settings)
    )
    engine.write(range(1, 31))
    for command in (["generate", "--flush"], ["publish"], ["stream", "archive"]):
        assert cli(*command).code == 0
    assert paths(engine.archive) == paths(engine.tree) != []
    for path in paths(engine.tree):
        assert (engine.archive / path).read_bytes() == (engine.tree / path).read_bytes()
        assert (engine.archive / path).stat().st_mode == (engine.folder / "mefpub.toml").stat().st_mode
