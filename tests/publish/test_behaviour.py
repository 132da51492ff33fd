"""The publishing and reporting rules, on every backend, through the command line."""

import time
from datetime import UTC, datetime

import pytest

from samples import EXAMPLE_REPORT, EXAMPLE_TIME, line, mef_bytes, mef_name, write_config, write_mef


@pytest.fixture
def configure(tmp_path, spool, store):
    def write(top=None, spool_settings=None, **settings):
        tables = {
            "spool": {"path": spool, **(spool_settings or {})},
            "targets": {"billing": store.settings(**settings)},
        }
        write_config(tmp_path / "mefpub.toml", {**(top or {}), **tables})

    write()
    return write


def reported(store):
    """The lines of all reports: a test may run across midnight."""
    return b"".join(store.get(name) for name in (*store.names("cmr_"), *store.names("rep_")))


def kinds(outcome):
    return sorted((finding["kind"], finding["file"]) for finding in outcome.json["findings"])


@pytest.mark.parametrize("drained", [False, True])
def test_publishes_mefs_with_a_meta_file_and_a_report(cli, configure, spool, store, drained):
    configure(drained=drained)
    made = int(time.time()) - 3600
    files = [write_mef(spool, 1000, 1999, 5, mtime=made + 9), write_mef(spool, 1, 999, 2, mtime=made)]
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files]

    outcome = cli("publish", "--json")

    assert (outcome.code, outcome.err) == (0, "")
    assert (outcome.json["published"], outcome.json["events"]) == (2, 7)
    meta = f"lst_1_1999_{made}.txt"
    day = datetime.fromtimestamp(store.mtime(meta), UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    report = f"rep_{int(day.timestamp())}_{day:%d%b%Y}"
    own = [".mefpub-lease", *[".mefpub-journal"] * drained]
    assert store.all_names() == sorted([*own, meta, report, *(file.name for file in files)])
    assert store.get(meta) == store.get(report) == line(1, 999, 2) + line(1000, 1999, 5)
    assert [store.get(file.name) for file in files] == [data for data, _ in before]
    assert [(file.read_bytes(), file.stat().st_mtime_ns) for file in files] == before
    assert all(store.mtime(file.name) > made + 3000 for file in files)


def test_the_worked_example_from_the_spool(cli, configure, spool, store):
    configure({"timezone": "America/Los_Angeles"}, meta_retention="36500d")
    for row in EXAMPLE_REPORT.decode().splitlines():
        low, high, events, _ = row.split(",")
        write_mef(spool, low, high, int(events), mtime=EXAMPLE_TIME)

    assert cli("publish").code == 0

    assert store.get("lst_1_6183_1681538341.txt") == reported(store) == EXAMPLE_REPORT


@pytest.mark.parametrize("drained", [False, True])
def test_running_again_sends_nothing_twice(cli, configure, spool, store, drained):
    configure(drained=drained)
    first = write_mef(spool, 1, 10)
    cli("publish")
    store.remove(first.name)
    before = {name: store.mtime(name) for name in store.names()}

    again = cli("publish")

    assert (again.code, again.out) == (0, "billing: nothing new\n")
    assert {name: store.mtime(name) for name in store.names()} == before


def test_each_batch_has_a_meta_file_and_lines_sort_as_numbers(cli, configure, spool, store):
    configure(batch_size=2)
    for low, high in [(100, 2**64), (20, 99), (10, 19)]:
        write_mef(spool, low, high)
    cli("publish")
    write_mef(spool, 9, 9)

    assert cli("publish").code == 0

    assert [name.rpartition("_")[0] for name in store.names("lst_")] == [
        f"lst_100_{2**64}",
        "lst_10_99",
        "lst_9_9",
    ]
    assert reported(store) == line(9, 9) + line(10, 19) + line(20, 99) + line(100, 2**64)


def test_a_damaged_mef_is_held_back_and_the_others_go(cli, configure, spool, store):
    good = write_mef(spool, 11, 20)
    bad = spool / mef_name(1, 10)
    bad.write_bytes(mef_bytes(50)[:-9])

    for _ in range(2):
        outcome = cli("publish", "--json")
        assert (outcome.code, kinds(outcome)) == (3, [("damaged", bad.name)])
    assert store.names("mef_") == [good.name]
    assert [store.get(name) for name in store.names("lst_")] == [line(11, 20)]
    assert [name for name in store.all_names() if name.startswith(".")] == [".mefpub-lease"]

    write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    assert reported(store) == line(1, 10) + line(11, 20)


def test_same_content_is_success_and_other_content_is_a_conflict(cli, configure, spool, store):
    same, other = write_mef(spool, 1, 10), write_mef(spool, 11, 20)
    theirs = other.read_bytes()[:-1] + b"!"
    store.put(same.name, same.read_bytes())
    store.put(other.name, theirs)

    outcome = cli("publish", "--json")

    assert (outcome.code, kinds(outcome)) == (3, [("conflict", other.name)])
    assert store.get(other.name) == theirs
    assert [store.get(name) for name in store.names("lst_")] == [reported(store)] == [line(1, 10)]

    store.remove(other.name)
    assert cli("publish").code == 0
    assert store.get(other.name) == other.read_bytes()


def test_a_range_that_was_published_under_other_names_is_held(cli, configure, spool, store):
    write_mef(spool, 1, 10)
    write_mef(spool, 11, 20)
    cli("publish")
    double, partial = write_mef(spool, 5, 15, time=2), write_mef(spool, 15, 30, time=2)

    outcome = cli("publish", "--json")

    assert (outcome.code, kinds(outcome)) == (3, [("held", double.name)])
    assert store.names("mef_2_") == [partial.name]
    configure(duplicates="send")
    assert cli("publish").code == 0
    assert store.get(double.name) == double.read_bytes()


@pytest.mark.parametrize("drained", [False, True])
def test_a_lost_ledger_is_rebuilt_from_the_target(cli, configure, spool, store, tmp_path, drained):
    configure(drained=drained)
    taken, _ = write_mef(spool, 1, 10), write_mef(spool, 11, 20)
    cli("publish")
    store.remove(taken.name)
    configure({"state": "other-state"}, drained=drained)
    write_mef(spool, 21, 30)

    outcome = cli("publish", "--json")

    assert (outcome.code, outcome.json["published"]) == (0, 1)
    assert store.names("mef_") == [mef_name(11, 20), mef_name(21, 30)]
    assert reported(store) == line(1, 10) + line(11, 20) + line(21, 30)


def test_report_lists_only_what_was_really_published(cli, configure, store):
    store.put(f"lst_1_20_{int(time.time())}.txt", line(1, 10) + line(11, 20))
    store.put(mef_name(11, 20), mef_bytes(3))
    store.put("notes.txt", b"not ours")

    assert cli("report").code == 0

    assert reported(store) == line(11, 20)
    assert store.get("notes.txt") == b"not ours"


def test_a_past_day_is_closed_and_its_two_files_merged(cli, configure, store):
    store.put("rep_1681430400_14Apr2023", line(11, 20) + line(21, 30))
    store.put("cmr_1681430400_14Apr2023", line(1, 10) + line(11, 20))
    store.put("rep_1681516800_15Apr2023", line(31, 40))

    assert cli("report").code == 0

    assert {name: store.get(name) for name in store.names()} == {
        "cmr_1681430400_14Apr2023": line(1, 10) + line(11, 20) + line(21, 30),
        "cmr_1681516800_15Apr2023": line(31, 40),
    }


def test_purge_goes_by_the_time_in_the_name_and_spares_what_is_not_accounted_for(cli, configure, store):
    now = int(time.time())
    old, fresh = now - 15 * 86400, now - 13 * 86400
    for low, high, made in [(1, 10, old), (11, 20, old), (21, 30, fresh)]:
        store.put(f"lst_{low}_{high}_{made}.txt", line(low, high))
    store.put(mef_name(1, 10), b"x")
    store.put(mef_name(21, 30), b"x")
    cli("report")
    assert len(store.names("lst_")) == 3

    assert cli("purge").code == 0

    assert store.names("lst_") == [f"lst_11_20_{old}.txt", f"lst_21_30_{fresh}.txt"]
    assert reported(store) == line(1, 10) + line(21, 30)


def test_a_dry_run_names_the_work_and_changes_nothing(cli, configure, spool, store):
    mef = write_mef(spool, 1, 10, mtime=1700000000)

    outcome = cli("publish", "--dry-run")

    assert outcome.code == 0
    assert outcome.out == f"billing: would write lst_1_10_1700000000.txt\nbilling: would publish {mef.name}\n"
    assert store.all_names() == []
    assert list(spool.iterdir()) == [mef]
