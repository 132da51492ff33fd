"""The shipped alert rules and dashboard, on the metrics of a real service that uses every feature."""

import io
import json
import re
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from instances import InThread
from mefpub import write_stream
from samples import write_mef
from servers import free_port, require_program, wait_until
from servers.gnupg import GnuPG
from stream_rig import lines

DEPLOY = Path(__file__).parents[2] / "docs/deploy"
DAY = 86400
GONE, GONE_FOR_ALL = object(), object()
# For each alert, metrics of the engine `east` that must raise it and no other. Times are from the start.
CAUSES = {
    "MefpubNotPublishing": {"last_success_timestamp_seconds": GONE_FOR_ALL},
    "MefpubEngineNotActive": {"active": 0, "last_success_timestamp_seconds": GONE},
    "MefpubEngineSilent": {"last_arrival_timestamp_seconds": -DAY},
    "MefpubSpoolUnreadable": {"spool_readable": 0},
    "MefpubNoRecentSuccess": {"last_success_timestamp_seconds": -3600},
    "MefpubBacklog": {"oldest_pending_age_seconds": 1000},
    "MefpubNotGenerating": {"tree_overdue": 1, "tree_oldest_age_seconds": 400},
    "MefpubTreeFinding": {"tree_findings": 1},
    "MefpubCommitStuck": {"oldest_commit_age_seconds": 1000},
    "MefpubDoneFileLate": {"oldest_done_age_seconds": 1000},
    "MefpubTargetFailing": {"target_failing": 1},
    "MefpubFileInDoubt": {"in_doubt_files": 1},
    "MefpubFileStuck": {"conflict_files": 1},
    "MefpubOtherFinding": {"other_findings": 1},
    "MefpubGap": {"gaps": 1},
    "MefpubOverlap": {"audit_overlaps": 1},
    "MefpubClockSkew": {"clock_skew_seconds": -90},
    "MefpubTaskFailing": {"task_failing": 1},
    "MefpubReloadFailed": {"config_reload_failing": 1},
    "MefpubDiskSpace": {"disk_used_ratio": 0.86},
    "MefpubTargetDiskSpace": {"target_disk_used_ratio": 0.86},
    "MefpubKeyExpiring": {"key_expiry_timestamp_seconds": 29 * DAY},
    "MefpubKeyExpiringSoon": {"key_expiry_timestamp_seconds": 2 * DAY},
    "MefpubReceiptsOverdue": {"receipts_overdue": 1},
    "MefpubReceiptsDiffer": {"receipts_rejected": 1},
    "MefpubDayUnsealed": {"unsealed_days": 1},
    "MefpubResendUnfinished": {"resend_unfinished": 1},
}
# Whatever this machine's disk and the hour, these are as near to an alert as they may be without one.
AT_THE_LIMIT = {"disk_used_ratio": 0.85, "target_disk_used_ratio": 0.85, "unsealed_days": 0}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with GnuPG() as gpg:
        (folder / "key.asc").write_bytes(gpg.private(gpg.new_key("mefpub", expires=time.time() + 90 * DAY)))
    engines = {name: {"spool": {"path": folder / name, "expect_every": "2h"}} for name in ("east", "west")}
    for name in engines:
        for place in (folder / name, folder / "billing" / name):
            place.mkdir(parents=True)
    engines["west"] |= {"stream": {"path": folder / "tree", "gtcs_per_file": 5}, "generate": {"max_age": 0}}
    (folder / "tree").mkdir()
    write_mef(folder / "east", 1, 10)
    running = InThread(
        {
            "state": folder / "state",
            "engines": engines,
            "seal": {"key": folder / "key.asc"},
            "targets": {"billing": {"url": f"{folder}/billing/{{engine}}", "receipt_within": "1d"}},
            "service": {"audit_every": "1s"},
        }
    )
    write_stream(running.config.for_engine("west"), io.BytesIO(lines(range(1, 6))))

    def is_at_rest():
        found = samples(running)
        needed = {"mefpub_last_gtc", "mefpub_audit_gaps", "mefpub_target_disk_used_ratio"}
        times = [each.value for each in found if each.name == "mefpub_last_success_timestamp_seconds"]
        return sum(each.name in needed for each in found) == 2 * len(needed) and all(times)

    try:
        wait_until(is_at_rest, "both engines to deliver")
        yield running
    finally:
        running.stop()


def samples(service):
    families = text_string_to_metric_families(service.get("/metrics")[1])
    return [sample for family in families for sample in family.samples]


def hour_of(found, began, changes):
    """The input of a rule test: these samples for an hour, on promtool's clock, which starts at 0."""
    for name, labels, value, *_ in found:
        short = name.removeprefix("mefpub_")
        value = AT_THE_LIMIT.get(short, value - began if short.endswith("timestamp_seconds") else value)
        step = 300 if short == "last_success_timestamp_seconds" else 0
        if short in changes and labels.get("engine", "east") == "east":
            value, step = changes[short], 0
        if value is GONE or changes.get(short) is GONE_FOR_ALL:
            continue
        selector = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
        yield {"series": f"{name}{{{selector}}}", "values": f"{value:f}+{step}x12"}


def test_each_alert_fires_for_its_cause_and_for_its_engine_alone(service, tmp_path):
    rules = yaml.safe_load(text := (DEPLOY / "alerts.yaml").read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == set(CAUSES)
    found, began = [each for each in samples(service) if re.search(rf"\b{each.name}\b", text)], time.time()
    assert {each.name for each in found} == set(re.findall(r"mefpub_\w+", text))

    def case(changes, *alerts):
        engine = "" if {"MefpubNotPublishing", "MefpubReloadFailed"} & {*alerts} else ',engine="east"'
        firing = {
            "expr": 'group by (alertname, engine) (ALERTS{alertstate="firing"})',
            "eval_time": "1h",
            "exp_samples": [{"labels": f'{{alertname="{name}"{engine}}}', "value": 1} for name in alerts],
        }
        series = list(hour_of(found, began, changes))
        return {"interval": "5m", "input_series": series, "promql_expr_test": [firing]}

    also = {"MefpubKeyExpiringSoon": ["MefpubKeyExpiring"]}
    cases = [case({}), *(case(changes, alert, *also.get(alert, ())) for alert, changes in CAUSES.items())]
    file = tmp_path / "rules_test.yaml"
    tests = {"rule_files": [str(DEPLOY / "alerts.yaml")], "evaluation_interval": "5m", "tests": cases}
    file.write_text(json.dumps(tests))
    promtool = require_program("promtool", "Debian's prometheus")
    done = subprocess.run([promtool, "test", "rules", file], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def prometheus(service, tmp_path):
    """Asks the API of a Prometheus that scrapes the service."""
    address, config = f"127.0.0.1:{free_port()}", tmp_path / "prometheus.yaml"
    job = {"job_name": "mefpub", "static_configs": [{"targets": [service.settings["service"]["listen"]]}]}
    config.write_text(json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}))
    command = [require_program("prometheus", "Debian's prometheus"), f"--config.file={config}"]
    command += [f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address={address}"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **query):
        with opener.open(f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}") as reply:
            return json.load(reply)["data"]

    def has_two_scrapes():
        with suppress(OSError):
            return ask("query", query="count_over_time(mefpub_active[10m]) > 1")["result"]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(has_two_scrapes, "two scrapes", seconds=120)
            yield ask
        finally:
            process.kill()


def test_every_query_of_the_dashboard_has_an_answer(prometheus):
    dashboard = json.loads((DEPLOY / "dashboard.json").read_text())

    def filled(query, engine=".*"):
        return query.replace("$engine", engine).replace("$target", ".*").replace("$__rate_interval", "10m")

    def answer(query, engine=".*"):
        # A scrape that took too long leaves no samples until the next.
        return wait_until(lambda: prometheus("query", query=filled(query, engine))["result"], query)

    values = {}
    for panel in dashboard["panels"]:
        for query in panel["targets"]:
            results = answer(query["expr"])
            values[panel["title"]] = float(results[0]["value"][1])
            assert set(re.findall("{{(.*?)}}", query["legendFormat"])) <= set(results[0]["metric"]), query
            assert all(each["metric"].get("engine") != "west" for each in answer(query["expr"], "east"))
    assert [values[title] for title in ("Active engines", "Silent engines", "Gaps")] == [2, 0, 0]
    assert 89 * DAY < values["First key expires in"] < 90 * DAY

    choices = {}
    for variable in (each for each in dashboard["templating"]["list"] if each["type"] == "query"):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = prometheus(f"label/{label}/values", **{"match[]": filled(series)})
    assert choices == {"engine": ["east", "west"], "target": ["billing"]}
