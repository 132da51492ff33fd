import os
import random
import re
from datetime import date, timedelta

import pytest

import mefpub
from advice.rig import content
from mefpub.storage.filesystem import TargetFileSystem
from samples import mef_name, write_config, write_mef


def steps(statement, at=1):
    return [(each.reason, each.files, each.events) for each in statement.targets[at].adjustments]


def test_a_month_that_agrees(site):
    site.report("2020-10-31", 1, 10)
    for name, events in (
        (site.report("2020-11-01", 11, 20), 10),
        (site.report("2020-11-30", 21, 30, 7), None),
    ):
        site.answer(name, events)
    site.report("2020-12-01", 31, 40)

    statement = site.statement()

    billing, lake = statement.targets
    assert (statement.verdict, statement.findings, statement.is_period_over) == ("agreed", (), True)
    assert (billing.files, billing.events, billing.loaded_files, billing.loaded_events) == (2, 17, 2, 17)
    assert [(each.day.day, each.loaded_events) for each in billing.days] == [(1, 10), (30, 7)]
    assert (lake.takes_receipts, lake.verdict, lake.events, lake.adjustments) == (False, "agreed", 17, ())


def test_each_difference_names_its_file(cli, troubled):
    outcome = cli("statement", "--month", "2020-11", "--json")

    assert (outcome.code, outcome.json["verdict"]) == (3, "differences")
    assert sorted((each["kind"], each["file"]) for each in outcome.json["findings"]) == sorted(
        troubled.items()
    )
    billing, lake = outcome.json["targets"]
    assert (billing["events"], billing["loaded_files"], billing["loaded_events"]) == (60, 4, 10 + 20 + 7 + 10)
    assert [day["differences"] for day in billing["days"]] == [0, 1, 1, 1, 1, 0, 1, 1]
    assert lake["adjustments"] == [
        {"reason": "missing", "files": 1, "events": 38},
        {"reason": "count", "files": 0, "events": 2},
    ]
    text = cli("statement", "--from", "2020-11-01", "--to", "30Nov2020").out
    assert text.startswith("2020-11-01 to 2020-11-30, UTC: 7 differences")
    assert all(f"{kind}: " in text and name in text for kind, name in troubled.items())


def test_another_day_on_the_other_target_is_no_difference(site):
    for low, (ours, theirs) in enumerate([("10-31", "11-01"), ("11-14", "11-15"), ("11-30", "12-02")]):
        site.report(f"2020-{ours}", low * 10 + 1, low * 10 + 10, low + 1, on="billing")
        site.report(f"2020-{theirs}", low * 10 + 1, low * 10 + 10, low + 1, on="lake", made=f"2020-{ours}")

    assert [site.found(month) for month in ("2020-10", "2020-11", "2020-12")] == [[], [], []]
    assert steps(site.statement()) == [("other-period", 0, 1 - 3)]


def test_a_count_is_compared_across_the_end_of_the_period(site):
    name = site.report("2020-11-30", 1, 10, on="billing")
    site.report("2020-12-01", 1, 10, 9, on="lake", made="2020-11-30")

    assert site.found() == site.found("2020-12") == [("targets-differ", "lake", name)]


def test_a_mef_that_is_listed_twice_counts_once(site):
    for day in ("2020-10-31", "2020-11-01"):
        site.answer(site.report(day, 1, 10, made="2020-10-31"))
    for day in ("2020-11-01", "2020-11-02", "2020-11-02"):
        site.answer(site.report(day, 11, 20, made="2020-11-01"))

    statement = site.statement()

    assert (statement.verdict, statement.targets[0].files, statement.targets[0].loaded_events) == (
        "agreed",
        1,
        10,
    )


def test_start_gtc_and_accepted_excuse_a_target(site):
    names = [site.report("2020-11-01", low, low + 9, on="billing") for low in (1, 11, 21, 31)]
    site.report("2020-11-01", 11, 20, on="lake")
    site.report("2020-11-01", 31, 40, on="lake")
    assert site.found() == [("one-target-only", "lake", names[0]), ("one-target-only", "lake", names[2])]

    site.configure(lake={"start_gtc": 11, "accepted": [{"min_gtc": 21, "max_gtc": 29}]})
    assert site.found() == [("one-target-only", "lake", names[2])]
    site.configure(lake={"accepted": [{"min_gtc": 21, "max_gtc": 30}]})
    assert (site.found(), steps(site.statement())) == ([], [("not-expected", -2, -20)])


@pytest.mark.parametrize(("events", "differences"), [(10, 0), (9, 2)])
def test_a_mef_that_was_made_again_under_another_name(site, events, differences):
    site.report("2020-11-29", 1, 10)
    site.report("2020-11-30", 11, 20, on="billing")
    site.report("2020-12-01", 11, 20, events, on="lake")

    assert len(site.found() + site.found("2020-12")) == differences


@pytest.mark.parametrize("days", [("10-31", "11-01"), ("11-01", "11-30"), ("11-30", "12-01")])
def test_targets_that_agree_can_both_have_a_gap(site, days):
    site.report(f"2020-{days[0]}", 1, 10)
    site.report(f"2020-{days[1]}", 21, 30)
    assert site.found() == [("gap", "billing", None), ("gap", "lake", None)]
    assert "11-20" in site.statement().findings[0].message

    site.report("2021-03-01", 11, 20)
    assert site.found() == site.found("2021-03") == []


def test_a_gap_after_start_gtc(site):
    site.report("2020-11-01", 11, 20)
    site.configure(lake={"start_gtc": 0})

    [finding] = site.statement().findings

    assert (finding.kind, finding.target, "0-10" in finding.message) == ("gap", "lake", True)


def test_an_overlap_belongs_to_the_period_of_its_later_mef(site):
    site.report("2020-10-31", 1, 10)
    site.report("2020-11-01", 8, 15)
    site.configure(lake={"accepted": [{"min_gtc": 8, "max_gtc": 10}]})

    assert (site.found("2020-10"), site.found()) == ([], [("overlap", "billing", None)])


def test_a_receipt_is_due_after_receipt_within(site):
    now = site.clock.time()
    site.configure(billing={"receipt_within": "2h"})
    names = []
    for low, age in ((1, 3 * 3600), (11, 3600)):
        names.append(site.report("2020-12-02", low, low + 9))
        meta = site.folder / f"billing/lst_{low}_{low + 9}_1.txt"
        meta.write_text(f"{low},{low + 9},10,{names[-1]}\n")
        for path in (meta, site.report_path("billing", "2020-12-02")):
            os.utime(path, (now - age, now - age))
    assert site.found("this") == [("no-receipt", "billing", names[0])]

    site.answer(names[0])
    statement = site.statement(None)
    assert (statement.verdict, statement.is_period_over) == ("awaiting", False)
    assert (statement.targets[0].awaiting_files, statement.targets[0].awaiting_events) == (1, 10)

    site.clock.advance(3601)
    assert site.found("this") == [("no-receipt", "billing", names[1])]


def test_days_before_receipts_since_need_none(site):
    site.configure(billing={"receipt_within": "2h", "receipts_since": "2020-11-02"})
    site.report("2020-11-01", 1, 10)
    late = site.report("2020-11-02", 11, 20)

    assert site.found() == [("no-receipt", "billing", late)]
    assert site.statement().targets[0].exempt_files == 1


def test_an_unknown_file_shows_in_the_period_of_its_name_and_of_its_receipt(site):
    for day, low in (("2020-09-15", 1), ("2020-10-15", 11), ("2020-11-15", 21)):
        site.answer(site.report(day, low, low + 9), taken="2020-11-20")
    unknown = mef_name(901, 910, 1600171200)
    site.answer(unknown, taken="2020-11-20")

    assert site.found("2020-09") == site.found("2020-11") == [("unknown-file", "billing", unknown)]
    assert site.found("2020-10") == []
    site.answer(unknown, None, "accepted", taken="2020-11-21")
    assert site.found("2020-09") == site.found("2020-11") == []


def test_a_target_that_cannot_be_read_is_never_agreed(cli, site):
    site.report("2020-11-01", 1, 10)
    (site.folder / "billing").rename(site.folder / "unmounted")

    outcome = cli("statement", "--month", "2020-11", "--json")

    assert (outcome.code, outcome.json["verdict"]) == (1, "incomplete")
    assert [(each["kind"], each["target"]) for each in outcome.json["findings"]] == [
        ("unavailable", "billing")
    ]
    assert [(each["verdict"], each["files"]) for each in outcome.json["targets"]] == [
        ("incomplete", 0),
        ("agreed", 1),
    ]


def test_an_empty_mount_point_is_not_a_month_without_deliveries(cli, tmp_path, spool, local_store):
    write_config(
        tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"lake": local_store.settings()}}
    )
    assert [cli(command).code for command in ("statement", "publish", "statement")] == [0, 0, 0]
    write_mef(spool, 1, 10)
    cli("publish")
    local_store.folder.rename(local_store.folder.with_name("unmounted"))
    local_store.folder.mkdir()

    outcome = cli("statement", "--json")

    assert (outcome.code, outcome.json["verdict"]) == (1, "incomplete")
    assert "Is it mounted?" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize("damaged", ["report", "receipts"])
def test_nor_is_one_with_a_file_that_cannot_be_read(site, damaged):
    site.answer(site.report("2020-11-01", 1, 10))
    [receipts] = site.folder.glob("billing/*receipts/*")
    os.truncate(
        *((receipts, 5) if damaged == "receipts" else (site.report_path("billing", "2020-11-01"), 2**28))
    )

    assert site.statement().verdict == "incomplete"
    assert ("unreadable-file", "billing") in [each[:2] for each in site.found()]


def test_a_period_without_deliveries_is_not_called_agreed(cli, site):
    site.report("2020-10-01", 1, 10)

    outcome = cli("statement", "--month", "2020-11")

    assert (outcome.code, "Nothing was delivered" in outcome.out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--month", "2020-13"], "is not a month"),
        (["--month", "0000-01"], "is not a month"),
        (["--month", "11/20"], "is not a month"),
        (["--month", "2020-11", "--to", "today"], "either"),
        (["--from", "2020-11-02", "--to", "2020-11-01"], "swap"),
        (["--csv", "cmr_1681455600_14Apr2023"], "will not write"),
        (["--csv", "same", "--html", "same"], "will not write"),
        (["biling"], "billing"),
    ],
)
def test_a_mistake_is_named(cli, site, arguments, words):
    outcome = cli("statement", *arguments)

    assert (outcome.code, words in outcome.err) == (2, True)


def test_last_is_the_month_before(site):
    statement = site.statement("Last")

    assert (statement.first_day, statement.last_day) == (date(2020, 11, 1), date(2020, 11, 30))


def test_one_statement_covers_every_engine(cli, tmp_path):
    engines = {name: {"spool": {"path": name}} for name in ("east", "west")}
    targets = {name: {"url": f"{name}/{{engine}}"} for name in ("billing", "lake")}
    write_config(tmp_path / "mefpub.toml", {"state": "state", "engines": engines, "targets": targets})
    for engine, events in (("east", 3), ("west", 4)):
        for folder in (engine, f"billing/{engine}", f"lake/{engine}"):
            (tmp_path / folder).mkdir(parents=True)
        write_mef(tmp_path / engine, 1, 10, events)
    cli("publish")
    write_mef(tmp_path / "west", 11, 20, 5)
    cli("publish", "--to", "billing")

    outcome = cli("statement", "--from", "2020-01-01", "--json")

    assert [(each["target"], each["events"]) for each in outcome.json["totals"]] == [
        ("billing", 12),
        ("lake", 7),
    ]
    [finding] = outcome.json["findings"]
    assert (outcome.code, finding["engine"], finding["target"]) == (3, "west", "lake")
    assert "`mefpub publish --engine west --to lake`" in finding["message"]
    assert cli("statement", "--from", "2020-01-01", "--engine", "east").code == 0
    assert len(mefpub.make_statement(mefpub.load_config(), first_day="2020-01-01").targets) == 4
    assert cli("audit", "--html", "audit.html", "--csv", "audit.csv").code == 0
    assert all("east" in (text := path.read_text()) and "west" in text for path in tmp_path.glob("audit.*"))


def test_a_trimmed_mef_is_no_difference(cli, site, spool):
    site.configure(billing={"overlaps": "trim"})
    for low, high in ((1, 10), (9, 15)):
        (spool / mef_name(low, high)).write_bytes(content(low, high))
        cli("publish", "--spool", spool)

    def found():
        statement = site.statement(first_day="2020-01-01")
        return [(each.kind, each.target) for each in statement.findings], steps(statement)

    assert found() == ([("overlap", "lake")], [("trimmed", 0, 2)])
    for report in site.folder.glob("lake/[rc][em][pr]_*"):
        report.write_text(report.read_text().replace("9,15,7,", "9,15,8,"))
    assert ("targets-differ", "lake") in found()[0]


def test_the_zone_is_that_of_the_reports(cli, spool, local_store, tmp_path):
    write_mef(spool, 1, 10)
    cli("publish", "--spool", spool, "--to", local_store.url, "--tz", "Asia/Tokyo")

    cli("audit", local_store.url, "--tz", "UTC", "--html", "audit.html")

    assert cli("statement", local_store.url, "--tz", "UTC", "--json").json["timezone"] == "Asia/Tokyo"
    assert "Asia/Tokyo" in (tmp_path / "audit.html").read_text()


def test_a_mef_that_is_reported_while_the_statement_reads_is_no_difference(site, monkeypatch):
    site.report("2020-11-01", 1, 10)
    site.report("2020-11-01", 11, 20, on="lake")
    closed = site.report_path("billing", "2020-11-01")
    report, cat = closed.rename(closed.with_name(closed.name.replace("cmr", "rep"))), TargetFileSystem.cat

    def cat_and_publish(fs, paths, **how):
        content = cat(fs, paths, **how)
        report.write_bytes(site.report_path("lake", "2020-11-01").read_bytes())
        return content

    monkeypatch.setattr(TargetFileSystem, "cat", cat_and_publish)

    assert site.found() == []


def test_on_every_backend(cli, store, spool, tmp_path):
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": store.settings()}})
    loaded, unanswered = write_mef(spool, 1, 10).name, write_mef(spool, 11, 20).name
    (tmp_path / "loaded.csv").write_text(f"file,events\n{loaded},3\n")
    cli("publish")
    cli("receipts", "loaded.csv", "--target", "t")

    findings = cli("statement", "--from", "2020-01-01", "--json").json["findings"]

    assert [(each["kind"], each["file"]) for each in findings] == [("no-receipt", unanswered)]


def test_a_month_reads_few_reports_of_years(site, monkeypatch):
    for n in range(400):
        day = date(2019, 11, 1) + timedelta(n)
        site.report(str(day), n * 10 + 1, n * 10 + 10, on="billing" if n == 380 else None)
    read, cat = set(), TargetFileSystem.cat
    monkeypatch.setattr(
        TargetFileSystem, "cat", lambda fs, paths, **how: read.update(paths) or cat(fs, paths, **how)
    )

    assert [each[0] for each in site.found()] == ["one-target-only"]
    assert 30 < len(read) < 45


@pytest.mark.parametrize("seed", range(25))
def test_it_finds_what_a_look_at_every_file_finds(make_targets, tmp_path, seed):
    chance, site = random.Random(seed), make_targets(tmp_path, ("billing", "lake", "third"))
    site.configure(billing={"receipt_within": "1s"})
    expected, events = [], dict.fromkeys(site.settings, 0)
    for n in range(15):
        made = date(2020, 10, 28) + timedelta(n * 5 // 2)
        present = [name for name in site.settings if chance.random() < 0.9] or ["lake"]
        days = {name: made + timedelta(chance.choice([0, 0, 0, 1, 20])) for name in present}
        for target, day in days.items():
            name = site.report(str(day), n * 10, n * 10 + 9, n, on=target, made=str(made))
            events[target] += n * (day.month == 11)
        if any(day.month == 11 for day in days.values()):
            expected += [("one-target-only", target, name) for target in site.settings if target not in days]
        if "billing" in days:
            kind = chance.choice([None, None, "no-receipt", "rejected", "count-differs"])
            if kind != "no-receipt":
                site.answer(name, n + bool(kind), "rejected" if kind == "rejected" else "loaded")
            expected += [(kind, "billing", name)] if kind and days["billing"].month == 11 else []

    statement = site.statement()

    assert [each for each in site.found() if each[0] != "gap"] == sorted(expected)
    assert [each.events for each in statement.targets] == list(events.values())
    for at in (1, 2):
        assert (
            events["billing"] + sum(step[2] for step in steps(statement, at)) == statement.targets[at].events
        )


def test_a_mef_that_was_reported_before_weeks_of_older_ones_is_found(site):
    site.report("2020-10-01", 1001, 1010, on="billing")
    site.report("2020-11-02", 1001, 1010, on="lake", made="2020-10-01")
    for n in range(20):
        site.report(f"2020-10-{n + 2:02}", n * 50 + 1, n * 50 + 50, made="2020-09-30")
    site.report("2020-11-03", 1011, 1020)

    assert site.found() == []


def test_one_accepted_range_ends_a_run_of_missing_mefs(site):
    for n in range(5):
        site.report("2020-11-02", n * 10 + 1, n * 10 + 10, on=None if n == 3 else "billing")

    ranges = [re.search("{.*}", each.message)[0] for each in site.statement().findings]

    assert ranges == ["{min_gtc = 1, max_gtc = 30}"] * 3 + ["{min_gtc = 41, max_gtc = 50}"]


def test_a_second_load_after_a_resend_is_called_that(cli, site, spool):
    write_config(site.folder / "mefpub.toml", {"spool": {"path": spool}, "targets": site.settings})
    name = write_mef(spool, 1, 10).name
    cli("publish")
    (site.folder / "billing" / name).unlink()
    assert cli("resend", "billing", name, "--reason", "restored", "--apply").code == 0
    (site.folder / "loaded.csv").write_text(f"file\n{name}\n{name}\n")

    for command in (("receipts", "loaded.csv", "--target", "billing"), ("statement", "--from", "2020-01-01")):
        assert "loaded it 2 times, after it was sent again on purpose" in cli(*command).out


@pytest.mark.filterwarnings("error")
def test_a_receipt_without_a_count_beside_a_mef_without_a_receipt(site):
    """Python warns of a comparison that it does not support, and from 3.14 refuses it."""
    site.answer(site.report("2020-11-01", 1, 10), None)
    name = site.report("2020-11-01", 11, 20)

    assert site.found() == [("no-receipt", "billing", name)]


def test_a_days_differences_are_in_the_order_of_their_gtcs(site):
    site.answer(site.report("2020-11-01", 1, 8))
    names = [site.report("2020-11-01", *gtcs) for gtcs in ((9, 10), (11, 99), (100, 110))]

    assert [each.file for each in site.statement().findings] == names
