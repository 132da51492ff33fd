"""`stream ls` and `stream check`, by names alone."""

import pytest

from mefpub import GtcRange
from mefpub.formats.stream_names import StreamName
from stream_rig import DAY, age, plant, snapshot

REAL = [
    "sef_1537400533_1_12000/sef_1537400533_1_3000.gz",
    "sef_1537400533_1_12000/sef_1537400533_3001_6000.gz",
    "sef_1537400533_1_12000/sef_1537400533_6001_9000.gz",
    "sef_1537400533_1_12000/sef_1537400533_9001_12000.gz",
    "cur_events/evt_1537400637_12001_13618.gz",
]


def kinds(outcome):
    return [(finding["kind"], finding["file"]) for finding in outcome.json["findings"]]


def test_a_real_listing_is_clean_and_nothing_is_written(cli, tmp_path):
    plant(tmp_path / "vendor", *REAL)
    before = snapshot(tmp_path)
    files = cli("stream", "ls", "vendor", "--json").json["files"]
    assert [(file["path"], file["state"]) for file in files] == [
        *((path, "archived") for path in REAL[:4]),
        (REAL[4], "rotated"),
    ]
    check = cli("stream", "check", f"file://{tmp_path}/vendor", "--json")
    assert check.code == 0
    assert {
        "files": 5,
        "min_gtc": 1,
        "max_gtc": 13618,
        "gaps": [],
        "overlaps": [],
    }.items() <= check.json.items()
    assert "5 files, GTCs 1-13618, 0 gaps, 0 overlaps" in cli("stream", "check", "vendor").out
    assert REAL[4] in cli("stream", "ls", "vendor").out
    assert snapshot(tmp_path) == before


def test_every_state_with_and_without_compression(cli, tmp_path):
    states = {
        "rdy_5_1_20/sef_5_1_10": "archived",
        "rdy_5_1_20/evt_15623452525_11_20.gz": "sealed",
        "dir_7_21_30/evt_7_21_30": "rotated",
        "cur_events/mtx_9_31_0.gz": "writing",
    }
    plant(tmp_path / "t", *states, "notes.txt", "cur_events/core")
    assert {f["path"]: f["state"] for f in cli("stream", "ls", "t", "--json").json["files"]} == states
    assert cli("stream", "check", "t").code == 0


def test_gaps_are_graded_by_the_age_of_the_file_after_them(cli, tmp_path):
    plant(tmp_path / "t", "sef_1_1_30/sef_1_1_10.gz", "sef_1_1_30/sef_1_21_30.gz")
    age(tmp_path / "t", DAY + 60)
    plant(tmp_path / "t", f"cur_events/evt_1_41_{2**64}.gz")
    check = cli("stream", "check", "t", "--json")
    assert (check.code, check.json["max_gtc"]) == (3, 2**64)
    assert [(gap["min_gtc"], gap["max_gtc"], gap["grade"]) for gap in check.json["gaps"]] == [
        (11, 20, "past-retention"),
        (31, 40, "fillable"),
    ]
    assert check.json["gaps"][0]["before"] == "sef_1_1_30/sef_1_1_10.gz"


def test_a_nested_file_is_an_overlap_and_hides_no_gap(cli, tmp_path):
    names = ["cur_events/evt_1_1_100.gz", "cur_events/evt_1_10_20.gz", "cur_events/evt_1_101_110.gz"]
    plant(tmp_path / "t", *names)
    check = cli("stream", "check", "t", "--json")
    assert (check.code, check.json["gaps"]) == (3, [])
    assert check.json["overlaps"] == [{"min_gtc": 10, "max_gtc": 20, "files": names[:2]}]


@pytest.mark.parametrize(
    ("path", "finding"),
    [
        ("sef_1_1_20/sef_1_1_10.gz", ("mismatch", "sef_1_1_20")),
        ("sef_1_1_20/sef_1_11_20.gz", ("mismatch", "sef_1_1_20")),
        ("rdy_1_1_5/evt_1_1_10.gz", ("mismatch", "rdy_1_1_5")),
        ("dir_1_1_10/evt_1_51_60.gz", ("mismatch", "dir_1_1_10")),
        ("sef_1_1_10/readme", ("mismatch", "sef_1_1_10")),
        ("sef_1_1_10/evt_1_1_10.gz", ("mismatch", "sef_1_1_10/evt_1_1_10.gz")),
        ("cur_events/evt_1_10_1.gz", ("misnamed", "cur_events/evt_1_10_1.gz")),
        ("sef_old/sef_1_1_10.gz", ("misnamed", "sef_old")),
    ],
)
def test_names_that_disagree(cli, tmp_path, path, finding):
    plant(tmp_path / "t", path)
    check = cli("stream", "check", "t", "--json")
    assert (check.code, kinds(check)) == (3, [finding])


@pytest.mark.parametrize(
    "text", ["evt_1_2.gz", "evt_1_1_2.gz.tmp", f"evt_1_1_{2**64 + 1}", "rdy_1_1_2", "evt_1_\u0661_2"]
)
def test_what_is_no_file_name(text):
    assert StreamName.parse(text) is None


def test_a_renamed_name_keeps_its_spelling():
    name = StreamName.parse("evt_0015_01_20.gz").with_prefix("sef")
    assert (str(name), name.gtcs) == ("sef_0015_01_20.gz", GtcRange(1, 20))


@pytest.mark.parametrize("command", ["ls", "check", "read", "write", "archive", "fill", "expire"])
def test_without_settings_the_message_says_what_to_set(cli, command):
    outcome = cli("stream", command)
    assert outcome.code == 2
    assert "[stream]" in outcome.err


def test_a_missing_tree_is_not_an_empty_one(cli, engine):
    for arguments in (("stream", "check"), ("stream", "check", "nowhere"), ("generate",)):
        outcome = cli(*arguments)
        assert outcome.code == 1
        assert "does not exist" in outcome.err
