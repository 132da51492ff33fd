"""What the ledger knows of a MEF, and of its target."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Self

from mefpub.backend import Staged
from mefpub.formats.lines import Entry
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.storage.layout import is_encrypted, unique
from mefpub.storage.lease_record import LedgerMark


class State(enum.StrEnum):
    PENDING = "pending"
    """Known not to have been delivered. A meta file may name it."""
    RESEND = "resend"
    """Pending on an operator's word, so that no rule holds it back."""
    COMMITTING = "committing"
    """It may have become visible."""
    DELIVERED = "delivered"
    IN_DOUBT = "in-doubt"
    HELD = "held"
    """Its whole range was published under other names."""
    WAIVED = "waived"
    """An operator said that it is not to be sent."""
    CONFLICT = "conflict"
    DAMAGED = "damaged"
    FOUND = "found"
    """It was seen on the target with no meta file and no report line."""


class Evidence(enum.StrEnum):
    """How a delivery is known."""

    ANSWERED = "answered"
    """The store answered that the commit succeeded."""
    SEEN = "seen"
    """The target had the same content."""
    INFERRED = "inferred"
    """Its staged copy vanished beside a witness, and nothing else shows that it arrived."""
    REPORTED = "reported"
    """A report or an earlier publisher says so, and does not say how it knew."""
    DECIDED = "decided"
    """An operator said so."""
    RECEIPTED = "receipted"
    """The consumer answered that it had the file."""


PROOF = (Evidence.ANSWERED, Evidence.SEEN, Evidence.DECIDED, Evidence.RECEIPTED)
UNPROVED = (Evidence.INFERRED, Evidence.REPORTED)
RECALLED = "recalled"
"""The note of a delivery that was pruned, and has its row again."""


@dataclass(slots=True)
class Record:
    """One row of the ledger."""

    name: str
    state: State
    events: int | None = None
    meta: str | None = None
    day: date | None = None
    reported: bool = False
    size: int | None = None
    mtime_ns: int | None = None
    """With `size`, the spool file that this row is about."""
    digest: bytes | None = None
    """SHA-256 of that file, once it is known to be what the target got or is getting."""
    token: str | None = None
    time: float | None = None
    """On this machine's clock: when staging began while it is committing, and then when it was resolved."""
    target_time: float | None = None
    """When staging began, on the target's clock. None once a missing staged copy would prove nothing."""
    note: str | None = None
    evidence: Evidence | None = None
    witness: str | None = None
    """While it is committing, the token of a staged item that is older than its copy and never committed."""
    atomic: bool | None = None
    """While it is committing, whether a staged copy that is still there proves that it was never visible."""
    forced: bool = False
    """It is sent against a rule or a report line, so that such a line does not show that it arrived."""
    path: str | None = None
    """Where it was last committed. None if that is not known, or if it is delivered under its name."""
    sent_size: int | None = None
    sent_digest: bytes | None = None
    """With `sent_size`, the ciphertext that was last committed, or a file that another ledger sent."""
    done: str | None = None
    """The path of its done file, until that has shown. No report lists it before."""
    done_token: str | None = None
    resend: str | None = None
    """The decision by which it is or was last sent again. Its report line stands, so it gets no other."""
    dropped: int | None = None
    """The events that trimming left out, if it was compared. `events` and `sent_digest` are of the rest."""
    parsed: MefName | None = field(default=None, compare=False, repr=False)

    @property
    def mef(self) -> MefName:
        self.parsed = self.parsed or MefName.parse(self.name)
        assert self.parsed is not None
        return self.parsed

    @property
    def entry(self) -> Entry:
        return Entry(self.mef, self.events)

    @property
    def staged(self) -> Staged:
        return Staged(self.path or self.name, self.token)

    @property
    def copies(self) -> list[Staged]:
        """Its own staged copy, and its done file's."""
        return [self.staged, Staged(self.done, self.done_token)] if self.done else [self.staged]

    def sent_as(self, path: str) -> tuple[int | None, bytes | None]:
        """The size and SHA-256 that the file at that path should have."""
        if is_encrypted(path) or self.dropped or (self.digest is None and self.sent_digest):
            return self.sent_size, self.sent_digest
        return self.size, self.digest

    def put_back(self) -> Self:
        """It is known not to have arrived. The token stays, to tell which commit that was about."""
        self.state = State.RESEND if self.forced else State.PENDING
        self.target_time = self.note = self.done = self.done_token = None
        return self

    def forget_sent(self) -> None:
        self.path = self.sent_size = self.sent_digest = self.dropped = None

    @property
    def is_proved(self) -> bool:
        """Whether the consumer is known to have got the content with this row's digest."""
        return self.evidence in PROOF and self.digest is not None


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a ledger records about itself and its target, beside the rows."""

    id: str = field(default_factory=unique)
    counter: int = 0
    token: str = field(default_factory=unique)
    previous_token: str | None = None
    """The target still shows this one if a pass ended between the two writes."""
    needs_rebuild: bool = True
    target_id: str | None = None
    last_meta: str | None = None
    reconciled_at: float = 0.0
    reconciled_for: str = ""
    """The day, zone and trust in the clock at the last full reconcile. A change calls for another."""
    last_success: float | None = None
    last_error: str | None = None
    is_standby: bool = False
    """The last pass found the lease to be another publisher's."""
    skew: float | None = None
    lacks_evidence: bool = False
    """Its deliveries were recorded under schema 1, which did not say how each was known."""
    inherited: Sequence[Sequence[int]] = ()
    """Ranges of GTCs that earlier ledgers may have delivered, whether or not a report lists them."""
    unlisted_until: float = 0.0
    """A MEF from before this time may be on a report that could not be read."""
    space: Sequence[int] = ()
    """The fields of the target's `Space`, if it can tell."""
    last_mef: str | None = None
    watched_since: float = 0.0
    """MEFs that were delivered before this time and have gone are no sign of a consumer."""
    has_undeclared_consumer: bool = False
    archived_until: int = 0
    """A MEF from before this time may lie on the target without a row, since its report is archived."""
    resending: str | None = None
    """The resend that has not ended. Of its MEFs, none has gone out but by its row or a recorded outcome."""
    resend_window: Sequence[str] = ()
    """The MEFs of that resend whose outcomes the target may not have on record yet."""
    decisions: int = 0
    resent: int = 0
    """With `decisions`, how many this ledger has put on record."""
    pruned_before: str = ""
    """The first day that the last complete round of pruning left alone."""
    pruned_to: Sequence[str] = ("", "")
    """The day and the name after which an incomplete round goes on."""
    lines_wait_until: float = 0.0
    """Before this time, a delivered MEF may be waiting for the next upload of a large report."""

    @property
    def mark(self) -> LedgerMark:
        return LedgerMark(self.id, self.counter, self.token)

    @property
    def inherited_gtcs(self) -> GtcSet:
        return GtcSet(GtcRange(low, high) for low, high in self.inherited)

    def continues(self, mark: LedgerMark | None) -> bool:
        """Whether this ledger has seen everything that was sent up to the target's `mark`."""
        return mark is not None and mark.id == self.id and mark.token in (self.token, self.previous_token)

    def advanced(self, confirmed: LedgerMark | None) -> Self:
        """The next step after the one that the target is known to show."""
        return replace(
            self,
            counter=self.counter + 1,
            token=unique(),
            previous_token=confirmed.token if confirmed else None,
        )
