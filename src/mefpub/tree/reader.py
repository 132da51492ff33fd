"""Reads transactions out of event files, from whichever copy can be read."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, Self

from mefpub.backend import RecordLayout
from mefpub.errors import DamagedFileError, MefpubError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.tree.advice import by_log, by_writing, fill_command
from mefpub.tree.compression import content
from mefpub.tree.files import EventFile
from mefpub.tree.runs import (
    Run,
    all_but,
    is_run,
    within,
)

_HEAD = 16


class UnknownLayoutError(DamagedFileError):
    """No installed layout recognises the file."""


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


class Piece(NamedTuple):
    """The GTCs to take from one file."""

    gtcs: GtcRange
    file: EventFile


def pieces_of(files: Iterable[EventFile], skip: Iterable[GtcRange]) -> list[Piece]:
    """Each GTC outside `skip` once, from the first file that has it, in GTC order."""
    taken = GtcSet(skip)
    pieces = []
    for file in files:
        pieces += [Piece(part, file) for part in taken.missing(file.gtcs)]
        taken.add(file.gtcs)
    return sorted(pieces, key=lambda piece: piece.gtcs)


class _Cursor:
    """An open file and a place in it, so that a growing file is not read again from its start."""

    def __init__(
        self, file: EventFile, stream: BinaryIO, layouts: Sequence[RecordLayout], start: int
    ) -> None:
        self.stream = stream
        self._file = file
        self._runs = runs_in(stream, layouts, file.gtcs.min_gtc, start)
        self._run: Run = ()
        self._at = start

    def leads_to(self, piece: Piece) -> bool:
        ours, theirs = self._file, piece.file
        same = ours.tree is theirs.tree and ours.gtcs.min_gtc == theirs.gtcs.min_gtc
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
        file = self._file
        is_end = file.name.prefix != "mtx" and gtcs.max_gtc == file.gtcs.max_gtc
        if is_end and (self._run[-1].gtc > gtcs.max_gtc or next(self._runs, ())):
            raise DamagedFileError("it has more GTCs than its name says")


class Reader:
    """A file that cannot be read becomes a finding, and its GTCs come from another copy if there is one."""

    def __init__(self, layouts: Sequence[RecordLayout]) -> None:
        self.findings: list[Finding] = []
        self.failures: list[TargetError] = []
        """Trees that did not answer. Unlike damage, that may pass."""
        self._layouts = layouts
        self._unreadable: set[EventFile] = set()
        self._cursor: _Cursor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, files: Sequence[EventFile], skip: Iterable[GtcRange]) -> Iterator[Run]:
        """What the files have outside `skip`, in GTC order."""
        for piece in pieces_of((each for each in files if each not in self._unreadable), skip):
            at, last = piece.gtcs.min_gtc, piece.gtcs.max_gtc
            for run in self._read_piece(piece, files):
                at = run[-1].gtc + 1
                yield run
            if at <= last:
                self._unreadable.add(piece.file)
                yield from self.read(files, all_but([GtcRange(at, last)]))

    def _read_piece(self, piece: Piece, files: Sequence[EventFile]) -> Iterator[Run]:
        file = piece.file
        try:
            if not (self._cursor and self._cursor.leads_to(piece)):
                self.close()
                stream = None if file in self._unreadable else file.tree.open(file)
                self._cursor = _Cursor(file, stream, self._layouts, piece.gtcs.min_gtc) if stream else None
            if self._cursor:
                yield from self._cursor.take(piece.gtcs)
        except DamagedFileError as error:
            self.close()
            self.findings.append(damage_finding(file, error, files))
        except TargetError as error:
            self.failures.append(error)
        except OSError as error:
            self.close()
            cause = f"cannot be read: {error.strerror or error}; make it readable and run the command again"
            self.findings.append(Finding("unreadable-file", cause, file=str(file)))

    def close(self) -> None:
        if self._cursor:
            self._cursor.stream.close()
        self._cursor = None


def damage_finding(file: EventFile, error: DamagedFileError, files: Sequence[EventFile] = ()) -> Finding:
    """`files` are the other files in sight, which decide where the GTCs can be had again."""
    if isinstance(error, UnknownLayoutError):
        advice = "install the plugin for its layout, or move it out of the tree"
        return Finding("unknown-layout", f"{error}; {advice}", file=str(file))
    gtcs = file.gtcs
    elsewhere = GtcSet(each.gtcs for each in files if each.tree is not file.tree)
    if not file.is_local:
        advice = "put a good copy in its place, or move it out of that tree"
    elif all(each.gtcs.max_gtc <= gtcs.max_gtc for each in files if each.tree is file.tree):
        # A fill stops at the tree's highest GTC, and this file has that.
        advice = f"move it out of the tree, {by_writing(gtcs)}"
    elif elsewhere.covers(gtcs):
        advice = f"move it out of the tree and run {fill_command(gtcs)}"
    else:
        advice = f"move it out of the tree, {by_log(gtcs)}"
    return Finding("damaged", f"{error}; {advice}", file=str(file))
