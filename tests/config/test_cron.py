"""The cron example, run as cron runs it: by `sh`, with only the table's own variables."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from samples import mef_name, write_config, write_mef

DEPLOY = Path(__file__).parents[2] / "docs/deploy"


@pytest.mark.parametrize("has_secrets", [True, False])
def test_cron_loads_the_file_that_the_unit_does(tmp_path, spool, has_secrets):
    def here(text):
        return re.sub("/etc/mefpub|/opt/mefpub/bin|/var/lib/prometheus/node-exporter", str(tmp_path), text)

    for name, script in {"mefpub": f'exec "{sys.executable}" -m mefpub "$@"', "logger": "exec cat"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (target := tmp_path / 'a $b "c" #d').mkdir()
    if has_secrets:
        [file] = re.findall("(?m)^EnvironmentFile=-(.*)", here((DEPLOY / "mefpub.service").read_text()))
        Path(file).write_text(f"# A comment\nPLACE='{target}'\n")
    url = "${PLACE}" if has_secrets else target
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"t": {"url": url}}})
    write_mef(spool, 1, 10)

    table = here((DEPLOY / "mefpub.cron").read_text())
    variables = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "TZ": "UTC",
        **dict(re.findall(r"(?m)^(\w+)=(.*)", table)),
    }
    commands = re.findall(r"(?m)^(?:[\d*]+ ){5}mefpub (.*)", table)
    # Cron would end a command at a percent sign.
    assert "%" not in "".join(commands)
    publish, audit, statement = (
        subprocess.run(["/bin/sh", "-c", command], env=variables, capture_output=True, text=True)
        for command in commands
    )
    assert "published 1 MEF" in publish.stdout and (target / mef_name(1, 10)).exists()
    assert (tmp_path / "mefpub.prom").exists()
    # Yesterday had no MEFs, which may be a finding.
    assert audit.returncode in (0, 3) and audit.stdout and not audit.stderr
    assert statement.returncode in (0, 3) and statement.stdout and not statement.stderr
