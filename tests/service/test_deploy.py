"""The files in docs/deploy, against the product."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from mefpub import load_config
from mefpub.cli.main import main
from samples import write_config, write_mef

DOCS = Path(__file__).parents[2] / "docs"
DEPLOY = DOCS / "deploy"


def test_alerts_and_the_manual_name_the_metrics_that_exist(start, spool, local_store, tmp_path):
    write_mef(spool, 1, 10)
    settings = {"engines": {"e": {"spool": {"path": spool}}}, "targets": {"t": local_store.settings()}}
    service = start({**settings, "state": tmp_path / "state", "service": {"audit_every": "50ms"}})
    service.wait_for("audit_gaps:e:t", 0), service.wait_for("last_gtc:e:t", 10)
    served = set(re.findall(r"^# TYPE (\w+)", service.get("/metrics")[1], re.MULTILINE))
    [group] = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"mefpub_\w+", rule["expr"])}
    assert used and used <= served
    assert set(re.findall(r"`(mefpub_\w+)`", (DOCS / "reference/service.md").read_text())) == served


def parses(arguments):
    name, *rest = arguments
    return main.get_command(None, name).make_context(name, rest).params


def test_the_manifest_agrees_with_its_configuration(tmp_path):
    settings, _, pods = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    (file := tmp_path / "mefpub.toml").write_text(settings["data"]["mefpub.toml"])
    config = load_config(file)
    [container] = pods["spec"]["template"]["spec"]["containers"]
    needed = {config.state, Path(parses(container["args"])["config_file"]).parent}
    needed |= {engine.spool.path.parent for engine in config.each_engine()}
    needed |= {Path(path).parent for path in config.targets["billing"].options.values()}
    assert needed <= {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert config.service.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"


@pytest.mark.parametrize("file", ["mefpub.service", "mefpub.cron"])
def test_the_command_lines_parse(file):
    commands = re.findall(r"/bin/mefpub (.*?)(?: 2>.*)?$", (DEPLOY / file).read_text(), re.MULTILINE)
    assert commands and all(parses(shlex.split(command))["config_file"] for command in commands)


@pytest.fixture
def under_policy(cli, tmp_path, spool, minio_server, minio_store):
    """Runs commands as a MinIO session that has the policy, less one action, and gives their exit codes."""
    import botocore.config
    import botocore.session

    def under_policy(drained, without=None):
        policy = json.loads(
            (DEPLOY / "s3-policy.json").read_text().replace("cdr-archive", minio_store.bucket)
        )
        for statement in policy["Statement"]:
            is_needed = drained or not statement["Sid"].startswith("Drained")
            statement["Action"] = [each for each in statement["Action"] if is_needed and each != without]
        policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"]]
        sts = botocore.session.Session().create_client(
            "sts", "us-east-1", endpoint_url=minio_server.endpoint, config=botocore.config.Config(proxies={})
        )
        keys = sts.assume_role(
            RoleArn="arn:aws:iam::0:role/any", RoleSessionName="test", Policy=json.dumps(policy)
        )
        names = {
            "access_key_id": "AccessKeyId",
            "secret_access_key": "SecretAccessKey",
            "session_token": "SessionToken",
        }
        minio_store.options |= {option: keys["Credentials"][field] for option, field in names.items()}
        target = minio_store.settings(drained=drained, retries=0)
        write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": target}})
        write_mef(spool, 1, 10)
        return [cli(command).code for command in ("check", "publish", "purge", "audit", "verify")]

    return under_policy


@pytest.mark.parametrize("drained", [False, True])
def test_the_s3_policy_is_enough(under_policy, minio_store, drained):
    assert under_policy(drained) == [0] * 5
    assert len(minio_store.names("mef_")) == 1


@pytest.mark.parametrize("action", re.findall(r'"(s3:[A-Z]\w+)"', (DEPLOY / "s3-policy.json").read_text()))
def test_check_misses_each_action_of_the_s3_policy(under_policy, action):
    assert under_policy(True, action)[0] != 0
