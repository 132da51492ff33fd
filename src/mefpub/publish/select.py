"""Sorts a batch of spool files into those to send, those already there, and those to hold."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from mefpub.backend import FileInfo
from mefpub.events.scan import Scan, ScanFailure
from mefpub.formats.calendar import Calendar
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import (
    DIFFERENT,
    UNLISTED,
    UNREADABLE,
    WAS_DIFFERENT,
    finding_for,
)
from mefpub.ledger.recall import recall
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.trims import learn_trims, proved_like
from mefpub.publish.candidates import Candidate, Selection, find_trims, note_trimmed, see_trimmed
from mefpub.publish.comparison import Copy, compare
from mefpub.publish.delivered import compare_with_ledger, compare_with_target, spool_digest
from mefpub.publish.overlaps import Hold, warn_of_overlaps
from mefpub.publish.summary import PassSummary
from mefpub.publish.trimming import Trimming
from mefpub.report.meta import MetaFile
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner

log = logging.getLogger(__name__)

_DUPLICATE = (
    "all of its GTCs are published, or may be, under other names, and its content is not known to be theirs"
)
_NO_EVENTS = (
    "the counting rule finds 0 events in content that has records; set the rule under [events], "
    "which `mefpub count --learn` finds from a target with known counts"
)
# Raise it when a change to the counting can make a damaged file valid, so that such files are read again.
_COUNTING = 2


class Selector:
    def __init__(self, ledger: Ledger, scanner: Scanner, summary: PassSummary, trimming: Trimming) -> None:
        self._ledger = ledger
        self._trimming = trimming
        self._scanner = scanner
        self._summary = summary
        self._target = summary.target
        self._rule = f"{_COUNTING} {scanner.counter.rule.format} {scanner.counter.rule.element}\n"
        self._held: list[Record] = []
        header = ledger.header
        self._inherited, self._unlisted_until = header.inherited_gtcs, header.unlisted_until
        self._archived_until = header.archived_until
        settings = self._target.settings
        self._holds_duplicates = settings.duplicates == "hold" and settings.overlaps != "trim"
        self._last_mef = None if self._target.settings.drained else header.last_mef

    def read_ahead(self, files: Sequence[SpoolFile]) -> list[SpoolFile]:
        """Begin reading the files against which the ledger has nothing, and return those."""
        recall(self._target, self._ledger, (file.mef for file in files))
        known = self._ledger.states([file.name for file in files])
        likely = [file for file in files if file.name not in known or known[file.name] == State.PENDING]
        self._scanner.start(likely)
        return likely

    def select(self, files: Sequence[SpoolFile], calendar: Calendar) -> Selection:
        """What can be decided before the new files are read. `check` decides the rest."""
        recall(self._target, self._ledger, (file.mef for file in files))
        known = self._ledger.records([file.name for file in files])
        candidates, delivered = [], []
        for file in files:
            record = known.get(file.name) or Record(file.name, State.PENDING)
            record.parsed = file.mef
            candidate = Candidate(file, record, file.name in known)
            if record.state is State.DELIVERED:
                delivered.append(candidate)
            elif record.state is State.IN_DOUBT or self._is_known_damage(candidate):
                self._summary.add_findings([finding_for(record, self._target.name)])
            elif record.state is not State.COMMITTING:
                candidates.append(candidate)
        self._compare_delivered(delivered)
        batch = self._look_at_target(candidates, calendar)
        if self._holds_duplicates:
            batch = batch._replace(to_send=self._without_duplicates(batch.to_send))
        batch = self._without_overlaps(batch)
        self._save_held()
        return batch

    def check(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Wait for the files to be read, and return those that are valid and still as they were."""
        valid = self._scanned(candidates)
        if self._holds_duplicates:
            ranges: set[GtcRange] = set()
            firsts = []
            for candidate in valid:
                if candidate.file.mef.gtcs in ranges and candidate.record.state is not State.RESEND:
                    # Without a digest, the next pass compares it with what is delivered by then.
                    candidate.record.digest = None
                    self._hold(candidate, State.HELD, _DUPLICATE)
                else:
                    ranges.add(candidate.file.mef.gtcs)
                    firsts.append(candidate)
            valid = firsts
        self._save_held()
        if self._target.settings.overlaps == "send":
            new = [each.file.mef for each in valid if each.record.state is not State.RESEND]
            warn_of_overlaps(self._target, self._ledger, new)
        return valid

    def _without_overlaps(self, batch: Selection) -> Selection:
        outcomes = self._trimming.outcomes([(each.file, each.record) for each in batch.to_send])
        if not outcomes:
            return batch
        to_send = []
        for each in batch.to_send:
            outcome = outcomes.get(each.file.name)
            if isinstance(outcome, Hold):
                each.record.digest = each.record.evidence = None
                self._hold(each, State.HELD, outcome.note)
            elif isinstance(outcome, ScanFailure):
                self._refuse(each, outcome)
            elif outcome is None:
                to_send.append(each)
            elif each.file.is_unchanged():
                each.trim, each.trimmed = outcome.trim, outcome.file
                batch.trims.extend([] if outcome.is_recorded else [outcome.trim])
                is_needed = outcome.trim.sent.events or each.record.state is State.RESEND
                is_needed = is_needed or not self._ledger.covers(each.file.mef.gtcs)
                (to_send if is_needed else batch.repeated).append(each)
        return batch._replace(to_send=to_send)

    def _is_known_damage(self, candidate: Candidate) -> bool:
        file, record = candidate.file, candidate.record
        same = (record.size, record.mtime_ns) == (file.size, file.mtime_ns)
        return record.state is State.DAMAGED and same and (record.note or "").startswith(self._rule)

    def _scanned(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        valid, suspect = [], []
        scans = self._scanner.results([candidate.file for candidate in candidates])
        for candidate, scan in zip(candidates, scans, strict=True):
            file, record = candidate.file, candidate.record
            if not file.is_unchanged():
                log.info("%s: %s changed while it was read, and waits", self._target.name, file.name)
            elif trim := candidate.trim:
                if scan.digest in (trim.original.digest, trim.sent.digest):
                    note_trimmed(candidate, trim)
                    valid.append(candidate)
            elif record.resend and not (scan.digest and record.digest in (None, scan.digest)):
                log.info("%s: %s is not the file that is to be sent again", self._target.name, file.name)
            elif isinstance(scan, Scan) or (record.forced and scan.digest and scan.digest == record.digest):
                events = scan.events if isinstance(scan, Scan) else None
                if record.dropped and scan.digest == record.digest:
                    # The target may have what a late commit made of it: trimmed, and then encrypted.
                    events = record.events
                if events != record.events and not record.resend:
                    record.meta = record.day = None
                if scan.digest != record.digest:
                    # Ciphertext of other content must not pass for this file's.
                    record.forget_sent()
                record.events, record.digest = events, scan.digest
                record.size, record.mtime_ns = file.size, file.mtime_ns
                valid.append(candidate)
                if isinstance(scan, Scan) and scan.is_suspect:
                    suspect.append(file.name)
            else:
                self._refuse(candidate, scan)
        if suspect:
            more = f" and {len(suspect) - 1:,} more" if len(suspect) > 1 else ""
            log.warning("%s: %s%s: %s", self._target.name, suspect[0], more, _NO_EVENTS)
        return valid

    def _refuse(self, candidate: Candidate, failure: ScanFailure) -> None:
        record = candidate.record
        if failure.is_damage:
            record.digest, record.evidence, record.forced = failure.digest, None, False
            self._hold(candidate, State.DAMAGED, self._rule + failure.cause)
        else:
            self._summary.find("unreadable-file", record.name, failure.cause)

    def _look_at_target(self, candidates: Sequence[Candidate], calendar: Calendar) -> Selection:
        infos = self._stat(candidates)
        batch = Selection([], [], [], [])
        taken = []
        for candidate in candidates:
            record = candidate.record
            meta = _meta_file(infos.get(record.meta or ""), calendar)
            if record.resend:
                # Its line stands, so it keeps the day and the meta file of its first delivery.
                pass
            # An interrupted batch keeps its meta file for the rest of that day.
            elif meta is None or (meta.day < calendar.today and not infos[record.name]):
                record.meta = record.day = None
            else:
                record.day = meta.day
            if infos[record.name]:
                taken.append(candidate)
            else:
                self._absent(candidate, batch, was_there=record.state in (State.FOUND, State.CONFLICT))
        for candidate in taken:
            # Recorded at once, since the name may be gone by the next look, and the file with a consumer.
            if candidate.record.state in (State.PENDING, State.HELD):
                candidate.record.state = State.FOUND
        self._ledger.save([candidate.record for candidate in taken])
        find_trims(self._summary, taken, infos)
        taken = self._scanned(taken)
        copies = compare(
            self._target, [each.record for each in taken], [infos[each.file.name] for each in taken]
        )
        for candidate, copy in zip(taken, copies, strict=True):
            if copy is Copy.SAME and (info := infos[candidate.file.name]):
                candidate.record.path = info.name
                batch.present.append(candidate)
            elif copy is Copy.ABSENT:
                self._absent(candidate, batch, was_there=True)
            else:
                self._hold(candidate, State.CONFLICT, DIFFERENT if copy is Copy.DIFFERENT else UNREADABLE)
        return batch

    def _stat(self, candidates: Sequence[Candidate]) -> dict[str, FileInfo | None]:
        """The MEFs by name, their meta files, and the last pass's last MEF, in one batch if possible."""
        target, layout = self._target, self._target.layout
        # A full reconcile follows each change of layout, so the ledger knows the MEFs that lie elsewhere.
        places = {
            each.file.name: layout.mef_paths(each.file.name)
            if each.is_known or each.file.mef.time < self._archived_until
            else [layout.mef_path(each.file.name)]
            for each in candidates
        }
        last, self._last_mef = self._last_mef, None
        places |= {last: layout.mef_paths(last)} if last else {}
        metas = sorted({each.record.meta for each in candidates if each.record.meta})
        paths = [path for each in places.values() for path in each]
        if target.control is target:
            answers = target.stat([*paths, *metas])
        else:
            answers = [*target.stat(paths), *target.control.stat(metas)]
        found = {path: info for path, info in zip((*paths, *metas), answers, strict=True) if info}
        infos = {name: next(filter(None, map(found.get, each)), None) for name, each in places.items()}
        if last:
            self._summary.has_last_mef = infos[last] is not None
        return infos | {meta: found.get(meta) for meta in metas}

    def _absent(self, candidate: Candidate, batch: Selection, *, was_there: bool) -> None:
        record, drained = candidate.record, self._target.settings.drained
        # Whoever may have sent it, it was not our last commit.
        record.forget_sent()
        if drained and record.state is State.CONFLICT and record.note == DIFFERENT:
            self._hold(candidate, State.IN_DOUBT, WAS_DIFFERENT)
        elif drained and was_there:
            self._hold(
                candidate, State.IN_DOUBT, "the target had a file of this name, and a consumer may have it"
            )
        elif drained and record.state is not State.RESEND and self._may_be_unlisted(candidate.file):
            self._hold(candidate, State.IN_DOUBT, UNLISTED)
        else:
            if record.forced:
                record.state = State.RESEND
            batch.to_send.append(candidate)

    def _may_be_unlisted(self, file: SpoolFile) -> bool:
        gtcs = file.mef.gtcs
        is_suspect = self._inherited.covers(gtcs) or 0 <= file.made_at < self._unlisted_until
        return is_suspect and not self._ledger.covers(gtcs)

    def _without_duplicates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        if not candidates:
            return []
        ranges = [each.file.mef.gtcs for each in candidates]
        span = GtcRange(min(each.min_gtc for each in ranges), max(each.max_gtc for each in ranges))
        names = {each.file.name for each in candidates}
        unsure = self._ledger.unreported(State.IN_DOUBT, State.COMMITTING, State.FOUND)
        published = GtcSet(self._ledger.coverage(span))
        for record in unsure:
            if record.name not in names:
                published.add(record.mef.gtcs)
        fresh: list[Candidate] = []
        repeated: list[Candidate] = []
        for each in candidates:
            is_repeated = each.record.state is not State.RESEND and published.covers(each.file.mef.gtcs)
            (repeated if is_repeated else fresh).append(each)
        self._hold_repeated(repeated)
        return fresh

    def _hold_repeated(self, candidates: Sequence[Candidate]) -> None:
        """Each is compared once with the deliveries: equal GTCs do not make equal events."""
        new = [each for each in candidates if not _was_compared(each)]
        for each in new:
            each.record.digest = spool_digest(each.file, self._summary)
            each.record.evidence, each.record.note = None, _DUPLICATE
        proved = proved_like(self._ledger, [each.file.mef for each in new])
        for each in new:
            if same := proved.get((each.file.mef.gtcs, each.record.digest)):
                each.record.evidence = Evidence.SEEN
                each.record.note = f"the same content was delivered as {same}"
        for each in candidates:
            self._hold(each, State.HELD, each.record.note or _DUPLICATE)

    def _compare_delivered(self, delivered: Sequence[Candidate]) -> None:
        pairs = [(each.file, each.record) for each in delivered]
        unknown = [(file, record) for file, record in pairs if record.digest is None]
        for file, record in compare_with_target(self._ledger, self._summary, unknown):
            if not learn_trims(self._target, self._ledger, [self._target.layout.trim(file.name)]):
                self._hold(Candidate(file, record), State.CONFLICT, DIFFERENT)
        see_trimmed(self._target, [record for _, record in pairs])
        compare_with_ledger(self._ledger, self._summary, [pair for pair in pairs if pair[1].digest])

    def _hold(self, candidate: Candidate, state: State, note: str) -> None:
        file = candidate.file
        record = replace(
            candidate.record, state=state, note=note, reported=False, size=file.size, mtime_ns=file.mtime_ns
        )
        self._summary.add_findings([finding_for(record, self._target.name)])
        self._held.append(record)

    def _save_held(self) -> None:
        known = self._ledger.records([record.name for record in self._held]) if self._held else {}
        self._ledger.save([record for record in self._held if record != known.get(record.name)])
        self._held = []


def _was_compared(candidate: Candidate) -> bool:
    file, record = candidate.file, candidate.record
    is_same_file = (record.size, record.mtime_ns) == (file.size, file.mtime_ns)
    return record.state is State.HELD and is_same_file and record.digest is not None


def _meta_file(info: FileInfo | None, calendar: Calendar) -> MetaFile | None:
    return MetaFile(info.name, calendar.day_of(info.mtime)) if info else None
