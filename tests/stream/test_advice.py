"""Each finding of the stream commands goes when its own advice is followed.

`gtc-reset` and `invalid-event` have their other orders in files of their own.
"""

import errno
import re
import shutil
from pathlib import Path

import pytest

from samples import write_config
from stream_rig import (
    DAY,
    Engine,
    age,
    commands,
    findings,
    ids,
    kinds,
    lines,
    paths,
    plant,
    run_advised,
    through,
)

CHECK, GENERATE, EXPIRE = ("stream", "check"), ("generate", "--flush"), ("stream", "expire")
ALL = through(1, 60)


def only(cli, kind, *command, **more):
    [finding] = findings(cli, *command, **more)
    assert finding["kind"] == kind
    return finding


def follow(cli, engine, finding, codes=(0,)):
    """Do what the message says, with a transaction log at hand."""
    message = finding["message"]
    if "move it out of" in message:
        (engine.tree / finding["file"].removeprefix("file://")).rename(engine.folder / "moved")
    if saved := re.search(r"save the GTCs (\d+)-(\d+) from a transaction log as (\S+),", message):
        Path(saved[3]).write_bytes(lines(through(int(saved[1]), int(saved[2]))))
    for command in commands(message):
        outcome = run_advised(cli, command)
        assert outcome.code in codes, outcome


def assert_all_billed(cli, engine, gtcs=ALL):
    assert (kinds(cli, *GENERATE), engine.billed()) == ([], ids(gtcs))


@pytest.mark.parametrize("command", [CHECK, ("stream", "fill")])
@pytest.mark.parametrize("source", ["none", "empty archive", "standby"])
@pytest.mark.parametrize("gap", ["narrow", "wide", "old"])
def test_gap(cli, engine, gap, source, command):
    engine.set(
        "stream", max_fill=2 if gap == "wide" else 100, archive=None if source == "none" else "archive"
    )
    if source == "standby":
        Engine(engine.folder / "standby").write(ALL)
        engine.set("stream", fill_from=["standby/tree"])
    engine.write([*through(1, 12), *through(20, 60)])
    age(engine.tree, 2 * DAY if gap == "old" else 0)
    if (gap, source, command[1]) == ("narrow", "standby", "fill"):
        assert kinds(cli, *command) == []
    else:
        finding = only(cli, "gap", *command)
        assert ("--log" in finding["message"]) == (source != "standby")
        follow(cli, engine, finding)
    assert kinds(cli, *CHECK) == []
    assert_all_billed(cli, engine)


@pytest.mark.parametrize("asked", [(13, 19), (61, 70)], ids=["not in the log", "above the tree"])
def test_gap_that_a_fill_could_not_close(cli, engine, asked):
    engine.write([gtc for gtc in ALL if gtc not in through(*asked)])
    fill = ("stream", "fill", "--log", "-", "--from", asked[0], "--to", asked[1])
    follow(cli, engine, only(cli, "gap", *fill, input=b""))
    assert kinds(cli, *fill, input=b"") == []


def test_a_gap_in_another_tree_is_not_left_to_a_fill_of_this_one(cli, engine):
    engine.write([*through(1, 10), *through(21, 70)])
    cli("stream", "archive")
    [check] = commands(only(cli, "gap", *CHECK, "archive")["message"])
    follow(cli, engine, only(cli, "gap", *check.split()))
    cli("stream", "archive")
    assert kinds(cli, *CHECK, "archive") == []


@pytest.mark.parametrize(("index", "is_archived"), [(1, False), (1, True), (5, False)])
def test_damaged_file(cli, engine, index, is_archived):
    engine.write(ALL)
    if is_archived:
        cli("stream", "archive")
    (engine.tree / paths(engine.tree)[index]).write_bytes(b"\x1f\x8b junk")
    finding = only(cli, "damaged", *GENERATE)
    assert ("missing.jsonl" in finding["message"]) != is_archived
    follow(cli, engine, finding)
    assert_all_billed(cli, engine)


def test_damaged_open_file(cli, engine):
    engine.write(through(1, 5))
    [path] = paths(engine.tree)
    (engine.tree / path).rename(engine.tree / "cur_events/mtx_1_1_8.gz")
    shutil.rmtree((engine.tree / path).parent)
    follow(cli, engine, only(cli, "damaged", "stream", "write", input=b""))
    assert_all_billed(cli, engine, through(1, 8))


def test_unknown_layout(cli, engine):
    engine.write(through(1, 10))
    plant(engine.tree, "cur_events/evt_1_11_20.gz")
    follow(cli, engine, only(cli, "unknown-layout", *GENERATE))
    assert_all_billed(cli, engine, through(1, 10))


def test_unreadable_file(cli, engine, monkeypatch):
    engine.write(through(1, 10))
    usual = Path.open

    def guarded(path, *given, **more):
        if path.name.endswith("_1_10.gz"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return usual(path, *given, **more)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", guarded)
        assert "make it readable" in only(cli, "unreadable-file", *GENERATE)["message"]
    assert_all_billed(cli, engine, through(1, 10))


@pytest.mark.parametrize("command", [("write",), ("fill", "--log", "-")])
def test_unreadable_line(cli, engine, command):
    engine.write([gtc for gtc in ALL if gtc != 5])
    found = findings(cli, "stream", *command, input=b"#" + lines([5]))
    [finding] = [each for each in found if each["kind"] == "unreadable-line"]
    aside = Path(re.search(r"set aside in (\S+);", finding["message"])[1])
    aside.write_bytes(aside.read_bytes().removeprefix(b"#"))
    follow(cli, engine, finding)
    assert_all_billed(cli, engine)


def test_invalid_event(cli, engine):
    cli("stream", "write", input=lines(ALL).replace(b"<id>7.0", b"<!--<id>7.0"))
    read, fill = commands(only(cli, "invalid-event", *GENERATE)["message"])
    run_advised(cli, read)
    Path("corrected.jsonl").write_text(Path("corrected.jsonl").read_text().replace("<!--", ""))
    run_advised(cli, fill)
    assert_all_billed(cli, engine)


def test_gtc_reset(cli, engine):
    engine.write(ALL)
    finding = only(cli, "gtc-reset", "stream", "write", input=lines([1, 2], events=3))
    write_config(Path("next.toml"), {"engine": "second", "spool": {"path": "s2"}, "stream": {"path": "t2"}})
    follow(cli, engine, finding)
    assert_all_billed(cli, engine)
    assert [mef["events"] for mef in cli(*GENERATE, "-c", "next.toml", "--json").json["mefs"]] == [6]


def test_overlap(cli, engine):
    other = Engine(engine.folder / "other")
    other.write([4, 5])
    engine.write(ALL)
    copy = Path(shutil.copy(other.tree / paths(other.tree)[0], engine.tree / "cur_events"))
    message = only(cli, "overlap", *CHECK)["message"]
    assert copy.name in message and "move a file whose GTCs the others all have" in message
    copy.unlink()
    assert kinds(cli, *CHECK) == []


def test_misnamed(cli, engine):
    engine.write(ALL)
    plant(engine.tree, "cur_events/evt_x.gz")
    follow(cli, engine, only(cli, "misnamed", *CHECK))
    assert kinds(cli, *CHECK) == []


@pytest.mark.parametrize("wrong", ["file", "directory"])
def test_mismatch(cli, engine, wrong):
    engine.write(ALL)
    path = engine.tree / paths(engine.tree)[0]
    if wrong == "file":
        path.rename(path.with_name(path.name.replace("evt", "mtx")))
    else:
        path.parent.rename(path.parent.with_name("rdy_1_1_35"))
    finding = only(cli, "mismatch", *CHECK)
    named = engine.tree / finding["file"]
    named.rename(named.with_name(re.search(r"rename it (\S+)", finding["message"])[1]))
    assert kinds(cli, *CHECK) == []


def test_incomplete(cli, engine, s3_store):
    settings = s3_store.settings()
    engine.set("stream", archive=settings.pop("url"), archive_options=settings["options"])
    engine.write(through(1, 30))
    s3_store.put("sef_1537400001_1_30/.mefpub-incomplete", b"")
    follow(cli, engine, only(cli, "incomplete", *CHECK, "archive"))
    assert kinds(cli, *CHECK, "archive") == []


def test_conflict(cli, engine):
    engine.write(through(1, 30))
    plant(engine.archive, "sef_1537400001_1_30/sef_1537400001_1_10.gz")
    finding = only(cli, "conflict", "stream", "archive")
    Path(re.search(r"\((\S+)\);", finding["message"])[1]).rename(engine.folder / "wrong")
    follow(cli, engine, finding)
    assert len(paths(engine.archive)) == 3


def test_unconsumed(cli, engine):
    engine.set("stream", retention="0s", files_per_dir=1)
    engine.write(through(1, 10))
    cli("stream", "archive")
    follow(cli, engine, only(cli, "unconsumed", *EXPIRE))
    assert (kinds(cli, *EXPIRE), paths(engine.archive), engine.billed()) == ([], [], ids(through(1, 10)))


def test_unarchived(cli, engine):
    engine.set("stream", files_per_dir=1)
    engine.write(through(1, 10))
    cli("stream", "archive")
    age(engine.tree, 2 * DAY)
    shutil.rmtree(next(engine.archive.glob("sef_*")))
    finding = only(cli, "unarchived", *EXPIRE)
    old, new = re.search(r"from (\w+) to (\w+)", finding["message"]).groups()
    folder = (engine.tree / finding["file"]).parent
    folder.rename(folder.with_name(folder.name.replace(old, new)))
    follow(cli, engine, finding)
    assert (kinds(cli, *EXPIRE), len(paths(engine.archive))) == ([], 1)
