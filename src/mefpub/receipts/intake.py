"""Turns acks, naks, CSV files and an operator's word into the answers that are new. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mefpub.config.receipts import Repeats
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.groups import in_groups
from mefpub.formats.receipts import Answer
from mefpub.ledger.database import Ledger
from mefpub.ledger.receipts import ReceiptTables
from mefpub.ledger.rows import State
from mefpub.receipts.export import Export, Row
from mefpub.receipts.names import Mention, match_names
from mefpub.receipts.pruned import pruned_answers
from mefpub.receipts.repeats import Origin, SharedLoads, new_answers
from mefpub.storage.target import Target

_TICK = 0.001
_ByName = dict[str, list[Row]]


class News(NamedTuple):
    answers: dict[str, list[Answer]]
    repeated: int = 0
    skipped: int = 0


class Intake:
    """For a ledger that has caught up with the target's receipts."""

    def __init__(self, config: Config, target: Target, ledger: Ledger) -> None:
        self._config, self._target, self._ledger = config, target, ledger
        self._tables = ReceiptTables(ledger)
        # Later than every answer so far, whatever another publisher's clock said.
        self._time = round(max(target.clock.time(), (self._tables.totals.last_time or 0) + _TICK), 3)

    def acks(self, rows: Sequence[Row]) -> News:
        """An ack is a MEF's first load, however often it is written."""
        by_name, answers = self._by_name(rows), {}
        for name, own, known in self._with_answers(by_name):
            if statuses := {row.status for row in own} - {each.status for each in known}:
                answers[name] = [
                    Answer(status, time=self._time, source="ack" if status == "loaded" else "nak")
                    for status in sorted(statuses, reverse=True)
                ]
        return _news(answers, by_name, len(rows))

    def export(self, source: str, export: Export, repeats: Repeats) -> News:
        """Raises `DamagedFileError` if the file is ambiguous."""
        if (last := export.open_row) and not last.mention.is_whole and self._is_unknown(last.mention):
            raise DamagedFileError(f"it ends in {last.mention.text}, which may be cut off; complete it")
        by_name, shared = self._by_name(export.rows), SharedLoads()
        # One that was taken in before keeps its first name and time, and so comes to the same answers.
        before = self._tables.exports([export.digest]).get(export.digest)
        time, source = (before.time, before.source) if before else (self._time, source)
        if repeats == "new" or (repeats == "auto" and not before):
            for each in self._with_answers(by_name):
                shared.note(*each)
        earlier = self._tables.exports(shared.counts)
        if repeats == "auto" and (ambiguity := shared.ambiguity(earlier)):
            raise DamagedFileError(ambiguity)
        origin, versions = Origin(time, source, export.digest), shared.versions(earlier)
        answers = {
            name: new
            for name, rows, known in self._with_answers(by_name)
            if (new := new_answers(rows, known, origin, repeats, versions))
        }
        return _news(answers, by_name, len(export.rows) + export.skipped)

    def is_whole(self, export: Export) -> bool:
        """Whether more bytes could not change what its last row says: the row agrees with the ledger."""
        if (row := export.open_row) is None:
            return True
        records = self._ledger.records(list(self._by_name([row]))).values()
        return not row.id and any(row.events in (None, record.events) for record in records)

    def acceptance(self, mentions: Sequence[Mention], why: str) -> News:
        """The answers so far about each MEF come to one correct load."""
        ours = match_names(self._config, self._ledger, mentions, shared=True, target=self._target).ours
        names = sorted({ours.get(each, each.guess) for each in mentions})
        told, states, answers = self._answers(names), self._ledger.states(names), {}
        states |= {name: State.DELIVERED for name in ours.values() if name not in states}
        for name in names:
            known = told.get(name, ())
            if not known and states.get(name) != State.DELIVERED:
                cause = "is not delivered and has no receipt; check its name"
                raise ConfigError(f"{self._target.name}: {name} {cause}")
            if not known or (known[-1].status, known[-1].source) != ("accepted", why):
                last = max((each.number for each in known if each.status != "rejected"), default=1)
                answers[name] = [Answer("accepted", last, time=self._time, source=why)]
        return News(answers, len(names) - len(answers))

    def _is_unknown(self, mention: Mention) -> bool:
        shared = self._target.settings.receipts_shared
        return bool(match_names(self._config, self._ledger, [mention], shared=shared).unknown)

    def _by_name(self, rows: Sequence[Row]) -> _ByName:
        """Without the rows about other publishers' MEFs."""
        by_name, shared = defaultdict(list), self._target.settings.receipts_shared
        for group in in_groups(rows, 20_000):
            mentions = (row.mention for row in group)
            ours, unknown = match_names(
                self._config, self._ledger, mentions, shared=shared, target=self._target
            )
            for row in group:
                if name := ours.get(row.mention) or unknown.get(row.mention):
                    by_name[name].append(row)
        return by_name

    def _answers(self, names: Sequence[str]) -> dict[str, tuple[Answer, ...]]:
        return self._tables.answers(names) | pruned_answers(self._target, self._ledger, names)

    def _with_answers(self, by_name: _ByName) -> Iterator[tuple[str, list[Row], tuple[Answer, ...]]]:
        for names in in_groups(by_name):
            known = self._answers(names)
            yield from ((name, by_name[name], known.get(name, ())) for name in names)


def _news(answers: dict[str, list[Answer]], by_name: _ByName, rows: int) -> News:
    ours = sum(map(len, by_name.values()))
    return News(answers, ours - sum(map(len, answers.values())), rows - ours)
