"""A target whose reports give no counts, and whose meta files are about to be purged."""

import pytest

from mefpub import load_config, read_status
from mefpub.formats.lines import merge_report, read_lines
from samples import line, mef_bytes, mef_name, write_config

REPORT = "cmr_1681430400_14Apr2023"
NOON = 1681473600
NAMES = [mef_name(1, 10), mef_name(11, 20)]
COUNTED = [line(1, 10, 7), line(11, 20, 8)]


@pytest.fixture
def take_over(cli, tmp_path, spool, local_store):
    """Gives the report after a first pass. Every command must then know the counts."""

    def run(report):
        write_config(
            tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": local_store.settings()}}
        )
        local_store.put(f"lst_1_20_{NOON}.txt", b"".join(COUNTED), NOON)
        local_store.put(REPORT, report)
        for name, events in zip(NAMES, (7, 8), strict=True):
            local_store.put(name, mef_bytes(events))
        assert cli("publish", "--dry-run").code == 0
        assert local_store.get(REPORT) == report

        assert cli("publish").code == 0

        written = local_store.get(REPORT)
        assert local_store.names("lst_") == []
        audit = cli("audit", "--json")
        assert (audit.code, audit.json["files"], audit.json["events"], audit.json["uncounted_files"]) == (
            0,
            2,
            15,
            0,
        )
        assert read_status(load_config("mefpub.toml")).targets[0].events == 15
        local_store.put(NAMES[0], mef_bytes(9))
        assert cli("verify", "--deep", "--workers", 1, "--json").json["finding_counts"] == {
            "count-mismatch": 1
        }
        assert (cli("report").code, local_store.get(REPORT)) == (0, written)
        return written

    return run


def rows(layout):
    return [layout.format(name=name, low=low, high=low + 9) for name, low in zip(NAMES, (1, 11), strict=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "layout", ["{name}\n", '"{name}"\r\n', "{low},{high},,{name}\n", "{low};{high};;{name}\n"]
)
def test_a_line_that_only_names_its_mef_gets_the_count(take_over, layout, encoding):
    assert take_over("".join(rows(layout)).encode(encoding)) == b"".join(COUNTED)


@pytest.mark.parametrize(
    "layout", ["/srv/in/{name}\n", "published {name} at noon\n", "{name},{low},{high}\n", "1\t{name}\n"]
)
def test_a_line_that_says_more_stays_beside_the_count(take_over, layout):
    title = b"# Daily report\n"
    first, second = (row.encode() for row in rows(layout))

    assert take_over(title + first + second) == title + COUNTED[0] + first + COUNTED[1] + second


def test_a_line_with_several_names_stays_beside_their_counts():
    both = " ".join(NAMES).encode() + b"\n"

    merged = merge_report([both], read_lines(b"".join(COUNTED)), add_counts=True)

    assert merged == COUNTED[0] + both + COUNTED[1]


def test_the_version_from_before_a_crash_doubles_no_line():
    bare, counted = "".join(rows("{name}\n")).encode(), b"".join(COUNTED)

    assert merge_report([counted, bare], [], add_counts=True) == counted


def test_a_count_that_the_report_has_is_left_alone(cli, local_store):
    local_store.put(f"lst_1_10_{NOON}.txt", line(1, 10, 7), NOON)
    local_store.put(REPORT, line(1, 10, 5))

    cli("report", local_store.url)

    assert local_store.get(REPORT) == line(1, 10, 5)


def test_meta_files_stay_while_their_counts_cannot_be_written(cli, local_store):
    local_store.put(f"lst_1_10_{NOON}.txt", line(1, 10, 7), NOON)
    local_store.put(REPORT, f"{NAMES[0]}\n".encode() + b"garbage\n" * 20_000)

    assert cli("purge", local_store.url).code == 3
    assert local_store.names("lst_") != []
