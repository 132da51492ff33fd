"""What `read_status` returns."""

from dataclasses import dataclass
from datetime import date

from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange
from mefpub.ledger.tally import Slot


@dataclass(frozen=True)
class Disk:
    used_percent: int
    """Of its bytes or of its inodes, whichever is more."""
    free_bytes: int
    max_percent: int
    """The setting `max_disk_use`."""

    @property
    def is_short(self) -> bool:
        return self.used_percent > self.max_percent


@dataclass(frozen=True)
class KeyExpiry:
    file: str
    title: str
    """Of the key in that file that expires first."""
    expires: float


@dataclass(frozen=True, kw_only=True)
class Receipts:
    """The figures of a `ReceiptStatus`, whose module only a target with receipts loads."""

    receipted: int
    awaiting: int
    overdue: int
    rejected: int
    differing: int
    oldest_awaiting: float | None
    last_receipt: float | None


@dataclass(frozen=True, kw_only=True)
class Seals:
    """Likewise, those of a `SealStatus`."""

    last_sealed: date | None
    unsealed_days: int
    key_expires: float | None


@dataclass(frozen=True, kw_only=True)
class TargetStatus:
    """The state of one target, by its ledger."""

    target: str
    backlog: int = 0
    """Spool files that are not in the target's report yet, and that need no decision."""
    backlog_bytes: int = 0
    overdue: int = 0
    """Those of the backlog that are older than `spool.delay`."""
    oldest_pending_age: float | None = None
    """Seconds since the oldest file of the backlog was written."""
    files: int = 0
    events: int = 0
    last_gtc: int | None = None
    gaps: tuple[GtcRange, ...] = ()
    """GTCs below `last_gtc` that were not delivered, are not accepted, and are in no file of the backlog."""
    held: int = 0
    in_doubt: int = 0
    conflicts: int = 0
    damaged: int = 0
    skew: float | None = None
    last_success: float | None = None
    """When a pass last finished, in seconds since the epoch."""
    error: str | None = None
    """Why the last pass did not finish, or why the ledger cannot be read."""
    findings: tuple[Finding, ...] = ()
    committing: int = 0
    """MEFs whose commit has started and whose outcome the ledger does not have yet."""
    oldest_commit_age: float | None = None
    inferred: int = 0
    """Spool files whose delivery is inferred from a vanished staged copy. `spool.keep` leaves them."""
    unconfirmed: int = 0
    """Spool files that it leaves because only a report or an earlier publisher says that they arrived."""
    awaiting_done: int = 0
    """MEFs on the target whose done files have not shown. They are not finished."""
    oldest_done_age: float | None = None
    last_day: tuple[Slot, ...] = ()
    """The quarters of an hour in the last 24 hours in which something was delivered."""
    disk: Disk | None = None
    """As a pass last saw it. None if the store cannot tell."""
    receipts: Receipts | None = None
    seal: Seals | None = None
    trimmed: int = 0
    dropped: int = 0
    """The repeated events that were left out of the `trimmed` MEFs."""
    resent: int = 0
    decisions: int = 0
    resending: bool = False
    """A resend has begun and has not ended."""
    standby: bool = False
    """The last pass found the lease to be another publisher's, so this ledger lags."""

    @property
    def stuck(self) -> int:
        """Files that go nowhere until an operator acts."""
        others = sum(finding.kind in ("committing", "future-file") for finding in self.findings)
        return self.held + self.in_doubt + self.conflicts + self.damaged + others


@dataclass(frozen=True)
class Status:
    targets: tuple[TargetStatus, ...]
    tree_gtcs: int = 0
    """GTCs in event files, open ones too, that `generate` has not put into a MEF yet."""
    oldest_tree_age: float | None = None
    tree_overdue: bool = False
    """The oldest of those files is more than five minutes past `generate.max_age`."""
    tree_error: str | None = None
    tree_findings: tuple[Finding, ...] = ()
    """What the last run of `generate` found."""
    last_arrival: float | None = None
    """When the newest MEF was written to the spool or, if none ever was, when the spool last changed."""
    expect_every: float | None = None
    spool_disk: Disk | None = None
    state_disk: Disk | None = None
    keys: tuple[KeyExpiry, ...] = ()
    """The key files that will expire, however late."""
    alarms: tuple[Finding, ...] = ()
    """The findings that are about no one target: silence, this machine's disks, and the keys."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        of_targets = (finding for each in self.targets for finding in each.findings)
        return (*self.alarms, *self.tree_findings, *of_targets)

    @property
    def delivered(self) -> bool:
        """Everything that is due is in every target's report, and no last pass failed."""
        return not (is_behind(self) or self.findings)


def is_behind(status: Status) -> bool:
    return any(
        (
            status.tree_overdue,
            status.tree_error,
            *(t.overdue or t.awaiting_done or t.error for t in status.targets),
        )
    )
