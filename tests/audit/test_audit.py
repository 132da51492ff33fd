import tempfile
from datetime import UTC, date
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from mefpub import TargetError, audit_files, audit_target, open_target
from mefpub.backend import hookimpl
from mefpub.formats.names import ReportName
from mefpub.formats.ranges import MAX_GTC
from mefpub.system.clock import Clock
from samples import EXAMPLE_REPORT, EXAMPLE_REPORT_NAME, line, mef_name, write_config


def april(day):
    return date(2023, 4, day)


def report(day, closed=True):
    return str(ReportName.of(april(day), UTC, closed=closed))


def put(store, day, *ranges):
    store.put(report(day), b"".join(line(low, high) for low, high in ranges))


def spans(items):
    return [(each["min_gtc"], each["max_gtc"]) for each in items]


def kinds(document):
    return [finding["kind"] for finding in document["findings"]]


def test_the_worked_example_on_each_backend(cli, store, tmp_path):
    store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    write_config(tmp_path / "mefpub.toml", {"targets": {"billing": store.settings()}})

    outcome = cli("audit", "--json")

    assert outcome.code == 3
    found = outcome.json
    assert [found[key] for key in ("files", "events", "min_gtc", "max_gtc", "gaps")] == [6, 4666, 1, 6183, []]
    wide = mef_name(999, 5033)
    assert found["overlaps"] == [
        {"min_gtc": 999, "max_gtc": 2033, "files": [mef_name(1, 1033), wide, mef_name(1034, 2033)]},
        {"min_gtc": 2037, "max_gtc": 4533, "files": [wide, mef_name(2037, 4533)]},
    ]
    assert spans(found["lost_if_deleted"][wide]) == [(2034, 2036), (4534, 5033)]
    assert found["lost_if_deleted"][mef_name(1034, 2033)] == []
    assert store.all_names() == [EXAMPLE_REPORT_NAME]


def test_the_text_says_what_a_deletion_would_lose(cli, local_store):
    local_store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    out = cli("audit", local_store.url).out
    assert "6 files, 4,666 events, GTCs 1-6183; 0 gaps, 2 overlaps" in out
    assert [mef_name(999, 5033), "2034-2036,", "4534-5033"] in map(str.split, out.splitlines())


def test_a_gap_across_midnight_belongs_to_the_later_day(cli, local_store):
    put(local_store, 14, (1, 10))
    put(local_store, 15, (21, 30))
    put(local_store, 16, (31, 40))

    assert [cli("audit", local_store.url, "--date", f"{day}Apr2023").code for day in (14, 15, 16)] == [
        0,
        3,
        0,
    ]
    found = cli("audit", local_store.url, "--from", "2023-04-15", "--json").json
    assert found["gaps"] == [
        {
            "min_gtc": 11,
            "max_gtc": 20,
            "before": mef_name(1, 10),
            "after": mef_name(21, 30),
            "day": "2023-04-15",
        }
    ]
    assert (found["files"], found["min_gtc"], found["max_gtc"]) == (2, 21, 40)

    put(local_store, 20, (11, 20))
    assert cli("audit", local_store.url, "--date", "2023-04-15").code == 0


@pytest.mark.parametrize(
    ("dates", "missing"),
    [
        ([], []),
        (["--date", "2023-04-15"], ["for 2023-04-15;"]),
        (["--from", "2023-04-12"], ["2023-04-12 to 2023-04-13", "for 2023-04-15;"]),
        (["--to", "2023-04-14"], []),
        (["--from", "2023-04-20"], ["for 2023-04-20;"]),
        (["--from", "1971-01-01", "--to", "2999-12-31"], ["to 2023-04-13", "2023-04-15", "to 2999-12-31"]),
    ],
)
def test_a_day_asked_for_without_a_report_is_a_finding(cli, local_store, dates, missing):
    put(local_store, 14, (1, 10))
    put(local_store, 16, (11, 20))
    outcome = cli("audit", local_store.url, "--json", *dates)
    assert outcome.code == (3 if missing else 0)
    assert kinds(outcome.json) == ["no-report"] * len(missing)
    assert all(text in each["message"] for text, each in zip(missing, outcome.json["findings"], strict=True))


def test_yesterday_goes_by_the_given_zone_then_the_targets_then_the_machines(
    cli, local_store, spool, monkeypatch
):
    monkeypatch.setattr(Clock, "time", lambda self: 1681538341.0)

    def yesterday(*more):
        return cli("audit", local_store.url, "--date", "yesterday", "--json", *more).json["first_day"]

    assert yesterday() == "2023-04-14"
    assert yesterday("--tz", "America/Los_Angeles") == "2023-04-13"
    cli("report", local_store.url, "--tz", "America/Los_Angeles")
    assert yesterday() == "2023-04-13"
    assert yesterday("--tz", "Asia/Tokyo") == "2023-04-14"


def test_start_gtc_and_accepted_ranges(cli, local_store, tmp_path):
    put(local_store, 14, (1, 5), (110, 119), (130, 140), (135, 150), (141, 142))
    accepted = [
        {"min_gtc": 122, "max_gtc": 124, "reason": "restart"},
        {"min_gtc": 135, "max_gtc": 140, "reason": "refunded"},
    ]
    write_config(
        tmp_path / "mefpub.toml", {"targets": {"t": local_store.settings(start_gtc=100, accepted=accepted)}}
    )

    found = cli("audit", "--json").json

    assert spans(found["gaps"]) == [(100, 109), (120, 121), (125, 129)]
    assert found["overlaps"] == [
        {"min_gtc": 141, "max_gtc": 142, "files": [mef_name(135, 150), mef_name(141, 142)]}
    ]
    assert found["accepted"] == [{"kind": "gap", **accepted[0]}, {"kind": "overlap", **accepted[1]}]


def test_an_accepted_gap_is_shown_and_is_no_finding(cli, local_store, tmp_path):
    put(local_store, 14, (1, 5), (9, 10))
    accepted = [{"min_gtc": 6, "max_gtc": 8, "reason": "engine restart"}]
    write_config(tmp_path / "mefpub.toml", {"targets": {"t": local_store.settings(accepted=accepted)}})
    outcome = cli("audit")
    assert outcome.code == 0
    assert "accepted gap: 6-8: engine restart" in outcome.out


def test_open_closed_and_moved_aside_reports_are_read_together(local_store):
    with open_target(local_store.url) as target:
        local_store.put(report(14), line(1, 10))
        local_store.put(report(14, closed=False), line(1, 10) + line(11, 20))
        local_store.put(target.layout.aside(report(15)), line(21, 30))
        audit = audit_target(target)
    assert (audit.files, audit.events, audit.findings) == (3, 9, ())
    assert [(total.day, total.files) for total in audit.days] == [(april(14), 2), (april(15), 1)]


def test_a_report_that_is_closed_under_the_audit_is_found_again(local_store, monkeypatch):
    put(local_store, 14, (1, 10))
    opened = local_store.folder / report(15, closed=False)
    opened.write_bytes(line(11, 20))
    with open_target(local_store.url) as target:
        cat = target.filesystem.cat

        def close_the_day_first(paths, **options):
            if opened.exists():
                opened.rename(local_store.folder / report(15))
            return cat(paths, **options)

        monkeypatch.setattr(target.filesystem, "cat", close_the_day_first)
        audit = audit_target(target)
        assert (audit.files, audit.findings) == (2, ())

        monkeypatch.setattr(
            target.filesystem, "cat", lambda paths, **_: dict.fromkeys(paths, FileNotFoundError())
        )
        monkeypatch.setattr(target.clock, "sleep", lambda seconds: None)
        with pytest.raises(TargetError, match=report(14)):
            audit_target(target)


def test_unreadable_lines_and_files_are_findings(cli, local_store):
    local_store.put(report(14), line(1, 10) + b"11,2\n" + line(11, 20))
    put(local_store, 15, (21, 30))
    [finding] = cli("audit", local_store.url, "--json").json["findings"]
    assert (finding["kind"], finding["file"]) == ("unreadable-line", report(14))
    assert finding["message"].startswith("line 2: ")
    assert cli("audit", local_store.url, "--date", "2023-04-15").code == 0

    with open(local_store.folder / report(13), "wb") as huge:
        huge.truncate(2**28)
    for place in (local_store.url, local_store.folder / report(13)):
        found = cli("audit", place, "--from", "2023-04-13", "--json").json
        assert kinds(found)[0] == "unreadable-file"
        assert found["findings"][0]["file"].endswith(report(13))


def test_loose_files_are_one_sequence(cli, tmp_path):
    (tmp_path / f"{report(15)}.csv").write_bytes(line(21, 30).decode().replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "saved.txt").write_bytes(line(1, 10) + f"sent {mef_name(31, 40)}\n".encode())

    found = cli("audit", "saved.txt", f"{report(15)}.csv", "--json").json
    assert (found["files"], found["events"], found["uncounted_files"]) == (3, 6, 1)
    assert [(gap["min_gtc"], gap["day"]) for gap in found["gaps"]] == [(11, "2023-04-15")]
    assert cli("audit", "saved.txt", f"{report(15)}.csv", "--date", "15apr2023", "--json").json["files"] == 1
    assert [finding.kind for finding in audit_files([tmp_path / "absent"]).findings] == ["unreadable-file"]


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["target", "--date", "tomorrow"], 2, "not a date"),
        (["target", "--date", "today", "--to", "today"], 2, "either --date"),
        (["target", "--from", "2023-04-15", "--to", "2023-04-14"], 2, "is after"),
        (["target", "--from", "today", "--to", "yesterday"], 2, "is after"),
        ([f"target/{report(1)}"], 2, "no such report file"),
        ([f"target/{report(14)}", "target"], 2, "either files"),
        (["target", "--csv", f"target/{report(14)}"], 2, "will not write over"),
        (["target", "--html", "absent/page.html"], 1, "absent/page.html"),
        (["./absent"], 1, "does not exist"),
        ([], 2, "no target"),
    ],
)
def test_mistakes_are_explained(cli, local_store, arguments, code, text):
    put(local_store, 14, (1, 10))
    outcome = cli("audit", *arguments, "--json")
    assert outcome.code == code
    assert text in outcome.err
    assert text in outcome.json["error"]
    assert local_store.get(report(14)) == line(1, 10)


def test_a_dead_target_does_not_stop_the_others(cli, local_store, tmp_path):
    put(local_store, 14, (1, 10), (12, 20))
    write_config(
        tmp_path / "mefpub.toml", {"targets": {"dead": {"url": "absent"}, "live": local_store.settings()}}
    )
    outcome = cli("audit", "--json")
    dead, live = outcome.json["targets"]
    assert (outcome.code, sorted(dead), spans(live["gaps"])) == (1, ["error", "target"], [(11, 11)])


def test_listeners_hear_of_findings(local_store):
    heard = []

    class Listener:
        @hookimpl
        def mefpub_finding(self, finding):
            heard.append(finding.kind)

    put(local_store, 14, (1, 10), (12, 20))
    with open_target(local_store.url, plugins=[Listener()]) as target:
        audit_target(target)
    assert heard == ["gap"]


SPAN = 30
ranges = st.tuples(st.integers(0, SPAN), st.integers(0, 6)).map(lambda r: (r[0], min(r[0] + r[1], SPAN)))


def runs(gtcs):
    groups = ([gtc for _, gtc in run] for _, run in groupby(enumerate(gtcs), lambda p: p[1] - p[0]))
    return [(run[0], run[-1]) for run in groups]


def each_gtc(items):
    return sorted(gtc for item in items for gtc in range(item.min_gtc, item.max_gtc + 1))


@settings(max_examples=200)
@given(
    st.lists(st.tuples(ranges, st.sets(st.integers(1, 3), min_size=1, max_size=2)), min_size=1, max_size=9),
    st.lists(ranges, max_size=3),
    st.none() | st.integers(0, SPAN),
    st.sampled_from([0, MAX_GTC - SPAN]),
)
def test_the_audit_agrees_with_counting_each_gtc(listed, accepted, start, base):
    days = {}
    for (low, high), on in listed:
        days.setdefault((base + low, base + high), set()).update(on)
    depth = {gtc: sum(low <= gtc <= high for low, high in days) for gtc in range(base, base + SPAN + 1)}
    known = {base + gtc for low, high in accepted for gtc in range(low, high + 1)}
    expected = range(min(days)[0] if start is None else base + start, max(high for _, high in days))
    missing = [gtc for gtc in expected if not depth[gtc]]
    doubled = [gtc for gtc in depth if depth[gtc] > 1]
    more = {} if start is None else {"start_gtc": base + start}
    more["accepted"] = [{"min_gtc": base + low, "max_gtc": base + high} for low, high in accepted]

    with tempfile.TemporaryDirectory() as folder, open_target(folder, **more) as target:
        for day in (1, 2, 3):
            Path(folder, report(day)).write_bytes(b"".join(line(*each) for each in days if day in days[each]))
        whole = audit_target(target)
        daily = {day: audit_target(target, first_day=april(day), last_day=april(day)) for day in (1, 2, 3)}

    assert (whole.files, whole.events) == (len(days), 3 * len(days))
    assert [(gap.min_gtc, gap.max_gtc) for gap in whole.gaps] == runs(g for g in missing if g not in known)
    assert [(o.min_gtc, o.max_gtc) for o in whole.overlaps] == runs(g for g in doubled if g not in known)
    assert each_gtc(whole.accepted) == sorted(known.intersection(missing + doubled))
    empty_at_the_end = 3 - max(map(max, days.values()))
    assert len(whole.findings) == len(whole.gaps) + len(whole.overlaps) + empty_at_the_end
    for day, audit in daily.items():
        own = [each for each in days if day in days[each]]
        names = {mef_name(*each) for each in own}
        starts = {low for low, _ in own}
        shown = [g for low, high in runs(missing) if high + 1 in starts for g in range(low, high + 1)]
        assert (audit.files, audit.events) == (len(own), 3 * len(own))
        assert each_gtc(audit.gaps) == [gtc for gtc in shown if gtc not in known]
        assert audit.overlaps == tuple(each for each in whole.overlaps if names.intersection(each.files))
