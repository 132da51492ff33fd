"""Finds the MEFs that share GTCs with earlier ones, as after a failover of the engine."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mefpub.formats.findings import command
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import OVERLAPS
from mefpub.ledger.rows import Record, State
from mefpub.spool.folder import SpoolFile
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


class Hold(NamedTuple):
    message: str
    stamp: str = ""
    """Stands for all that the outcome depends on, if comparing the same again would only repeat it."""

    @property
    def note(self) -> str:
        return f"{OVERLAPS}{self.stamp}\n{' '.join(self.message.splitlines())}"


class Earlier:
    """The GTCs that a target has or may have, around those of some MEFs."""

    def __init__(self, ledger: Ledger, mefs: Sequence[MefName]) -> None:
        self.span = GtcRange(min(mef.gtcs.min_gtc for mef in mefs), max(mef.gtcs.max_gtc for mef in mefs))
        self.delivered = GtcSet(ledger.coverage(self.span))
        self._taken = GtcSet([*self.delivered, *ledger.header.inherited_gtcs])
        unsure = ledger.unreported(State.IN_DOUBT, State.COMMITTING, State.FOUND, State.CONFLICT)
        names = {mef.text for mef in mefs}
        self._unsure = [r for r in unsure if r.name not in names and r.mef.gtcs.overlaps(self.span)]
        for record in self._unsure:
            self._taken.add(record.mef.gtcs)

    def shared(self, gtcs: GtcRange) -> list[GtcRange]:
        return GtcSet(self._taken.missing(gtcs)).missing(gtcs)

    def unsure(self, gtcs: GtcRange) -> Record | None:
        return next((record for record in self._unsure if record.mef.gtcs.overlaps(gtcs)), None)


def cut_at_overlaps(target: Target, files: Sequence[SpoolFile]) -> Iterator[Sequence[SpoolFile]]:
    """Cuts a batch so that a MEF is judged only when those that it overlaps have been delivered."""
    start, gtcs = 0, GtcSet()
    for at, file in enumerate(files) if target.settings.overlaps != "send" else ():
        if gtcs.missing(file.mef.gtcs) != [file.mef.gtcs]:
            yield files[start:at]
            start, gtcs = at, GtcSet()
        gtcs.add(file.mef.gtcs)
    yield files[start:]


def warn_of_overlaps(target: Target, ledger: Ledger, mefs: Sequence[MefName]) -> None:
    """For MEFs that are about to be sent whole."""
    if not mefs:
        return
    span = GtcRange(min(mef.gtcs.min_gtc for mef in mefs), max(mef.gtcs.max_gtc for mef in mefs))
    taken = GtcSet(ledger.coverage(span))
    for mef in mefs:
        if (new := taken.missing(mef.gtcs)) != [mef.gtcs]:
            log.warning(
                "%s: %s overlaps other MEFs in the GTCs %s and is sent whole, so the consumer may get "
                'events twice; set overlaps = "trim" or "hold" to prevent that',
                *(target.name, mef, listed(GtcSet(new).missing(mef.gtcs))),
            )
        taken.add(mef.gtcs)


def held_by_setting(target: Target, mef: MefName, shared: Sequence[GtcRange]) -> Hold:
    return Hold(
        f'its GTCs {listed(shared)} are published, or may be, under other names; set overlaps = "trim" and '
        f"run {command('publish', '--to', target.name)} to send only its new events, or {whole(target, mef)}"
    )


def whole(target: Target, mef: MefName) -> str:
    resend = command("recover", "--resend", mef, target.name)
    return f"have the consumer drop the repeated events, and run {resend} to send it whole"


def listed(things: Sequence[object]) -> str:
    return ", ".join(map(str, things[:3])) + (f" and {len(things) - 3:,} more" if len(things) > 3 else "")
