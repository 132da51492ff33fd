import csv
import re
from datetime import UTC, date, timedelta

import pytest

from mefpub.formats.names import ReportName
from mefpub.formats.ranges import MAX_GTC
from samples import EXAMPLE_REPORT, EXAMPLE_REPORT_NAME, line, mef_name, write_config

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=2</script>'
FAR = 2**63 + 1


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_the_csv_has_days_overlaps_and_losses(cli, local_store, tmp_path):
    local_store.put(EXAMPLE_REPORT_NAME, EXAMPLE_REPORT)
    assert cli("audit", local_store.url, "--csv", "audit.csv").code == 3
    table = [
        (row["kind"], row["min_gtc"], row["max_gtc"], row["file"]) for row in rows(tmp_path / "audit.csv")
    ]
    assert table[:2] == [("day", "1", "6183", ""), ("overlap", "999", "2033", "")]
    assert ("overlap-file", "2037", "4533", mef_name(999, 5033)) in table
    assert ("lost-if-deleted", "2034", "2036", mef_name(999, 5033)) in table


@pytest.mark.parametrize(
    "reason", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", "a\n=1", '"=1']
)
def test_a_spreadsheet_runs_no_formula_and_rounds_no_gtc(cli, local_store, tmp_path, reason):
    local_store.put(EXAMPLE_REPORT_NAME, line(1, 5) + line(7, 10**15 - 2) + line(10**15 + 1, MAX_GTC))
    target = local_store.settings(accepted=[{"min_gtc": 6, "max_gtc": 6, "reason": reason}])
    write_config(tmp_path / "mefpub.toml", {"targets": {"t": target}})
    cli("audit", "--csv", "audit.csv")

    day, gap, accepted = rows(tmp_path / "audit.csv")
    assert (gap["min_gtc"], gap["max_gtc"], day["max_gtc"]) == ("9" * 15, f"'{10**15}", f"'{MAX_GTC}")
    assert reason.strip()[-1] in accepted["detail"]
    cells = re.split(r"[;\t\r\n]", accepted["detail"])
    assert not any(cell.lstrip(' "').startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_target_that_failed_is_in_both_files(cli, tmp_path):
    assert cli("audit", "./absent", "--csv", "audit.csv", "--html", "audit.html").code == 1
    assert [row["kind"] for row in rows(tmp_path / "audit.csv")] == ["error"]
    assert "does not exist" in (tmp_path / "audit.html").read_text()


def test_a_browser_shows_one_gtc_in_2_to_the_64_and_runs_no_text(cli, local_store, tmp_path, browser):
    lines = line(0, 9) + line(11, FAR - 1) + line(FAR + 1, MAX_GTC) + line(MAX_GTC, MAX_GTC)
    local_store.put(EXAMPLE_REPORT_NAME, lines + MARKUP.encode() + b"\n")
    target = local_store.settings(accepted=[{"min_gtc": 10, "max_gtc": 10, "reason": MARKUP}])
    write_config(tmp_path / "mefpub.toml", {"targets": {MARKUP: target}})
    assert cli("audit", "--html", "audit.html").code == 3

    seen = browser(
        "audit.html",
        """page => {
            const one = (selector) => page.querySelector(selector);
            const box = (kind) => one(`path.${kind}`).getBoundingClientRect();
            const axis = () => [one(".low").textContent, one(".high").textContent];
            const widths = ["gap", "overlap", "accepted"].map((kind) => box(kind).width);
            one(".gaps .zoom").click();
            const zoomed = {axis: axis(), width: box("gap").width};
            one(".all").click();
            const whole = axis();
            for (let step = 0; step < 20; step++) {
                const click = new MouseEvent("click", {bubbles: true, clientX: box("gap").left + 2});
                one("svg").dispatchEvent(click);
            }
            return {
                widths, zoomed, whole, clicked: axis(), title: page.title, text: page.body.innerText,
                foreign: page.querySelectorAll("img, link, [src], [href]").length,
                scripts: page.scripts.length,
            };
        }""",
    )

    assert min(seen["widths"]) >= 2
    assert seen["zoomed"]["axis"] == seen["clicked"] == [str(FAR - 5), str(FAR + 4)]
    assert seen["zoomed"]["width"] > 50
    assert seen["whole"] == ["0", str(MAX_GTC)]
    assert (seen["foreign"], seen["scripts"]) == (0, 1)
    assert MARKUP in seen["title"]
    assert seen["text"].count(MARKUP) >= 3
    assert all(text in seen["text"] for text in ("mefpub recover", str(FAR), "line 5:"))


def test_a_later_targets_year_of_gaps_shows_first_and_in_few_rows(cli, local_store, tmp_path, browser):
    for day in range(365):
        name = ReportName.of(date(2023, 1, 1) + timedelta(day), UTC, closed=True)
        local_store.put(str(name), b"".join(line(n * 10, n * 10 + 8) for n in range(day * 20, day * 20 + 20)))
    (tmp_path / "fine").mkdir()
    (tmp_path / "fine" / EXAMPLE_REPORT_NAME).write_bytes(line(1, 10))
    cli("audit", "./fine", local_store.url, "--tz", "Asia/Tokyo", "--html", "audit.html")

    seen = browser(
        "audit.html",
        """page => ({
            header: page.querySelector("header").innerText,
            verdict: page.querySelector("header + .verdict.bad h2").innerText,
            totals: page.querySelector(".verdict + .totals").getBoundingClientRect().bottom,
            days: page.querySelector(".days").children.length,
            rows: [...page.querySelectorAll(".gaps tbody")].filter((row) => row.checkVisibility()).length,
            marks: page.querySelector("path.gap").getAttribute("d").split("M").length - 1,
            text: page.body.innerText,
        })""",
    )

    assert (seen["days"], seen["rows"], seen["marks"]) == (365, 100, 1)
    assert (seen["verdict"], seen["totals"] < 600) == ("7,299 gaps", True)
    assert all(words in seen["header"] for words in ("all days", "Asia/Tokyo", "JST"))
    assert "2,299 more" in seen["text"]
