"""Finds the counting rule that reproduces the counts in a target's meta files."""

import functools
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, TypeVar

from mefpub.audit.findings import damaged_finding
from mefpub.audit.period import whole_number
from mefpub.backend import Content, FileInfo
from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError, StateError
from mefpub.events.counter import EventCounter, opened_content
from mefpub.events.gunzip import Gunzip
from mefpub.events.xml import ELEMENT_PATTERN, as_bytewise
from mefpub.formats.findings import Finding, command
from mefpub.formats.lines import Entry, read_lines
from mefpub.formats.names import META_PREFIX, MetaName
from mefpub.report.files import read_lists
from mefpub.storage.target import Target

Item = TypeVar("Item")

_META_FILES = 100
_LOOKUPS = 500
# A rule stays in the running past a miss or two, so that the nearest can be named when none fits.
_MISSES_FOLLOWED = 2
_MOST_NAMES = 10_000
_MOST_CANDIDATES = 200
_NAME = rf"""(?:<(?:[\w.-]{{1,80}}:)?|\sname\s*=\s*["'])({ELEMENT_PATTERN})"""


@dataclass(frozen=True, slots=True)
class LearnedRules:
    """What a sample of one target's MEFs says about how its events were counted."""

    target: str
    files: int
    """The MEFs that were compared with their meta files."""
    rules: tuple[EventSettings, ...]
    """Every rule that gave the listed count for all of them, the likeliest first."""
    findings: tuple[Finding, ...]


@dataclass
class _Trial:
    counter: EventCounter
    formats: set[str] = field(default_factory=set)
    misses: list[tuple[Entry, str]] = field(default_factory=list)

    def run(self, entry: Entry, copy: BinaryIO) -> None:
        copy.seek(0)
        try:
            count = self.counter.count(copy)
        except DamagedFileError as error:
            self.misses.append((entry, f"it fails: {error}"))
            return
        self.formats |= {count.format} - {"empty"}
        if count.events != entry.events:
            self.misses.append((entry, f"it counts {count.events:,}"))

    @property
    def rule(self) -> EventSettings:
        """The rule, with the format named if all files had the same."""
        rule = self.counter.rule
        rule = replace(rule, format=next(iter(self.formats))) if len(self.formats) == 1 else rule
        return EventSettings(format="cmdc") if rule.format == "cmdc" else rule


def learn_counting_rule(
    target: Target, current: EventSettings | None = None, *, sample: int = 20
) -> LearnedRules:
    """Try every format, and every XML name in the files, on up to `sample` MEFs. Writes nothing there.

    The `current` rule is tried too, and comes first if it fits.
    """
    current = current or EventSettings()
    formats = dict.fromkeys([current.format, "auto", *(each.name for each in target.plugins.event_formats)])
    trials = [_Trial(EventCounter(replace(current, format=name), target.plugins)) for name in formats]
    findings: list[Finding] = []
    compared: list[Entry] = []
    for entry in _sample(target, whole_number("sample", sample, least=1)):
        with _scratch_file() as copy:
            try:
                if target.stream(entry.mef.text, functools.partial(_fetch, copy)) is None:
                    continue
                names = _names_in(copy, entry.events if not compared else None)
            except DamagedFileError as error:
                findings.append(
                    damaged_finding(
                        entry.mef.text,
                        f"{error}; left out of the sample",
                        target.name,
                        drained=target.settings.drained,
                    )
                )
                continue
            trials += [_Trial(EventCounter(EventSettings(element=name), target.plugins)) for name in names]
            compared.append(entry)
            for trial in trials:
                trial.run(entry, copy)
        trials = [trial for trial in trials if len(trial.misses) <= _MISSES_FOLLOWED or trial is trials[0]]
    telling = any(entry.events for entry in compared)
    rules = tuple(dict.fromkeys(trial.rule for trial in trials if telling and not trial.misses))
    if not rules:
        findings.append(_no_rule(target.name, trials, len(compared), telling))
    target.plugins.announce(findings)
    return LearnedRules(target.name, len(compared), rules, tuple(findings))


def _sample(target: Target, size: int) -> list[Entry]:
    """Listed MEFs that are still there, with counts as varied as can be, a small one with events first."""
    named = ((MetaName.parse(file.name), file) for file in target.files(prefixes=(META_PREFIX,)))
    metas = [
        file for _, file in sorted(((name, file) for name, file in named if name), key=lambda pair: pair[0])
    ]
    # Where a consumer takes MEFs away, only the newest meta files still have theirs.
    chosen = dict.fromkeys([*_spread(metas, _META_FILES), *metas[-_META_FILES:]])
    listed = {
        line.mef: line
        for _, content in read_lists(target, chosen)
        if isinstance(content, Content)
        for line in read_lines(content.data)
        if isinstance(line, Entry) and line.events is not None
    }
    entries = [listed[mef] for mef in sorted(listed)]
    entries = list(dict.fromkeys([*_spread(entries, _LOOKUPS), *entries[-size:]]))
    infos = target.stat([entry.mef.text for entry in entries])
    present: dict[Entry, FileInfo] = {entry: info for entry, info in zip(entries, infos, strict=True) if info}
    varied = list({entry.events: entry for entry in present}.values())
    picked = list(dict.fromkeys([*_spread(varied, size), *_spread(list(present), size)]))[:size]
    return sorted(picked, key=lambda entry: (not entry.events, present[entry].size))


def _spread(items: Sequence[Item], size: int) -> list[Item]:
    return [items[at * len(items) // size] for at in range(size)] if len(items) > size else list(items)


def _scratch_file() -> BinaryIO:
    try:
        return tempfile.TemporaryFile()
    except OSError as error:
        raise _no_room(error) from None


def _no_room(error: OSError) -> StateError:
    return StateError(f"cannot keep a MEF in the temporary folder: {error.strerror}; set TMPDIR to another")


def _fetch(copy: BinaryIO, stream: BinaryIO) -> bool:
    """Keep a local copy, so that each rule can read the file without another download."""
    copy.seek(0)
    copy.truncate()
    while piece := stream.read(1024 * 1024):
        try:
            copy.write(piece)
            copy.flush()
        except OSError as error:
            raise _no_room(error) from None
    return True


def _names_in(copy: BinaryIO, events: int | None) -> list[str]:
    """Check the gzip. Given a count, list the tags and `name` values that occur about so often or more."""
    copy.seek(0)
    tally: Counter[bytes] = Counter()
    with opened_content(Gunzip(copy)) as window:
        text, rest = as_bytewise(window), b""
        while events and (piece := text.take()):
            whole, _, rest = (rest[-1000:] + piece).rpartition(b">")
            tally.update(re.findall(_NAME.encode(), whole))
            if len(tally) > _MOST_NAMES:
                tally = Counter(dict(tally.most_common(_MOST_NAMES // 2)))
    # Mentions in comments only add to a tally, so a name with too few cannot be the event's.
    frequent = [name for name in tally if tally[name] >= (events or 0)]
    return [name.decode() for name in sorted(frequent, key=tally.__getitem__)[:_MOST_CANDIDATES]]


def _no_rule(target: str, trials: list[_Trial], compared: int, telling: bool) -> Finding:
    if not telling:
        message = (
            "no meta file names a MEF with events that is still there and whole; "
            f"when a delivery has left one, run {command('count', '--learn', target)}"
        )
        return Finding("no-sample", message, target=target)
    nearest = min(trials, key=lambda trial: len(trial.misses))
    entry, outcome = nearest.misses[0]
    message = (
        f'no rule gives the listed counts. The nearest, format = "{nearest.rule.format}" with element = '
        f'"{nearest.rule.element}", fits {compared - len(nearest.misses)} of {compared} MEFs: '
        f"this one is listed with {entry.events:,} events, and {outcome}. "
        "Correct its line in the meta file if that is wrong, or add an event format with a plugin"
    )
    return Finding("no-rule", message, entry.mef.text, target)
