"""Plans a resend, or records it and carries it out."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, TargetError
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding, command
from mefpub.formats.groups import in_groups
from mefpub.formats.wording import counted
from mefpub.history.api import gap_notes, known_of, local_time, time_notes, unread_notes
from mefpub.history.selection import ALWAYS, Gtcs, Selection, Time
from mefpub.history.timeline import timelines
from mefpub.ledger.database import Ledger
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.batch import WINDOW
from mefpub.publish.on_record import checked_reason, new_decision, record_decision
from mefpub.publish.session import Session
from mefpub.resend.copies import Copies
from mefpub.resend.expected import expected_of
from mefpub.resend.plan import absent, choose
from mefpub.resend.results import Check, Resend, ResentMef, Tally
from mefpub.resend.sender import Sender
from mefpub.spool.scanner import Scanner
from mefpub.storage.attempts import with_attempts
from mefpub.storage.decisions import Decision, DecisionLog, Delivery, read_decisions
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

Work = Callable[[Session, Sender], None]

# The service looks twice a second whether the ledger is free.
_PAUSE_SECONDS = 1.0
_BLIND = (
    "the account may not look for files, so ask the consumer whether it has taken the earlier copies; "
    "where one is still there, the server refuses the new one, which may leave that MEF in doubt"
)


def resend_files(
    config: Config,
    target: Target,
    names: Sequence[str] = (),
    *,
    gtcs: Gtcs = None,
    since: Time = None,
    until: Time = None,
    reason: str | None = None,
    apply: bool = False,
    accept_rebuilt: bool = False,
) -> Resend:
    """Plan to send delivered MEFs again, or with `apply` do so. The selectors are those of `read_history`.

    A MEF goes out again once for each `reason`, so the same call is safe to repeat after any failure.
    `accept_rebuilt` lets a MEF from the event files go if it has the delivered one's count, but other bytes.
    """
    selection = Selection.of(names, gtcs, since, until)
    if selection.is_everything:
        raise ConfigError("say which MEFs are to be sent again: by name, --gtc, --since or --until")
    if apply and reason is None:
        raise ConfigError("give --reason, which goes on record with your name")
    with _opened(config, target, checked_reason(reason)) as job:
        if apply:
            job.under_lease(partial(job.apply, selection=selection, accept_rebuilt=accept_rebuilt))
        else:
            with_attempts(target, lambda: job.plan(selection, accept_rebuilt))
        return job.result(applied=apply)


def resume_resend(config: Config, target: Target) -> Resend:
    """Send the rest of the resend that was interrupted, if there is one."""
    with _opened(config, target, None) as job:
        job.under_lease(job.resume)
        return job.result(applied=True)


def cancel_resend(config: Config, target: Target, *, reason: str | None = None) -> Resend:
    """End the resend that was interrupted, without sending the rest. Commits that had begun still end."""
    with _opened(config, target, checked_reason(reason)) as job:
        job.under_lease(job.cancel)
        return job.result(applied=True)


@contextmanager
def _opened(config: Config, target: Target, reason: str | None) -> Iterator["_Job"]:
    config.require_one_engine()
    with ExitStack() as stack:
        every = configured_targets(config) if config.targets else []
        others = [stack.enter_context(each) for each in every if each.url != target.url]
        scanner = Scanner(EventCounter(config.events, target.plugins))
        copies = Copies(config, target, others, stack.enter_context(closing(scanner)))
        yield _Job(config, target, copies, Tally(target, reason))


class _Job:
    def __init__(self, config: Config, target: Target, copies: Copies, tally: Tally) -> None:
        self._config, self._target, self._copies, self._tally = config, target, copies, tally
        self._now = target.clock.time()
        self._times: tuple[datetime | None, datetime | None] = None, None
        self._notes: list[str] = []
        self._findings: Sequence[Finding] = ()

    def plan(self, selection: Selection, accept_rebuilt: bool) -> None:
        target, tally = self._target, self._tally
        with known_of(self._config, target) as (ledger, zone, self._findings):
            log = _readable(read_decisions(target))
            self._unfinished(log, selection)
            chosen = self._choose(ledger, log, selection, zone)
        with tempfile.TemporaryDirectory(prefix="mefpub-") as folder:
            for names in in_groups(chosen, WINDOW):
                wanted = expected_of(target, {name: chosen[name] for name in names})
                for copy in self._copies.find(
                    wanted, Path(folder) / "mefs", tally, accept_rebuilt=accept_rebuilt
                ):
                    name = copy.file.name
                    tally.add(ResentMef(name, "planned", chosen[name].events, copy.source, copy.checked))

    def apply(self, session: Session, sender: Sender, selection: Selection, accept_rebuilt: bool) -> None:
        if unfinished := self._unfinished(sender.log, selection):
            sender.resume(unfinished)
        zone = session.lease.calendar.zone
        if not sender.paused and (chosen := self._choose(session.ledger, sender.log, selection, zone)):
            decision = replace(new_decision(session, "resend", self._tally.reason, ()), mefs=chosen)
            sender.begin(replace(decision, selection=str(selection), accept_rebuilt=accept_rebuilt))

    def resume(self, session: Session, sender: Sender) -> None:
        if unfinished := sender.log.unfinished():
            self._tally.reason = unfinished.reason
            sender.resume(unfinished)

    def cancel(self, session: Session, sender: Sender) -> None:
        if unfinished := sender.log.unfinished():
            decision = new_decision(session, "resend --cancel", self._tally.reason, ())
            record_decision(session, replace(decision, mefs=dict.fromkeys(sender.log.unended(unfinished))))
            sender.cancel(unfinished)

    def under_lease(self, work: Work) -> None:
        while paused := self._one_session(work):
            self._target.clock.sleep(_PAUSE_SECONDS)
            work = partial(self._go_on, paused)

    def _go_on(self, paused: str, session: Session, sender: Sender) -> None:
        unfinished = sender.log.unfinished()
        if unfinished and unfinished.id == paused:
            sender.resume(unfinished)
            return
        # Another command may have finished or cancelled it meanwhile.
        for name, outcome in sender.log.outcomes[paused].items():
            if name not in self._tally.mefs:
                self._tally.add(ResentMef(name, "sent before" if outcome.delivery else "not sent"))

    def _one_session(self, work: Work) -> str | None:
        with Session(self._target, StateFolder.of(self._config), self._config) as session:
            for attempt in session.attempts():
                with attempt:
                    resync.if_needed(session)
                    log = _readable(read_decisions(self._target))
                    work(session, sender := Sender(session, log, self._copies, self._tally))
                    sender.close()
                    resync.if_due(session)
        self._findings, error = session.result.findings, session.result.error
        if error and not isinstance(error, ConfigError) and self._tally.mefs:
            sent = counted(sum(each.state == "sent" for each in self._tally.mefs.values()), "MEF")
            raise type(error)(f"{error}; it did send {sent}, and the same command sends only the rest")
        if error:
            raise error
        return sender.paused

    def result(self, *, applied: bool) -> Resend:
        tally = self._tally
        own = [each for each in tally.findings.values() if each not in self._findings]
        self._target.plugins.announce(own)
        checks = Counter(each.checked for each in tally.mefs.values())
        weaker: dict[Check, str] = {"count": "its event count", "gzip": "being a valid gzip"}
        notes = (
            f"the first delivery's digest could not vouch for {counted(checks[check], 'MEF')}: each is "
            f"checked only by {what}"
            for check, what in weaker.items()
            if checks[check]
        )
        return Resend(
            target=self._target.name,
            applied=applied,
            reason=tally.reason,
            since=self._times[0],
            until=self._times[1],
            mefs=tally.in_order(),
            notes=(*self._notes, *notes),
            findings=(*self._findings, *own),
        )

    def _unfinished(self, log: DecisionLog, selection: Selection) -> Decision | None:
        """That of this very command. Another must end first, or some MEFs could go out for both."""
        decision, name, reason = log.unfinished(), self._target.name, self._tally.reason or ""
        if not decision or ((decision.reason or "").casefold(), decision.selection) == (
            reason.casefold(),
            str(selection),
        ):
            return decision
        raise ConfigError(
            f"{name}: the resend of {decision.selection} by {decision.who} ({decision.reason!r}) has not "
            f"ended; first send its other {counted(len(log.unended(decision)), 'MEF')} with "
            f"{command('resend', name, '--resume')}, or run {command('resend', name, '--cancel')}"
        )

    def _choose(
        self, ledger: Ledger, log: DecisionLog, selection: Selection, zone: ZoneInfo
    ) -> dict[str, Delivery]:
        target, tally, window = self._target, self._tally, selection.window(zone, self._now)
        unread: list[date] = []
        lines = timelines(target, ledger, log, selection, window, zone, unread)
        chosen = choose(lines, window, log, tally)
        self._times = local_time(window.start, zone), local_time(window.end, zone)
        self._notes = (
            [*time_notes(lines, window), *gap_notes(ledger, window, zone)] if window != ALWAYS else []
        )
        self._notes += unread_notes(unread)
        unknown = sorted(selection.names - chosen.keys() - tally.mefs.keys())
        if unknown or not (chosen or tally.mefs):
            what = f"{unknown[0]} is no delivered MEF that meets" if unknown else "no delivered MEF meets"
            times = "".join(f" {w} {t}" for w, t in zip(("from", "until"), self._times, strict=True) if t)
            raise ConfigError(
                "; ".join(
                    (
                        f"{target.name}: {what} the selectors{times}",
                        *self._notes,
                        f"{command('history', target.name)} lists the deliveries",
                    )
                )
            )
        if chosen and target.is_drop_box and not target.allows_looks():
            self._notes.append(_BLIND)
        return {name: chosen[name] for name in absent(chosen, tally)}


def _readable(log: DecisionLog) -> DecisionLog:
    for finding in log.findings:
        raise TargetError(f"{finding}; nothing is sent again until then")
    return log
