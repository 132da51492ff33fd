"""The commands of the README and the guide work as printed, and print what the pages show."""

import os
import pty
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from manual import ROOT, blocks
from samples import write_mef

README = (ROOT / "README.md").read_text()
SFTP_EXAMPLE = README.partition("## Deliver over SFTP")[2].partition("\n## ")[0]


@pytest.fixture
def shell(tmp_path):
    """Runs a script in `tmp_path`, as a user with an empty home directory."""
    programs = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(programs), "HOME": str(tmp_path / "home")}
    (tmp_path / "home" / ".ssh").mkdir(parents=True)
    return lambda script: subprocess.run(
        ["sh", "-ec", script],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def without_times(text):
    return re.sub(r"\d{10}(_\d\d[A-Z][a-z]{2}\d{4})?", "TIME", text)


def replay(transcript, shell):
    """`…` stands for any text. A command must exit 0, unless `echo $?` follows it."""
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d)\n)?", transcript, re.MULTILINE)
    assert steps
    for command, shown, code in steps:
        done = shell(command)
        pattern = ".*".join(map(re.escape, without_times(shown).split("…")))
        assert re.fullmatch(pattern, without_times(done.stdout), re.DOTALL), f"$ {command}\n{done.stdout}"
        assert done.returncode == int(code or 0), command


def test_the_first_delivery(shell, tmp_path):
    page = (ROOT / "docs/guide/first-delivery.md").read_text()
    [preparation] = blocks(page, "sh")
    assert shell(preparation).returncode == 0

    for transcript in blocks(page, "console"):
        replay(transcript, shell)

    assert len(list(tmp_path.glob("billing/mef_*"))) == 7


def test_the_readme_delivers_over_sftp_to_a_host_that_was_unknown(shell, openssh_server, spool, tmp_path):
    mefs = [write_mef(spool, 1, 10), write_mef(spool, 11, 20)]
    (incoming := tmp_path / "incoming").mkdir()
    shutil.copy(openssh_server.key_file, tmp_path / "home/.ssh")
    [commands] = blocks(SFTP_EXAMPLE, "sh")
    keyboard, terminal = pty.openpty()
    answers = [spool, openssh_server.url(incoming), "yes", "y", "east", "", "", ""]
    with open(keyboard, "w") as typing, open(terminal):
        print(*answers, sep="\n", end="\n" + "\x04" * 8, file=typing, flush=True)
        done = shell(f"exec <{os.ttyname(terminal)}\n{commands}")

    assert done.returncode == 0, done.stdout
    assert "0 gaps, 0 overlaps" in done.stdout
    assert {file.name: file.read_bytes() for file in incoming.glob("mef_*")} == {
        file.name: file.read_bytes() for file in mefs
    }


def test_the_stream_example(shell, tmp_path):
    (tmp_path / "mefpub.toml").write_text('[stream]\npath = "tree"\n')
    [transcript] = blocks((ROOT / "docs/reference/stream.md").read_text(), "console")
    replay(transcript, shell)


def test_the_commands_for_a_partner(shell, tmp_path):
    page = (ROOT / "docs/guide/deliver-to-a-partner.md").read_text()
    [preparation], [settings] = blocks(page, "sh"), blocks(page, "toml")
    assert shell(preparation).returncode == 0
    (tmp_path / "mefpub.toml").write_text(settings)
    for transcript in blocks(page, "console"):
        replay(transcript, shell)
    assert [path.name for path in (tmp_path / "billing").iterdir()] == ["dt=2023-04-14"]
