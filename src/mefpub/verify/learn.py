"""Finds the counting rule that reproduces the counts in a target's meta files."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import BinaryIO, TypeVar, cast

from mefpub.audit.files import find_metas, read_metas
from mefpub.audit.findings import damaged_finding
from mefpub.config.settings import EventSettings
from mefpub.errors import DamagedFileError, StateError
from mefpub.events.counter import EventCounter, opened_content
from mefpub.events.gunzip import Gunzip
from mefpub.events.xml import ELEMENT_PATTERN, as_bytewise
from mefpub.formats.findings import Finding, command
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName, MetaName
from mefpub.storage.layout import is_encrypted
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.verify.arguments import whole_number
from mefpub.verify.mefs import download, find_mefs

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
class _Candidate:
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
    candidates = [_Candidate(EventCounter(replace(current, format=name), target.plugins)) for name in formats]
    findings: list[Finding] = []
    compared: list[Entry] = []
    size, place = whole_number("sample", sample, least=1), MefPlace(target)
    for entry, path in () if place.unseen else _sample(target, size):
        with _local_copy(target, path) as copy:
            if copy is None:
                continue
            try:
                names = _names_in(copy, entry.events if not compared else None)
            except DamagedFileError as error:
                cause, drained = f"{error}; left out of the sample", target.settings.drained
                findings.append(damaged_finding(entry.mef.text, cause, target.name, drained=drained))
                continue
            candidates += [
                _Candidate(EventCounter(EventSettings(element=name), target.plugins)) for name in names
            ]
            compared.append(entry)
            for candidate in candidates:
                candidate.run(entry, copy)
        candidates = [
            candidate
            for candidate in candidates
            if len(candidate.misses) <= _MISSES_FOLLOWED or candidate is candidates[0]
        ]
    has_events = any(entry.events for entry in compared)
    rules = tuple(
        dict.fromkeys(candidate.rule for candidate in candidates if has_events and not candidate.misses)
    )
    if not rules:
        findings.append(_no_rule(target.name, candidates, len(compared)) if has_events else _no_sample(place))
    target.plugins.announce(findings)
    return LearnedRules(target.name, len(compared), rules, tuple(findings))


def _sample(target: Target, size: int) -> list[tuple[Entry, str]]:
    """Plain MEFs with their paths, with counts as varied as can be, a small one with events first."""
    fs = target.control.filesystem
    metas = sorted(find_metas(fs), key=lambda file: cast(MetaName, MetaName.parse(file.name)))
    # Where a consumer takes MEFs away, only the newest meta files still have theirs.
    chosen = dict.fromkeys([*_spread(metas, _META_FILES), *metas[-_META_FILES:]])
    listed = {
        mef: events
        for _, meta in read_metas(fs, chosen)
        for name, events in zip(meta.columns.names, meta.columns.events, strict=True)
        if events is not None and (mef := MefName.parse(name))
    }
    entries = [Entry(mef, listed[mef]) for mef in sorted(listed)]
    entries = list(dict.fromkeys([*_spread(entries, _LOOKUPS), *entries[-size:]]))
    found = find_mefs(target, [entry.mef.text for entry in entries])
    files = {name: file for name, file in found.items() if not is_encrypted(file.name)}
    present = [entry for entry in entries if entry.mef.text in files]
    varied = list({entry.events: entry for entry in present}.values())
    picked = list(dict.fromkeys([*_spread(varied, size), *_spread(present, size)]))[:size]
    picked.sort(key=lambda entry: (not entry.events, files[entry.mef.text].size))
    return [(entry, files[entry.mef.text].name) for entry in picked]


def _spread(items: Sequence[Item], size: int) -> list[Item]:
    return [items[at * len(items) // size] for at in range(size)] if len(items) > size else list(items)


@contextmanager
def _local_copy(target: Target, path: str) -> Iterator[BinaryIO | None]:
    """So that each rule can read the file without another download. None if it cannot be had."""
    try:
        with tempfile.TemporaryFile() as copy:
            yield copy if download(target, path, copy) else None
    except OSError as error:
        message = f"cannot keep a MEF in the temporary folder: {error.strerror}; set TMPDIR to another"
        raise StateError(message) from None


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


def _no_sample(place: MefPlace) -> Finding:
    target = place.target
    if place.elsewhere:
        learn = command("count", "--learn", place.elsewhere)
        message = f"{place.unseen}; run {learn} with the configuration that has that target"
    elif target.layout.current.encrypted or target.is_drop_box:
        cause = (
            "its MEFs are encrypted" if target.layout.current.encrypted else "a drop box need not give them"
        )
        message = (
            f"no MEF with events could be read, since {cause}; copy some meta files and their plain MEFs "
            "into a folder, and give that folder to --learn"
        )
    else:
        message = (
            "no meta file names a MEF with events that is still there and whole; "
            f"when a delivery has left one, run {command('count', '--learn', target.name)}"
        )
    return Finding("no-sample", message, target=target.name)


def _no_rule(target: str, candidates: list[_Candidate], compared: int) -> Finding:
    nearest = min(candidates, key=lambda candidate: len(candidate.misses))
    entry, outcome = nearest.misses[0]
    message = (
        f'no rule gives the listed counts. The nearest, format = "{nearest.rule.format}" with element = '
        f'"{nearest.rule.element}", fits {compared - len(nearest.misses)} of {compared} MEFs: '
        f"this one is listed with {entry.events:,} events, and {outcome}. "
        "Correct its line in the meta file if that is wrong, or add an event format with a plugin"
    )
    return Finding("no-rule", message, entry.mef.text, target)
