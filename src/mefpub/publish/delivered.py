"""Finds out whether spool files are the ones that were delivered under their names."""

from collections.abc import Sequence
from dataclasses import replace

from mefpub.ledger.database import Ledger
from mefpub.ledger.findings import DELIVERED_DIFFERENT, finding_for
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.publish.comparison import Copy, compare, digest_of
from mefpub.publish.summary import PassSummary
from mefpub.spool.folder import SpoolFile
from mefpub.storage.layout import is_encrypted


def compare_with_target(
    ledger: Ledger, summary: PassSummary, delivered: Sequence[tuple[SpoolFile, Record]]
) -> list[tuple[SpoolFile, Record]]:
    """For deliveries whose digest the ledger lacks. Returns those of which the target has another file."""
    target, compared, present, different = summary.target, [], [], []
    infos = target.stat_mefs([file.name for file, _ in delivered])
    for (file, record), info in zip(delivered, infos, strict=True):
        stamped = replace(record, size=file.size, mtime_ns=file.mtime_ns)
        if info is None or is_encrypted(info.name):
            # There is nothing to compare with, so `spool.keep` leaves this file.
            compared.append(stamped)
        elif digest := spool_digest(file, summary):
            present.append((file, replace(stamped, digest=digest), info))
    copies = compare(target, [record for _, record, _ in present], [info for _, _, info in present])
    for (file, record, _), copy in zip(present, copies, strict=True):
        if copy is Copy.DIFFERENT:
            # A report lists the other file, which must not hold this one back once that has gone.
            different.append((file, replace(record, forced=True)))
        elif copy is Copy.SAME:
            compared.append(replace(record, evidence=Evidence.SEEN))
        else:
            compared.append(replace(record, digest=None))
    ledger.save(compared)
    return different


def compare_with_ledger(
    ledger: Ledger, summary: PassSummary, delivered: Sequence[tuple[SpoolFile, Record]]
) -> None:
    """For deliveries with a digest, whose spool files have another size or mtime than they had."""
    same = []
    for file, record in delivered:
        digest = spool_digest(file, summary) if file.size == record.size else b""
        if digest == record.digest:
            same.append(replace(record, mtime_ns=file.mtime_ns))
        elif digest is not None:
            changed = replace(record, state=State.CONFLICT, note=DELIVERED_DIFFERENT)
            summary.add_findings([finding_for(changed, summary.target.name)])
    ledger.save(same)


def spool_digest(file: SpoolFile, summary: PassSummary) -> bytes | None:
    """None if it has gone, has changed or cannot be read."""
    try:
        with file.path.open("rb") as stream:
            digest = digest_of(stream)
    except FileNotFoundError:
        return None
    except OSError as error:
        summary.find("unreadable-file", file.name, f"cannot be read: {error.strerror}")
        return None
    return digest if file.is_unchanged() else None
