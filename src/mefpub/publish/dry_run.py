"""A dry run: the decisions of a pass, made on a copy of the ledger, with nothing written to the target."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.formats.calendar import Calendar, FormerZone
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.ledger import rebuild
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import Evidence, State
from mefpub.ledger.state import StateFolder
from mefpub.ledger.unfinished import learn_unfinished
from mefpub.publish.backlog import batches
from mefpub.publish.candidates import waive_repeated
from mefpub.publish.due import due_files
from mefpub.publish.encryption import keys_of
from mefpub.publish.fence import open_index
from mefpub.publish.overlaps import cut_at_overlaps
from mefpub.publish.ownership import follow_target
from mefpub.publish.repeats import without_repeats
from mefpub.publish.resync import plan_with_ledger
from mefpub.publish.select import Selector
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.publish.trimming import Trimming
from mefpub.report.history import oldest_needed
from mefpub.report.meta import meta_name
from mefpub.report.orphans import orphan_findings
from mefpub.report.purge import plan_purge
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.attempts import with_attempts
from mefpub.storage.journal import last_mark, read_journal
from mefpub.storage.layout import unique
from mefpub.storage.lease import choose_zone
from mefpub.storage.lease_record import read_lease
from mefpub.storage.risks import risk_findings
from mefpub.storage.target import Target


class Preview(NamedTuple):
    """What a full reconcile would do."""

    ledger: Ledger
    """A temporary one, as the reconcile would leave the real one."""
    summary: PassSummary
    calendar: Calendar
    """By this machine's clock, since reading the target's takes a write."""
    due: GtcSet
    """The GTCs of published MEFs that reports have yet to list."""

    def result(self) -> TargetResult:
        orphans = (record.name for record in self.ledger.unreported(State.FOUND))
        self.summary.add_findings(orphan_findings(self.summary.target.name, orphans))
        return self.summary.result()


@contextmanager
def preview_reconcile(
    target: Target,
    state: StateFolder | None,
    config: Config | None = None,
    *,
    rezone: bool = False,
    adopt: bool = False,
) -> Iterator[Preview]:
    """With a `config`, as a publisher would reconcile."""
    file, summary = state.ledger(target) if state else None, PassSummary(target)
    with ledger_errors(file or Path()), closing(Ledger.copy_of(file)) as ledger:
        found = read_lease(target)
        record = found.record if found else None
        zone, now = choose_zone(target, record, rezone=rezone), target.clock.time()
        former = record.former_zones if record else ()
        if record and record.zone != zone.key:
            former = (*former, FormerZone(record.zone, int(now) + 1))
        calendar = Calendar(zone, now, True, former)
        follow_target(target, ledger, found, zone, config, adopt=adopt)
        ledger.supply_evidence(drained=target.settings.drained)
        found_journal = read_journal(target, record) if target.settings.drained else None
        journal = found_journal.record if found_journal else None
        if ledger.header.needs_rebuild or not ledger.header.continues(last_mark(record, found_journal)):
            ledger.save_header(replace(ledger.header, needs_rebuild=True))
            rebuild.distrust(target, ledger, journal)
        with open_index(target) as index:
            index.list_target()
            index.read_files(oldest_needed(now, target.settings.meta_retention))
            spool = config.spool.path if config else None
            learn_unfinished(target, ledger, index, calendar, spool)
            plan = plan_with_ledger(target, ledger, index, calendar)
            summary.add_findings(plan.findings)
            for day in plan.days:
                summary.add_report(plan.preview(day))
            if plan.is_complete:
                summary.purged += (
                    name for names in plan_purge(index, calendar, target.settings) for name in names
                )
            rebuild.learn(target, ledger, index, calendar, journal)
            names = (MefName.parse(each.mef) for day in index.due_days() for each in index.due(day))
            due = GtcSet(name.gtcs for name in names if name)
        yield Preview(ledger, summary, calendar, due)


def preview_publish(config: Config, scanner: Scanner, target: Target) -> TargetResult:
    config.require_spool()

    def attempt() -> TargetResult:
        keys_of(target)
        with preview_reconcile(target, StateFolder.of(config), config) as preview:
            ledger, summary = preview.ledger, preview.summary
            summary.add_findings(risk_findings(target))
            summary.planned += (record.name for record in ledger.unreported(State.COMMITTING))
            files = without_repeats(config, ledger, summary, due_files(config, summary))
            preview_files(config, scanner, preview, files)
            return preview.result()

    try:
        return with_attempts(target, attempt)
    except MefpubError as error:
        return TargetResult(target=target.name, error=error)


def preview_files(config: Config, scanner: Scanner, preview: Preview, files: Iterable[SpoolFile]) -> None:
    """What `send_files` would do with these spool files."""
    ledger, target = preview.ledger, preview.summary.target
    ledger.enqueue(files)
    folder = Path(gettempdir(), f"mefpub-trimming-{unique()}")
    with closing(Trimming(config, target, ledger, scanner, folder)) as trimming:
        selector = Selector(ledger, scanner, preview.summary, trimming)
        for batch in batches(ledger.queued(config.require_spool()), target):
            for part in cut_at_overlaps(target, batch):
                _preview_batch(preview, selector, trimming, part)


def _preview_batch(
    preview: Preview, selector: Selector, trimming: Trimming, files: Sequence[SpoolFile]
) -> None:
    ledger, summary = preview.ledger, preview.summary
    to_send, present, repeated, trims = selector.select(files, preview.calendar)
    for trim in trims:
        trimming.trimmer.unrecorded[trim.name] = trim
    waive_repeated(ledger, summary, repeated)
    valid = selector.check(to_send)
    summary.trimmed.update((each.file.name, each.record.dropped) for each in valid if each.record.dropped)
    summary.planned += (each.file.name for each in valid)
    summary.events += sum(each.record.events or 0 for each in valid)
    summary.bytes += sum(each.file.size for each in valid)
    both = sorted((*present, *valid), key=lambda each: each.file.mef)
    if unnamed := [each for each in both if each.record.meta is None]:
        entries = [Entry(each.file.mef, each.record.events) for each in unnamed]
        summary.meta_files.append(meta_name(entries, unnamed[0].file.mtime_ns // 10**9).text)
    for each in both:
        each.record.state, each.record.evidence = State.DELIVERED, Evidence.ANSWERED
    ledger.save([each.record for each in both])
    ledger.cover(each.file.mef.gtcs for each in both)
    trimming.clear()
