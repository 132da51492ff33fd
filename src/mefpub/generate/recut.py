"""Cuts again the MEFs that a publisher holds back because a target has some of their GTCs.

The parts that the target lacks become new MEFs in the spool, which the publisher checks like any other. The
held MEF is never changed or removed here, so a crash at any point only repeats some work.
"""

import logging
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.api import BuildResult, build_mefs
from mefpub.generate.consumption import state_files, state_lock
from mefpub.generate.mef_events import are_parts_of, digest_of_events, digest_of_files
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.recall import pruned_within
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.comparison import digest_of
from mefpub.publish.repeats import after_cut, as_unproved, awaiting_cut, awaits_cut, taken_gtcs
from mefpub.registry.plugins import Registry
from mefpub.spool.folder import SpoolFile, list_spool
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.open import make_target
from mefpub.storage.target import Target
from mefpub.system import disk
from mefpub.system.clock import Clock

log = logging.getLogger(__name__)


@dataclass
class RecutResult:
    mefs: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unreachable: list[str] = field(default_factory=list)


class _UnprovedError(Exception):
    """Why a held MEF cannot be taken for a copy of what was delivered."""


def recut_mefs(
    config: Config,
    *,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> RecutResult:
    """Make what each target lacks of its held MEFs, and waive those whose events it has."""
    result = RecutResult()
    for name, settings in config.targets.items():
        with make_target(
            settings, name=name, timezone=config.timezone, folder=config.folder, plugins=plugins, clock=clock
        ) as target:
            try:
                _Recut(config, target, archive, result).run()
            except TargetError as error:
                result.unreachable.append(str(error))
    return result


class _Recut:
    def __init__(self, config: Config, target: Target, archive: Target | None, result: RecutResult) -> None:
        self._config, self._target, self._archive, self._result = config, target, archive, result
        self._spool, self._state = config.require_spool(), StateFolder.of(config)
        self._ledger = self._state.ledger(target)
        self._scratch = self._spool / ".mefpub-recut"

    def run(self) -> None:
        if not self._ledger.exists():
            return
        with self._reading() as ledger:
            held = sorted(awaiting_cut(ledger), key=lambda record: record.mef)
        if not any(list_spool(self._spool, only=[record.name for record in held])):
            return
        with disk.disk_errors(self._spool), state_lock(state_files(self._config)[-1]):
            try:
                self._resolve(held)
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _resolve(self, held: Sequence[Record]) -> None:
        # The spool first: a part that leaves it meanwhile is then in the ledger.
        files = {file.name: file for file in list_spool(self._spool)}
        with self._reading() as ledger:
            taken, states = taken_gtcs(ledger), ledger.states(list(files))
            published = GtcSet(run for record in held for run in ledger.coverage(record.mef.gtcs))
        for name, file in files.items():
            if states.get(name) not in (State.HELD, State.WAIVED):
                taken.add(file.mef.gtcs)
        for record in (record for record in held if record.name in files):
            gtcs = record.mef.gtcs
            gtcs = replace(gtcs, min_gtc=max(gtcs.min_gtc, self._target.settings.start_gtc or 0))
            if published.covers(gtcs):
                self._save(self._waive_if_delivered(record, files[record.name], gtcs))
            elif (parts := taken.missing(gtcs)) != [gtcs]:
                self._cut(record, parts)
                taken.add(gtcs)

    def _cut(self, record: Record, parts: Sequence[GtcRange]) -> None:
        missing: list[GtcRange] = []
        for part in parts:
            built = self._build(part)
            # After a reset of the GTCs, the tree has other events under the same numbers.
            if not are_parts_of(self._paths(built), self._spool / record.name):
                missing.append(part)
                continue
            for entry in built.mefs:
                disk.rename(self._scratch / entry.mef.text, self._spool / entry.mef.text)
                log.info("made %s, which %s lacks of %s", entry.mef, self._target.name, record.name)
            self._result.mefs += built.mefs
            missing += built.missing
        if (noted := after_cut(record, is_complete=not missing)) != record:
            # Only now does `recover --resend` send it whole.
            self._save(noted)
        if missing:
            message = (
                f"the target lacks its GTCs {', '.join(map(str, missing))} and has others, but no readable "
                "event file has those events, so this MEF may be their last copy; add a tree that has "
                "them to fill_from under [stream], or have the consumer drop what it gets twice and run "
                f"`mefpub recover --resend {record.name} {shlex.quote(self._target.name)}`"
            )
            self._result.findings.append(Finding(State.HELD.value, message, record.name, self._target.name))

    def _waive_if_delivered(self, record: Record, file: SpoolFile, gtcs: GtcRange) -> Record:
        """The event files are the measure for both sides, since only they say which GTC an event has."""
        with self._reading() as ledger:
            delivered = [each for each in ledger.delivered() if each.mef.gtcs.overlaps(gtcs)]
            delivered += pruned_within(self._target, ledger, gtcs)
        try:
            if digest_of_files([file.path]) != self._expected(file.mef.gtcs)[1]:
                raise _UnprovedError("its events are not those of the event files")
            if not GtcSet(each.mef.gtcs for each in delivered).covers(gtcs):
                raise _UnprovedError("the files that brought them are not known")
            place = MefPlace(self._target)
            were_seen = [self._compare(place, each) for each in delivered]
        except _UnprovedError as cause:
            return as_unproved(record, str(cause))
        with file.path.open("rb") as stream:
            digest = digest_of(stream)
        evidence = Evidence.SEEN if all(were_seen) else Evidence.REPORTED
        now = self._target.clock.time()
        return replace(record, state=State.WAIVED, note=None, time=now, digest=digest, evidence=evidence)

    def _compare(self, place: MefPlace, delivered: Record) -> bool:
        """Whether its events were seen. Of one that is taken or encrypted, only their number is left."""
        count, expected = self._expected(delivered.mef.gtcs)
        try:
            with place.open_plain(delivered.name) as stream:
                if digest_of_events(stream) == expected:
                    return True
        except FileNotFoundError:
            if delivered.events == count:
                return False
            cause = f"{delivered.name} is not reported with the event files' count, {count}"
            raise _UnprovedError(cause) from None
        raise _UnprovedError(f"the events of {delivered.name} are not those of the event files")

    def _expected(self, gtcs: GtcRange) -> tuple[int, bytes]:
        """The number and the digest of the events that the event files have for a range."""
        built = self._build(gtcs)
        if built.missing and built.unreachable:
            raise TargetError(f"{self._target.name}: cannot compare the GTCs {gtcs} yet")
        if built.missing:
            raise _UnprovedError(f"no event file is left by which to compare the GTCs {built.missing[0]}")
        return sum(entry.events or 0 for entry in built.mefs), digest_of_files(self._paths(built))

    def _paths(self, built: BuildResult) -> list[Path]:
        return [self._scratch / entry.mef.text for entry in built.mefs]

    def _build(self, gtcs: GtcRange) -> BuildResult:
        shutil.rmtree(self._scratch, ignore_errors=True)
        clock, plugins = self._target.clock, self._target.plugins
        built = build_mefs(
            self._config, gtcs, self._scratch, archive=self._archive, clock=clock, plugins=plugins
        )
        self._result.findings += built.findings
        self._result.unreachable += built.unreachable
        return built

    def _save(self, record: Record) -> None:
        with (
            self._state.turn(self._target),
            ledger_errors(self._ledger),
            closing(Ledger(self._ledger)) as ledger,
        ):
            # An operator may have decided meanwhile.
            if any(map(awaits_cut, ledger.records([record.name]).values())):
                ledger.save([record])

    @contextmanager
    def _reading(self) -> Iterator[Ledger]:
        with ledger_errors(self._ledger), closing(Ledger.for_reading(self._ledger)) as ledger:
            yield ledger
