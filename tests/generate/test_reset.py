"""A GTC reset: other events under GTCs that were billed."""

import copy
import io
import json
import os
import shutil
import time

import pytest
from hypothesis import given, settings, strategies as st

from mefpub import GtcRange, archive_stream, expire_stream, generate_mefs, write_stream
from mefpub.backend import Transaction
from mefpub.generate.backlog import waiting_in_tree
from mefpub.generate.fingerprints import compare, fingerprint, thinned
from samples import write_config
from stream_rig import (
    Engine,
    age,
    commands,
    findings,
    ids,
    ids_in,
    kinds,
    lines,
    named_range,
    paths,
    run_advised,
    through,
)

OLD = through(1, 60)
LOOKING = (("generate", "--flush"), ("stream", "check"), ("stream", "expire"))


def other_lines(gtcs):
    """The same GTCs, times and sizes, and other events."""
    return lines(gtcs).replace(b"<id>", b"<id>x").replace(b".", b"")


def other_ids(gtcs):
    return [f"x{each.replace('.', '')}" for each in ids(gtcs)]


def delivered(folder):
    return [each for mef in sorted(folder.glob("mef_*"), key=named_range) for each in ids_in(mef)]


@pytest.fixture
def billed(cli, engine):
    """An engine whose GTCs 1-60 are archived and delivered, and would expire at once."""
    (engine.folder / "target").mkdir()
    engine.set("targets", billing={"url": "target"})
    engine.set("stream", retention="0s")
    engine.write(OLD)
    for command in (("generate", "--flush"), ("publish",), ("stream", "archive")):
        assert cli(*command).code == 0
    age(engine.tree, 100)
    for mef in engine.mefs():
        mef.unlink()
    return engine


def empty_files(engine):
    for folder in engine.tree.glob("???_*"):
        shutil.rmtree(folder)


def empty_wholly(engine):
    shutil.rmtree(engine.tree)


def lose_state(engine):
    empty_wholly(engine)
    (engine.spool / ".mefpub/generate.json").unlink()


def as_released(engine):
    for path in (engine.spool / ".mefpub/generate.json", *engine.tree.glob(".mefpub/generate-*.json")):
        consumed = json.loads(path.read_text())["consumed"]
        path.write_text(json.dumps({"version": 1, "consumed": consumed, "committing": {}, "pause": None}))


def drain(engine):
    for mef in (engine.folder / "target").glob("mef_*"):
        mef.unlink()


def write_as_engine(engine, data):
    """Files that appear in the tree without `stream write`."""
    elsewhere = Engine(engine.folder / "elsewhere")
    write_stream(elsewhere.config, io.BytesIO(data))
    shutil.copytree(elsewhere.tree, engine.tree, ignore=shutil.ignore_patterns(".mefpub"), dirs_exist_ok=True)
    shutil.rmtree(elsewhere.folder)


def prepare_next(engine):
    following = copy.deepcopy(engine.settings) | {"engine": "second", "spool": {"path": "spool2"}}
    following["stream"] |= {"path": "tree2", "archive": "archive2"}
    following["targets"] = {"billing": {"url": "target2"}}
    write_config(engine.folder / "next.toml", following)
    for name in ("archive2", "target2"):
        (engine.folder / name).mkdir()


def assert_held(cli, engine):
    before = paths(engine.tree), paths(engine.archive)
    for command in LOOKING:
        assert kinds(cli, *command) == ["gtc-reset"], command
    assert [finding.kind for finding in waiting_in_tree(engine.config, time.time()).findings] == ["gtc-reset"]
    assert (paths(engine.tree), paths(engine.archive), engine.mefs()) == (*before, [])


def follow_advice(cli, engine, *more):
    """Gives the events that the new target ends with."""
    prepare_next(engine)
    advised, _ = commands(findings(cli, "generate")[0]["message"])
    outcome = run_advised(cli, " ".join((advised, *more)))
    assert outcome.code == 0, outcome.err
    for command in commands(outcome.out):
        assert run_advised(cli, command).code == 0
    for command in LOOKING:
        assert "gtc-reset" not in kinds(cli, *command)
    for command in (("generate", "--flush"), ("publish",), ("stream", "check")):
        assert cli(*command, "-c", "next.toml").code == 0
    return delivered(engine.folder / "target2")


def released_and_emptied(engine):
    as_released(engine)
    empty_files(engine)


@pytest.mark.parametrize("last", [25, 90])
@pytest.mark.parametrize("mishap", [empty_files, empty_wholly, lose_state, released_and_emptied])
def test_other_events_in_an_emptied_tree_are_kept_and_then_sent_once(cli, billed, mishap, last):
    mishap(billed)
    write_as_engine(billed, other_lines(through(1, last)))
    cli("stream", "archive")
    assert_held(cli, billed)
    assert follow_advice(cli, billed) == other_ids(through(1, last))
    assert delivered(billed.folder / "target") == ids(OLD)


@pytest.mark.parametrize("expired", [False, True])
def test_stream_write_keeps_other_events_under_gtcs_that_the_tree_knows(cli, billed, expired):
    if expired:
        cli("stream", "expire")
    billed.write(through(61, 64))
    assert kinds(cli, "stream", "write", "--dry-run", input=other_lines(OLD)) == ["gtc-reset"]
    assert kinds(cli, "stream", "check") == []
    outcome = cli("stream", "write", "--ack", input=other_lines(through(1, 70)))
    assert (outcome.code, "new-sequence next.toml" in outcome.out) == (3, True)
    again = cli("stream", "write", "--ack", input=lines([61, 62]) + other_lines(through(71, 90)))
    assert (again.code, again.out.startswith("stored 1-70\n")) == (3, True)
    assert_held(cli, billed)
    assert follow_advice(cli, billed) == other_ids(through(1, 90))
    assert delivered(billed.folder / "target") == ids(through(1, 64))
    late = cli("stream", "write", input=other_lines([91]))
    assert (late.code, "next.toml" in late.err) == (2, True)


def test_a_reset_within_one_input_is_found(cli, engine):
    engine.set("stream", gtcs_per_file=1000)
    data = lines(OLD) + other_lines(through(1, 90))
    (engine.folder / "target").mkdir()
    engine.set("targets", billing={"url": "target"})
    assert kinds(cli, "stream", "write", input=data) == ["gtc-reset"]
    assert follow_advice(cli, engine) == other_ids(through(1, 90))
    assert delivered(engine.folder / "target") == ids(OLD)


def test_an_engine_writes_the_new_sequence_beside_the_old(cli, billed):
    billed.write(through(61, 64))
    age(billed.tree, 100)
    write_as_engine(billed, other_lines(through(1, 90)))
    assert_held(cli, billed)
    assert follow_advice(cli, billed) == other_ids(through(1, 90))
    assert delivered(billed.folder / "target") == ids(through(1, 64))


def test_expire_finds_a_reset_that_generate_has_not_seen(cli, billed):
    empty_files(billed)
    shutil.rmtree(billed.archive)
    billed.archive.mkdir()
    cli("stream", "write", input=other_lines(through(1, 30)))
    cli("stream", "archive")
    for tree_is_lost in (False, True):
        if tree_is_lost:
            empty_files(billed)
        assert (kinds(cli, "stream", "expire"), len(paths(billed.archive))) == (["gtc-reset"], 3)


def test_files_with_the_same_names_and_sizes_are_told_apart(cli, engine):
    engine.set("stream", compress=False)
    engine.write(OLD)
    cli("generate", "--flush")
    sizes = {path: os.path.getsize(engine.tree / path) for path in paths(engine.tree)}
    empty_files(engine)
    cli("stream", "write", input=lines(OLD).replace(b"<id>44.1", b"<id>44.7"))
    assert sizes == {path: os.path.getsize(engine.tree / path) for path in paths(engine.tree)}
    assert kinds(cli, "generate") == ["gtc-reset"]


@pytest.mark.parametrize(
    "data",
    [
        other_lines(through(1, 25)),
        lines(through(1, 90), events=2),
        other_lines(through(1, 90)).replace(b'"time": 1537400001', b'"time": %d' % (time.time() + 300)),
    ],
    ids=["ends lower", "other count", "younger than the MEF"],
)
def test_with_no_state_and_a_drained_target_the_reports_tell(cli, billed, data):
    lose_state(billed)
    drain(billed)
    [report] = (billed.folder / "target").glob("rep_*")
    report.write_text("1,60,60,mef_1681538286_1_60.xml.gz\n")
    cli("stream", "write", input=data)
    assert_held(cli, billed)
    assert len(follow_advice(cli, billed)) == data.count(b"<id>")


def test_an_engine_that_went_back_to_a_checkpoint_must_say_where(cli, billed):
    empty_files(billed)
    cli("stream", "write", input=lines(through(1, 33)) + other_lines(through(34, 90)))
    assert_held(cli, billed)
    prepare_next(billed)
    outcome = cli("stream", "new-sequence", "next.toml")
    assert (outcome.code, "--from" in outcome.err) == (2, True)
    for name in ("archive2", "target2"):
        (billed.folder / name).rmdir()
    assert follow_advice(cli, billed, "--from", "34") == other_ids(through(34, 90))
    assert delivered(billed.folder / "target") == ids(OLD)


def test_a_new_sequence_shares_nothing_with_the_old(cli, billed):
    cli("stream", "write", input=other_lines([1]))
    shutil.copy("mefpub.toml", "next.toml")
    assert "engine name" in cli("stream", "new-sequence", "next.toml").err
    write_config(billed.folder / "next.toml", {"engine": "second"} | billed.settings)
    outcome = cli("stream", "new-sequence", "next.toml")
    assert outcome.code == 2
    assert "stream.path, stream.archive, spool.path, targets.billing.url" in outcome.err


@pytest.mark.parametrize("step", [0, 3, 8])
def test_an_interrupted_new_sequence_is_run_again(cli, billed, monkeypatch, step):
    empty_files(billed)
    cli("stream", "write", input=other_lines(through(1, 90)))
    prepare_next(billed)
    rename, moves = os.rename, iter(range(99))

    def renaming(source, destination):
        if "originals-" in str(destination) and next(moves) == step:
            raise OSError(5, "Input/output error")
        rename(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", renaming)
        assert cli("stream", "new-sequence", "next.toml").code == 1
    assert (kinds(cli, "generate", "--flush"), billed.mefs()) == (["gtc-reset"], [])
    for name in ("archive2", "target2"):
        (billed.folder / name).rmdir()
    assert follow_advice(cli, billed) == other_ids(through(1, 90))


@pytest.mark.parametrize("mishap", [empty_files, lambda engine: None], ids=["emptied", "kept"])
def test_an_operator_can_declare_that_the_sequence_is_the_same(cli, billed, mishap):
    mishap(billed)
    cli("stream", "write", input=other_lines([1]) + lines(through(2, 70)))
    assert_held(cli, billed)
    _, advised = commands(findings(cli, "generate")[0]["message"])
    assert run_advised(cli, advised).code == 0
    assert [kinds(cli, *command) for command in LOOKING] == [[], [], []]
    assert billed.billed() == ids(through(61, 70))


def test_that_declaration_lasts_for_files_that_only_the_archive_has(cli, billed):
    elsewhere = Engine(billed.folder / "peer")
    write_stream(elsewhere.config, io.BytesIO(other_lines(OLD)))
    archive_stream(elsewhere.config)
    empty_files(billed)
    shutil.rmtree(billed.archive)
    elsewhere.archive.rename(billed.archive)
    assert kinds(cli, "stream", "expire") == ["gtc-reset"]
    assert cli("stream", "same-sequence").code == 0
    assert not (billed.tree / "cur_events").exists()
    assert [kinds(cli, *command) for command in LOOKING] == [[], [], []]


def written_again(engine):
    assert engine.write(OLD).findings == ()


def expired_and_written_again(engine):
    assert len(expire_stream(engine.config).removed) == 6
    written_again(engine)


def emptied_and_written_in_other_files(engine):
    empty_wholly(engine)
    engine.set("stream", gtcs_per_file=7)
    written_again(engine)


def restored(engine):
    age(engine.tree, -50)


def restored_with_no_state(engine):
    lose_state(engine)
    written_again(engine)


def restored_with_no_state_and_drained(engine):
    restored_with_no_state(engine)
    drain(engine)


def released_and_drained(engine):
    as_released(engine)
    drain(engine)


@pytest.mark.parametrize(
    "change",
    [
        written_again,
        expired_and_written_again,
        emptied_and_written_in_other_files,
        restored,
        restored_with_no_state,
        restored_with_no_state_and_drained,
        as_released,
        released_and_drained,
    ],
)
def test_the_same_events_are_no_reset(cli, billed, change):
    change(billed)
    assert kinds(cli, "generate") == []
    billed.write(through(61, 70))
    assert [kinds(cli, *command) for command in LOOKING] == [[], [], []]
    assert (billed.billed(), paths(billed.archive)) == (ids(through(61, 70)), [])


def test_a_standby_that_lags_behind_what_was_billed_is_no_reset(billed):
    drain(billed)
    standby = Engine(billed.folder / "standby", gtcs_per_file=7)
    standby.set("targets", billing={"url": "../target"})
    standby.write(through(1, 40))
    assert generate_mefs(standby.config, billed=[GtcRange(1, 60)]).findings == ()
    for gtcs in (through(41, 50), through(51, 70)):
        standby.write(gtcs)
        assert generate_mefs(standby.config, flush=True).findings == ()
    assert standby.billed() == ids(through(61, 70))


def test_a_released_state_gains_fingerprints_from_the_tree(cli, billed):
    released_and_drained(billed)
    cli("generate")
    assert json.loads((billed.spool / ".mefpub/generate.json").read_text())["version"] == 2
    empty_files(billed)
    cli("stream", "write", input=other_lines(through(1, 90)))
    assert_held(cli, billed)


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 2), min_size=200, max_size=400), st.integers(1, 9), st.integers(1, 150), st.data()
)
def test_fingerprints_agree_wherever_runs_end_and_show_any_changed_event(counts, written, read, data):
    run = [Transaction(gtc, 0, (f"<e>{gtc}</e>",) * count) for gtc, count in enumerate(counts)]

    def cut(width):
        return [run[at : at + width] for at in range(0, len(run), width)]

    known = thinned(map(fingerprint, cut(written)))
    assert not compare(known, cut(read)).other
    gtc = data.draw(st.integers(0, len(run) - 1))
    run[gtc] = Transaction(gtc, 0, ("<e>other</e>",))
    assert compare(known, cut(read)).other.covers(GtcRange(gtc, gtc))


def test_the_fingerprints_of_a_long_sequence_stay_few():
    known = ()
    for start in range(0, 50_000, 1000):
        known = thinned([*known, *(fingerprint([Transaction(start + n, 0, ("e",))]) for n in range(1000))])
    assert (len(known) < 500, known[0].min_gtc, known[-1].max_gtc) == (True, 0, 49_999)
