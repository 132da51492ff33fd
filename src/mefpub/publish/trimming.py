"""Applies the setting `overlaps` to the files of a pass. A pass without an overlap loads no trimmer."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mefpub.config.settings import Config
from mefpub.events.scan import ScanFailure
from mefpub.formats.findings import command
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record, State
from mefpub.publish.overlaps import Earlier, Hold, held_by_setting, whole
from mefpub.spool.folder import SpoolFile
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.publish.trimmer import Outcome, Trimmer


class Trimming:
    def __init__(
        self, config: Config, target: Target, ledger: Ledger, scanner: Scanner, folder: Path
    ) -> None:
        self._config, self._target, self._ledger, self._scanner = config, target, ledger, scanner
        self._folder = folder
        self._trimmer: Trimmer | None = None

    @property
    def trimmer(self) -> "Trimmer":
        if self._trimmer is None:
            from mefpub.publish.trimmer import Trimmer

            self._trimmer = Trimmer(self._config, self._target, self._ledger, self._scanner, self._folder)
        return self._trimmer

    def clear(self) -> None:
        """Remove the trimmed files, and those of a pass that was interrupted."""
        if self._trimmer or self._target.settings.overlaps == "trim":
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        self.clear()
        if self._trimmer:
            self._trimmer.close()

    def outcomes(self, files: Sequence[tuple[SpoolFile, Record]]) -> "dict[str, Outcome]":
        """For those of the files that are not to be sent as they are."""
        again = [file for file, record in files if record.state is State.RESEND]
        outcomes = self._as_before(again) if again else {}
        setting = self._target.settings.overlaps
        if setting == "send" or not files:
            return outcomes
        earlier = Earlier(self._ledger, [file.mef for file, _ in files])
        for file, record in files:
            if file.name in outcomes or not (shared := earlier.shared(file.mef.gtcs)):
                continue
            if record.state is not State.RESEND:
                outcomes[file.name] = (
                    self._trim(file, record, earlier)
                    if setting == "trim"
                    else held_by_setting(self._target, file.mef, shared)
                )
            # A forced one may replace a MEF that the target has lost, and so must keep that one's events.
            elif setting == "trim" and not (record.forced or record.resend):
                outcome = self.trimmer.trim(file, record, earlier)
                if not isinstance(outcome, Hold):
                    outcomes[file.name] = outcome
        return outcomes

    def _trim(self, file: SpoolFile, record: Record, earlier: Earlier) -> "Outcome":
        target, mef = self._target, file.mef
        outcome = self.trimmer.trim(file, record, earlier)
        if isinstance(outcome, ScanFailure) or not earlier.delivered.covers(mef.gtcs):
            return outcome
        leave = (
            f"if the consumer has all its events, run {command('recover', '--delivered', mef, target.name)}"
        )
        if isinstance(outcome, Hold):
            return (
                outcome
                if leave in outcome.message
                else outcome._replace(message=f"{outcome.message}; {leave}")
            )
        if not outcome.trim.sent.events or target.settings.duplicates == "send":
            return outcome
        trim, publish = outcome.trim, command("publish", "--to", target.name)
        message = (
            f"all of its GTCs are published under other names, but {trim.sent.events:,} of its "
            f"{trim.original.events:,} events are not in those MEFs; if it is from another engine or a new "
            "sequence of GTCs, it needs a target of its own. To send only those events, set "
            f'duplicates = "send" and run {publish}. Or {whole(target, mef)}; {leave}'
        )
        return Hold(message, outcome.stamp)

    def _as_before(self, files: Sequence[SpoolFile]) -> "dict[str, Outcome]":
        """A MEF that went out trimmed goes out so again, whatever the setting is now."""
        names = [file.name for file in files]
        rows, trims = self._ledger.records(names), self.trimmer.records(names)
        outcomes: dict[str, Outcome] = {}
        for file in files:
            row, trim = rows.get(file.name) or Record(file.name, State.PENDING), trims.get(file.name)
            if isinstance(trim, str) or (row.dropped and not trim and row.day):
                cause = trim or f"{self._target.layout.trim(file.name)} is missing"
                outcomes[file.name] = ScanFailure(f"cannot be trimmed as before, since {cause}; restore that")
            elif trim and row.events in (None, trim.sent.events):
                outcome = self.trimmer.by_record(file, trim)
                outcomes |= {file.name: outcome} if outcome else {}
        return outcomes
