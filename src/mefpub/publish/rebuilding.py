"""Teaches the ledger what a survey of the target showed."""

from collections.abc import Iterator

from mefpub.errors import TargetError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MefName
from mefpub.publish.ledger import Ledger
from mefpub.publish.records import Evidence, Record, State
from mefpub.report.survey import Survey, Testimony
from mefpub.target.target_time import Calendar

_UNKNOWN_FATE = "another publisher or a lost ledger was delivering it, and a consumer may have taken it"
# A report line does not end these: the spool's copy is still not the one that went out.
_KEPT = (State.DELIVERED, State.CONFLICT, State.RESEND, State.COMMITTING)


def testimony(ledger: Ledger, *, drained: bool) -> Iterator[Testimony]:
    """The ledger's deliveries. Where no consumer takes files, one that was reported and has gone is lost."""
    for record in ledger.delivered():
        if record.day:
            yield Testimony(record.name, record.events, record.day, drained or not record.reported)


def require_readable(survey: Survey) -> None:
    """On a drained target, the meta files and reports are all that keeps a rebuilt ledger from resending."""
    for finding in survey.findings():
        if finding.kind == "unreadable-file" and survey.target.settings.drained:
            raise TargetError(
                f"{finding}; nothing is sent until then, since it may name MEFs that were delivered"
            )


def distrust(ledger: Ledger, *, drained: bool) -> None:
    """Somebody else has held the lease, so our staged copies and an operator's old word prove nothing."""
    records = list(ledger.unreported(State.COMMITTING, State.RESEND))
    for record in records:
        unknown = drained and (record.state is State.COMMITTING or record.meta is not None)
        record.state, record.note = (State.IN_DOUBT, _UNKNOWN_FATE) if unknown else (State.PENDING, None)
        record.token = None
    ledger.save(records)


def learn(ledger: Ledger, survey: Survey, calendar: Calendar, *, rebuilding: bool) -> None:
    """Record what is published, what a meta file only names, and what lies there unnamed."""
    drained = survey.target.settings.drained
    with ledger.transaction():
        _learn_published(ledger, survey)
        _learn_named(ledger, survey, calendar, in_doubt=rebuilding and drained)
        if not drained:
            ledger.forget(State.FOUND)
        for names in in_groups(filter(MefName.parse, survey.orphans())):
            known = ledger.states(names)
            ledger.save([Record(name, State.FOUND) for name in names if name not in known])


def _learn_published(ledger: Ledger, survey: Survey) -> None:
    now = survey.target.clock.time()
    for listings in in_groups(survey.listings()):
        known = ledger.states([listing.mef for listing in listings])
        news = [listing for listing in listings if known.get(listing.mef) != State.DELIVERED]
        ledger.cover(mef.gtcs for listing in news if (mef := MefName.parse(listing.mef)))
        # With no size or digest, the spool's copy is compared before it counts as this one.
        ledger.save(
            [
                Record(
                    listing.mef,
                    State.DELIVERED,
                    listing.events,
                    day=listing.day,
                    reported=True,
                    time=now,
                    evidence=Evidence.REPORTED,
                )
                for listing in news
                if known.get(listing.mef) not in _KEPT
            ]
        )


def _learn_named(ledger: Ledger, survey: Survey, calendar: Calendar, *, in_doubt: bool) -> None:
    for sightings in in_groups(survey.sightings(unpublished_only=True)):
        known = ledger.records([sighting.mef for sighting in sightings])
        changed = []
        for sighting in sightings:
            record = known.get(sighting.mef) or Record(sighting.mef, State.PENDING)
            if record.state in (State.DELIVERED, State.COMMITTING, State.WAIVED):
                continue
            if in_doubt and record.state is not State.IN_DOUBT:
                record.state, record.note = State.IN_DOUBT, _UNKNOWN_FATE
            record.events, record.meta, record.day = (
                sighting.events,
                sighting.meta,
                calendar.day_of(sighting.mtime),
            )
            changed.append(record)
        ledger.save(changed)
