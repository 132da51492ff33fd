"""One invalid event is kept and named, and takes no other with it."""

import gzip
import json
from pathlib import Path

import pytest

from mefpub import GtcRange, count_events
from mefpub.generate.api import build_mefs
from mefpub.generate.validity import EventCheck
from mefpub.tree.files import Tree
from stream_rig import commands, findings, ids, ids_in, kinds, lines, run_advised, through

GOOD = "<MtxEventRecordData><id>500.0</id></MtxEventRecordData>"
CMDC = "<1,4,0,-6,5222,2>[7,(5:hello),{10,20}]"
REST = [*through(1, 499), *through(501, 1000)]


def line(gtc, *events):
    return json.dumps({"gtc": gtc, "time": 1, "events": events}).encode() + b"\n"


@pytest.fixture
def engine(engine):
    engine.set("stream", gtcs_per_file=1000, files_per_dir=1, retention="0s")
    return engine


def write_among_others(cli, event):
    data = lines(through(1, 499), 1) + line(500, event) + lines(through(501, 1000), 1)
    assert cli("stream", "write", input=data).code == 0


def correct(cli, message):
    read, fill = commands(message)
    assert run_advised(cli, read).code == 0
    stored = json.loads(Path("corrected.jsonl").read_text())
    Path("corrected.jsonl").write_text(json.dumps(stored | {"events": [GOOD]}))
    assert run_advised(cli, fill).code == 0


@pytest.mark.parametrize(
    "fragment", ["<!--", "<![CDATA[", "<?x", "<a", "<a>", "</a>", "<a></a", '<a b="1></a>', "<!x>"]
)
def test_the_others_arrive_and_the_corrected_one_follows_once(cli, engine, fragment):
    write_among_others(cli, GOOD.replace("<id>", f"{fragment}<id>"))
    [finding] = findings(cli, "generate", "--flush")
    assert (finding["kind"], "GTC 500" in finding["message"]) == ("invalid-event", True)
    assert engine.billed() == ids(REST, 1)
    assert [count_events(mef).events for mef in engine.mefs()] == [499, 500]
    correct(cli, finding["message"])
    assert kinds(cli, "generate") == kinds(cli, "generate", "--flush") == []
    assert engine.billed() == ids(through(1, 1000), 1)


@pytest.mark.parametrize("event", [GOOD[:-1], GOOD[:30], f"{GOOD}</events>"])
def test_an_event_that_ends_wrongly_is_kept_out(cli, engine, event):
    write_among_others(cli, event)
    assert (kinds(cli, "generate", "--flush"), engine.billed()) == (["invalid-event"], ids(REST, 1))


@pytest.mark.parametrize(
    "fragment", ["<!-- <a> -->", "<![CDATA[<&]]>", "<a b='>'/>", "a &amp; &#33; > b", "AT&T > \x01"]
)
def test_unusual_but_valid_xml_goes_in(cli, engine, fragment):
    write_among_others(cli, GOOD.replace("<id>", f"{fragment}<id>"))
    assert (kinds(cli, "generate", "--flush"), engine.mef_ranges()) == ([], [(1, 1000)])


@pytest.mark.parametrize("rule", ["auto", "cmdc"])
@pytest.mark.parametrize("event", [CMDC[:-1], CMDC.replace("5:", "44:"), CMDC.replace("}", "]")])
def test_broken_compact_mdc_is_kept_out(cli, engine, event, rule):
    engine.set("events", format=rule)
    cli("stream", "write", input=b"".join(line(gtc, event if gtc == 3 else CMDC) for gtc in range(1, 7)))
    assert kinds(cli, "generate", "--flush") == ["invalid-event"]
    assert [gzip.decompress(mef.read_bytes()) for mef in engine.mefs()] == [
        f"{CMDC}\n".encode() * count for count in (2, 3)
    ]


def test_it_stays_named_without_being_read_again_and_does_not_expire(cli, engine, monkeypatch):
    write_among_others(cli, "<!--")
    cli("generate", "--flush")
    cli("stream", "archive")
    with monkeypatch.context() as patch:
        patch.delattr(Tree, "open")
        assert kinds(cli, "generate", "--flush") == ["invalid-event"]
    assert kinds(cli, "stream", "expire") == ["unconsumed"]


def test_stream_write_takes_a_correction_and_then_either_form_as_a_repeat(cli, engine):
    write_among_others(cli, "<!--")
    assert kinds(cli, "stream", "write", input=line(500, "<!-- still")) == ["invalid-event"]
    assert "corrected 500-500" in cli("stream", "write", input=line(500, GOOD)).out
    for event in (GOOD, "<!--"):
        assert kinds(cli, "generate", "--flush") == []
        write_among_others(cli, event)
    assert engine.billed() == ids(through(1, 1000), 1)


def test_a_rebuild_leaves_it_out_until_it_is_corrected(cli, engine):
    write_among_others(cli, "<!--")
    built = build_mefs(engine.config, GtcRange(1, 1000), engine.folder / "out")
    assert ([entry.events for entry in built.mefs], built.missing) == ([499, 500], (GtcRange(500, 500),))
    correct(cli, built.findings[0].message)
    built = build_mefs(engine.config, GtcRange(500, 500), engine.folder / "out")
    assert (ids_in(engine.folder / "out" / built.mefs[0].mef.text), built.findings) == (["500.0"], ())


def test_a_wrong_format_setting_loses_nothing(cli, engine):
    engine.set("events", format="cmdc")
    engine.write(through(1, 150), 1)
    found = findings(cli, "generate", "--flush")
    assert (len(found), "set format" in found[-1]["message"], engine.mefs()) == (101, True, [])
    engine.set("events", format="xml")
    assert (kinds(cli, "generate", "--flush"), engine.billed()) == ([], ids(through(1, 150), 1))


def test_recover_sends_the_rest_of_a_mef_that_was_made_with_it(cli, engine, monkeypatch):
    target = engine.folder / "target"
    target.mkdir()
    engine.set("targets", billing={"url": "target"})
    engine.set("generate", max_events=200)
    write_among_others(cli, "<!--")
    with monkeypatch.context() as unchecked:
        unchecked.setattr(EventCheck, "passes", lambda *given: True)
        cli("generate", "--flush")
    assert cli("publish").code == 3

    def delivered():
        return sorted(each for mef in target.glob("mef_*") for each in ids_in(mef))

    repair = cli("recover", "--apply", "--json").json
    assert delivered() == sorted(ids(REST, 1))
    correct(cli, next(each["message"] for each in repair["findings"] if each["kind"] == "invalid-event"))
    cli("recover", "--apply")
    assert (delivered(), cli("audit").code) == (sorted(ids(through(1, 1000), 1)), 0)

    # The damaged MEF is still in the spool, and would bring the 199 others a second time.
    [damaged] = engine.spool.glob("mef_*_401_600.xml.gz")
    for content in (damaged.read_bytes(), gzip.compress(f"<events>{GOOD}</events>".encode())):
        damaged.write_bytes(content)
        assert cli("publish").code == 3
        [finding] = cli("status", "--json").json["findings"]
        assert finding["kind"] == "damaged" and "--resend" not in finding["message"]
    for command in commands(finding["message"]):
        assert run_advised(cli, command).code == 0
    assert (cli("publish").code, cli("status").code) == (0, 0)
    assert delivered() == sorted(ids(through(1, 1000), 1))
