"""Reads transactions out of event files, from whichever copy can be read."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Self

from mefpub.backend import RecordLayout, Transaction
from mefpub.errors import DamagedFileError, MefpubError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange, GtcSet
from mefpub.tree.advice import by_log, by_writing, fill_command
from mefpub.tree.compression import content
from mefpub.tree.store import Source

Run = Sequence[Transaction]
"""At least one transaction, with consecutive GTCs."""

EVERY_GTC = GtcRange(0, MAX_GTC)
_HEAD = 16


class UnknownLayoutError(DamagedFileError):
    """No installed layout recognises the file."""


def gtcs_of(run: Run) -> GtcRange:
    return GtcRange(run[0].gtc, run[-1].gtc)


def events_of(transactions: Iterable[Transaction]) -> list[str]:
    return [event for each in transactions for event in each.events]


def joined(events: Iterable[str]) -> bytes:
    """As they stand in a MEF."""
    return "\n".join(events).encode()


def is_run(transactions: Sequence[Transaction]) -> bool:
    first = transactions[0].gtc
    return [each.gtc for each in transactions] == list(range(first, first + len(transactions)))


def within(run: Run, gtcs: GtcRange) -> Run:
    """The part of a run inside a range. It may be empty."""
    first = run[0].gtc
    return run[max(gtcs.min_gtc - first, 0) : max(min(gtcs.max_gtc - first + 1, len(run)), 0)]


def touches(ranges: GtcSet, gtcs: GtcRange) -> bool:
    return ranges.missing(gtcs) != [gtcs]


def all_but(ranges: Iterable[GtcRange]) -> list[GtcRange]:
    return GtcSet(ranges).missing(EVERY_GTC)


def runs_in(stream: BinaryIO, layouts: Sequence[RecordLayout], first: int, start: int) -> Iterator[Run]:
    """The transactions of a file that should begin with the GTC `first`, at least those from `start`."""
    chunks = content(stream)
    head = b""
    while len(head) < _HEAD and (chunk := next(chunks, b"")):
        head += chunk
    if not head:
        raise DamagedFileError("it is empty")
    allowed = GtcRange(first, start)
    for batch in filter(None, _decoded(head, chunks, layouts, start)):
        if batch[0].gtc not in allowed or not is_run(batch):
            raise DamagedFileError(f"its GTCs do not count up from {allowed.min_gtc} as its name says")
        allowed = GtcRange(batch[-1].gtc + 1, max(batch[-1].gtc + 1, start))
        yield batch


def _decoded(
    head: bytes, chunks: Iterator[bytes], layouts: Sequence[RecordLayout], start: int
) -> Iterator[Run]:
    for layout in layouts:
        try:
            if layout.recognises(head):
                yield from layout.decode(itertools.chain([head], chunks), start)
                return
        except (MefpubError, OSError):
            raise
        except Exception as error:
            raise DamagedFileError(f"the record layout {layout.name} failed on it: {error!r}") from error
    raise UnknownLayoutError(
        "its content is in no installed record layout, and the vendor's own needs a plugin; "
        "only commands that go by names can use it"
    )


@dataclass(frozen=True, slots=True)
class Piece:
    """The GTCs to take from one file."""

    gtcs: GtcRange
    source: Source


def pieces_of(sources: Iterable[Source], skip: Iterable[GtcRange]) -> list[Piece]:
    """Each GTC outside `skip` once, from the first source that has it, in GTC order."""
    taken = GtcSet(skip)
    pieces = []
    for source in sources:
        pieces += [Piece(part, source) for part in taken.missing(source.file.gtcs)]
        taken.add(source.file.gtcs)
    return sorted(pieces, key=lambda piece: piece.gtcs)


class _Cursor:
    """An open file and a place in it, so that a growing file is not read again from its start."""

    def __init__(self, source: Source, stream: BinaryIO, layouts: Sequence[RecordLayout], start: int) -> None:
        self.stream = stream
        self._source = source
        self._runs = runs_in(stream, layouts, source.file.gtcs.min_gtc, start)
        self._run: Run = ()
        self._at = start

    def leads_to(self, piece: Piece) -> bool:
        ours, theirs = self._source, piece.source
        same = ours.tree is theirs.tree and ours.file.gtcs.min_gtc == theirs.file.gtcs.min_gtc
        return same and self._at <= piece.gtcs.min_gtc

    def take(self, gtcs: GtcRange) -> Iterator[Run]:
        self._at = gtcs.min_gtc
        while self._at <= gtcs.max_gtc:
            if self._run and (part := within(self._run, GtcRange(self._at, gtcs.max_gtc))):
                self._at = part[-1].gtc + 1
                yield part
                continue
            self._run = next(self._runs, ())
            if not self._run:
                raise DamagedFileError(f"it ends before GTC {self._at}, which its name promises")
        file = self._source.file
        is_end = file.name.prefix != "mtx" and gtcs.max_gtc == file.gtcs.max_gtc
        if is_end and (self._run[-1].gtc > gtcs.max_gtc or next(self._runs, ())):
            raise DamagedFileError("it holds more GTCs than its name says")


class Reader:
    """A file that cannot be read becomes a finding, and its GTCs come from another copy if there is one."""

    def __init__(self, layouts: Sequence[RecordLayout]) -> None:
        self.findings: list[Finding] = []
        self.failures: list[TargetError] = []
        """Trees that did not answer. Unlike damage, that may pass."""
        self._layouts = layouts
        self._refused: set[Source] = set()
        self._cursor: _Cursor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, sources: Sequence[Source], skip: Iterable[GtcRange]) -> Iterator[Run]:
        """What the sources hold outside `skip`, in GTC order."""
        for piece in pieces_of((each for each in sources if each not in self._refused), skip):
            at, last = piece.gtcs.min_gtc, piece.gtcs.max_gtc
            for run in self._salvage(piece, sources):
                at = run[-1].gtc + 1
                yield run
            if at <= last:
                self._refused.add(piece.source)
                yield from self.read(sources, all_but([GtcRange(at, last)]))

    def _salvage(self, piece: Piece, sources: Sequence[Source]) -> Iterator[Run]:
        source = piece.source
        try:
            if not (self._cursor and self._cursor.leads_to(piece)):
                self.close()
                stream = None if source in self._refused else source.tree.open(source.file)
                self._cursor = _Cursor(source, stream, self._layouts, piece.gtcs.min_gtc) if stream else None
            if self._cursor:
                yield from self._cursor.take(piece.gtcs)
        except DamagedFileError as error:
            self.close()
            self.findings.append(damage_finding(source, error, sources))
        except TargetError as error:
            self.failures.append(error)
        except OSError as error:
            self.close()
            cause = f"cannot be read: {error.strerror or error}; make it readable and run the command again"
            self.findings.append(Finding("unreadable-file", cause, file=str(source)))

    def close(self) -> None:
        if self._cursor:
            self._cursor.stream.close()
        self._cursor = None


def damage_finding(source: Source, error: DamagedFileError, sources: Sequence[Source] = ()) -> Finding:
    """`sources` are the other files in sight, which decide where the GTCs can be had again."""
    if isinstance(error, UnknownLayoutError):
        advice = "install the plugin for its layout, or move it out of the tree"
        return Finding("unknown-layout", f"{error}; {advice}", file=str(source))
    gtcs = source.file.gtcs
    elsewhere = GtcSet(each.file.gtcs for each in sources if each.tree is not source.tree)
    if not source.tree.root:
        advice = "put a good copy in its place, or move it out of that tree"
    elif all(each.file.gtcs.max_gtc <= gtcs.max_gtc for each in sources if each.tree is source.tree):
        # A fill stops at the tree's highest GTC, and this file holds that.
        advice = f"move it out of the tree, {by_writing(gtcs)}"
    elif elsewhere.covers(gtcs):
        advice = f"move it out of the tree and run {fill_command(gtcs)}"
    else:
        advice = f"move it out of the tree, {by_log(gtcs)}"
    return Finding("damaged", f"{error}; {advice}", file=str(source))
