"""Seals as a step of a pass, and of `report`. Only a target that has a seal key imports this."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from mefpub.errors import ConfigError
from mefpub.formats.days import day_of, parse_day
from mefpub.ledger.database import Ledger
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary
from mefpub.report.reconcile import ReconcilePlan
from mefpub.seal.amend import accept_report, restore_report
from mefpub.seal.findings import key_finding
from mefpub.seal.progress import Progress, key_stamp, load_progress, progress_file, save_progress
from mefpub.seal.sealer import Sealer, load_seal_key
from mefpub.seal.status import has_expired
from mefpub.storage.lease import Lease
from mefpub.storage.lease_record import target_zone
from mefpub.storage.target import Target
from mefpub.system.operator import operator


@dataclass(frozen=True)
class Correction:
    """An operator's word on one day's report: with a `reason` it is accepted, and without one restored."""

    day: date
    by: str
    reason: str | None


def correction_of(
    target: Target, restore: date | str | None, accept: date | str | None, reason: str | None
) -> Correction:
    if restore is not None and accept is not None:
        raise ConfigError("give either --restore or --accept")
    reason = (reason or "").strip() or None
    if (accept is None) != (reason is None) or (day := restore if accept is None else accept) is None:
        raise ConfigError("--accept DAY and --reason TEXT go together; the reason stays on record")
    if isinstance(day, str):
        day = parse_day(day, day_of(target.clock.time(), target_zone(target)))
    return Correction(day, operator(), reason)


@dataclass(frozen=True)
class Sealing:
    lease: Lease
    ledger: Ledger
    summary: PassSummary
    key: Path | None
    correction: Correction | None
    spool: Path | None = None
    file: Path | None = None
    """Where its progress is kept."""

    @classmethod
    def of(cls, session: Session, correction: Correction | None) -> "Sealing":
        file = progress_file(session.state, session.target)
        return cls(
            session.lease, session.ledger, session.summary, session.seal_key, correction, session.spool, file
        )

    def is_due(self) -> bool:
        """Whether the key is new, has been changed, has expired or works again. If not, findings stand."""
        assert self.key
        progress, now = load_progress(self.file), self.summary.target.clock.time()
        if progress.key_stamp != key_stamp(self.key):
            return True
        if progress.key_problem is None:
            return has_expired(progress, now)
        try:
            load_seal_key(self.key, now)
        except ConfigError:
            return False
        return True

    def repeat_findings(self) -> None:
        self._tell(load_progress(self.file))

    def run(self, plan: ReconcilePlan) -> None:
        sealer = Sealer(
            self.summary.target, self.lease, self.ledger, plan, self.spool, load_progress(self.file)
        )
        progress, correction = None, self.correction
        try:
            if correction and correction.reason:
                accept_report(sealer, correction.day, self.key, correction.by, correction.reason)
            elif correction and (update := restore_report(sealer, correction.day, self.key, correction.by)):
                self.summary.add_report(update)
            if self.key:
                self._tell(progress := sealer.seal_due(self.key))
        finally:
            self.summary.sealed += map(str, sealer.made)
            if self.key:
                save_progress(self.file, progress or sealer.progress())

    def _tell(self, progress: Progress) -> None:
        if progress.key_problem:
            self.summary.add_findings([key_finding(progress.key_problem, self.summary.target.name)])
        self.summary.add_findings(progress.findings)
