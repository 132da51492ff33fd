"""Carries a recorded resend out, a window at a time, so that no crash makes a MEF go out twice.

What became of a MEF is always known in one of two places: its recorded outcome, or its row in a ledger
whose header names the resend. A drained target's journal hands the latter to a successor.
"""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from mefpub.errors import TargetError
from mefpub.formats.groups import in_groups
from mefpub.ledger.findings import UNKNOWN_FATE, finding_for
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.backlog import send_files
from mefpub.publish.batch import WINDOW
from mefpub.publish.on_record import delivery_of, record_decision, record_outcomes
from mefpub.publish.session import Session
from mefpub.receipts.pruned import recall_receipts
from mefpub.resend.copies import Copies, Copy
from mefpub.resend.expected import expected_of
from mefpub.resend.plan import STUCK, absent, can_go_again, is_waiting
from mefpub.resend.results import ResentMef, Tally
from mefpub.storage.decisions import Decision, DecisionLog, Delivery, Outcome

# After this long a resend lets go of the ledger, so that a publisher can deliver the new MEFs.
_TURN_SECONDS = 15.0


class Sender:
    """For one session."""

    def __init__(self, session: Session, log: DecisionLog, copies: Copies, tally: Tally) -> None:
        self._session, self.log, self._copies, self._tally = session, log, copies, tally
        self._ledger, self._target = session.ledger, session.target
        self.paused: str | None = None
        """The id of the resend whose rest is left to the next session."""
        self._count_sent()

    def begin(self, decision: Decision) -> None:
        self._name_in_header(decision.id)
        record_decision(self._session, decision)
        self.log.add(decision)
        self.resume(decision)

    def resume(self, decision: Decision) -> None:
        self._take_over(decision)
        folder = self._session.state.scratch(self._target)
        clock = self._target.clock
        end = clock.monotonic() + _TURN_SECONDS
        try:
            for number, names in enumerate(in_groups(self.log.unended(decision), WINDOW)):
                if number and clock.monotonic() >= end:
                    self.paused = decision.id
                    return
                self._send_window(decision, names)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def cancel(self, decision: Decision) -> None:
        self._take_over(decision)
        self._end(decision, self.log.unended(decision))

    def close(self) -> None:
        if self._ledger.header.resending and not self.log.unfinished():
            self._name_in_header(None)

    def _name_in_header(self, key: str | None, records: Sequence[Record] = ()) -> None:
        window = [record.name for record in records]
        with self._ledger.transaction():
            self._ledger.save(records)
            self._ledger.save_header(replace(self._ledger.header, resending=key, resend_window=window))
        if self._target.settings.drained:
            self._session.advance([])

    def _take_over(self, decision: Decision) -> None:
        """Another ledger began it, and no journal says how far it came: its next window may have gone."""
        if self._ledger.header.resending == decision.id:
            return
        recall_receipts(self._target, self._ledger, window := self.log.unended(decision)[:WINDOW])
        known = self._ledger.records(window).values()
        records = [each for each in known if each.resend != decision.id and can_go_again(each)]
        if not self._target.settings.drained:
            infos = self._target.stat_mefs([each.name for each in records])
            there = [
                replace(each, resend=decision.id, reported=False, path=info.name, sent_digest=None)
                for each, info in zip(records, infos, strict=True)
                if info
            ]
            self._session.record_delivered(there, Evidence.REPORTED, sent=False)
            records = []
        for record in records:
            record.state, record.note, record.evidence = State.IN_DOUBT, UNKNOWN_FATE, None
            record.resend, record.forced, record.reported = decision.id, True, False
            # So that the first delivery's receipt does not pass for this one's.
            record.time = decision.time
            record.forget_sent()
            record.path = self._target.layout.mef_path(record.name)
        self._name_in_header(decision.id, records)

    def _send_window(self, decision: Decision, names: Sequence[str]) -> None:
        # Once it is sent again, nothing shows that a pruned MEF's receipts are only on the target.
        recall_receipts(self._target, self._ledger, names)
        session, known = self._session, self._ledger.records(names)
        to_go = [n for n in names if n in known and can_go_again(known[n]) and not _went(known[n], decision)]
        before = {name: each for name in absent(to_go, self._tally) if (each := decision.mefs[name])}
        copies = self._copies.find(
            expected_of(self._target, before),
            session.state.scratch(self._target),
            self._tally,
            accept_rebuilt=decision.accept_rebuilt,
        )
        with self._ledger.transaction():
            self._ledger.save([_allowed(known[copy.file.name], copy, decision) for copy in copies])
            self._ledger.save_header(replace(self._ledger.header, resend_window=names))
        for copy in copies:
            name = copy.file.name
            self._tally.add(ResentMef(name, "planned", known[name].events, copy.source, copy.checked))
        for folder in dict.fromkeys(copy.file.folder for copy in copies):
            files = [copy.file for copy in copies if copy.file.folder == folder]
            send_files(session, self._copies.scanner, folder, files)
        failed = {name: session.summary.failures[name] for name in names if name in session.summary.failures}
        self._end(decision, [name for name in names if name not in failed])
        for name, cause in failed.items():
            raise TargetError(f"{self._target.name}: cannot deliver {name}: {cause}")

    def _end(self, decision: Decision, names: Sequence[str]) -> None:
        known, tally, outcomes = self._ledger.records(names), self._tally, {}
        waiting = [each for each in known.values() if is_waiting(each) and each.resend == decision.id]
        self._ledger.save([_as_before(each, b) for each in waiting if (b := decision.mefs[each.name])])
        for name in names:
            record, noted = known.get(name), tally.mefs.get(name)
            planned = noted if noted and noted.state == "planned" else None
            if record and _went(record, decision):
                outcomes[name] = Outcome("sent", delivery_of(record))
                tally.add(
                    replace(planned, state="sent")
                    if planned
                    else ResentMef(name, "sent before", record.events)
                )
            elif record and record.state in STUCK:
                outcomes[name] = Outcome("open" if record.resend == decision.id else "not sent")
                tally.leave_out(name, finding_for(record, self._target.name))
            else:
                outcomes[name] = Outcome("not sent")
                tally.mefs.setdefault(name, ResentMef(name, "not sent"))
                if planned:
                    tally.has_no_copy(name, ["its copy changed or went while it was being sent"])
        self.log.add(record_outcomes(self._session, decision, outcomes))
        self._count_sent()

    def _count_sent(self) -> None:
        """Each outcome is counted as its MEF leaves the header's window, and so once through a crash."""
        header = self._ledger.header
        outcomes = self.log.outcomes[header.resending or ""]
        if ended := [outcomes[name] for name in header.resend_window if name in outcomes]:
            rest = [name for name in header.resend_window if name not in outcomes]
            resent = header.resent + sum(each.state == "sent" for each in ended)
            self._ledger.save_header(replace(header, resend_window=rest, resent=resent))


def _went(record: Record, decision: Decision) -> bool:
    return record.state is State.DELIVERED and record.resend == decision.id


def _allowed(record: Record, copy: Copy, decision: Decision) -> Record:
    """From here on any pass may send it, but only with the content that was checked."""
    return replace(
        record,
        state=State.RESEND,
        resend=decision.id,
        digest=copy.digest,
        forced=True,
        reported=False,
        evidence=None,
    )


def _as_before(record: Record, before: Delivery) -> Record:
    return replace(
        record,
        state=State.DELIVERED,
        reported=True,
        forced=False,
        token=None,
        time=before.time,
        evidence=Evidence(before.evidence) if before.evidence in list(Evidence) else None,
        resend=before.resend,
        path=before.path,
        digest=bytes.fromhex(before.sha256) if before.sha256 else None,
        sent_size=before.sent_size,
        sent_digest=bytes.fromhex(before.sent_sha256) if before.sent_sha256 else None,
        dropped=before.dropped,
    )
