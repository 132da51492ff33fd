"""An operator who runs what mefpub advises, and knows only what the consumer says of the files it names."""

import json
import re
import shlex
from itertools import pairwise


def advised(text):
    """The arguments of each command in a message."""
    return [shlex.split(command) for command in re.findall(r"`mefpub ([^`]+)`", text)]


def doubts_of(publisher):
    findings = json.loads(publisher.call("status", "--json").stdout).get("findings", [])
    return [finding for finding in findings if finding["kind"] == "in-doubt"]


def answer(publisher, consumer, doubts):
    consumer.drain()
    command, answers = [], []
    for finding in doubts:
        flags = ["--delivered" if consumer.has(finding["file"]) else "--resend", finding["file"]]
        fitting = [each for each in advised(finding["message"]) if tuple(flags) in pairwise(each)]
        assert fitting, f"this finding does not advise {flags[0]}: {finding['message']}"
        command = [word for word in fitting[0] if word not in flags]
        answers += flags
    # The flags may be repeated, so one command stands for all that were advised.
    publisher.call(*command, *answers)


def confirm(publisher, consumer):
    """Ask the consumer about each delivery that is not proved, and send what it lacks. Gives those names."""
    listed = json.loads(publisher.call("recover", "--release", "--dry-run", "--json").stdout).get(
        "released", []
    )
    if lacking := [name for name in listed if not consumer.has(name)]:
        publisher.call("recover", *(f"--resend={name}" for name in lacking))
    return lacking


def release(publisher, log, consumer, spool):
    """If the log advises it, have the consumer confirm the MEFs that `keep` leaves, and let them go."""
    left = [path.name for path in spool.glob("mef_*")]
    for command in advised(log):
        if left and "--release" in command:
            lacking = [name for name in left if not consumer.has(name)]
            assert not lacking, f"these count as delivered, and the consumer does not have them: {lacking}"
            done = publisher.call(*command)
            assert done.returncode == 0, f"`mefpub {shlex.join(command)}` exits {done.returncode}"
