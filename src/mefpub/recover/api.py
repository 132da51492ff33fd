"""Plans the repair of a target's gaps, and carries it out."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from mefpub.audit.api import audit_quietly
from mefpub.audit.results import Audit
from mefpub.config.settings import Config
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.formats.ranges import GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import finding_for
from mefpub.ledger.recall import recall_named
from mefpub.ledger.rows import Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.backlog import send_files
from mefpub.publish.dry_run import preview_reconcile
from mefpub.publish.on_record import Recorder, checked_reason
from mefpub.publish.session import Session
from mefpub.recover.archived_gtcs import archived_gtcs
from mefpub.recover.plan import RepairStep, plan_repair
from mefpub.recover.sources import Sources
from mefpub.spool.folder import list_spool
from mefpub.spool.scanner import Scanner
from mefpub.storage.attempts import with_attempts
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.disk import disk_errors

# Steps fetched before any is sent. It bounds the disk space that a large repair needs.
_STEPS_AT_ONCE = 100
_ACTION = "recover --apply"


@dataclass(frozen=True, kw_only=True)
class Recovery:
    target: str
    done: tuple[RepairStep, ...]
    """The steps that were carried out, each cut down to the GTCs that the reports now list."""
    plan: tuple[RepairStep, ...]
    """The steps for the gaps that are left."""
    findings: tuple[Finding, ...]
    has_tree: bool = True
    """`stream.path` is set, so a `logs` step can go through `stream fill`."""


def recover_target(
    config: Config, target: Target, *, apply: bool = False, reason: str | None = None
) -> Recovery:
    """Plan the repair of each gap, from the spool, the other configured targets and the event files.

    With `apply`, carry out what needs no operator. Nothing is sent that would make an overlap. What is
    sent goes on record on the target, with the `reason`.
    """
    with ExitStack() as stack:
        others = configured_targets(config) if config.targets else []
        sources = Sources(config, target, [stack.enter_context(t) for t in others if t.url != target.url])
        repair = _Repair(config, target, sources, Recorder(checked_reason(reason)))
        if apply:
            repair.apply()
        else:
            repair.dry_run()
    gaps = GtcSet(step.gtcs for step in repair.plan)
    findings = (
        *(each for each in (*repair.audit.findings, *repair.findings) if each not in repair.announced),
        *sources.findings,
        *sources.passed_over(gaps),
    )
    target.plugins.announce(findings)
    return Recovery(
        target=target.name,
        done=tuple(_outside(gaps, repair.tried)),
        plan=tuple(repair.plan),
        findings=(*repair.announced, *findings),
        has_tree=config.stream.path is not None,
    )


def _outside(gtcs: GtcSet, steps: Sequence[RepairStep]) -> list[RepairStep]:
    return [
        replace(step, min_gtc=part.min_gtc, max_gtc=part.max_gtc)
        for step in steps
        for part in gtcs.missing(step.gtcs)
    ]


class _Repair:
    audit: Audit
    plan: list[RepairStep]
    findings: list[Finding]
    announced: Sequence[Finding] = ()
    """The findings of the pass, which listeners have already heard of."""

    def __init__(self, config: Config, target: Target, sources: Sources, recorder: Recorder) -> None:
        self._recorder = recorder
        self._config, self._target, self._sources = config, target, sources
        self._sent: list[str] = []
        self.tried: list[RepairStep] = []

    def dry_run(self) -> None:
        state = StateFolder.of(self._config) if self._config.state_folder else None

        def attempt() -> None:
            with preview_reconcile(self._target, state) as preview:
                self._replan(preview.ledger, preview.due)

        with_attempts(self._target, attempt)

    def apply(self) -> None:
        state = StateFolder.of(self._config)
        scanner = Scanner(EventCounter(self._config.events, self._target.plugins))
        with closing(scanner), Session(self._target, state, self._config) as session:
            for attempt in session.attempts():
                with attempt:
                    resync.afresh(session)
                    self._fill_gaps(session, scanner, state.scratch(self._target))
                    resync.if_due(session)
        result = session.result
        if result.error and self._sent:
            raise type(result.error)(f"{result.error}; it did send {', '.join(self._sent)}")
        if result.error:
            raise result.error
        self.announced = result.findings

    def _fill_gaps(self, session: Session, scanner: Scanner, folder: Path) -> None:
        self._sources.start_over()
        while steps := self._next_steps(session.ledger):
            with disk_errors(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            self._remember(steps)
            for group in in_groups(steps, _STEPS_AT_ONCE):
                self._carry_out(session, scanner, group, folder)
            if session.summary.failures:
                # The target refused a valid file. Another source would only make that one a duplicate.
                break
        shutil.rmtree(folder, ignore_errors=True)

    def _replan(self, ledger: Ledger, unreported: GtcSet) -> None:
        self.audit = audit_quietly(self._target)
        gaps = [gap.gtcs for gap in self.audit.gaps]
        gaps = sorted([*gaps, *self._damaged_at_the_ends(ledger, GtcSet(gaps))])
        for record in ledger.unreported(State.DELIVERED):
            unreported.add(record.mef.gtcs)
        archived = archived_gtcs(self._target, self.audit, ledger) if gaps else GtcSet()
        if any(finding.kind in ("unreadable-file", "unreadable-line") for finding in self.audit.findings):
            # A report that cannot be read may list them, so such a gap does not disprove the ledger.
            for gtcs in (part for gap in gaps for part in ledger.coverage(gap)):
                for part in archived.missing(gtcs):
                    unreported.add(part)
        self.plan = (
            plan_repair(gaps, self._sources.available(gaps, ledger, unreported, archived)) if gaps else []
        )

    def _damaged_at_the_ends(self, ledger: Ledger, gaps: GtcSet) -> GtcSet:
        """Before the first MEF or after the last, the GTCs of a damaged one are no gap to the audit."""
        spool, lacking = self._config.spool.path, GtcSet()
        damaged = {record.name: record for record in ledger.unreported(State.DAMAGED)}
        self.findings = []
        for file in list_spool(spool, only=damaged) if spool else ():
            known = GtcSet([*gaps, *self._target.settings.excused, *ledger.coverage(file.mef.gtcs)])
            for part in (parts := known.missing(file.mef.gtcs)):
                lacking.add(part)
            if parts:
                self.findings.append(finding_for(damaged[file.name], self._target.name))
        return lacking

    def _next_steps(self, ledger: Ledger) -> list[RepairStep]:
        self._replan(ledger, GtcSet())
        steps = [step for step in self.plan if self._sources.is_untried(step)]
        # `generate` fills the spool, which changes what the other steps may do.
        return [step for step in steps if step.action == "generate"] or steps

    def _remember(self, steps: Sequence[RepairStep]) -> None:
        """An earlier step for the same GTCs has failed. `generate` only prepares a `send`."""
        kept = _outside(GtcSet(step.gtcs for step in steps), self.tried)
        new = [step for step in steps if step.action != "generate"]
        self.tried = sorted([*kept, *new], key=lambda step: step.min_gtc)

    def _carry_out(
        self, session: Session, scanner: Scanner, steps: Sequence[RepairStep], folder: Path
    ) -> None:
        paths = [path for step in steps for path in self._sources.fetch(step, folder)]
        for place in dict.fromkeys(path.parent for path in paths):
            files = list(list_spool(place, only=[path.name for path in paths if path.parent == place]))
            names = [file.name for file in files]
            recall_named(session.target, session.ledger, names)
            self._recorder.record(session, _ACTION, names)
            _allow(session.ledger, names)
            try:
                send_files(session, scanner, place, files)
            finally:
                states = session.ledger.states(names)
                self._sent += (name for name in names if states.get(name) == State.DELIVERED)
            self._recorder.record_sent(session, _ACTION, names)
        for path in paths:
            if path.parent == folder:
                with disk_errors(folder):
                    path.unlink()


def _allow(ledger: Ledger, names: Sequence[str]) -> None:
    """The ledger may still count these GTCs as published, which the target has just disproved.

    Where it does not, the rule against duplicates stays in force, in case this pass never sends the file.
    """
    known = ledger.records(names)
    records = [known.get(name) or Record(name, State.PENDING) for name in names]
    for record in records:
        if record.state is not State.FOUND:
            is_counted = ledger.covers(record.mef.gtcs)
            record.forced, record.reported, record.evidence = is_counted, False, None
            record.put_back().resend = None
    ledger.save(records)
