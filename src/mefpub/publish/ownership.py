"""Takes the lease for a ledger, and finds out whether that ledger is current."""

import os
import shlex
from dataclasses import replace
from zoneinfo import ZoneInfo

from mefpub.backend import TransientError
from mefpub.config.settings import Config
from mefpub.errors import TargetError
from mefpub.ledger.database import Ledger
from mefpub.publish.encryption import keys_of
from mefpub.publish.full_target import remove_staged, require_expired
from mefpub.publish.report_pace import ReportPace
from mefpub.publish.unconfirmed import check_unconfirmed
from mefpub.storage.attempts import give_back
from mefpub.storage.journal import Journal, last_mark, read_journal
from mefpub.storage.layout import unique
from mefpub.storage.lease import Lease, choose_zone
from mefpub.storage.lease_record import FoundLease, read_lease, require_engine
from mefpub.storage.placements import adopt_layout, choose_layout, follow_layout, require_history_moved
from mefpub.storage.small_files import WriteRefusedError
from mefpub.storage.target import Target


class Ownership:
    """One process's right to write to a target. The service keeps it from one session to the next."""

    def __init__(self, target: Target, config: Config | None) -> None:
        """Without a `config` it has no engine, and may only report and purge."""
        self.target = target
        self.lease = Lease(target)
        self.journal = Journal(self.lease)
        self.pace = ReportPace(target)
        self.has_lease = False
        self.is_clean = False
        """Nothing of an earlier pass or owner can be left on the target."""
        self._config = config

    def take(self, ledger: Ledger, *, rezone: bool, adopt: bool) -> None:
        """`rezone` accepts another zone, and `adopt` a target that is not the one that the ledger knows."""
        target, lease, journal = self.target, self.lease, self.journal
        was_clean, self.is_clean = self.is_clean and not lease.needs_fence, False
        if self._config:
            keys_of(target)
        found = read_lease(target)
        record = found.record if found else None
        zone = choose_zone(target, record, rezone=rezone)
        is_unchanged = lease.is_ours(found) and last_mark(record, journal.found) == ledger.header.mark
        if self.has_lease and was_clean and is_unchanged and not rezone:
            lease.note_look(found)
            lease.keep()
            self.is_clean = True
            return
        self.has_lease = False
        follow_target(target, ledger, found, zone, self._config, adopt=adopt)
        remember_target(ledger, found)
        has_new_layout = record is not None and record.placements != target.layout.placements
        has_journal = target.settings.drained or (record and record.drained)
        journal.found = read_journal(target, record) if has_journal else None
        try:
            self._take_from(ledger, found, zone, adopt=adopt)
        except WriteRefusedError:
            if not (was_us := self._was_us(ledger, found)):
                require_expired(target, found)
            if not remove_staged(target, ledger, journal.record, keep_witness=was_us):
                raise
            raise TransientError("the target was full of staged files") from None
        self.has_lease = True
        if not target.settings.drained:
            journal.found = None
        lacks_journal = target.settings.drained and journal.record is None
        self.is_clean = not (
            lease.record.unfinished or lease.needs_fence or ledger.header.needs_rebuild or lacks_journal
        )
        self.is_clean &= not has_new_layout
        self._update_ledger(ledger, adopt=adopt)

    def release(self) -> None:
        if self.has_lease:
            self.has_lease = False
            give_back(self.lease, unfinished=not self.is_clean or self.pace.has_waiting)

    def _was_us(self, ledger: Ledger, found: FoundLease | None) -> bool:
        """Whoever used this ledger before us has released the local lock, and so has ended."""
        record, header = found.record if found else None, ledger.header
        if not (record and record.holder and record.holder.has_ledger and record.ledger):
            return False
        is_current = header.continues(last_mark(record, self.journal.found))
        return record.ledger.id == header.id and (is_current or record.holder.host == os.uname().nodename)

    def _take_from(self, ledger: Ledger, found: FoundLease | None, zone: ZoneInfo, *, adopt: bool) -> None:
        if not self._was_us(ledger, found):
            self.lease.require_free(found)
        mark, header = last_mark(found.record if found else None, self.journal.found), ledger.header
        if not header.continues(mark):
            # Saved first: once the lease names this ledger, nothing else shows that it is behind.
            counter = max(header.counter, mark.counter if mark else 0)
            ledger.save_header(
                replace(header, counter=counter, token=unique(), previous_token=None, needs_rebuild=True)
            )
        elif mark and mark != header.mark:
            check_unconfirmed(self.target, ledger, mark, self.journal.record)
        self.journal.remove_if_outdated()
        self.lease.take(
            found,
            zone,
            ledger.header.mark,
            target_id=None if adopt else header.target_id,
            engine=self._config.engine if self._config else None,
            adopt=adopt,
        )

    def _update_ledger(self, ledger: Ledger, *, adopt: bool) -> None:
        ledger.supply_evidence(drained=self.target.settings.drained)
        before = ledger.header
        header = replace(before, target_id=self.lease.record.target_id)
        if adopt:
            now = self.target.clock.time()
            header = replace(header, has_undeclared_consumer=False, watched_since=now, last_mef=None)
        if header != before:
            ledger.save_header(header)


def follow_target(
    target: Target,
    ledger: Ledger,
    found: FoundLease | None,
    zone: ZoneInfo,
    config: Config | None,
    *,
    adopt: bool,
) -> None:
    """Stop at a target that is not ours, and take on its layout and whether it is drained."""
    record = found.record if found else None
    require_history_moved(target, found)
    if not adopt:
        _require_known(target.control, ledger, found)
    if config:
        require_engine(target, record, config.engine)
        choose_layout(target, record, zone)
    elif adopt:
        adopt_layout(target, record)
    else:
        follow_layout(target, record)
    target.treat_as_drained(bool(record and record.drained and not adopt) or target.layout.current.direct)
    if target.control is not target and not target.settings.drained and not target.shows_its_files():
        target.treat_as_drained(True)


def remember_target(ledger: Ledger, found: FoundLease | None) -> None:
    if found and found.record and ledger.header.target_id is None:
        ledger.save_header(replace(ledger.header, target_id=found.record.target_id))


def _require_known(target: Target, ledger: Ledger, found: FoundLease | None) -> None:
    """Stop at an empty mount point, or at another target in this one's place."""
    header = ledger.header
    if header.target_id is None or (
        found and (not found.record or found.record.target_id == header.target_id)
    ):
        return
    # Any engine's target has reports of the same names, so those identify only one without a lease. There a
    # meta file does not, since an earlier pass may have written it into the empty mount point.
    report = ledger.last_report()
    names = [header.last_meta] if found else [report, report and f"cmr{report[3:]}"]
    landmarks = [name for name in names if name]
    if any(target.stat(landmarks)):
        return
    target.files(prefixes=(target.layout.stem,))
    raise TargetError(
        f"{target.name}: this is not the target that was here before: its lease and files are gone. "
        "Is it mounted? If it was emptied or replaced on purpose, "
        f"run `mefpub report --adopt {shlex.quote(target.name)}`"
    )
