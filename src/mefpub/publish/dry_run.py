"""A dry run: the decisions of a pass, made on a copy of the ledger, with nothing written to the target."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mefpub.errors import MefpubError
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.ledger import rebuild as rebuilding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.publish.batch import batches
from mefpub.publish.select import Triage
from mefpub.publish.session import require_known
from mefpub.report.index import Survey
from mefpub.report.meta import meta_name
from mefpub.report.reconcile import orphan_findings, purge_meta_files, reconcile
from mefpub.report.tally import Tally, TargetResult
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.attempts import with_attempts
from mefpub.storage.journal import last_mark, read_journal
from mefpub.storage.lease import choose_zone
from mefpub.storage.lease_record import FormerZone, read_lease, require_engine
from mefpub.storage.risks import risk_findings
from mefpub.storage.target import Target
from mefpub.storage.target_time import Calendar

Spool = tuple[Path, Callable[[Ledger, Tally], Iterable[SpoolFile]], Scanner]


def preview(
    target: Target,
    state: StateFolder | None,
    *,
    spool: Spool | None = None,
    purge: bool = True,
    rezone: bool = False,
    adopt: bool = False,
    engine: str | None = None,
) -> TargetResult:
    def attempt() -> TargetResult:
        tally = Tally(target)
        with foresee(tally, state, spool=spool and spool[0], purge=purge, rezone=rezone) as (ledger, outlook):
            found = read_lease(target)
            if not adopt:
                require_known(target, ledger, ledger.standing, found)
            if spool:
                require_engine(target, found.record if found else None, engine)
                tally.add_findings(risk_findings(target))
                _plan(ledger, tally, outlook.calendar, *spool)
            orphans = (record.name for record in ledger.unreported(State.FOUND))
            tally.add_findings(orphan_findings(target.name, orphans))
        return tally.result()

    try:
        return with_attempts(target, attempt)
    except MefpubError as error:
        return TargetResult(target=target.name, error=error)


@dataclass(frozen=True)
class Outlook:
    calendar: Calendar
    """By this machine's clock, since reading the target's takes a write."""
    due: GtcSet
    """The GTCs of published MEFs that reports have yet to list."""


@contextmanager
def foresee(
    tally: Tally,
    state: StateFolder | None,
    *,
    spool: Path | None = None,
    purge: bool = False,
    rezone: bool = False,
) -> Iterator[tuple[Ledger, Outlook]]:
    """A temporary ledger, as a full reconcile would leave the real one. The tally gets what that would do."""
    file = state.ledger(tally.target) if state else None
    with ledger_errors(file or Path()), closing(Ledger.copy_of(file)) as ledger:
        yield ledger, _look(ledger, tally, spool, purge=purge, rezone=rezone)


def _look(ledger: Ledger, tally: Tally, spool: Path | None, *, purge: bool, rezone: bool) -> Outlook:
    target, standing = tally.target, ledger.standing
    found = read_lease(target)
    record = found.record if found else None
    zone, now = choose_zone(target, record, rezone=rezone), target.clock.time()
    former = record.former_zones if record else ()
    if record and record.zone != zone.key:
        former = (*former, FormerZone(record.zone, int(now) + 1))
    calendar = Calendar(zone, now, True, former)
    target.treat_as_drained(bool(record and record.drained))
    ledger.supply_evidence(drained=target.settings.drained)
    found_journal = read_journal(target, record) if target.settings.drained else None
    journal = found_journal.record if found_journal else None
    is_rebuild = standing.needs_rebuild or not standing.continues(last_mark(record, found_journal))
    if is_rebuild:
        rebuilding.distrust(target, ledger, journal)
    with Survey(target) as survey:
        survey.list_target()
        survey.read_files()
        rebuilding.disregard_conflicts(ledger, survey, spool)
        survey.hear(rebuilding.testimony(target, ledger, calendar))
        if reconcile(survey, calendar, None, tally) is not None and purge:
            purge_meta_files(survey, calendar, None, tally)
        rebuilding.learn(ledger, survey, calendar, journal, rebuilding=is_rebuild)
        names = (MefName.parse(each.mef) for day in survey.due_days() for each in survey.due(day))
        return Outlook(calendar, GtcSet(name.gtcs for name in names if name))


def _plan(
    ledger: Ledger,
    tally: Tally,
    calendar: Calendar,
    folder: Path,
    files: Callable[[Ledger, Tally], Iterable[SpoolFile]],
    scanner: Scanner,
) -> None:
    tally.planned += (record.name for record in ledger.unreported(State.COMMITTING))
    ledger.enqueue(files(ledger, tally))
    triage = Triage(ledger, scanner, tally)
    for group in batches(ledger.queued(folder), tally.target):
        batch = triage.sort(group, calendar)
        sound = triage.check(batch.to_send)
        tally.planned += (each.file.name for each in sound)
        tally.events += sum(each.record.events or 0 for each in sound)
        tally.bytes += sum(each.file.size for each in sound)
        both = sorted((*batch.present, *sound), key=lambda each: each.file.mef)
        if unnamed := [each for each in both if each.record.meta is None]:
            entries = [Entry(each.file.mef, each.record.events) for each in unnamed]
            tally.meta_files.append(meta_name(entries, unnamed[0].file.mtime_ns // 10**9).text)
        for each in both:
            each.record.state = State.DELIVERED
        ledger.save([each.record for each in both])
        ledger.cover(each.file.mef.gtcs for each in both)
