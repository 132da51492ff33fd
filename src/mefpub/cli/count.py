"""`mefpub count`."""

import functools
import json
import logging
from collections.abc import Sequence

import click

from mefpub.cli.engines import with_targets
from mefpub.cli.invocation import Invocation, on_each_engine, site_options, worst
from mefpub.cli.output import counted, print_findings, print_json, print_table, say
from mefpub.cli.per_target import conclude, on_each
from mefpub.cli.progress import progress_bars
from mefpub.config.settings import Config, EventSettings
from mefpub.errors import MefpubError
from mefpub.events.counter import Count, EventCounter, count_events
from mefpub.storage.open import configured_targets
from mefpub.verify.learn import LearnedRules, learn_counting_rule

log = logging.getLogger(__name__)


@click.command()
@click.argument("names", nargs=-1, metavar="FILE... | --learn [TARGET]")
@click.option("--learn", is_flag=True, help="Find the rule that gives the counts in a target's meta files.")
@click.option(
    "--sample", type=click.IntRange(min=1), default=20, show_default=True, help="MEFs that --learn compares."
)
@site_options
def count(invocation: Invocation, names: tuple[str, ...], learn: bool, sample: int) -> int:
    """Check MEFs and count their events, or learn how a target counts them."""
    if learn:
        calls = [
            (config, functools.partial(_learn, invocation, config, words, sample))
            for config, words in with_targets(invocation, names)
        ]
        return on_each_engine(invocation, calls)
    if not names:
        raise click.UsageError("name the MEFs to count, or give --learn and a target")
    return _count(invocation, names)


def _learn(invocation: Invocation, config: Config, names: Sequence[str], sample: int) -> int:
    learn_from = functools.partial(learn_counting_rule, current=config.events, sample=sample)
    return conclude(invocation, on_each(configured_targets(config, names), learn_from), _show_learned)


def _count(invocation: Invocation, names: Sequence[str]) -> int:
    rule, *others = {config.events for config in invocation.engines}
    if others:
        invocation.require_one_engine("the rule under `events`")
    # A wrong rule is one error, not one for each file.
    EventCounter(rule)
    answers: list[tuple[str, Count | MefpubError]] = []
    with progress_bars() as show:
        for done, name in enumerate(names, 1):
            try:
                answers.append((name, count_events(name, rule)))
            except MefpubError as error:
                answers.append((name, error))
            if show:
                show("counting", done, len(names))
    counts = [(name, answer) for name, answer in answers if isinstance(answer, Count)]
    errors = [answer for _, answer in answers if isinstance(answer, MefpubError)]
    total = sum(each.events for _, each in counts)
    for each_error in errors:
        log.error("%s", each_error)
    if suspects := [name for name, each in counts if each.is_suspect]:
        log.warning(
            "%s%s: has records, but no <%s> element, so it counts as 0 events; "
            "`mefpub count --learn` finds the rule for [events] from a target's meta files",
            suspects[0],
            f" (and {len(suspects) - 1:,} more)" if len(suspects) > 1 else "",
            rule.element,
        )
    if invocation.as_json:
        print_json({"events": total, "files": [_described(*answer) for answer in answers]})
    elif counts:
        rows = [(name, each.format, each.events) for name, each in counts]
        print_table(("file", "format", "events"), rows + ([("total", "", total)] if len(rows) > 1 else []))
    return worst(each_error.exit_code for each_error in errors)


def _described(name: str, answer: Count | MefpubError) -> dict[str, object]:
    if isinstance(answer, MefpubError):
        return {"file": name, "error": str(answer)}
    return {"file": name, "events": answer.events, "format": answer.format, "size": answer.size}


def _show_learned(learned: LearnedRules) -> None:
    """The rules are printed as valid TOML, so that they can be pasted whole."""
    print_findings(learned.findings)
    files, rules = learned.files, learned.rules
    if not rules:
        return
    first, *others = rules
    fit = f"{len(rules)} rules give" if others else "this rule gives"
    say(f"# {learned.target}: {fit} the listed count for {counted(files, 'MEF')} out of {files}")
    say("[events]")
    for setting in _settings(first):
        say(setting)
    if others:
        say("# These fit as well. A larger --sample may tell them apart.")
    for rule in others:
        say("#   " + ", ".join(_settings(rule)))


def _settings(rule: EventSettings) -> list[str]:
    element = [] if rule.format == "cmdc" else [f"element = {json.dumps(rule.element)}"]
    return [f"format = {json.dumps(rule.format)}", *element]
