"""Compares the SHA-256 of each MEF that was read with the ledger's or a seal's, and its done file's."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mefpub.audit.findings import damaged_finding, resend_text
from mefpub.formats.findings import Finding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import Record
from mefpub.seal.digests import as_sent, was_committed_here
from mefpub.storage.layout import is_encrypted
from mefpub.storage.mef_place import MefPlace
from mefpub.verify.deliveries import is_latest
from mefpub.verify.done_files import write_text
from mefpub.verify.inventory import Inventory
from mefpub.verify.mefs import name_at
from mefpub.verify.recount import Recount

Check = Literal["ledger", "seal", "done_file", "framing"]
"""What a ciphertext was checked by, the strongest first."""


@dataclass(frozen=True)
class Digests:
    place: MefPlace
    ledger: Path | None
    inventory: Inventory

    def compare(self, reads: Sequence[Recount]) -> Iterator[tuple[Check, Finding | None]]:
        """For each file, what it was compared with, and what differs."""
        names = [name_at(each.file.name) for each in reads]
        (records, is_current), sealed = self._records(names), self.inventory.sealed_digests(names)
        for name, each in zip(names, reads, strict=True):
            record, path, own = records.get(name), each.file.name, each.digest and each.digest.hex()
            sent = as_sent(record) if record else None
            digest = sent.sha256 if sent and is_encrypted(sent.file) == is_encrypted(path) else None
            check: Check = "ledger"
            if path in sealed and not (digest and record and is_current and was_committed_here(record)):
                check, digest = "seal", sealed[path]
            # Another publisher may have sent it again since this ledger did.
            elif each.matches_done and not is_current and digest != own:
                digest = None
            if digest is None:
                yield "done_file" if each.done else "framing", self._against_done_file(each, is_sent=False)
            elif digest == own:
                yield check, self._against_done_file(each, is_sent=True)
            else:
                was = "sent" if check == "ledger" else "sealed"
                cause, place = f"its SHA-256 is not that of the file that was {was}", self.place
                yield check, damaged_finding(name, cause, place.target.name, drained=place.is_drained)

    def _records(self, names: Sequence[str]) -> tuple[dict[str, Record], bool]:
        """The ledger's rows, and whether it is the one that last published here."""
        if not (names and self.ledger and self.ledger.is_file()):
            return {}, False
        with ledger_errors(self.ledger), closing(Ledger.for_reading(self.ledger)) as ledger:
            return ledger.records(names), is_latest(ledger, self.place)

    def _against_done_file(self, read: Recount, *, is_sent: bool) -> Finding | None:
        if read.done is None or read.matches_done:
            return None
        path, target = read.file.name, self.place.target.name
        if self.place.is_drained:
            advice = "move both out of the target, and have the consumer check the MEF before it loads it"
        elif is_sent:
            advice = f"the MEF is the one that was sent, so {write_text(path, target)}"
        else:
            advice = (
                f"if the MEF is right, {write_text(path, target)}; if not, or in doubt, move it out of the "
                f"target and keep it; then, {resend_text(name_at(path), target)}"
            )
        message = f"its done file {read.done} does not have its SHA-256; {advice}"
        return Finding("done-mismatch", message, name_at(path), target)
