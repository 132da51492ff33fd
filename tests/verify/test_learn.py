import gzip
import tomllib

from samples import line, mef_name


def fill(store, content, counts=(2, 5, 3, 0), listed=None):
    for at, events in enumerate(counts):
        low, high = at * 10 + 1, at * 10 + 10
        store.put(mef_name(low, high), gzip.compress(content(events).encode()))
        store.put(f"lst_{low}_{high}_1681538341.txt", line(low, high, (listed or counts)[at]))


def usage(events):
    event = '<struct name="Usage"><field name="a"/><field name="a"/></struct><!-- <Hidden/> -->'
    return f"<root>{event * events}</root>"


def test_the_printed_setting_reproduces_the_counts(cli, local_store, tmp_path):
    fill(local_store, lambda events: usage(events).replace("<root>", "<root><struct/>"))
    before = local_store.all_names()
    outcome = cli("count", "--learn", local_store.url)
    assert outcome.code == 0
    assert tomllib.loads(outcome.out) == {"events": {"format": "xml", "element": "Usage"}}
    assert "as well" not in outcome.out
    assert local_store.all_names() == before
    (tmp_path / "mefpub.toml").write_text(outcome.out)
    assert cli("count", "--json", local_store.folder / mef_name(11, 20)).json["events"] == 5


def test_several_rules_are_all_named(cli, local_store):
    fill(local_store, usage)
    found = cli("count", "--learn", "--json", local_store.url).json
    assert (found["files"], {rule["element"] for rule in found["rules"]}) == (4, {"struct", "Usage"})
    assert "2 rules" in cli("count", "--learn", local_store.url).out


def test_the_rule_in_force_comes_first(cli, local_store):
    fill(local_store, lambda events: "<r>" + "<A><MtxEventRecordData/></A>" * events + "</r>")
    rules = cli("count", "--learn", "--json", local_store.url).json["rules"]
    assert [rule["element"] for rule in rules] == ["MtxEventRecordData", "A"]


def test_cmdc_is_learned(cli, local_store):
    fill(local_store, lambda events: "<1,1,0,1,1,1>[<1,1,0,1,1,1>[(3:<a>)]]" * events)
    assert tomllib.loads(cli("count", "--learn", local_store.url).out) == {"events": {"format": "cmdc"}}


def test_without_a_fit_the_nearest_rule_and_its_miss_are_named(cli, local_store):
    fill(local_store, usage, listed=(2, 6, 3, 0))
    outcome = cli("count", "--learn", "--json", local_store.url)
    [finding] = outcome.json["findings"]
    assert (outcome.code, outcome.json["rules"]) == (3, [])
    assert (finding["kind"], finding["file"]) == ("no-rule", mef_name(11, 20))
    assert "fits 3 of 4" in finding["message"]


def test_taken_and_damaged_files_are_left_out(cli, local_store):
    fill(local_store, usage)
    local_store.remove(mef_name(1, 10))
    local_store.put(mef_name(11, 20), local_store.get(mef_name(11, 20))[:-3])
    found = cli("count", "--learn", "--json", local_store.url).json
    assert (found["files"], len(found["rules"])) == (2, 2)
    assert [finding["kind"] for finding in found["findings"]] == ["damaged"]


def test_files_without_events_prove_nothing(cli, local_store):
    fill(local_store, usage, counts=(0, 0))
    outcome = cli("count", "--learn", "--json", local_store.url)
    assert (outcome.code, outcome.json["rules"], outcome.json["findings"][0]["kind"]) == (3, [], "no-sample")


def test_the_sample_is_bounded_and_a_missing_target_fails_alone(cli, local_store, tmp_path):
    fill(local_store, usage, counts=range(1, 30))
    outcome = cli("count", "--learn", "--json", "--sample", 5, tmp_path / "absent", local_store.url)
    absent, present = outcome.json["targets"]
    assert (outcome.code, present["files"]) == (1, 5)
    assert "does not exist" in absent["error"]
