"""Finds the MEF that a consumer means, however it writes the name."""

import re
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import date
from typing import NamedTuple, Self

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.recall import look_up
from mefpub.ledger.receipts import names_like
from mefpub.ledger.state import StateFolder
from mefpub.storage.target import Target

STEM = re.compile(r"mef_[0-9]{1,20}_[0-9]{1,20}_[0-9]{1,20}", re.IGNORECASE | re.ASCII)
_NAME = re.compile(STEM.pattern + r"(?:[._+-][\w.+-]{0,200})?", STEM.flags)
_AFTER_NAME = re.compile(r"(?:(?<=\.gz)\..*|\.(?:gpg|pgp))$", re.IGNORECASE)


class Mention(NamedTuple):
    """A MEF's name as a consumer wrote it. It may have another letter case, and lack its extensions."""

    text: str
    folder: str = ""

    @classmethod
    def parse(cls, path: str) -> Self | None:
        folder, _, name = path.replace("\\", "/").rpartition("/")
        if not _NAME.fullmatch(name):
            return None
        mention = cls(name if name.endswith(".gz") else _AFTER_NAME.sub("", name), folder)
        return mention if MefName.parse(mention.guess) else None

    @property
    def stem(self) -> str:
        match = STEM.match(self.text)
        assert match is not None
        return match[0].lower()

    @property
    def is_whole(self) -> bool:
        return self.text.lower().endswith(".gz")

    @property
    def guess(self) -> str:
        """The name for one that no ledger has."""
        return self.text.lower() + ("" if self.is_whole else ".gz")


class Matches(NamedTuple):
    ours: dict[Mention, str]
    unknown: dict[Mention, str]
    """Those of other engines are in neither."""


def match_names(
    config: Config, ledger: Ledger, mentions: Iterable[Mention], *, shared: bool, target: Target | None = None
) -> Matches:
    """With `shared`, every MEF that the ledger lacks is taken for another publisher's.

    Pruned MEFs are looked up in the reports of the `target`. Without one, they are left out.
    """
    others = _other_engines(config)
    names = {state.path.name for state in others}
    wanted = [each for each in set(mentions) if not (names and _is_filed_under(each, names, config.engine))]
    ours = _known_to(ledger, wanted)
    pruned = _maybe_pruned(ledger, [each for each in wanted if each not in ours])
    if target and pruned:
        unread: list[date] = []
        ours |= _in_reports(target, ledger, pruned, unread)
        pruned = {each: days for each, days in pruned.items() if any(day in unread for day in days)}
    rest = [] if shared else [each for each in wanted if each not in ours and each not in pruned]
    for file in (file for state in others if rest for file in state.ledgers()):
        # A ledger that cannot be read leaves its MEFs unknown, which is a finding and no loss.
        with suppress(StateError), ledger_errors(file), closing(Ledger.for_reading(file)) as other:
            theirs = _known_to(other, rest).keys() | _maybe_pruned(other, rest).keys()
            rest = [each for each in rest if each not in theirs]
    return Matches(ours, {each: each.guess for each in rest})


def _other_engines(config: Config) -> list[StateFolder]:
    own = StateFolder.of(config).path
    beside = own.parent.iterdir() if config.is_of_site and own.parent.is_dir() else ()
    return [StateFolder(path) for path in beside if path != own and path.is_dir()]


def _is_filed_under(mention: Mention, others: set[str], engine: str | None) -> bool:
    """Two engines can make MEFs of one name, which only their folders tell apart."""
    folders = mention.folder.split("/")
    return engine not in folders and not others.isdisjoint(folders)


def _known_to(ledger: Ledger, mentions: list[Mention]) -> dict[Mention, str]:
    found = {}
    for group in in_groups(mentions):
        exact = ledger.states([each.text for each in group])
        for each in group:
            if each.text in exact:
                found[each] = each.text
                continue
            if name := _meant(each, names_like(ledger, each.stem)):
                found[each] = name
    return found


def _meant(mention: Mention, names: list[str]) -> str | None:
    alike = [name for name in names if f"{name.lower()}.".startswith(f"{mention.text.lower()}.")]
    return mention.text if mention.text in names else alike[0] if len(alike) == 1 else None


def _maybe_pruned(ledger: Ledger, mentions: list[Mention]) -> dict[Mention, list[date]]:
    mefs = {each: mef for each in mentions if (mef := MefName.parse(each.guess))}
    days = PrunedDays(ledger).days_of(mefs.values())
    return {each: days[mef] for each, mef in mefs.items() if mef in days}


def _in_reports(
    target: Target, ledger: Ledger, pruned: dict[Mention, list[date]], unread: list[date]
) -> dict[Mention, str]:
    def stem(name: str) -> str:
        return Mention(name).stem

    listed: dict[str, set[str]] = {each.stem: set() for each in pruned}
    days = {day for days in pruned.values() for day in days}
    for record in look_up(target, ledger, days, lambda name: stem(name) in listed, unread):
        listed[stem(record.name)].add(record.name)
    return {each: name for each in pruned if (name := _meant(each, list(listed[each.stem])))}
