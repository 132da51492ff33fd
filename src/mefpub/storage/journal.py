"""The journal of a drained target, from which any publisher can resolve another's batch.

It is a file of its own, and not part of the lease, because only the lease's owner can replace it. A
process that stalls while it takes the lease can put an old lease back, but never an old journal.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import chain

from mefpub.backend import Content, PermanentError, TooLargeError, TransientError
from mefpub.errors import TargetError
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from mefpub.storage.lease import Lease
from mefpub.storage.lease_record import LeaseRecord, LedgerMark
from mefpub.storage.small_files import Replaced, moved_aside, replace_file, was_changed
from mefpub.storage.target import Target

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Committing:
    """A MEF that may have become visible. The fields are those of its row in the ledger."""

    name: str
    events: int | None
    meta: str | None
    day: date | None
    size: int | None
    sha256: str | None
    token: str | None
    witness: str | None
    atomic: bool | None
    forced: bool
    time: float | None
    target_time: float | None
    path: str | None = None
    sent_size: int | None = None
    sent_sha256: str | None = None
    done: str | None = None
    done_token: str | None = None
    resend: str | None = None
    dropped: int | None = None

    def __post_init__(self) -> None:
        bytes.fromhex((self.sha256 or "") + (self.sent_sha256 or ""))
        _require_inside(self.path, self.done)
        _require_mefs([self.name])


@dataclass(frozen=True)
class Sent:
    """Where a MEF that is in doubt was committed, and as which bytes."""

    path: str | None
    size: int | None
    sha256: str | None
    cut_off: bool
    """It was a direct upload, which may have left a part."""
    resend: str | None = None

    def __post_init__(self) -> None:
        bytes.fromhex(self.sha256 or "")
        _require_inside(self.path)


@dataclass(frozen=True)
class Delivered:
    """MEFs of one meta file that no report lists yet, each with its event count."""

    meta: str | None
    day: date | None
    events: Mapping[str, int | None]


@dataclass(frozen=True)
class Resending:
    """A resend that has not ended, with the MEFs of its latest window that are delivered."""

    id: str
    delivered: tuple[Committing, ...]


@dataclass(frozen=True, kw_only=True)
class JournalRecord:
    format: int = FORMAT
    ledger: LedgerMark
    gtcs: tuple[GtcRange, ...]
    """A MEF that is not named below and does not lie within these was never visible."""
    committing: tuple[Committing, ...]
    delivered: tuple[Delivered, ...]
    in_doubt: Mapping[str, bool]
    """Each with whether its commit was forced."""
    awaiting_done: tuple[Committing, ...] = ()
    """Delivered MEFs whose done files may not have shown."""
    sent: Mapping[str, Sent] = field(default_factory=dict)
    """For those `in_doubt` of which it is known."""
    resending: Resending | None = None

    def encode(self) -> bytes:
        import msgspec

        return msgspec.json.encode(self) + b"\n"


@dataclass(frozen=True)
class _Format:
    format: int


@dataclass(frozen=True)
class FoundJournal:
    name: str
    """The journal's own name, or the one that it has while moved aside."""
    content: Content
    record: JournalRecord | None
    """None if the file is damaged, or was not kept up to date."""


class Journal:
    """The journal as the owner of a lease last read or wrote it."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self.found: FoundJournal | None = None

    @property
    def record(self) -> JournalRecord | None:
        return self.found.record if self.found else None

    def remove_if_outdated(self) -> None:
        """Before the lease says `drained` again, under which a journal from an earlier time would count."""
        if self.found and not self.found.record:
            target = self._lease.target
            target.remove([target.layout.journal, *moved_aside(target, target.layout.journal)])
            self.found = None

    def write(self, record: JournalRecord) -> None:
        """This also proves that the lease is still ours, and that nobody else has written the journal."""
        target, expected, data = self._lease.target, self.found and self.found.content.data, record.encode()

        def look() -> Content | None:
            in_place = _content(target, self._lease.check_and_read(target.layout.journal, MAX_LIST_BYTES))
            now = in_place or ((aside := _read(target)) and aside.content)
            if (now.data if now else None) != expected:
                raise TransientError("another process changed the journal")
            return in_place

        written = self._replace_as_written(data) or replace_file(
            target, "file", target.layout.journal, data, look
        )
        self.found = FoundJournal(target.layout.journal, Content(data, written.version), record)

    def _replace_as_written(self, data: bytes) -> Replaced | None:
        """With one request. A new owner writes the journal before all else, so the store then refuses it."""
        target, known = self._lease.target, self.found and self.found.content
        if not (known and known.version and self._lease.was_just_seen()):
            return None
        try:
            return replace_file(target, "file", target.layout.journal, data, lambda: known)
        except TransientError as error:
            if was_changed(error):
                return None
            raise


def read_journal(target: Target, lease: LeaseRecord | None) -> FoundJournal | None:
    """A journal counts only under a lease that says `drained`, or where the lease is lost."""
    found = _read(target.control)
    if found and lease and not lease.drained:
        return FoundJournal(found.name, found.content, None)
    return found


def last_mark(lease: LeaseRecord | None, journal: FoundJournal | None) -> LedgerMark | None:
    """How far the last ledger had come, by what the target shows."""
    if journal and journal.record:
        return journal.record.ledger
    return lease.ledger if lease and not lease.drained else None


def _read(target: Target) -> FoundJournal | None:
    def read(name: str) -> FoundJournal | None:
        content = _content(target, target.read([name], MAX_LIST_BYTES)[0])
        return FoundJournal(name, content, _decode(target, content.data)) if content else None

    name = target.layout.journal
    if found := read(name):
        return found
    copies = filter(None, map(read, moved_aside(target, name)))
    newest = max(copies, key=lambda each: each.record.ledger.counter if each.record else 0, default=None)
    return newest and (read(name) or newest)


def _content(target: Target, answer: Content | PermanentError | None) -> Content | None:
    if isinstance(answer, TooLargeError):
        return Content(b"")
    if isinstance(answer, PermanentError):
        raise target.connection.failure(f"read {target.layout.journal}", answer)
    return answer


def _decode(target: Target, data: bytes) -> JournalRecord | None:
    import msgspec

    try:
        if msgspec.json.decode(data, type=_Format).format > FORMAT:
            raise TargetError(
                f"{target.name}: {target.layout.journal} was written by a newer mefpub; upgrade this one"
            )
        record = msgspec.json.decode(data, type=JournalRecord)
        _require_mefs(chain(record.in_doubt, *(each.events for each in record.delivered)))
        return record
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _require_inside(*paths: str | None) -> None:
    if any(".." in (path or "").split("/") for path in paths):
        raise ValueError("leads out of the target")


def _require_mefs(names: Iterable[str]) -> None:
    if not all(map(MefName.parse, names)):
        raise ValueError("names no MEF")
