"""An operator's two answers to a changed report: restore it, or accept it."""

from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.ledger.rows import State
from mefpub.report.changes import report_of
from mefpub.report.daily import ReportUpdate
from mefpub.seal.days import Day
from mefpub.seal.digests import is_first_hand
from mefpub.seal.document import Amendment
from mefpub.seal.files import read_file
from mefpub.seal.findings import accept_day_text
from mefpub.seal.sealer import Sealer, load_seal_key
from mefpub.storage.layout import unique


def restore_report(sealer: Sealer, when: date, key_file: Path | None, by: str) -> ReportUpdate | None:
    """Write the report as its seal and the ledger have it. The changed one is kept under a hidden name."""
    target, name = sealer.target, sealer.files.last.get(when)
    try:
        day = sealer.read_day(when, name)
    except DamagedFileError as error:
        advice = f"put it back from a backup, or run {accept_day_text(when, target.name)}"
        raise DamagedFileError(f"{target.name}: {name}: {error}; {advice}") from None
    counts = _as_delivered(day)
    if not (day.sealed or counts):
        raise ConfigError(f"{target.name}: no seal, report or ledger knows of a MEF on {when}; check the day")
    if counts == day.counts and (day.sealed is None or day.is_as_sealed or day.has_only_grown):
        return None
    restored = replace(day, report=report_of(counts) or None, counts=counts)
    is_reworded = day.sealed and not (restored.is_as_sealed or restored.has_only_grown)
    # Loaded first, so that a bad key changes nothing.
    key = load_seal_key(key_file, target.clock.time()) if is_reworded and key_file else None
    _update_ledger(day, restored)
    _replace_report(sealer, day, restored)
    if key:
        sealer.seal(key, restored, Amendment("restored", by, "the report was written anew from its seal"))
    return ReportUpdate(day.name, len(counts.items() - day.counts.items()), written=True, closed=False)


def accept_report(sealer: Sealer, when: date, key_file: Path | None, by: str, reason: str) -> None:
    """Have the ledger, and a new seal if the day has had one, state the report as it is."""
    target, span = sealer.target, sealer.writer.sealed_span
    is_sealed = span is not None and span[0] <= when <= span[1]
    if not (is_sealed or when in sealer.reports):
        raise ConfigError(f"{target.name}: {when} has no report and no seal; check the day")
    if is_sealed and key_file is None:
        raise ConfigError(
            f"{target.name}: {when} is sealed, so accepting it needs a new seal; set [seal] key"
        )
    key = load_seal_key(key_file, target.clock.time()) if is_sealed and key_file else None
    day = sealer.read_day(when, None)
    if key_file and (name := sealer.files.last.get(when)):
        from mefpub.pgp.signatures import MAX_SIGNATURE_BYTES, Keyring

        # The earlier seal's digests are signed again only if they are known to be ours.
        with suppress(DamagedFileError):
            fs = target.control.filesystem
            signature = read_file(fs, name.signature, MAX_SIGNATURE_BYTES)
            Keyring([key_file]).signer_of(read_file(fs, str(name)), signature)
            day = sealer.read_day(when, name)
    _update_ledger(day, day)
    if key:
        sealer.seal(key, day, Amendment("accepted", by, reason))


def _as_delivered(day: Day) -> dict[str, int | None]:
    """A line that came after the seal stays if a meta file or the ledger bears it out."""
    kept = {name: n for name, n in day.counts.items() if day.sealed is None or day.was_published(name)}
    sealed = {name: kept.get(name) if n is None else n for name, n in day.sealed_counts.items()}
    unlisted = {
        record.name: record.events
        for record in day.ledger.delivered()
        if record.day == day.date and record.reported and is_first_hand(record)
        if not day.index.is_listed(record.name)
    }
    return day.with_ledger_counts(unlisted | kept | sealed)


def _update_ledger(day: Day, right: Day) -> None:
    """Otherwise a reconcile would bring back what the ledger has copied from the changed report."""
    records = []
    for name, record in day.records.items():
        if record.state is not State.DELIVERED:
            continue
        if name not in right.counts and not is_first_hand(record):
            records.append(replace(record, state=State.PENDING, reported=False, evidence=None, day=None))
        elif right.counts.get(name) not in (None, record.events):
            records.append(replace(record, events=right.counts[name]))
    day.ledger.save(records)


def _replace_report(sealer: Sealer, day: Day, restored: Day) -> None:
    target, name, guard = sealer.target, str(day.name), sealer.lease.check
    fs = target.control.writable_filesystem
    if day.report is not None:
        fs.replace(f"{target.layout.prefix}-replaced-{unique()}-{name}", day.report, guard)
    if restored.report is None:
        guard()
        fs.rm(name)
        sealer.reports.pop(day.date, None)
    else:
        fs.cat([name], on_error="return", limit=MAX_LIST_BYTES, expand=False)
        fs.replace(name, restored.report, guard)
        sealer.reports[day.date] = day.name
    day.ledger.save_reports(sealer.reports.values(), all_there_are=True)
    sealer.changed.add(day.date)
