"""An operator's decision on MEFs: to be sent, or delivered."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, TargetError
from mefpub.events.counter import EventCounter
from mefpub.events.scan import Scan
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.findings import CUT_OFF, WAS_DIFFERENT, is_further_try, no_copy
from mefpub.ledger.rebuild import end_needless_doubts, is_duplicate
from mefpub.ledger.rows import UNPROVED, Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.backlog import send_files
from mefpub.publish.done_files import end_done_files
from mefpub.publish.dry_run import Preview, preview_files, preview_reconcile
from mefpub.publish.on_record import Recorder, checked_reason
from mefpub.publish.outgoing import remove_visible
from mefpub.publish.overrides import Resends, require_not_replaced, sort_resends
from mefpub.publish.repeats import generates, waiting_finding, without_generated_repeats
from mefpub.publish.reports import report_delivered
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.receipts.pruned import recall_receipts
from mefpub.spool.folder import SpoolFile, list_spool, mef_names
from mefpub.spool.scanner import Scanner
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

_COVERED = (State.DELIVERED, State.HELD, State.WAIVED)


def settle_files(
    config: Config,
    target: Target,
    *,
    resend: Sequence[str] = (),
    delivered: Sequence[str] = (),
    dry_run: bool = False,
    release: bool = False,
    reason: str | None = None,
) -> TargetResult:
    """End whatever state these MEFs are in: send them from the spool, or take them as delivered.

    One that is taken as delivered is reported, unless it was held or damaged. A proved delivery is sent
    again only if the target has lost it or the spool's content is another. `release` confirms every
    delivery that is only inferred or reported, so that `spool.keep` applies to it. Each decision goes on
    record on the target, with the `reason`. A MEF in doubt that shares GTCs with others is judged like a new
    one, and so may be held, trimmed, or cut again by `generate`.
    """
    names = [*resend, *delivered]
    for name in names:
        if not MefName.parse(name):
            raise ConfigError(f"{name!r} is not the name of a MEF; give it without a folder or .gpg")
        if name in resend and name in delivered:
            raise ConfigError(f"{name} cannot be both resent and taken as delivered")
    with closing(Scanner(EventCounter(config.events, target.plugins))) as scanner:
        decision = _Decision(
            config, target, scanner, resend, delivered, release=release, reason=checked_reason(reason)
        )
        if dry_run:
            return decision.preview()
        decision.prepare()
        with Session(target, StateFolder.of(config), config) as session:
            # Connect first: while we have the ledger, a service on this machine cannot renew its lease.
            _ = target.backend
            for attempt in session.attempts():
                with attempt:
                    resync.if_needed(session)
                    decision.carry_out(session)
                    resync.if_due(session)
    if session.result.error:
        raise session.result.error
    return replace(session.result, released=tuple(decision.released))


def targets_awaiting(config: Config, targets: Sequence[Target], names: Sequence[str]) -> list[Target]:
    """Those of the targets on which one of the MEFs has not ended with a proved delivery."""

    def awaits(target: Target) -> bool:
        file = StateFolder.of(config).ledger(target)
        with ledger_errors(file), closing(Ledger.for_reading(file)) as ledger:
            is_open = any(
                state not in (State.DELIVERED, State.WAIVED) for state in ledger.states(names).values()
            )
            lacks_done = any(record.name in names for record in ledger.awaiting_done())
            return is_open or lacks_done or bool(ledger.unproved(names))

    return list(filter(awaits, targets))


class _Decision:
    def __init__(
        self,
        config: Config,
        target: Target,
        scanner: Scanner,
        resend: Sequence[str],
        delivered: Sequence[str],
        *,
        release: bool,
        reason: str | None,
    ) -> None:
        self._config = config
        self._target, self._scanner, self._state = target, scanner, StateFolder.of(config)
        self._spool = config.require_spool() if release else config.spool.path
        self._resend, self._names, self._release = resend, [*resend, *delivered], release
        files = list_spool(self._spool, only=self._names) if self._spool else ()
        self._files = {file.name: file for file in files}
        self._resends = Resends([], [], [])
        self._generates = generates(config)
        self._before: dict[str, Record] = {}
        """The rows as the operator saw them. The pass may resolve some before the decision is applied."""
        self._inferred: set[str] = set()
        """Likewise. Nobody has confirmed what only this very pass infers."""
        self._is_recorded = False
        self._may_be_listed = False
        """A conflict has outlasted its meta file, so only a reconcile can tell whether it has a line."""
        self._recorder = Recorder(reason)
        self.released: list[str] = []

    def preview(self) -> TargetResult:
        with preview_reconcile(self._target, self._state) as preview:
            self._note_before(preview.ledger)
            records = self._require_open(preview.ledger)
            released = [
                each.name for group in self._confirm_all(preview.ledger, preview.summary) for each in group
            ]
            self._preview_resends(preview, records)
        result = preview.summary.result()
        held = tuple(each for each in result.findings if each.file in self._resend and each.kind == "held")
        return TargetResult(
            target=self._target.name, planned=result.planned, released=tuple(released), findings=held
        )

    def _preview_resends(self, preview: Preview, records: Sequence[Record]) -> None:
        ledger, summary = preview.ledger, preview.summary
        self._allow_all(ledger, summary, records)
        if not self._resends.judged:
            summary.planned += (file.name for file in self._resends.first)
            return
        taken = [
            replace(each, state=State.DELIVERED, evidence=Evidence.DECIDED)
            for each in records
            if each.name not in self._resend and each.state in (State.IN_DOUBT, State.COMMITTING)
        ]
        ledger.save(taken)
        ledger.cover(each.mef.gtcs for each in taken)
        for files in (self._resends.first, self._resends.judged):
            preview_files(self._config, self._scanner, preview, files)

    def prepare(self) -> None:
        """Note what the operator saw, and keep the pass from trying a commit again that was asked about."""
        file = self._state.ledger(self._target)
        with self._state.turn(self._target), ledger_errors(file), closing(Ledger(file)) as ledger:
            self._note_before(ledger)
            if self._before.keys() >= set(self._names):
                committing = (each for each in self._before.values() if each.state is State.COMMITTING)
                ledger.save(
                    [
                        replace(record, state=State.IN_DOUBT, note="its commit was stopped", target_time=None)
                        for record in committing
                        if self._may_be_staged(record)
                    ]
                )

    def _note_before(self, ledger: Ledger) -> None:
        self._before = ledger.records(self._names)
        for names in in_groups(mef_names(self._spool)) if self._release and self._spool else ():
            self._inferred |= {
                name for name, how in ledger.unproved(names).items() if how is Evidence.INFERRED
            }

    def _may_be_staged(self, record: Record) -> bool:
        """One whose copy has gone is left to the pass, which may well find it delivered."""
        try:
            return bool(record.token and self._target.uploads.find([record.staged])[0])
        except TargetError:
            return True

    def carry_out(self, session: Session) -> None:
        # The decision is for one delivery, so a repeated attempt must not give it again.
        if not self._is_recorded:
            records = self._require_open(session.ledger)
            taken = [name for name in self._names if name not in self._resend]
            self._recorder.record(session, "recover --delivered", taken)
            self._recorder.record(session, "recover --resend", self._resend)
            self._fence(session, records)
            self._may_be_listed = any(
                each.name in taken and each.state is State.CONFLICT and not each.day for each in records
            )
            with session.ledger.transaction():
                for record in (each for each in records if each.name in taken):
                    self._take_as_delivered(session, record)
                # Only now, since a MEF that was just taken as delivered may have some of their GTCs.
                self._allow_all(session.ledger, session.summary, records)
                end_needless_doubts(session.target, session.ledger)
            self._is_recorded = True
        if self._names and session.target.settings.drained:
            session.advance([])
        if self._may_be_listed:
            session.needs_resync = True
            resync.if_needed(session)
        for confirmed in self._confirm_all(session.ledger, session.summary):
            self._recorder.record(session, "recover --release", [record.name for record in confirmed])
            session.ledger.save(confirmed)
            self.released += (record.name for record in confirmed)
        for files in (self._resends.first, self._resends.judged):
            if self._spool and files:
                # Another publisher may have had the lease since an earlier attempt.
                left = without_generated_repeats(self._config, session.ledger, session.summary, files)
                send_files(session, self._scanner, self._spool, left)
        self._note_lacking_copies(session)
        report_delivered(session)
        self._recorder.record_sent(session, "recover --resend", self._resend)

    def _allow_all(self, ledger: Ledger, summary: PassSummary, records: Sequence[Record]) -> None:
        before = [each for each in records if each.name in self._resend]
        if before:
            for record in before:
                self._allow(ledger, replace(record))
            self._resends = sort_resends(ledger, before, self._files, generates=self._generates)
            summary.add_findings(waiting_finding(each, self._target.name) for each in self._resends.to_cut)

    def _note_lacking_copies(self, session: Session) -> None:
        """Their GTCs count as published, so no gap need show that they have yet to go."""
        records = session.ledger.records([name for name in self._resend if name not in self._files]).values()
        lacking = (record for record in records if record.state is State.RESEND)
        session.summary.add_findings(no_copy(record, self._target.name) for record in lacking)

    def _require_open(self, ledger: Ledger) -> list[Record]:
        # Once it is sent again, nothing shows that a pruned MEF's receipts are only on the target.
        recall_receipts(self._target, ledger, self._names)
        target, known = self._target, ledger.records(self._names)
        for name in self._names:
            record = known.get(name)
            if record is None:
                raise ConfigError(
                    f"{target.name}: {name} is neither held nor in doubt; `mefpub status` lists those"
                )
            if not self._is_open(ledger, record):
                raise ConfigError(f"{target.name}: {name} is neither held nor in doubt; it is {record.state}")
            if name not in self._resend:
                self._require_whole(record)
                continue
            if self._generates:
                require_not_replaced(record, self._files.get(name), target.name)
            # Only a file that may never have arrived leaves a gap, which a repair can fill from elsewhere.
            if name not in self._files and record.state in _COVERED:
                raise ConfigError(f"{target.name}: {name} is not in the spool; put a copy there first")
            if record.state is State.CONFLICT and target.stat_mefs([name]) != [None]:
                raise ConfigError(
                    f"{target.name}: {name} is never overwritten; move the target's copy away first"
                )
            if record.state is State.DAMAGED and not self._is_gzip(record):
                raise ConfigError(f"{target.name}: {name} is no valid gzip; put a valid copy in the spool")
        return [known[name] for name in dict.fromkeys(self._names)]

    def _require_whole(self, record: Record) -> None:
        """A report line and a done file must not follow the part that a direct upload left."""
        path, file = record.staged.name, self._files.get(record.name)
        size = record.sent_as(path)[0] or (file.size if file and not is_encrypted(path) else 0)
        if record.note == CUT_OFF and (info := self._target.stat([path])[0]) and info.size < size:
            raise ConfigError(
                f"{self._target.name}: {path} has only {info.size:,} of {size:,} bytes; send it again with "
                "--resend, or move that part away if the consumer has the whole file"
            )

    def _is_open(self, ledger: Ledger, record: Record) -> bool:
        before = self._before.get(record.name)
        if record.name not in self._resend:
            if before and (before.done or before.state in (State.IN_DOUBT, State.COMMITTING)):
                return True
            if record.state in (State.PENDING, State.RESEND):
                # Nothing else ends `no-copy` if no copy is left.
                lacks_copy = is_further_try(record) and record.name not in self._files
                return lacks_copy or is_duplicate(self._target, ledger, record)
            return record.state is not State.DELIVERED or record.evidence in UNPROVED
        if record.state is not State.DELIVERED:
            return True
        digest = self._digest(record.name)
        is_other = None not in (digest, record.digest) and digest != record.digest
        was_delivered = before is not None and before.state is State.DELIVERED
        may_lack = not self._target.settings.drained or (
            was_delivered and (record.evidence in UNPROVED or is_other)
        )
        return may_lack and self._target.stat_mefs([record.name]) == [None]

    def _is_gzip(self, record: Record) -> bool:
        return record.name not in self._files or self._digest(record.name) is not None

    def _digest(self, name: str) -> bytes | None:
        return self._scanner.results([self._files[name]])[0].digest if name in self._files else None

    def _fence(self, session: Session, records: Sequence[Record]) -> None:
        resent = [each for each in records if each.done_token and each.name in self._resend]
        copies = [copy for each in records if each.token or each in resent for copy in each.copies]
        if copies:
            stopped = [
                replace(each, state=State.IN_DOUBT) for each in records if each.state is State.COMMITTING
            ]
            session.advance([replace(each, done_token=None) for each in (*resent, *stopped)])
            # A store that will not let go of the copy is one reason to come here.
            with suppress(TargetError):
                session.target.uploads.discard(copies)
        sent = self._files.keys() & self._resend
        remove_visible(session, [r.staged.name for r in records if r.name in sent and r.note == CUT_OFF])
        for record in records:
            session.summary.forget(record.name)

    def _allow(self, ledger: Ledger, record: Record) -> None:
        if record.state is State.DAMAGED:
            record.digest = self._digest(record.name)
        if record.resend and record.state is State.DELIVERED and self._digest(record.name) != record.digest:
            # Other content is a delivery of its own, with its meta file and its count.
            record.resend = None
        record.forced = record.state is State.DAMAGED or ledger.covers(record.mef.gtcs)
        record.state, record.reported = State.RESEND, False
        record.evidence = record.token = record.target_time = record.note = None
        record.done = record.done_token = None
        ledger.save([record])
        header, denied = ledger.header, GtcSet([record.mef.gtcs])
        kept = [(part.min_gtc, part.max_gtc) for run in header.inherited_gtcs for part in denied.missing(run)]
        ledger.save_header(replace(header, inherited=kept))

    def _take_as_delivered(self, session: Session, record: Record) -> None:
        file = self._files.get(record.name)
        if record.state in (State.PENDING, State.IN_DOUBT) and is_duplicate(
            session.target, session.ledger, record
        ):
            # Its events arrived under other names, and a report line for it would be untrue.
            record.state, record.evidence = State.HELD, None
            record.size, record.mtime_ns = (file.size, file.mtime_ns) if file else (None, None)
        if record.state in (State.HELD, State.DAMAGED, State.WAIVED):
            record.state, record.time, record.note = State.WAIVED, session.target.clock.time(), None
            session.ledger.save([record])
            return
        if record.state is State.DELIVERED:
            before = self._before.get(record.name)
            if record.done and before and before.state is State.DELIVERED:
                end_done_files(session, [record])
            if not record.is_proved:
                session.ledger.save([self._confirmed(record, file, session.summary) or record])
            return
        evidence: Evidence | None = Evidence.DECIDED
        if record.state is State.CONFLICT or record.note == WAS_DIFFERENT:
            # What arrived is not the spool's file, which therefore stays.
            evidence = record.digest = record.events = None
            record.forget_sent()
            record.size, record.mtime_ns = (file.size, file.mtime_ns) if file else (None, None)
        elif file and record.digest is None:
            [scan] = self._scanner.results([file])
            sent = None if is_encrypted(record.staged.name) else record.sent_digest
            if (
                isinstance(scan, Scan)
                and record.events in (None, scan.events)
                and sent in (None, scan.digest)
            ):
                record.events, record.digest = scan.events, scan.digest
                record.size, record.mtime_ns = file.size, file.mtime_ns
        [info] = self._target.stat_mefs([record.name])
        if info and info.name != record.path:
            record.forget_sent()
        record.path = info.name if info else record.path or self._target.layout.mef_path(record.name)
        record.done = record.done_token = None
        record.day = record.day or session.lease.calendar.today
        session.record_delivered([record], evidence, sent=False)

    def _confirm_all(self, ledger: Ledger, summary: PassSummary) -> Iterator[list[Record]]:
        for files in in_groups(list_spool(self._spool)) if self._release and self._spool else ():
            unproved = ledger.unproved([file.name for file in files]).items()
            records = ledger.records(
                [name for name, how in unproved if how is not Evidence.INFERRED or name in self._inferred]
            )
            files = [file for file in files if file.name in records]
            self._scanner.start(files)
            yield [each for file in files if (each := self._confirmed(records[file.name], file, summary))]

    def _confirmed(self, record: Record, file: SpoolFile | None, summary: PassSummary) -> Record | None:
        """The spool's file must agree with what is known of the delivered one: its digest, or its count."""
        if file is None:
            return replace(record, evidence=Evidence.DECIDED)
        [scan] = self._scanner.results([file])
        if record.digest is None:
            agrees = isinstance(scan, Scan) and record.events in (None, scan.events)
        else:
            agrees = scan.digest == record.digest
        if agrees and file.is_unchanged():
            return replace(
                record, evidence=Evidence.DECIDED, digest=scan.digest, size=file.size, mtime_ns=file.mtime_ns
            )
        message = (
            "its content or its event count is not that of the delivered file, so spool.keep leaves it; "
            "move it out of the spool"
        )
        summary.find("conflict", file.name, message)
        return None
