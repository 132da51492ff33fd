"""Completion, by click's protocol and in a real bash on a terminal."""

import os
import pty
import select
import subprocess
import sysconfig

import pytest
from click.shell_completion import ShellComplete

from mefpub.cli.main import main

SETTINGS = """
[engines.east]
[engines.west]
[targets.billing]
options.password = "${NOT_SET_IN_THIS_SHELL}"
[targets.lake]
[targets."$(odd)"]
"""


def offered(line):
    *words, typed = line.split(" ")
    items = ShellComplete(main, {}, "mefpub", "_MEFPUB_COMPLETE").get_completions(words, typed)
    return [each.value if each.type == "plain" else f"<{each.type}>" for each in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pub", ["publish"]),
        ("init --no", ["--no-drained"]),
        ("init --overlaps t", ["trim"]),
        ("init --spool ", ["<dir>"]),
        ("check ", ["billing", "lake"]),
        ("check ./", ["<file>"]),
        ("check -c ", ["<file>"]),
        ("audit billing l", ["lake"]),
        ("publish --to b", ["billing"]),
        ("receipts --target b", ["billing"]),
        ("stream write --engine ", ["east", "west"]),
        ("status -c other.toml ", ["elsewhere"]),
        ("status -c broken.toml --engine ", []),
    ],
)
def test_what_is_offered(tmp_path, monkeypatch, line, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mefpub.toml").write_text(SETTINGS)
    (tmp_path / "other.toml").write_text("[targets.elsewhere]")
    (tmp_path / "broken.toml").write_text("[")
    assert offered(line) == expected


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_each_shell_has_a_script(cli, shell):
    assert f"_MEFPUB_COMPLETE={shell}_complete" in cli("completion", shell).out


def test_tab_in_bash(tmp_path):
    (tmp_path / "site.toml").write_text(SETTINGS)
    (tmp_path / "rc").write_text('eval "$(mefpub completion bash)"\nPS1="ready> "\n')
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm", "INPUTRC": os.devnull}
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["bash", "--rcfile", "rc", "-i"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True, **streams) as bash:
        try:
            shown = b""
            while b"ready> " not in shown:
                assert select.select([ours], [], [], 120)[0], shown
                shown += os.read(ours, 4096)
            # Control-A goes to the start of the line, so that it is echoed to a file and not run.
            os.write(ours, b"mefpub chec\t-c si\t--engine w\tb\t\x01echo >line \nexit\n")
            assert bash.wait(120) == 0
        finally:
            bash.kill()
            os.close(ours)
            os.close(theirs)
    assert (tmp_path / "line").read_text() == "mefpub check -c site.toml --engine west billing\n"
