"""Decides which rows of a CSV file are news: the same load told again, or another load of the same MEF."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mefpub.config.receipts import Repeats
from mefpub.formats.receipts import Answer, gtc_order
from mefpub.ledger.receipts import ExportSummary
from mefpub.receipts.export import Row


class Origin(NamedTuple):
    """What the answers of one file have in common."""

    time: float
    source: str
    digest: str


class SharedLoads:
    """What a file's loads have in common with those of earlier files, which it knows by their digests."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        """For each earlier file, how many of its loads are of MEFs that this one has loaded too."""
        self._firsts: dict[str, str] = {}
        self._repeated: dict[tuple[str, ...], str] = {}
        """For each set of earlier files, a MEF that they and this one list alike."""
        self._has_news = False

    def note(self, name: str, rows: Sequence[Row], known: Sequence[Answer]) -> None:
        """Call it for each of the file's MEFs."""
        if not (load := next((row for row in rows if row.status == "loaded"), None)):
            return
        earlier = [each for each in known if each.status == "loaded" and each.digest]
        self._has_news |= not earlier
        for each in earlier:
            order = gtc_order(name)
            self.counts[each.digest] += 1
            self._firsts[each.digest] = min(order, self._firsts.get(each.digest, order))
        # An id tells loads apart, and another count is a correction.
        if not load.id and any(load.events in (None, each.events) for each in earlier):
            self._repeated.setdefault(tuple(each.digest for each in earlier), name)

    def versions(self, exports: Mapping[str, ExportSummary]) -> set[str]:
        """The earlier files of which this is a longer version, with all their loads, or a shorter one."""
        return {
            digest
            for digest, count in self.counts.items()
            if count >= exports[digest].loads
            or (not self._has_news and self._firsts[digest] == exports[digest].first)
        }

    def ambiguity(self, exports: Mapping[str, ExportSummary]) -> str | None:
        versions = self.versions(exports)
        for digests, name in self._repeated.items():
            if versions.isdisjoint(digests):
                return (
                    f"it lists {name} as loaded, as {exports[digests[0]].source} did, but not all of that "
                    "file's loads, so it may mean the same load or a second one; set receipts_csv.repeats "
                    'to "same" or "new", or give --repeats for this file'
                )
        return None


def new_answers(
    rows: Sequence[Row], known: Sequence[Answer], origin: Origin, repeats: Repeats, versions: set[str]
) -> list[Answer]:
    """Of one MEF. Its n-th row in a file is its n-th load, unless an id or `repeats` says otherwise."""
    if any(each.digest == origin.digest for each in known):
        return []
    answers: list[Answer] = []
    seen: dict[tuple[str, str], int] = {}
    for row in rows:
        nth = seen[row.status, row.id] = seen.get((row.status, row.id), 0) + 1
        earlier = [each for each in (*known, *answers) if each.status == row.status and each.digest]
        load = f"{row.id}#{nth}" if row.id and nth > 1 else row.id
        if load:
            numbers = {each.id: each.number for each in earlier if each.id}
            number = numbers.get(load, max(numbers.values(), default=0) + 1)
        elif repeats == "new":
            number = nth + _loads_elsewhere(earlier, origin, versions)
        else:
            number = nth
        answer = Answer(row.status, number, row.events, load, *origin)
        if all(each.key != answer.key for each in earlier):
            answers.append(answer)
    return answers


def _loads_elsewhere(known: Sequence[Answer], origin: Origin, versions: set[str]) -> int:
    """A file that grows under its name, or is being written again, still tells of the same loads."""
    before = (each for each in known if each.time < origin.time)
    others = (each for each in before if each.source != origin.source or each.digest not in versions)
    return max((each.number for each in others), default=0)
