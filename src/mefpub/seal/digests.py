"""The SHA-256 of a day's MEFs for their seal. Only a MEF whose digest no ledger row or seal has is read."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import FileInfo
from mefpub.formats.groups import in_batches
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.report.changes import Counts
from mefpub.seal.document import SealedMef, sha256
from mefpub.storage.connection import RefusedError
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target

# With other evidence, another publisher may have delivered the MEF, and its ciphertext differs.
_OWN_COMMITS = (Evidence.ANSWERED, Evidence.SEEN, Evidence.INFERRED, Evidence.RECEIPTED)
_SMALL = 1024 * 1024
_FETCH_FILES, _FETCH_BYTES = 256, 8 * 1024 * 1024


def is_first_hand(record: Record) -> bool:
    """Whether the row is of a delivery, and was not merely copied from a report."""
    return record.state is State.DELIVERED and bool(record.meta or record.digest)


def counted_events(record: Record) -> int | None:
    """None for a count that a rebuilt ledger has copied from a report."""
    return record.events if record.state is State.DELIVERED and record.meta else None


def was_committed_here(record: Record) -> bool:
    """Unlike a row that a rebuilt ledger has from comparing the spool with the target."""
    return bool(record.meta or record.resend)


def as_sent(record: Record) -> SealedMef | None:
    """The file that a row's delivery left on the target, if the row has its digest."""
    path = record.staged.name
    size, digest = record.sent_as(path)
    if not digest or record.state is not State.DELIVERED or record.evidence not in _OWN_COMMITS:
        return None
    # The ciphertext of a trimmed MEF does not hold the spool's file.
    plain = record.digest.hex() if is_encrypted(path) and record.digest and not record.dropped else None
    return SealedMef(digest.hex(), path, record.name, record.events, size, "ledger", plain)


def find_digests(
    target: Target, counts: Counts, records: Mapping[str, Record], spool: Path | None
) -> Iterator[SealedMef]:
    """From the ledger; after a failover from the target; and from the spool for a MEF that has gone."""
    sent = {name: mef for name in counts if name in records and (mef := as_sent(records[name]))}
    # A row that was only compared with the target does not say in which folder.
    if unplaced := [name for name in sent if target.layout.has_folders and not records[name].path]:
        for name, file in zip(unplaced, target.stat_mefs(unplaced), strict=True):
            sent[name] = sent[name]._replace(file=file.name if file else name)
    yield from (mef._replace(events=counts[name]) for name, mef in sent.items())
    unknown = [name for name in counts if name not in sent]
    read = dict(_from_target(target, unknown)) if unknown else {}
    for name in unknown:
        mef = read.get(name) or _from_spool(spool, name, target.layout.mef_path(name), records.get(name))
        yield mef._replace(events=counts[name])


def _from_target(target: Target, names: list[str]) -> Iterator[tuple[str, SealedMef]]:
    found = {file: name for name, file in zip(names, target.stat_mefs(names), strict=True) if file}
    for file, digest in hash_files(target, (file for file in found if not file.is_folder)):
        if isinstance(digest, str):
            yield found[file], SealedMef(digest, file.name, found[file], None, file.size, "target")


def hash_files(target: Target, files: Iterable[FileInfo]) -> Iterator[tuple[FileInfo, str | Exception]]:
    """Each with its SHA-256, a `FileNotFoundError`, or the store's refusal. Large ones are streamed."""
    fs = target.filesystem
    for some in in_batches(files, _FETCH_FILES, _FETCH_BYTES):
        small = [file.name for file in some if file.size <= _SMALL]
        contents = fs.cat(small, on_error="return", limit=_SMALL, expand=False)
        for file in some:
            content = contents.get(file.name)
            if isinstance(content, bytes | OSError):
                yield file, sha256(content) if isinstance(content, bytes) else content
                continue
            try:
                with fs.open(file.name) as stream:
                    answer: str | Exception = _digest_of(stream)
            except (FileNotFoundError, PermissionError, RefusedError) as error:
                answer = error
            yield file, answer


def _from_spool(spool: Path | None, name: str, path: str, record: Record | None) -> SealedMef:
    unknown = SealedMef(None, path, name, None)
    if spool is None or record is None or record.state is not State.DELIVERED or record.dropped:
        return unknown
    if record.digest:
        digest, size = record.digest.hex(), record.size
    else:
        try:
            with (spool / name).open("rb") as stream:
                digest, size = _digest_of(stream), stream.tell()
        except OSError:
            return unknown
    if is_encrypted(path):
        return unknown._replace(source="spool", plain_sha256=digest)
    return SealedMef(digest, path, name, None, size, "spool")


def _digest_of(stream: BinaryIO) -> str:
    digest = hashlib.sha256()
    while data := stream.read(_SMALL):
        digest.update(data)
    return digest.hexdigest()
