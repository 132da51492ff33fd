"""Cuts transactions into MEFs, which wait under hidden names."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from mefpub.backend import Transaction
from mefpub.config.settings import Config
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.corrections import Corrections
from mefpub.generate.fingerprints import BLOCK, Fingerprint, extend, fingerprint
from mefpub.storage.layout import unique
from mefpub.tree.compression import LEVEL, CompressedFile
from mefpub.tree.runs import (
    Run,
    events_of,
    joined,
    only,
)
from mefpub.tree.store import EventStore

_GZIP = 31
_PIECE = 256 * 1024
# More than the declaration and the root element take.
_WRAPPING = 100
MAX_CAUSES = 100


class StagedMef(NamedTuple):
    """A whole, synced MEF. In a dry run it has no path."""

    entry: Entry
    path: Path | None
    fingerprints: list[Fingerprint]


def _root(config: Config) -> str:
    # The root must not be counted as an event.
    return "mef" if config.events.element == "events" else "events"


def xml_head(config: Config) -> bytes:
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{_root(config)}>'.encode()


class _Mef:
    """One open MEF. Whether it is XML is decided by its first event."""

    def __init__(self, path: Path | None, first: int, config: Config) -> None:
        self.gtcs = GtcRange(first, first)
        self.events = 0
        self.size = 0
        self.is_xml = True
        self.fingerprints: list[Fingerprint] = []
        self.lines: list[bytes] = []
        self._head = xml_head(config)
        self._foot = f"</{_root(config)}>".encode()
        self.file = CompressedFile(path) if path else None
        self._deflater = isal_zlib.compressobj(LEVEL, wbits=_GZIP)
        self._rest = b""

    def begin(self, is_xml: bool) -> None:
        self.is_xml = is_xml
        if is_xml:
            self.lines.append(self._head)
            self.size += len(self._head) + len(self._foot) + 2

    def write(self) -> None:
        if self.file and self.lines:
            self.lines.append(b"")
            self.file.write_block(partial(self._compress, b"\n".join(self.lines)))
        self.lines.clear()

    def _compress(self, data: bytes) -> bytes:
        """In pieces of one size: the output depends on them, and a rebuilt MEF must have the same bytes."""
        view = memoryview(self._rest + data)
        end = len(view) - len(view) % _PIECE
        self._rest = bytes(view[end:])
        return b"".join(self._deflater.compress(view[at : at + _PIECE]) for at in range(0, end, _PIECE))

    def finish(self) -> None:
        if self.is_xml:
            self.lines.append(self._foot)
        self.write()
        if self.file:
            self.file.write_block(lambda: self._deflater.compress(self._rest) + self._deflater.flush())
            self.file.sync()
            self.file.close()


class MefCutter:
    """A MEF ends at a gap, or before a transaction that is invalid or would take it past a limit.

    Files are made under `stem` plus a unique ending. With no stem, the cuts are only worked out.
    """

    def __init__(self, store: EventStore, stem: Path | None) -> None:
        self.invalid = GtcSet()
        """The transactions that were left out."""
        self.causes: dict[int, str] = {}
        """What is wrong with the first of them."""
        self._corrections = Corrections(store)
        self._check = self._corrections.check
        self._config, self._limits, self._clock = store.config, store.config.generate, store.clock
        self._stem = stem
        self._mef: _Mef | None = None

    @property
    def open_gtcs(self) -> GtcRange | None:
        return self._mef.gtcs if self._mef else None

    @property
    def is_full(self) -> bool:
        mef, limits = self._mef, self._limits
        return mef is not None and (mef.events >= limits.max_events or mef.size >= limits.max_size)

    def feed(self, run: Run) -> Iterator[StagedMef]:
        if self._mef and self._mef.gtcs.max_gtc + 1 != run[0].gtc:
            yield self.cut()
        for at in range(0, len(run), BLOCK):
            block = run[at : at + BLOCK]
            events = events_of(block)
            data = joined(events)
            if not events or (self._fits(events, len(data) + _WRAPPING) and self._check.passes(events, data)):
                self._add(block, events, data).fingerprints.append(fingerprint(block, data))
            else:
                for transaction in block:
                    yield from self._feed_one(transaction)
        if self._mef:
            self._mef.write()

    def _feed_one(self, stored: Transaction) -> Iterator[StagedMef]:
        transaction = stored
        if cause := self._check.fault(stored.events):
            transaction = self._corrections.applied(stored)
            cause = cause if transaction is stored else self._check.fault(transaction.events)
        if cause:
            self.invalid.add(only(stored.gtc))
            if len(self.causes) < MAX_CAUSES:
                self.causes[stored.gtc] = cause
            if self._mef:
                yield self.cut()
            return
        events, data = transaction.events, joined(transaction.events)
        if events and self._mef and self._mef.events and not self._fits(events, len(data)):
            yield self.cut()
        mef = self._add([stored], events, data)
        # Another tree may have either form of a corrected transaction.
        if transaction is stored:
            extend(mef.fingerprints, fingerprint([stored], data))

    def _fits(self, events: Sequence[str], size: int) -> bool:
        mef = self._mef
        if mef and mef.events and mef.is_xml != self._check.is_xml(events[0]):
            return False
        count, taken = (mef.events, mef.size) if mef else (0, 0)
        return count + len(events) <= self._limits.max_events and taken + size < self._limits.max_size

    def _add(self, run: Run, events: Sequence[str], data: bytes) -> _Mef:
        if self._mef is None:
            self._mef = _Mef(
                Path(f"{self._stem}{unique()}") if self._stem else None, run[0].gtc, self._config
            )
        mef = self._mef
        mef.gtcs = GtcRange(mef.gtcs.min_gtc, run[-1].gtc)
        if events:
            if not mef.events:
                mef.begin(self._check.is_xml(events[0]))
            mef.lines.append(data)
            mef.events += len(events)
            mef.size += len(data) + 1
        return mef

    def cut(self) -> StagedMef:
        """Close the open MEF."""
        mef = self._mef
        assert mef is not None
        if not mef.events:
            mef.begin(self._config.events.format in ("auto", "xml"))
        mef.finish()
        self._mef = None
        name = MefName.of(int(self._clock.time()), mef.gtcs)
        return StagedMef(Entry(name, mef.events), mef.file.path if mef.file else None, mef.fingerprints)

    def close(self) -> None:
        """Drop the open MEF. Its transactions are still in the event files."""
        mef, self._mef = self._mef, None
        if mef and mef.file:
            mef.file.discard()
