"""Compares the SHA-256 of each MEF that was read with the ledger's and with its done file's."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mefpub.audit.findings import damaged_finding, resend_text
from mefpub.formats.findings import Finding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import Evidence
from mefpub.storage.mef_place import MefPlace
from mefpub.verify.done_files import write_text
from mefpub.verify.mefs import name_at
from mefpub.verify.recount import Recount

Check = Literal["ledger", "done_file", "framing"]
"""What a ciphertext was checked by, the strongest first."""

# With other evidence, another publisher may have delivered the MEF, and its ciphertext differs.
_OWN_COMMITS = (Evidence.ANSWERED, Evidence.SEEN, Evidence.INFERRED)


@dataclass(frozen=True)
class Digests:
    place: MefPlace
    ledger: Path | None

    def compare(self, reads: Sequence[Recount]) -> Iterator[tuple[Check, Finding | None]]:
        """For each file, what it was compared with, and what differs."""
        sent, is_current = self._sent([each.file.name for each in reads if each.digest])
        for each in reads:
            digest = sent.get(each.file.name)
            # Another publisher may have sent it again since this ledger did.
            if digest is None or (each.matches_done and not is_current and digest != each.digest):
                yield "done_file" if each.done else "framing", self._against_done_file(each, is_sent=False)
            elif digest == each.digest:
                yield "ledger", self._against_done_file(each, is_sent=True)
            else:
                name, cause = name_at(each.file.name), "its SHA-256 is not that of the file that was sent"
                drained = self.place.is_drained
                yield "ledger", damaged_finding(name, cause, self.place.target.name, drained=drained)

    def _sent(self, paths: Sequence[str]) -> tuple[dict[str, bytes | None], bool]:
        """The digests that the ledger has, and whether it is the one that last published here."""
        if not (paths and self.ledger and self.ledger.is_file()):
            return {}, False
        with ledger_errors(self.ledger), closing(Ledger.for_reading(self.ledger)) as ledger:
            records, own = ledger.records(list(map(name_at, paths))).values(), ledger.header.id
        last = self.place.lease.ledger if self.place.lease else None
        sent = {r.staged.name: r.sent_as(r.staged.name)[1] for r in records if r.evidence in _OWN_COMMITS}
        return sent, last is not None and last.id == own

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
