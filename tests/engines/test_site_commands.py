import json
import re
import shlex
import tomllib

import pytest

from mefpub.ledger.state import StateFolder
from samples import write_config, write_mef


def by_engine(outcome):
    return {each["engine"]: each for each in outcome.json["engines"]}


def test_publish_gives_each_engine_its_own_places(site, cli, read_metrics):
    east, west = [site.drop("east")], [site.drop("west"), site.drop("west")]

    outcome = cli("publish", "--json", "--metrics-file", "metrics")

    assert outcome.code == 0
    assert [each["published"] for each in by_engine(outcome)["east"]["targets"]] == [1, 1]
    assert by_engine(outcome)["west"]["published"] == 2
    assert (site.mefs("east"), site.mefs("east", "copy"), site.reported("west")) == (east, east, west)
    metrics = read_metrics(site.folder / "metrics")
    assert (metrics["delivered_files:east:billing"], metrics["delivered_files:west:billing"]) == (1, 2)
    assert cli("publish").out == (
        "# engine east\nbilling: nothing new\ncopy: nothing new\n\n# engine west\nbilling: nothing new\n"
    )


@pytest.mark.parametrize(
    "command",
    ["publish", "report", "purge", "audit", "verify --deep", "recover", "trace 5", "check", "count --learn"],
)
def test_a_command_is_for_every_engine_or_for_the_chosen_one(site, cli, command):
    site.drop("east"), site.drop("west")
    cli("publish")

    every, one = cli(*command.split(), "--json"), cli(*command.split(), "--json", "--engine", "west")

    assert (every.code, list(by_engine(every))) == (0, ["east", "west"]), every.err
    assert (one.code, one.json["engine"]) == (0, "west")
    assert "did you mean 'west'" in cli(*command.split(), "--engine", "wets").err


def test_a_target_chooses_the_engines_that_have_it(site, cli):
    site.drop("east"), site.drop("west")
    (site.folder / "extra/east").mkdir(parents=True)
    (site.folder / "extra/west").mkdir()

    assert list(by_engine(cli("publish", "--to", "copy", "--json"))) == ["east"]
    assert list(by_engine(cli("publish", "--to", "billing/west", "--json"))) == ["west"]
    assert cli("publish", "--to", "extra/{engine}").code == 0
    assert site.mefs("east", "extra") == site.mefs("west", "extra") != []
    assert cli("audit", "extra/west", "--json").json["files"] == 1
    assert "only for east" in cli("audit", "copy", "--engine", "west").err
    assert "only for west" in cli("publish", "--to", "billing/west", "--engine", "east").err
    assert site.mefs("east") == []


@pytest.mark.parametrize(
    "command",
    [
        "publish --to ./copy",
        "publish --spool spool/east",
        "report --spool spool/east",
        "report --adopt billing",
        "recover billing --resend mef_1681538286_1_10.xml.gz",
        "recover billing --release",
        "stream write",
        "stream ls tree",
        "stream read",
        "stream fill --from 1 --to 2",
        "stream same-sequence",
    ],
)
def test_what_concerns_one_engine_asks_which(site, cli, command):
    site.drop("east"), site.drop("west")

    outcome = cli(*command.split(), input="")

    assert (outcome.code, outcome.err.count("--engine")) == (2, 1)
    assert not (site.folder / "state").exists()


def test_one_export_has_every_engine(site, cli):
    site.drop("east"), site.drop("west")
    cli("publish")

    assert cli("audit", "--csv", "audit.csv", "--html", "audit.html").code == 0

    for export in ("audit.csv", "audit.html"):
        assert {"east", "west"} <= set(re.findall(r"\w+", (site.folder / export).read_text()))


def test_a_missing_spool_and_a_locked_state_stop_no_other_engine(site, cli):
    site.add("north")
    name = site.drop("north")
    site.spool("east").rmdir()

    with StateFolder(site.folder / "state/west").as_publisher():
        outcome = cli("publish", "--json", "--log-format", "json")

    assert site.reported("north") == [name]
    assert outcome.code in (2, 4)
    assert [engine for engine, each in by_engine(outcome).items() if each["error"]] == ["east", "west"]
    assert [json.loads(line)["engine"] for line in outcome.err.splitlines()] == ["east", "west"]


def test_advice_works_as_printed(site, cli):
    for engine in ("east", "west"):
        site.drop(engine)
    cli("publish")
    for engine in ("east", "west"):
        write_mef(site.spool(engine), 1, 10, time=1681538999)
    held = by_engine(cli("publish", "--json"))["west"]["findings"][0]["message"]

    advice = shlex.split(re.search("`mefpub (recover [^`]*--delivered[^`]*)`", held)[1])

    assert advice[:3] == ["recover", "--engine", "west"]
    assert cli(*advice).code == 0
    assert (cli("publish", "--engine", "west").code, cli("publish", "--engine", "east").code) == (0, 3)


def test_an_accepted_overlap_is_one_engines(site, cli):
    for engine in ("east", "west"):
        site.drop(engine)
        write_mef(site.spool(engine), 6, 20)
    cli("publish")
    entry = re.search(r"add (\{.*?\})", cli("audit", "--engine", "west").out)[1]

    site.settings["targets"]["billing"].update(tomllib.loads(f"accepted = [{entry}]"))
    site.write()

    assert (cli("audit", "--engine", "west").code, cli("audit", "billing", "--engine", "east").code) == (0, 3)


def test_stream_commands_pass_over_an_engine_without_a_tree(site, cli):
    site.settings["engines"]["west"]["stream"] = {"path": "tree", "archive": "archive/{engine}"}
    (site.folder / "archive/west").mkdir(parents=True)
    site.write()
    line = json.dumps({"gtc": 1, "time": 1681538286, "events": ["<MtxEventRecordData/>"]})
    assert cli("stream", "write", "--engine", "west", input=line + "\n").code == 0

    for command in (
        "generate --flush",
        *(f"stream {each}" for each in ["ls", "check", "archive", "fill", "expire"]),
    ):
        outcome = cli(*command.split(), "--json")
        assert (outcome.code, list(by_engine(outcome))) == (0, ["west"]), command

    assert len(list(site.spool("west").glob("mef_*"))) == 1
    assert cli("generate", "--engine", "east").code == 2


def test_a_file_without_engines_knows_only_its_own(site, cli):
    settings = {"engine": "east", "spool": {"path": "spool/east"}, "targets": {"t": {"url": "copy/east"}}}
    write_config(site.folder / "mefpub.toml", settings)

    assert "engine" not in cli("publish", "--engine", "east", "--json").json
    assert "it is for the engine 'east'" in cli("publish", "--engine", "west").err


@pytest.mark.parametrize("state", ["state/{}", "old-{}", None])
def test_a_site_moves_to_one_file_with_nothing_resent(site, cli, state):
    site.settings["targets"]["billing"]["drained"] = True
    del site.settings["targets"]["copy"]
    for engine, own in site.settings["engines"].items():
        site.drop(engine)
        old = {**own, "targets": {"to": {"url": f"billing/{engine}", "drained": True}}}
        file = write_config(
            site.folder / "old.toml", {**old, "state": state.format(engine)} if state else old
        )
        assert cli("publish", "-c", file).code == 0
        (site.folder / "billing" / engine / site.mefs(engine)[0]).unlink()
        if state == "old-{}":
            own["state"] = state.format(engine)
    if state is None:
        site.write()
        refusal = cli("publish")
        assert (refusal.code, refusal.err.count('/.mefpub" under [engines.')) == (2, 2)
        del site.settings["state"]
    site.write()
    new = site.drop("west")

    outcome = cli("publish")

    assert (outcome.code, site.mefs("east"), site.mefs("west")) == (0, [], [new])
    assert len(site.reported("west")) == 2
    assert len(list(site.folder.rglob("*.ledger.sqlite"))) == 2


def test_the_last_line_names_the_engines_that_are_not_well(site, cli):
    assert "see above" not in cli("check", "billing").out
    (site.folder / "billing/east").rmdir()
    assert cli("check", "billing").out.endswith("\n# see above: east (exit 1)\n")


def test_a_site_without_a_target_is_not_called_delivered(site, cli):
    site.drop("east")
    del site.settings["targets"]
    outcome = cli("status", "-c", site.write())
    assert outcome.code == 2 and "no target" in outcome.out
