"""The commented TOML of a first configuration. No typed text goes into a comment."""

import json
import re

from mefpub.init.answers import Answers, Secret, Value

DRAINED = (
    "If a consumer takes MEFs away and the target is not `drained`, a crash can deliver a MEF again, and its "
    "events are billed twice. A drained target is slower, and after a crash may ask you about a few MEFs."
)


def render(answers: Answers) -> str:
    lines = [
        "# mefpub's settings. The manual lists them all. Run `mefpub check` after a change.",
        "# ${NAME} stands for an environment variable, which keeps a secret out of this file.",
        "",
        "# Your name for this sequence of GTCs. A target records it, and refuses another engine's MEFs.",
        _line("engine", answers.engine, "east"),
        "# A daily report runs from midnight to midnight in this zone.",
        _line("timezone", answers.timezone, "America/Los_Angeles"),
        "# The ledgers, which record what was delivered. By default they lie in the spool's .mefpub.",
        _line("state", answers.state, "/var/lib/mefpub"),
        "",
        "[spool]",
        "# The folder in which MEFs wait.",
        _line("path", answers.spool),
        "# Remove a MEF this long after its delivery is proved. Without this, the spool only grows.",
        _line("keep", answers.keep, "7d"),
        "# Raise an alarm if no MEF comes for this long.",
        _line("expect_every", None, "10m"),
        "",
        "[events]",
        "# The field that identifies an event, for trimming. Without it, events are compared byte for byte.",
        _line("id", answers.event_id, "EventId"),
        "",
        f"[targets.{_key(answers.name)}]",
        _line("url", answers.url),
        "# true if a consumer takes MEFs away from the target. If one does and this is false, a crash can",
        "# deliver a MEF again, and its events are billed twice.",
        _line("drained", answers.drained),
        '# After an engine\'s failover, a MEF can repeat events. "trim" is recommended, and drops them.',
        '# "hold" leaves the MEF for an operator. "send", the default, delivers it as it is.',
        _line("overlaps", answers.overlaps, "trim"),
    ]
    if answers.options:
        lines += ["", f"[targets.{_key(answers.name)}.options]"]
        lines += [_line(name, value) for name, value in answers.options.items()]
    return "\n".join(lines) + "\n"


def _line(name: str, value: Value | None, example: str = "") -> str:
    return f"# {name} = {_value(example)}" if value is None else f"{name} = {_value(value)}"


def _value(value: Value) -> str:
    if isinstance(value, Secret):
        return _string(f"{_literal(value.before)}${{{value.variable}}}{_literal(value.after)}")
    return _string(_literal(value)) if isinstance(value, str) else json.dumps(value)


def _literal(text: str) -> str:
    return text.replace("${", "$${")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _string(name)


def _string(text: str) -> str:
    plain = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in plain) + '"'
