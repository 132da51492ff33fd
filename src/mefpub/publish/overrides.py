"""Which of the rules against repeated events `recover --resend` sets aside.

For a held MEF it says to send it all the same. For one in doubt it only says that the consumer lacks that
file, and other MEFs may have brought its events. So if it shares GTCs, it is judged like a new MEF.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mefpub.errors import ConfigError
from mefpub.formats.findings import command
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import WAS_DIFFERENT
from mefpub.ledger.rows import Record, State
from mefpub.publish.repeats import can_be_cut, held_for_cut, is_generated, taken_gtcs
from mefpub.spool.folder import SpoolFile

_UNSENT = (State.IN_DOUBT, State.COMMITTING, State.PENDING, State.RESEND)


class Resends(NamedTuple):
    first: list[SpoolFile]
    """No rule holds these back."""
    judged: list[SpoolFile]
    """The target's settings decide on these, once the first have gone."""
    to_cut: list[Record]


def sort_resends(
    ledger: Ledger, before: Sequence[Record], files: Mapping[str, SpoolFile], *, generates: bool
) -> Resends:
    """Takes the state `RESEND` from the rows that must not keep it. `before` has them as they were."""
    rows, taken = ledger.records([each.name for each in before]), taken_gtcs(ledger)
    unsent = {each.name for each in before if _is_only_unsent(ledger, each, generates=generates)}
    resends = Resends([], [], [])
    # The widest first, so that a MEF within it is left as a duplicate.
    for old in sorted(before, key=lambda each: (each.name in unsent, -each.mef.gtcs.width, each.mef)):
        file, gtcs = files.get(old.name), old.mef.gtcs
        pending = replace(rows[old.name], state=State.PENDING, forced=False)
        is_repeat = old.name in unsent and taken.missing(gtcs) != [gtcs]
        if file is None:
            # Its events may have gone under other names by the time that a copy turns up.
            ledger.save([pending] if old.name in unsent else [])
        elif is_repeat and generates and is_generated(file):
            resends.to_cut.append(held_for_cut(pending, file))
        # A MEF that an archived report may list would only be in doubt again.
        elif is_repeat and not _may_be_archived(ledger, file):
            ledger.save([pending])
            resends.judged.append(file)
            taken.add(gtcs)
        else:
            resends.first.append(file)
            taken.add(gtcs)
    ledger.save(resends.to_cut)
    return resends


def require_not_replaced(record: Record, file: SpoolFile | None, target: str) -> None:
    """`generate` waives a MEF within seconds of the `--resend` that had it cut."""
    if record.state is State.WAIVED and record.evidence and file and is_generated(file):
        resend = command("resend", target, "--gtc", record.mef.gtcs)
        raise ConfigError(
            f"{target}: the events of {record.name} were delivered in other MEFs, and it would repeat them; "
            f"if the consumer lacks one of those, {resend} shows how to send it again"
        )


def _is_only_unsent(ledger: Ledger, record: Record, *, generates: bool) -> bool:
    """Nobody has said that it may repeat events, and it does not replace a file that a report lists."""
    if record.forced or record.resend:
        return False
    if record.state is State.CONFLICT or record.note == WAS_DIFFERENT:
        return not ledger.covers(record.mef.gtcs)
    return record.state in _UNSENT or (generates and can_be_cut(record))


def _may_be_archived(ledger: Ledger, file: SpoolFile) -> bool:
    return 0 <= file.made_at < ledger.header.unlisted_until and not ledger.covers(file.mef.gtcs)
