"""What the spool and the targets say was billed, for GTCs of which `generate` has no record of its own."""

import gzip
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain

from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, TargetError
from mefpub.events.cmdc import looks_like_cmdc
from mefpub.formats.lines import Entry, read_lines
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.generate.consumption import copies_in_tree
from mefpub.generate.cutter import xml_head
from mefpub.generate.fingerprints import BLOCK, ENGINE_SKEW, Comparison
from mefpub.generate.validity import EventCheck
from mefpub.report.files import find_reports, read_files, scan_mefs
from mefpub.storage.journal import read_journal
from mefpub.storage.mef_place import MefPlace
from mefpub.tree.compression import member
from mefpub.tree.files import EventFile, gtcs_in
from mefpub.tree.reader import Reader
from mefpub.tree.runs import all_but, events_of, gtcs_of, joined, touches
from mefpub.tree.store import EventStore

log = logging.getLogger(__name__)

# A lower number in a MEF's name is no date.
_EARLIEST_TIME = 10**9
# So many MEFs are compared at each end of a range.
_ENDS = 2


def billed_before(store: EventStore, files: Sequence[EventFile]) -> GtcSet:
    """With no state at all, the spool and the targets say which GTCs already have a MEF."""
    config = store.config
    billed = GtcSet(mef.gtcs for mef in _in_spool(config))
    local = gtcs_in(file for file in files if file.is_local)
    has_past = bool(billed) or not all(local.covers(file.gtcs) for file in files)
    for name in config.targets:
        try:
            with store.billing_target(name) as target:
                for entry in _on_target(MefPlace(target)):
                    billed.add(entry.mef.gtcs)
        except TargetError as error:
            if has_past:
                message = f"generate has no state, and must learn from each target what was billed: {error}"
                raise TargetError(message) from error
            log.warning("generate takes this for its first run, and cannot ask one target: %s", error)
    if billed:
        log.warning("generate has no state, and skips the GTCs that the spool and the targets have")
    if not config.targets and copies_in_tree(config):
        log.warning(
            "generate has run on this tree for another spool, and makes those MEFs again for this one"
        )
    return billed


def _in_spool(config: Config) -> list[MefName]:
    spool = config.spool.path
    return list(filter(None, map(MefName.parse, os.listdir(spool) if spool and spool.is_dir() else ())))


def _on_target(place: MefPlace) -> Iterator[Entry]:
    """Each MEF that is there or may be, without a count, and then each line of the reports."""
    target = place.target
    fs, layout = target.control.filesystem, target.layout
    listed = (file.name for file in place.shown(scan_mefs(target.filesystem, layout, brief=True)))
    names = map(MefName.parse, chain(listed, _in_journal(place)))
    yield from (Entry(name, None) for name in names if name)
    for file, answer in read_files(fs, [file for _, file in find_reports(fs, layout)]):
        if isinstance(answer, bytes):
            yield from (line for line in read_lines(answer) if isinstance(line, Entry))
        elif not isinstance(answer, FileNotFoundError):
            raise TargetError(f"{target.name}: cannot read {file.name}: {answer}")


def _in_journal(place: MefPlace) -> Iterator[str]:
    """The MEFs that no report lists yet, and that a drop box may have without showing them."""
    found = read_journal(place.target, place.lease) if place.target.is_drop_box else None
    if found and (journal := found.record):
        yield from (each.name for each in (*journal.committing, *journal.awaiting_done))
        yield from (name for each in journal.delivered for name in each.events)


class BilledMefs:
    """Compares event files with the first and the last MEFs that have their GTCs."""

    def __init__(self, store: EventStore, files: Sequence[EventFile], reader: Reader) -> None:
        self.failures: list[TargetError] = []
        self._store, self._files, self._reader = store, files, reader
        self._check = EventCheck(store.config.events, store.plugins)
        self._places: list[MefPlace] = []

    def compare(self) -> Comparison:
        found, gtcs, config = Comparison(), gtcs_in(self._files), self._store.config
        counts: dict[MefName, int | None] = {
            mef: None for mef in _in_spool(config) if touches(gtcs, mef.gtcs)
        }
        with ExitStack() as stack:
            for name in config.targets:
                try:
                    place = MefPlace(stack.enter_context(self._store.billing_target(name)))
                    entries = [entry for entry in _on_target(place) if touches(gtcs, entry.mef.gtcs)]
                except TargetError as error:
                    self.failures.append(error)
                    continue
                self._places.append(place)
                for entry in entries:
                    counts[entry.mef] = entry.events or counts.get(entry.mef)
            ordered = sorted(counts)
            for mef in sorted({*ordered[:_ENDS], *ordered[-_ENDS:]}):
                if not self._compare_content(mef, found) and self._contradicts(mef, counts[mef]):
                    found.other.add(mef.gtcs)
        return found

    def _compare_content(self, mef: MefName, found: Comparison) -> bool:
        """Look for the first events of its range at the MEF's start. False if that cannot be done."""
        run = next(self._reader.read(self._files, all_but([mef.gtcs])), ())[:BLOCK]
        events = events_of(run)
        if not events or run[0].gtc != mef.gtcs.min_gtc or any(self._check.fault(t.events) for t in run):
            return False
        head = self._head(mef, 2 * len(joined(events)) + 4096)
        # Another program may write the same events in another way.
        if not (head.startswith(xml_head(self._store.config)) or looks_like_cmdc(head)):
            return False
        if all(event.encode() in head for event in events):
            found.same.add(gtcs_of(run))
        else:
            found.other.add(mef.gtcs)
        return True

    def _head(self, mef: MefName, size: int) -> bytes:
        """The start of the first copy that can be read."""
        unreadable = suppress(FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error)
        if spool := self._store.config.spool.path:
            with unreadable, gzip.open(spool / mef.text) as text:
                return text.read(size)
        for place in self._places:
            try:
                with unreadable, place.open_plain(mef.text) as stream:
                    return gzip.GzipFile(fileobj=stream).read(size)
            except TargetError as error:
                self.failures.append(error)
        return b""

    def _contradicts(self, mef: MefName, reported: int | None) -> bool:
        """Whether a transaction is younger than the MEF, or the events are not as many as reported."""
        gtcs = events = 0
        made, now = mef.time + ENGINE_SKEW, self._store.clock.time() + ENGINE_SKEW
        for run in self._reader.read(self._files, all_but([mef.gtcs])):
            if mef.time > _EARLIEST_TIME and any(made < each.time <= now for each in run):
                return True
            if not reported:
                return False
            valid = [each for each in run if not self._check.fault(each.events)]
            with suppress(DamagedFileError):
                events += self._check.counter.count_whole(member(joined(events_of(valid))))
                gtcs += len(valid)
        return bool(reported and (events > reported or (gtcs == mef.gtcs.width and events < reported)))
