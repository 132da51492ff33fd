"""What the spool and the targets say was billed, for GTCs of which `generate` has no record of its own."""

import functools
import gzip
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO

from mefpub.backend import Content, FileInfo
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, TargetError
from mefpub.events.cmdc import looks_like_cmdc
from mefpub.formats.lines import Entry, read_lines
from mefpub.formats.names import MEF_PREFIX, MefName
from mefpub.formats.ranges import GtcSet
from mefpub.generate import consumption
from mefpub.generate.cutter import xml_head
from mefpub.generate.fingerprints import BLOCK, Comparison
from mefpub.generate.validity import EventCheck
from mefpub.registry.plugins import Registry
from mefpub.report.files import list_reports, read_lists
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.tree.compression import member
from mefpub.tree.reader import Reader, all_but, events_of, gtcs_of, joined, touches
from mefpub.tree.store import Source

log = logging.getLogger(__name__)

# How far the engine's clock may be ahead of ours.
SKEW = 600.0
# A lower number in a MEF's name is no date.
_EARLIEST_TIME = 10**9
# So many MEFs are compared at each end of a range.
_ENDS = 2


def billed_before(
    config: Config, sources: Sequence[Source], plugins: Registry | None, clock: Clock
) -> GtcSet:
    """With no state at all, the spool and the targets say which GTCs already have a MEF."""
    billed = GtcSet(mef.gtcs for mef in _in_spool(config))
    local = GtcSet(source.file.gtcs for source in sources if source.tree.root)
    has_past = bool(billed) or not all(local.covers(source.file.gtcs) for source in sources)
    for name in config.targets:
        try:
            with _target(config, name, plugins, clock) as target:
                for gtcs in target.scan(_gtcs_among, prefixes=(MEF_PREFIX,), brief=(MEF_PREFIX,)):
                    billed.add(gtcs)
                for entry in _reported(target):
                    billed.add(entry.mef.gtcs)
        except TargetError as error:
            if has_past:
                raise TargetError(
                    f"generate has no state, and must learn from each target what was billed: {error}"
                ) from error
            log.warning("generate takes this for its first run, and cannot ask one target: %s", error)
    if billed:
        log.warning("generate has no state, and skips the GTCs that the spool and the targets have")
    if not config.targets and consumption.copies_in_tree(config):
        log.warning(
            "generate has run on this tree for another spool, and makes those MEFs again for this one"
        )
    return billed


def _target(config: Config, name: str, plugins: Registry | None, clock: Clock) -> Target:
    return make_target(config.targets[name], name=name, folder=config.folder, plugins=plugins, clock=clock)


def _in_spool(config: Config) -> list[MefName]:
    spool = config.spool.path
    return list(filter(None, map(MefName.parse, os.listdir(spool) if spool and spool.is_dir() else ())))


def _gtcs_among(files: Iterator[FileInfo]) -> GtcSet:
    return GtcSet(name.gtcs for file in files if (name := MefName.parse(file.name)))


def _reported(target: Target) -> Iterator[Entry]:
    for file, answer in read_lists(target, [file for _, file in list_reports(target)]):
        if isinstance(answer, Content):
            yield from (line for line in read_lines(answer.data) if isinstance(line, Entry))
        elif answer:
            raise target.failure(f"read {file.name}", answer)


class BilledMefs:
    """Compares event files with the first and the last MEFs that have their GTCs."""

    def __init__(
        self,
        config: Config,
        sources: Sequence[Source],
        reader: Reader,
        plugins: Registry | None,
        clock: Clock,
    ) -> None:
        self.failures: list[TargetError] = []
        self._config, self._plugins, self._clock = config, plugins, clock
        self._sources, self._reader = sources, reader
        self._held = GtcSet(source.file.gtcs for source in sources)
        self._check = EventCheck(config.events, plugins)
        self._targets: list[Target] = []

    def compare(self) -> Comparison:
        found = Comparison()
        mefs: dict[MefName, int | None] = dict.fromkeys(filter(self._matters, _in_spool(self._config)))
        with ExitStack() as stack:
            for name in self._config.targets:
                try:
                    target = stack.enter_context(_target(self._config, name, self._plugins, self._clock))
                    listed = target.scan(self._among, prefixes=(MEF_PREFIX,), brief=(MEF_PREFIX,))
                    counts = {each.mef: each.events for each in _reported(target) if self._matters(each.mef)}
                    mefs = dict.fromkeys(listed) | mefs | counts
                    self._targets.append(target)
                except TargetError as error:
                    self.failures.append(error)
            ordered = sorted(mefs)
            for mef in sorted({*ordered[:_ENDS], *ordered[-_ENDS:]}):
                if not self._compare_content(mef, found) and self._is_at_odds(mef, mefs[mef]):
                    found.other.add(mef.gtcs)
        return found

    def _matters(self, mef: MefName) -> bool:
        return touches(self._held, mef.gtcs)

    def _among(self, files: Iterator[FileInfo]) -> list[MefName]:
        return [name for file in files if (name := MefName.parse(file.name)) and self._matters(name)]

    def _compare_content(self, mef: MefName, found: Comparison) -> bool:
        """Look for the first events of its range at the MEF's start. False if that cannot be done."""
        run = next(self._reader.read(self._sources, all_but([mef.gtcs])), ())[:BLOCK]
        events = events_of(run)
        if (
            not events
            or run[0].gtc != mef.gtcs.min_gtc
            or any(self._check.fault(each.events) for each in run)
        ):
            return False
        head = self._head(mef, 2 * len(joined(events)) + 4096)
        # Another program may write the same events in another way.
        if not (head.startswith(xml_head(self._config)) or looks_like_cmdc(head)):
            return False
        if all(event.encode() in head for event in events):
            found.same.add(gtcs_of(run))
        else:
            found.other.add(mef.gtcs)
        return True

    def _head(self, mef: MefName, size: int) -> bytes:
        if spool := self._config.spool.path:
            with suppress(FileNotFoundError), (spool / mef.text).open("rb") as stream:
                return _inflated(size, stream)
        for target in self._targets:
            try:
                if head := target.stream(mef.text, functools.partial(_inflated, size)):
                    return head
            except TargetError as error:
                self.failures.append(error)
        return b""

    def _is_at_odds(self, mef: MefName, reported: int | None) -> bool:
        """Whether a transaction is younger than the MEF, or the events are not as many as reported."""
        gtcs = events = 0
        made, now = mef.time + SKEW, self._clock.time() + SKEW
        for run in self._reader.read(self._sources, all_but([mef.gtcs])):
            if mef.time > _EARLIEST_TIME and any(made < each.time <= now for each in run):
                return True
            if not reported:
                return False
            valid = [each for each in run if not self._check.fault(each.events)]
            with suppress(DamagedFileError):
                events += self._check.counter.count_whole(member(joined(events_of(valid))))
                gtcs += len(valid)
        return bool(reported and (events > reported or (gtcs == mef.gtcs.width and events < reported)))


def _inflated(size: int, stream: BinaryIO) -> bytes:
    try:
        return gzip.GzipFile(fileobj=stream).read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return b""
