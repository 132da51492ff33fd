"""An audit reads a report again only when it has changed, and finds what it would without its summaries."""

import os
import random
import time

import pytest

from audit.histories import LONG_AGO, History, day, line, reference, report
from mefpub import audit_files, audit_target, open_target
from mefpub.storage.target import Target
from samples import write_config
from servers.s3_front import refuse

DAY = 86400


@pytest.fixture
def reads(monkeypatch):
    """The reports that are fetched."""
    names, read = [], Target.read

    def noting(self, some, *arguments, **options):
        names.extend(name for name in some if name.startswith(("cmr_", "rep_")))
        return read(self, some, *arguments, **options)

    monkeypatch.setattr(Target, "read", noting)
    return names


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def two_lines(number):
    return (
        line(1000 + 20 * number, 1009 + 20 * number) + line(1010 + 20 * number, 1019 + 20 * number)
    ).encode()


def fill(store, days=4):
    for number in range(days):
        store.put(report(number), two_lines(number), LONG_AGO if store.can_set_mtime else None)


def edit_in_secret(store, number):
    """Its last GTC goes missing. The size and the mtime stay."""
    last, path = 1019 + 20 * number, store.folder / report(number)
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:
        store.put(report(number), two_lines(number).replace(b"%d" % last, b"%d" % (last - 1)), LONG_AGO)
    return [last]


def audit(store, cache, days_later=1, **days):
    with open_target(store.url, options=store.options) as target, pytest.MonkeyPatch.context() as patch:
        patch.setattr(target.clock, "time", lambda: time.time() + days_later * DAY)
        return audit_target(target, cache=cache, **days)


def missing(result):
    return [gap.min_gtc for gap in result.gaps]


@pytest.mark.parametrize("seed", range(25))
def test_audits_with_and_without_summaries_agree_with_a_reference(seed, tmp_path, cache, monkeypatch):
    # So that these small reports have several blocks.
    monkeypatch.setattr("mefpub.formats.lines.strict.BLOCK_BYTES", (200, 65536)[seed % 2])
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    history = History(tmp_path / "target", random.Random(seed))
    for _ in range(12):
        history.change()
        settings, days = history.question()
        expected = reference(history.folder, settings, **days)

        with open_target(history.folder, **settings) as target:
            result = audit_target(target, **days)
            assert audit_target(target, cache=cache, **days) == result

        assert result.events in expected.pop("events")
        assert expected == {
            "files": {each.day: each.files for each in result.days if each.files},
            "uncounted": result.uncounted_files,
            "gaps": [(gap.min_gtc, gap.max_gtc) for gap in result.gaps],
            "overlaps": {(each.min_gtc, each.max_gtc): set(each.files) for each in result.overlaps},
            "lost": {
                name: [gtc for run in runs for gtc in range(run.min_gtc, run.max_gtc + 1)]
                for name, runs in result.lost_if_deleted.items()
            },
            "bad": sorted(each.file for each in result.findings if each.kind == "unreadable-line"),
        }
        for gap in () if settings else result.gaps:
            assert f"_{gap.min_gtc - 1}." in gap.before
            assert f"_{gap.max_gtc + 1}_" in gap.after
        if not settings:
            loose = audit_files(sorted(history.folder.iterdir()), **days)
            assert (loose.days, loose.gaps, loose.overlaps) == (result.days, result.gaps, result.overlaps)


@pytest.mark.parametrize("store", ["local", "s3"], indirect=True)
def test_only_a_report_that_has_changed_is_read_again(store, cache, reads):
    fill(store)
    first = audit(store, cache)
    reads.clear()
    assert (audit(store, cache), reads) == (first, [])

    store.put(
        report(1), two_lines(1).replace(b"1039", b"1038"), LONG_AGO + 1 if store.can_set_mtime else None
    )

    assert (missing(audit(store, cache)), reads) == ([1039], [report(1)])
    store.remove(report(2))
    assert audit(store, cache).gaps[0].max_gtc == 1059


def test_a_trace_reads_only_the_report_that_has_its_gtc(cli, local_store, tmp_path, cache, reads):
    fill(local_store)
    cache.mkdir()
    write_config(tmp_path / "mefpub.toml", {"state": cache, "targets": {"t": local_store.settings()}})
    whole = cli("audit", "--json").json
    reads.clear()

    [mef] = cli("trace", 1035, "--json").json["targets"][0]["mefs"]

    assert (mef["name"], mef["events"], mef["reports"]) == ("mef_1_1030_1039.xml.gz", 3, [report(1)])
    assert cli("audit", "--json").json == whole
    assert reads == [report(1)]


def test_a_report_that_was_just_written_is_read_each_time(local_store, cache, reads):
    local_store.put(report(0), two_lines(0), time.time())

    assert [audit(local_store, cache, days_later=0).files for _ in range(2)] == [2, 2]
    assert reads == [report(0)] * 2


def test_a_local_edit_is_noticed_though_size_and_mtime_stay(local_store, cache):
    fill(local_store)
    assert not audit(local_store, cache).findings

    lost = edit_in_secret(local_store, 1)

    assert missing(audit(local_store, cache)) == lost


def test_on_a_server_the_days_asked_for_and_the_one_before_are_always_read(sftp_store, cache, reads):
    fill(sftp_store)
    assert not audit(sftp_store, cache).findings
    reads.clear()

    lost = edit_in_secret(sftp_store, 2)
    assert missing(audit(sftp_store, cache, first_day=day(3), last_day=day(3))) == lost
    assert reads == [report(2), report(3)]

    earlier = edit_in_secret(sftp_store, 0)
    assert missing(audit(sftp_store, cache)) == earlier + lost


def test_after_a_week_a_few_reports_are_read_again_in_turn(s3_store, s3_front, cache, reads):
    fill(s3_store, 10)
    assert not audit(s3_store, cache).findings
    s3_front.on("get", refuse(403, "AccessDenied"), name=report(9), times=None)
    reads.clear()

    assert not audit(s3_store, cache, days_later=9).findings
    assert len(reads) == 8
    for _ in range(2):
        assert [each.kind for each in audit(s3_store, cache, days_later=9).findings] == ["unreadable-file"]
    assert reads[8:] == [report(8), report(9), report(9)]


DAMAGE = {
    "lost": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-30]),
    "gap closed": lambda path: path.write_bytes(path.read_bytes().replace(b"1038", b"1039")),
    "unwritable": lambda path: (path.unlink(), path.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_the_summaries_changes_no_result(cli, local_store, tmp_path, cache, damage):
    fill(local_store)
    edit_in_secret(local_store, 1)
    cache.mkdir()
    write_config(tmp_path / "mefpub.toml", {"state": cache, "targets": {"t": local_store.settings()}})
    first = cli("audit", "--json")
    [summaries] = cache.iterdir()

    DAMAGE[damage](summaries)

    for outcome in (first, cli("audit", "--json"), cli("audit", "--json")):
        assert (outcome.code, outcome.json, outcome.err) == (3, first.json, first.err)


def test_without_a_state_directory_the_command_uses_the_users_cache(
    cli, local_store, cache, reads, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    fill(local_store)

    assert [cli("audit", local_store.url).code for _ in range(2)] == [0, 0]

    assert (len(reads), len(list(cache.glob("mefpub/*.audit")))) == (4, 1)
    assert local_store.all_names() == [report(number) for number in range(4)]
