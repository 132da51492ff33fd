"""Turns acks, naks, CSV files and an operator's word into answers, and records those that are new."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mefpub.config.receipts import Repeats
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.groups import in_groups
from mefpub.formats.receipts import Answer
from mefpub.ledger.rows import State
from mefpub.publish.session import Session
from mefpub.receipts.export import Export, Row
from mefpub.receipts.names import Matches, Mention, match_names
from mefpub.receipts.record import ReceiptRecord
from mefpub.receipts.repeats import Origin, SharedLoads, new_answers


@dataclass
class Tally:
    new: int = 0
    repeated: int = 0
    skipped: int = 0
    names: set[str] = field(default_factory=set)
    """The MEFs with new answers whose deliveries a receipt could prove."""


class Intake:
    """For one session. Taking the same thing in again, as after a lost reply, changes nothing."""

    def __init__(self, config: Config, session: Session, record: ReceiptRecord, tally: Tally) -> None:
        self._config, self._session, self._record, self._tally = config, session, record, tally

    def take_acks(self, rows: Sequence[Row]) -> None:
        """An ack is a MEF's first load, however often it is written."""
        by_name, unknown = self._by_name(rows, self._match(rows))
        time, answers = self._record.next_time(), {}
        for name, own, known in self._with_answers(by_name):
            statuses = {row.status for row in own} - {each.status for each in known}
            if statuses:
                answers[name] = [
                    Answer(status, time=time, source="ack" if status == "loaded" else "nak")
                    for status in sorted(statuses, reverse=True)
                ]
        self._add(answers, unknown, by_name, len(rows))

    def take_export(self, source: str, export: Export, repeats: Repeats) -> None:
        """Raises `DamagedFileError`, and takes nothing, if the file is ambiguous."""
        matches, tables = self._match(export.rows), self._record.tables
        if (last := export.open_row) and last.mention in matches.unknown and not last.mention.is_whole:
            raise DamagedFileError(f"it ends in {last.mention.text}, which may be cut off; complete it")
        by_name, unknown = self._by_name(export.rows, matches)
        # One that was taken in before keeps its first name and time, and so comes to the same answers.
        before = tables.exports([export.digest]).get(export.digest)
        time, source = (before.time, before.source) if before else (self._record.next_time(), source)
        origin, shared = Origin(time, source, export.digest), SharedLoads()
        if repeats == "new" or (repeats == "auto" and not before):
            for each in self._with_answers(by_name):
                shared.note(*each)
        earlier = tables.exports(shared.counts)
        if repeats == "auto" and (ambiguity := shared.ambiguity(earlier)):
            raise DamagedFileError(ambiguity)
        versions = shared.versions(earlier)
        answers = {
            name: new
            for name, rows, known in self._with_answers(by_name)
            if (new := new_answers(rows, known, origin, repeats, versions))
        }
        self._add(answers, unknown, by_name, len(export.rows) + export.skipped)

    def is_whole(self, export: Export) -> bool:
        """Whether more bytes could not change what its last row says: the row agrees with the ledger."""
        if (row := export.open_row) is None:
            return True
        name = self._match([row]).ours.get(row.mention)
        record = self._session.ledger.records([name]).get(name) if name else None
        return record is not None and not row.id and row.events in (None, record.events)

    def accept(self, names: Sequence[str], why: str) -> None:
        """Record that the answers so far come to one correct load."""
        ledger, target, time = self._session.ledger, self._session.target, self._record.next_time()
        rows = [Row(mention, "accepted") for name in names if (mention := Mention.parse(name))]
        ours = self._match(rows).ours
        names = [ours.get(row.mention, row.mention.guess) for row in rows]
        receipts, states, answers = self._record.tables.of(names), ledger.states(names), {}
        for name in names:
            known = receipts[name].answers if name in receipts else ()
            if not known and states.get(name) != State.DELIVERED:
                raise ConfigError(
                    f"{target.name}: {name} is not delivered and has no receipt; check its name"
                )
            if not known or (known[-1].status, known[-1].source) != ("accepted", why):
                last = max((each.number for each in known if each.status != "rejected"), default=1)
                answers[name] = [Answer("accepted", last, time=time, source=why)]
        self._add(answers, set(), {row.mention.text: [row] for row in rows}, len(rows))

    def _match(self, rows: Sequence[Row]) -> Matches:
        shared = self._session.target.settings.receipts_shared
        return match_names(self._config, self._session.ledger, (row.mention for row in rows), shared=shared)

    def _by_name(self, rows: Sequence[Row], matches: Matches) -> tuple[dict[str, list[Row]], set[str]]:
        by_name = defaultdict(list)
        for row in rows:
            if name := matches.ours.get(row.mention) or matches.unknown.get(row.mention):
                by_name[name].append(row)
        return by_name, set(matches.unknown.values())

    def _with_answers(
        self, by_name: dict[str, list[Row]]
    ) -> Iterator[tuple[str, list[Row], tuple[Answer, ...]]]:
        for names in in_groups(by_name):
            known = self._record.tables.answers(names)
            yield from ((name, by_name[name], known.get(name, ())) for name in names)

    def _add(
        self, answers: dict[str, list[Answer]], unknown: set[str], by_name: dict[str, list[Row]], rows: int
    ) -> None:
        ledger, tally = self._session.ledger, self._tally
        for names in in_groups(answers):
            unknown |= {name for name, state in ledger.states(names).items() if state != State.DELIVERED}
            tally.names.update(ledger.unproved(names))
        self._record.add(answers, unknown)
        new, ours = sum(map(len, answers.values())), sum(map(len, by_name.values()))
        tally.new += new
        tally.repeated += ours - new
        tally.skipped += rows - ours
