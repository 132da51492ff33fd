import json

import pytest

from mefpub.formats.ranges import MAX_GTC, GtcRange
from mefpub.formats.stream_names import expiry_marker
from samples import (
    EXAMPLE_META,
    EXAMPLE_META_NAME,
    EXAMPLE_REPORT,
    EXAMPLE_REPORT_NAME,
    mef_name,
    write_config,
)


def test_each_mef_that_holds_the_gtc_is_named_on_each_backend(cli, store, tmp_path):
    store.put(EXAMPLE_META_NAME, EXAMPLE_META)
    store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    store.put(mef_name(999, 5033), b"x")
    store.put(mef_name(1034, 2033), b"x")
    write_config(tmp_path / "mefpub.toml", {"targets": {"t": store.settings()}})

    outcome = cli("trace", 1033, "--json")

    listed = {"events": 1000, "meta_files": [EXAMPLE_META_NAME], "reports": [EXAMPLE_REPORT_NAME]}
    assert outcome.code == 0
    assert outcome.json["targets"][0]["mefs"] == [
        {"name": mef_name(1, 1033), "present": False, "path": None, "trimmed": None, **listed},
        {
            "name": mef_name(999, 5033),
            "present": True,
            "path": mef_name(999, 5033),
            "trimmed": None,
            **listed,
        },
    ]
    assert (outcome.json["event_files"], outcome.json["spool"]) == (None, None)


def test_a_transaction_is_followed_from_its_event_file_to_the_report(cli, local_store, spool, tmp_path):
    (tmp_path / "archive").mkdir()
    stream = {"path": "tree", "archive": "archive", "gtcs_per_file": 5, "files_per_dir": 2}
    settings = {"stream": stream, "spool": {"path": spool}, "targets": {"t": local_store.settings()}}
    write_config(tmp_path / "mefpub.toml", settings)
    event = "<MtxEventRecordData/>"
    log = "".join(json.dumps({"gtc": gtc, "time": 7, "events": [event]}) + "\n" for gtc in range(1, 11))
    assert cli("stream", "write", input=log).code == 0
    for command in (["stream", "archive"], ["generate", "--flush"], ["publish"]):
        assert cli(*command).code == 0

    found = cli("trace", 6, "--json").json

    [name] = local_store.names("mef_")
    assert [(each["tree"], each["file"]) for each in found["event_files"]] == [
        (str(tmp_path / tree), "sef_7_1_10/sef_7_6_10.gz") for tree in ("tree", "archive")
    ]
    assert found["spool"] == [str(spool / name)]
    lists = {
        "meta_files": local_store.names("lst_"),
        "reports": local_store.names("rep_") + local_store.names("cmr_"),
    }
    assert found["targets"][0]["mefs"] == [
        {"name": name, "present": True, "path": name, "events": 10, "trimmed": None, **lists}
    ]
    out = cli("trace", 6).out
    assert all(
        text in out
        for text in ("sef_7_6_10.gz", "present, 10 events", *lists["meta_files"], *lists["reports"])
    )

    nowhere = cli("trace", 11)
    assert (nowhere.code, nowhere.out.count("none found")) == (0, 3)


def test_places_that_fail_hide_no_other(cli, local_store, tmp_path):
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive" / expiry_marker(GtcRange(1, 10))).touch()
    local_store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    settings = {
        "stream": {"path": "no-tree", "archive": "archive"},
        "spool": {"path": "no-spool"},
        "targets": {"dead": {"url": "no-target"}, "live": local_store.settings()},
    }
    write_config(tmp_path / "mefpub.toml", settings)

    outcome = cli("trace", 5)

    assert outcome.code == 1
    assert all(name in outcome.err for name in ("no-tree", "no-spool", "no-target"))
    assert all(
        text in outcome.out for text in ("expired", "could not look", "gone since", EXAMPLE_REPORT_NAME)
    )


def test_an_unreadable_line_is_a_finding_if_it_may_be_the_one(cli, local_store):
    local_store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT + b"6184,70\n")
    assert cli("trace", 5, local_store.url).code == 0
    outcome = cli("trace", 6190, local_store.url)
    assert outcome.code == 3
    assert "line 7" in outcome.out


@pytest.mark.parametrize(
    ("gtc", "text"), [("five", "not a valid"), (MAX_GTC + 1, "not a GTC"), (5, "nowhere")]
)
def test_mistakes_are_explained(cli, gtc, text):
    outcome = cli("trace", gtc)
    assert outcome.code == 2
    assert text in outcome.err
