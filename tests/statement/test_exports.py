import csv

from prometheus_client.parser import text_string_to_metric_families

import mefpub

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=2</script>'


def test_the_csv_has_the_verdict_totals_days_and_findings(cli, site, troubled):
    site.settings["=lake"] = site.settings.pop("lake")
    site.configure()

    assert cli("statement", "--month", "2020-11", "--csv", "statement.csv").code == 3

    with open(site.folder / "statement.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert (rows[0]["kind"], rows[0]["differences"]) == ("verdict", "7")
    totals = [(row["target"], row["events"], row["loaded_events"]) for row in rows if row["kind"] == "total"]
    assert totals == [("billing", "60", "47"), ("'=lake", "100", "")]
    assert sum(int(row["events"]) for row in rows if row["kind"] == "day") == 160
    assert {row["kind"]: row["file"] for row in rows if row["file"]} == troubled


def test_a_negative_figure_stays_a_number(site):
    site.report("2020-11-01", 1, 10, on="billing")

    assert ",lake,adjustment,,-1,-10," in mefpub.statement_csv(site.statement())


def test_the_metrics_have_no_figure_that_is_not_known(cli, site, troubled):
    site.settings["absent"] = {"url": "absent"}
    site.configure()

    assert cli("statement", "--month", "2020-11", "--metrics-file", "statement.prom").code == 1

    families = text_string_to_metric_families((site.folder / "statement.prom").read_text())
    values = {
        family.name.removeprefix("mefpub_statement_"): {
            s.labels.get("target"): s.value for s in family.samples
        }
        for family in families
    }
    assert values["complete"] == {"billing": 1, "lake": 1, "absent": 0}
    assert values["differences"] == {"billing": 6, "lake": 1, "absent": 1}
    assert values["delivered_events"] == {"billing": 60, "lake": 100}
    assert values["loaded_events"] == {"billing": 47}


def test_a_browser_shows_the_verdict_first_and_every_file_and_runs_no_text(cli, site, troubled, browser):
    site.settings = {"fine": {"url": "lake"}, MARKUP: site.settings["billing"]}
    site.configure()
    cli("statement", "--month", "2020-11", "--tz", "Asia/Tokyo", "--html", "statement.html")

    seen = browser(
        "statement.html",
        """page => {
            const one = (selector) => page.querySelector(selector);
            const parts = [".verdict", ".totals", ".across", ".differences", ".by-day"];
            const tops = parts.map((each) => one(each).getBoundingClientRect().top);
            const colour = page.defaultView.getComputedStyle(one(".verdict")).color;
            // The printed width of A4, with the rules for print.
            page.defaultView.frameElement.width = 688;
            [...page.styleSheets[0].cssRules].find((rule) => rule.conditionText == "print").media = "all";
            return {
                tops, colour, header: one("header").innerText, verdict: one(".verdict h2").innerText,
                totals: one(".totals").innerText, text: page.body.innerText,
                overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
                foreign: page.querySelectorAll("script, img, link, [src], [href]").length,
            };
        }""",
    )

    assert seen["tops"] == sorted(seen["tops"])
    assert (seen["verdict"], seen["colour"]) == ("7 differences", "rgb(207, 34, 46)")
    assert seen["tops"][1] < 400
    assert all(words in seen["header"] for words in ("2020-11-01 to 2020-11-30", "Asia/Tokyo", "JST"))
    assert all(words in seen["totals"] for words in (MARKUP, "takes no receipts", "47", "-13"))
    assert all(name in seen["text"] for name in troubled.values())
    assert (seen["foreign"], seen["overflow"]) == (0, 0)


def test_the_page_is_green_only_if_all_is_known_and_agrees(site):
    def tone():
        return mefpub.statement_html(site.statement()).partition('class="verdict ')[2].partition('"')[0]

    assert tone() == "open"
    site.report("2020-11-01", 1, 10)
    assert tone() == "good"
    site.settings["absent"] = {"url": str(site.folder / "absent")}
    assert tone() == "bad"
