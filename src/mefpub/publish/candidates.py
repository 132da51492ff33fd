"""The files of a batch, and what their rows say once they are trimmed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from mefpub.backend import FileInfo
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.trims import note_trim, trims_of
from mefpub.publish.comparison import Copy, compare
from mefpub.publish.delivered import spool_digest
from mefpub.publish.summary import PassSummary
from mefpub.spool.folder import SpoolFile
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.overlaps.record import Trim


@dataclass(slots=True)
class Candidate:
    file: SpoolFile
    record: Record
    is_known: bool = True
    """The ledger has a row for it."""
    trim: "Trim | None" = None
    trimmed: SpoolFile | None = None
    """What is sent in place of `file`."""

    @property
    def outgoing(self) -> SpoolFile:
        return self.trimmed or self.file


class Selection(NamedTuple):
    to_send: list[Candidate]
    present: list[Candidate]
    """On the target with the same content. They only need a meta file and a report line."""
    repeated: list[Candidate]
    """Nothing is left of them once they are trimmed, and other MEFs have all their GTCs."""
    trims: "list[Trim]"
    """The records that the target lacks."""


def note_trimmed(candidate: Candidate, trim: "Trim") -> None:
    file, record = candidate.file, candidate.record
    if record.events != trim.sent.events and not record.resend:
        record.meta = record.day = None
    record.forget_sent()
    note_trim(record, trim, file.name)
    # A resend may bring the trimmed copy, while the row goes on describing the spool's original.
    if file.size == trim.original.size:
        record.mtime_ns = file.mtime_ns


def waive_repeated(ledger: Ledger, summary: PassSummary, repeated: Sequence[Candidate]) -> None:
    for each in repeated:
        assert each.trim
        record = Record(each.file.name, State.WAIVED, mtime_ns=each.file.mtime_ns, evidence=Evidence.SEEN)
        note_trim(record, each.trim, record.name)
        ledger.save([replace(record, time=summary.target.clock.time())])
        summary.trimmed[record.name] = each.trim.dropped


def find_trims(
    summary: PassSummary, taken: Sequence[Candidate], infos: Mapping[str, FileInfo | None]
) -> None:
    """A file of another size under the name may be what an earlier publisher left of this one."""
    sizes = {each.file.name: info.size for each in taken if (info := infos[each.file.name])}
    others = {each.file.name: each for each in taken if sizes[each.file.name] != each.file.size}
    for name, trim in trims_of(summary.target, others).items():
        if sizes[name] == trim.sent.size and spool_digest(others[name].file, summary) == trim.original.digest:
            others[name].trim = trim


def see_trimmed(target: Target, delivered: Sequence[Record]) -> None:
    """Prove those that are only reported, by the digests in the records of their trims."""
    records = [each for each in delivered if each.dropped is not None and each.evidence is Evidence.REPORTED]
    infos = target.stat_mefs([record.name for record in records]) if records else []
    for record, copy in zip(records, compare(target, records, infos), strict=True):
        if copy is Copy.SAME:
            record.evidence = Evidence.SEEN
