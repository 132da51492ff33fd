"""Cuts transactions into MEFs, which wait under hidden names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib

from mefpub.config.settings import Config
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from mefpub.stream.compression import LEVEL
from mefpub.stream.disk import NewFile
from mefpub.stream.records import Run
from mefpub.target.clock import Clock
from mefpub.target.own_names import unique

_GZIP = 31
_is_cmdc = re.compile(r"\s*<[0-9]").match


@dataclass(frozen=True, slots=True)
class StagedMef:
    """A whole, synced MEF. In a dry run it has no path."""

    entry: Entry
    path: Path | None


class _Mef:
    """One open MEF. Whether it is XML is settled by its first event."""

    def __init__(self, path: Path | None, first: int, root: str) -> None:
        self.gtcs = GtcRange(first, first)
        self.events = 0
        self.size = 0
        self.is_xml = True
        self.lines: list[bytes] = []
        self._head = f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}>'.encode()
        self._foot = f"</{root}>".encode()
        self.file = NewFile(path) if path else None
        self._deflater = isal_zlib.compressobj(LEVEL, wbits=_GZIP)

    def begin(self, is_xml: bool) -> None:
        self.is_xml = is_xml
        if is_xml:
            self.lines.append(self._head)
            self.size += len(self._head) + len(self._foot) + 2

    def write(self) -> None:
        if self.file and self.lines:
            self.lines.append(b"")
            self.file.write(self._deflater.compress(b"\n".join(self.lines)))
        self.lines.clear()

    def finish(self) -> None:
        if self.is_xml:
            self.lines.append(self._foot)
        self.write()
        if self.file:
            self.file.write(self._deflater.flush())
            self.file.sync()
            self.file.close()


class MefCutter:
    """A MEF ends at a gap, or before the transaction that would take it past a limit.

    Files are made under `stem` plus a unique ending. With no stem, the cuts are only worked out.
    """

    def __init__(self, config: Config, stem: Path | None, clock: Clock) -> None:
        self._limits = config.generate
        self._format = config.events.format
        # The root must not be counted as an event.
        self._root = "mef" if config.events.element == "events" else "events"
        self._stem = stem
        self._clock = clock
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
        mef = self._mef or self._begin(run[0].gtc)
        max_events, max_size = self._limits.max_events, self._limits.max_size
        by_content, always_xml = self._format == "auto", self._format == "xml"
        for transaction in run:
            if events := transaction.events:
                data = "\n".join(events).encode()
                is_xml = not _is_cmdc(events[0]) if by_content else always_xml
                if mef.events and (
                    mef.events + len(events) > max_events
                    or mef.size + len(data) >= max_size
                    or mef.is_xml != is_xml
                ):
                    mef.gtcs = GtcRange(mef.gtcs.min_gtc, transaction.gtc - 1)
                    yield self.cut()
                    mef = self._begin(transaction.gtc)
                if not mef.events:
                    mef.begin(is_xml)
                mef.lines.append(data)
                mef.events += len(events)
                mef.size += len(data) + 1
        mef.gtcs = GtcRange(mef.gtcs.min_gtc, run[-1].gtc)
        mef.write()

    def cut(self) -> StagedMef:
        """Close the open MEF."""
        mef = self._mef
        assert mef is not None
        if not mef.events:
            mef.begin(self._format in ("auto", "xml"))
        mef.finish()
        self._mef = None
        name = MefName.of(int(self._clock.time()), mef.gtcs)
        return StagedMef(Entry(name, mef.events), mef.file.path if mef.file else None)

    def close(self) -> None:
        """Drop the open MEF. Its transactions are still in the event files."""
        mef, self._mef = self._mef, None
        if mef and mef.file:
            mef.file.discard()

    def _begin(self, first: int) -> _Mef:
        self._mef = _Mef(Path(f"{self._stem}{unique()}") if self._stem else None, first, self._root)
        return self._mef
