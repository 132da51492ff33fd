"""Finds the MEF that a consumer means, however it writes the name."""

import re
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple, Self

from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.receipts import names_like
from mefpub.ledger.state import StateFolder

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


def match_names(config: Config, ledger: Ledger, mentions: Iterable[Mention], *, shared: bool) -> Matches:
    """With `shared`, every MEF that the ledger lacks is taken for another publisher's."""
    others = _other_engines(config)
    names = {state.path.name for state in others}
    wanted = [each for each in set(mentions) if not (names and _is_filed_under(each, names, config.engine))]
    ours = _known_to(ledger, wanted)
    rest = [] if shared else [each for each in wanted if each not in ours]
    for file in (file for state in others if rest for file in state.ledgers()):
        # A ledger that cannot be read leaves its MEFs unknown, which is a finding and no loss.
        with suppress(StateError), ledger_errors(file), closing(Ledger.for_reading(file)) as other:
            theirs = _known_to(other, rest)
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
            text = each.text.lower()
            alike = [
                name for name in names_like(ledger, each.stem) if f"{name.lower()}.".startswith(f"{text}.")
            ]
            if len(alike) == 1:
                found[each] = alike[0]
    return found
