"""A consumer's answers about MEFs, what they come to, and the files in which a target keeps them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date
from typing import Literal, NamedTuple, Self

from mefpub.errors import DamagedFileError
from mefpub.formats.days import day_of

VERSION = 1
Status = Literal["loaded", "rejected", "accepted"]


class Answer(NamedTuple):
    """One thing that was said of a MEF. The same answer again has the same `key`."""

    status: Status
    """`accepted` is an operator's word that the answers so far come to one correct load."""
    number: int = 1
    """Which of the MEF's loads or rejections this is about. For `accepted`, the last load that it covers."""
    events: int | None = None
    id: str = ""
    """The consumer's own name for this load."""
    time: float = 0.0
    """When it was taken in. A later answer has a later time."""
    source: str = ""
    """The name of the CSV file, `ack` or `nak`, or who accepted and why."""
    digest: str = ""
    """Of the CSV file's rows, whatever their order and however they were saved."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.status, self.number, self.events, self.id, self.time if self.status == "accepted" else 0


@dataclass(frozen=True, slots=True)
class Receipt:
    """All the answers about one MEF. A load outranks a rejection, whichever came first."""

    name: str
    answers: tuple[Answer, ...]
    loads: int
    events: int | None
    """The consumer's latest count."""
    rejections: int
    is_accepted: bool

    @classmethod
    def of(cls, name: str, answers: Iterable[Answer]) -> Self:
        distinct: dict[object, Answer] = {}
        for answer in sorted(answers, key=lambda each: each.time):
            distinct.setdefault(answer.key, answer)
        last = {"loaded": 0, "rejected": 0, "accepted": 0}
        events = None
        for answer in distinct.values():
            last[answer.status] = max(last[answer.status], answer.number)
            if answer.status == "accepted" or (answer.status == "loaded" and answer.events is not None):
                events = answer.events
        loads = 1 + max(last["loaded"] - last["accepted"], 0) if last["accepted"] else last["loaded"]
        return cls(name, tuple(distinct.values()), loads, events, last["rejected"], bool(last["accepted"]))

    @property
    def status(self) -> Literal["loaded", "rejected"]:
        return "loaded" if self.loads else "rejected"

    @property
    def time(self) -> float:
        return self.answers[-1].time

    def confirms(self, events: int | None) -> bool:
        """Whether the consumer has loaded a MEF with this many events, and nothing speaks against that."""
        return self.loads > 0 and (events is None or self.events in (None, events))


def gtc_order(name: str) -> str:
    """A MEF's lowest GTC, as text that sorts as numbers do."""
    return "".join(name.split("_", 3)[2:3]).zfill(20)


def filing_day(mef_time: int) -> date:
    """A MEF's receipts are filed by its name alone, so that those of an unknown one have a place too."""
    return day_of(mef_time, UTC)


@dataclass(frozen=True)
class AnswerGroup:
    """The MEFs whose answers differ only in `events` and `id`."""

    status: Status
    number: int
    time: float
    source: str
    digest: str
    events: dict[str, int | None]
    ids: dict[str, str]

    def answer(self, name: str) -> Answer:
        own = self.events[name], self.ids.get(name, "")
        return Answer(self.status, self.number, *own, self.time, self.source, self.digest)


def encode_answers(answers: Mapping[str, Sequence[Answer]]) -> bytes:
    groups: dict[object, AnswerGroup] = {}
    for name, own in answers.items():
        for each in own:
            shared = (each.status, each.number, each.time, each.source, each.digest)
            if (group := groups.get(shared)) is None:
                group = groups[shared] = AnswerGroup(*shared, {}, {})
            group.events[name] = each.events
            if each.id:
                group.ids[name] = each.id
    lines = ",\n".join(json.dumps(vars(group), separators=(",", ":")) for group in groups.values())
    return f'{{"version":{VERSION},"answers":[\n{lines}\n]}}\n'.encode()


def decode_answers(data: bytes) -> list[AnswerGroup]:
    try:
        document = json.loads(data)
        if document["version"] != VERSION:
            raise DamagedFileError("it was written by a newer mefpub")
        groups = [AnswerGroup(**each) for each in document["answers"]]
        if all(map(_is_valid, groups)):
            return groups
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    raise DamagedFileError("it is not a file of receipts")


def _is_valid(group: AnswerGroup) -> bool:
    return (
        group.status in ("loaded", "rejected", "accepted")
        and type(group.number) is int
        and 0 < group.number < 2**63
        and type(group.time) in (int, float)
        and set(map(type, (group.source, group.digest, *group.ids.values()))) == {str}
        and set(map(type, group.events.values())) <= {int, type(None)}
    )


@dataclass(frozen=True)
class DayReceipts:
    """The receipts of one filing day. Only a MEF with several answers costs an object."""

    groups: Sequence[AnswerGroup] = ()
    loaded: dict[str, int | None] = field(default_factory=dict)
    """Each MEF that was loaded or accepted, with the consumer's count of its events."""
    rejected: set[str] = field(default_factory=set)
    """Those that were rejected, and never loaded."""
    repeated: dict[str, int] = field(default_factory=dict)
    """How often each was loaded, if more than once."""
    accepted: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, groups: Iterable[AnswerGroup]) -> Self:
        day = cls(sorted(groups, key=lambda group: group.time))
        unusual: set[str] = set()
        for group in day.groups:
            if group.status != "loaded" or group.number > 1:
                unusual.update(group.events)
                continue
            earlier = {name: day.loaded[name] for name in group.events.keys() & day.loaded.keys()}
            day.loaded.update(group.events)
            unusual.update(name for name, n in earlier.items() if n not in (None, group.events[name]))
        for receipt in day.receipts(unusual):
            if receipt.loads:
                day.loaded[receipt.name] = receipt.events
            else:
                day.rejected.add(receipt.name)
            if receipt.loads > 1:
                day.repeated[receipt.name] = receipt.loads
            if receipt.is_accepted:
                day.accepted.add(receipt.name)
        return day

    def receipts(self, names: set[str] | None = None) -> Iterator[Receipt]:
        """Those of these MEFs, or all."""
        answers: dict[str, list[Answer]] = defaultdict(list)
        for group in self.groups:
            for name in group.events if names is None else group.events.keys() & names:
                answers[name].append(group.answer(name))
        return (Receipt.of(name, own) for name, own in answers.items())
