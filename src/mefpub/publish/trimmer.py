"""Decides what is left of a MEF that overlaps delivered ones, and makes that file in a folder of its own."""

import hashlib
import logging
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError
from mefpub.events.scan import Scan, ScanFailure, scan_files
from mefpub.formats.findings import command
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcSet
from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import OVERLAPS
from mefpub.ledger.recall import recall_within
from mefpub.ledger.rows import UNPROVED, Record, State
from mefpub.ledger.trims import delivered_within, learn_trims
from mefpub.overlaps.keys import keys_in
from mefpub.overlaps.match import CannotTrimError, Matcher
from mefpub.overlaps.record import Compared, Trim, Version, look_up_trims
from mefpub.overlaps.rewrite import remake
from mefpub.publish.delivered_copies import DeliveredCopies, DeliveredCopy
from mefpub.publish.overlaps import Earlier, Hold, listed, whole
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

log = logging.getLogger(__name__)

# Raise it when a change can trim a MEF that was held for its content, so that such files are compared again.
_MATCHING = 1


class Trimmed(NamedTuple):
    trim: Trim
    file: SpoolFile
    """What is sent."""
    is_recorded: bool
    """The target has this record."""
    stamp: str = ""
    """For a `Hold` that rests on this outcome."""


Outcome = Trimmed | Hold | ScanFailure


class Trimmer:
    """For one pass. It writes nothing to the target."""

    def __init__(
        self, config: Config, target: Target, ledger: Ledger, scanner: Scanner, folder: Path
    ) -> None:
        self._rule, self._target, self._ledger, self._scanner = config.events, target, ledger, scanner
        self._folder = folder
        self._copies = DeliveredCopies(config, target, scanner.counter)
        self._delivered: tuple[Earlier, list[MefName]] | None = None
        self.unrecorded: dict[str, Trim] = {}
        """The trims of a dry run, which the target never gets."""

    def close(self) -> None:
        self._copies.close()

    def records(self, names: Sequence[str]) -> dict[str, Trim | str]:
        found = look_up_trims(self._target.control.filesystem, self._target.layout, names)
        return found | {name: self.unrecorded[name] for name in names if name in self.unrecorded}

    def trim(self, file: SpoolFile, record: Record, earlier: Earlier) -> Outcome:
        """For a file that has shared GTCs, and that was never delivered."""
        gtcs = file.mef.gtcs
        if unsure := earlier.unsure(gtcs):
            return self._waiting_for(file, unsure)
        if recall_within(self._target, self._ledger, gtcs):
            self._delivered = None
        mefs = [mef for mef in self._delivered_around(earlier) if mef.gtcs.overlaps(gtcs)]
        listed_gtcs = GtcSet(mef.gtcs for mef in mefs)
        if unnamed := [part for shared in earlier.shared(gtcs) for part in listed_gtcs.missing(shared)]:
            cause = f"its GTCs {listed(unnamed)} may be published, in MEFs that no report lists just now"
            return Hold(f"{cause}; each pass tries again. Or {whole(self._target, file.mef)}")
        names = [mef.text for mef in mefs]
        inputs = (_MATCHING, self._rule, self._target.settings.duplicates, names, file.size, file.mtime_ns)
        stamp = hashlib.sha256(repr((self._target.name, inputs)).encode()).hexdigest()[:16]
        known = f"{OVERLAPS}{stamp}\n"
        if record.state is State.HELD and record.note and record.note.startswith(known):
            return Hold(record.note.removeprefix(known), stamp)
        trims = self.records([file.name, *names])
        # An interrupted pass has decided already, perhaps on a machine with copies that this one lacks.
        own = trims.get(file.name)
        if isinstance(own, Trim) and _is_current(own, names) and (again := self.by_record(file, own)):
            return again
        try:
            outcome = self._compare(file, names, trims)
        except (CannotTrimError, DamagedFileError) as error:
            message = f"it overlaps {listed(names)} and cannot be trimmed: {error}. To go on, "
            return Hold(message + whole(self._target, file.mef), stamp)
        except (OSError, sqlite3.Error) as error:
            return self._disk_failure(error)
        return outcome._replace(stamp=stamp) if isinstance(outcome, Trimmed) else outcome

    def by_record(self, file: SpoolFile, trim: Trim) -> Trimmed | ScanFailure | None:
        """None if the record is about another file of this name."""
        [scan] = self._scanner.results([file])
        if scan.digest == trim.sent.digest:
            return Trimmed(trim, file, is_recorded=True)
        if scan.digest != trim.original.digest:
            return scan if isinstance(scan, ScanFailure) else None
        try:
            made = self._write(file, trim)
        except (OSError, DamagedFileError) as error:
            return self._disk_failure(error)
        return Trimmed(replace(trim, sent=made[0]), made[1], is_recorded=made[0] == trim.sent)

    def _compare(self, file: SpoolFile, names: Sequence[str], trims: dict[str, Trim | str]) -> Outcome:
        learn_trims(self._target, self._ledger, map(self._target.layout.trim, trims))
        folder, rows, copies = self._folder / "delivered", self._ledger.records(names), []
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        try:
            for name in names:
                row, trim = rows[name], trims.get(name)
                if isinstance(trim, str) or (row.dropped and not trim):
                    cause = trim or f"{self._target.layout.trim(name)} is missing"
                    return Hold(
                        f"it overlaps {name}, and {cause}; restore it, or {whole(self._target, file.mef)}"
                    )
                trim = trim if trim and trim.describes(row.events) else None
                if not (copy := self._copies.fetch(row, trim, file, folder / name)):
                    return self._lacking(file, row)
                copies.append(copy)
            [scan] = self._scanner.results([file])
            return self._match(file, scan, copies) if isinstance(scan, Scan) else scan
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _match(self, file: SpoolFile, scan: Scan, copies: Sequence[DeliveredCopy]) -> Trimmed:
        if self._rule.format not in ("auto", "xml", "cmdc"):
            raise CannotTrimError("only XML and compact MDC can be trimmed")
        with closing(Matcher()) as matcher:
            with file.path.open("rb") as stream:
                if not matcher.load(keys_in(stream, self._rule)) and (scan.events or scan.is_suspect):
                    raise CannotTrimError("the rule under [events] finds no events in it; correct that")
            compared = []
            for copy in copies:
                with copy.path.open("rb") as stream:
                    dropped = matcher.compare(keys_in(stream, self._rule, copy.without))
                compared.append(Compared(copy.name, copy.sha256, dropped))
            original = Version(scan.events, file.size, scan.digest.hex())
            trim = Trim(
                name=file.name,
                original=original,
                sent=original,
                element=self._rule.element,
                id=self._rule.id if matcher.used_ids else None,
                compared=tuple(compared),
                positions=matcher.positions(),
            )
        if self._rule.id and not trim.id and scan.events:
            log.warning(
                "%s: %s: no ids were found by id = %r under [events], so events are compared byte for byte",
                *(self._target.name, file.name, self._rule.id),
            )
        sent, made = self._write(file, trim)
        [check] = scan_files([str(made.path)], self._scanner.counter)
        if not isinstance(check, Scan):
            raise CannotTrimError(f"the rest is no valid MEF: {check.cause}")
        return Trimmed(replace(trim, sent=replace(sent, events=check.events)), made, is_recorded=False)

    def _write(self, file: SpoolFile, trim: Trim) -> tuple[Version, SpoolFile]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        sent = remake(file.path, trim, self._folder / file.name)
        return sent, SpoolFile(
            self._folder, file.mef, sent.size, (self._folder / file.name).stat().st_mtime_ns
        )

    def _delivered_around(self, earlier: Earlier) -> list[MefName]:
        if not self._delivered or self._delivered[0] is not earlier:
            self._delivered = earlier, delivered_within(self._ledger, earlier.span)
        return self._delivered[1]

    def _waiting_for(self, file: SpoolFile, other: Record) -> Hold:
        name = self._target.name
        ends = command("recover", "--apply", name) if other.state is State.FOUND else command("status")
        return Hold(
            f"it overlaps {other.name}, of which it is not known what the consumer got; end that first, "
            f"with the help of {ends}, and the next pass trims this one. Or {whole(self._target, file.mef)}"
        )

    def _lacking(self, file: SpoolFile, other: Record) -> Hold:
        name = self._target.name
        if self._copies.proved_digest(other):
            cause, steps = "of which there is no copy with the delivered SHA-256", "put one in the spool"
        elif other.evidence not in UNPROVED:
            cause = "whose delivered SHA-256 is not known, so that no copy of it proves anything"
            return Hold(f"it overlaps {other.name}, {cause}; {whole(self._target, file.mef)}")
        else:
            confirm = command("recover", "--delivered", other.name, name)
            cause = "whose delivery is not proved"
            steps = f"see that the spool has it, and once the consumer confirms it run {confirm}"
        return Hold(
            f"it overlaps {other.name}, {cause}; {steps}, and then run {command('publish', '--to', name)}. "
            f"Or {whole(self._target, file.mef)}"
        )

    def _disk_failure(self, error: Exception) -> ScanFailure:
        return ScanFailure(
            f"cannot be trimmed: {error}; see that {self._folder.parent} and the temporary folder have room"
        )


def _is_current(trim: Trim, overlapped: Sequence[str]) -> bool:
    """A later delivery may have more of its events, unless none is left."""
    compared = {each.name for each in trim.compared}
    return compared <= set(overlapped) and (len(compared) == len(overlapped) or not trim.sent.events)
