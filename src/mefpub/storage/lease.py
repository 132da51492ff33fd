"""The lease, which lets one process at a time write to a target.

Its time limit only decides when another may take over. Safety never rests on a clock: the new owner
removes the old one's staged files, after which the old one can make nothing visible.
"""

import logging
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from zoneinfo import ZoneInfo

from mefpub.backend import Content, PermanentError, Staged, TransientError
from mefpub.errors import BusyError, ConfigError, MefpubError, TargetError
from mefpub.formats.calendar import Calendar, FormerZone
from mefpub.formats.days import keep_same_time, zone_named
from mefpub.storage.layout import unique
from mefpub.storage.lease_record import (
    FoundLease,
    LeaseRecord,
    LedgerMark,
    Owner,
    as_lease,
    read_lease,
)
from mefpub.storage.small_files import replace_file, was_changed, written_at
from mefpub.storage.target import Target
from mefpub.storage.target_time import ClockReading, probe_clock
from mefpub.system.clock import machine_zone

log = logging.getLogger(__name__)

# Two renewals may fail before the lease runs out.
_RENEWALS = 3
_FORMER_ZONES_KEPT = 20
# On a store that compares versions, a look at the lease serves the writes of the next few seconds.
_LOOK_SERVES = 5.0


def choose_zone(target: Target, record: LeaseRecord | None, *, rezone: bool) -> ZoneInfo:
    if record is None:
        return target.timezone or machine_zone()
    if target.timezone is None or target.timezone.key == record.zone:
        return zone_named(record.zone)
    if rezone:
        return target.timezone
    if keep_same_time(target.timezone, recorded := zone_named(record.zone)):
        return recorded
    raise ConfigError(
        f"{target.name}: its days are in the zone {record.zone}, not {target.timezone.key}; "
        "correct the setting, or adopt the new zone with `mefpub report --rezone`"
    )


class Lease:
    record: LeaseRecord
    reading: ClockReading

    def __init__(self, target: Target) -> None:
        self.target = target.control
        self._for = target
        self._session = unique()
        self._writing = threading.RLock()
        self.needs_fence = False
        """A write of ours failed, and its rename may yet arrive and put an old lease back."""
        self.compares_versions: bool | None = None
        """What `try_versions` found. If so, a write needs no look just before it."""
        self._look: Content | None = None
        """The lease as a pass found it at its start, until the next write."""
        self._looked_at = -math.inf

    def is_ours(self, found: FoundLease | None) -> bool:
        holder = found.record.holder if found and found.record else None
        return holder is not None and holder.session == self._session

    def require_free(self, found: FoundLease | None) -> None:
        """Raise `BusyError` while another owner's lease has time left, by the target's clock."""
        holder = found.record.holder if found and found.record else None
        if found is None or holder is None or self.is_ours(found):
            return
        [info] = self.target.stat([found.name])
        age = probe_clock(self.target).mtime - info.mtime_ns / 1e9 if info else 0.0
        # A lease from far in the future means that the clock was set back, and would block for that long.
        if abs(age) <= holder.seconds + self.target.backend.mtime_semantics.resolution:
            raise BusyError(
                f"{self.target.name}: a publisher on {holder.host} owns the lease; "
                f"if that one has died, it is free in {max(math.ceil(holder.seconds - age), 1)} s"
            )

    def take(
        self,
        found: FoundLease | None,
        zone: ZoneInfo,
        mark: LedgerMark | None,
        *,
        target_id: str | None = None,
        engine: str | None = None,
        adopt: bool = False,
    ) -> None:
        """Replace the lease that was `found`. Without a `mark`, the last ledger's stays on it.

        `adopt` forgets the target's engine, and that it was drained.
        """
        old = found.record if found else None
        if found and not old:
            log.warning("%s: %s is damaged, and is replaced", self.target.name, found.name)
        former = old.former_zones if old else ()
        if old and old.zone != zone.key:
            until = math.ceil(probe_clock(self.target).mtime)
            former = (*former, FormerZone(old.zone, until))[-_FORMER_ZONES_KEPT:]
        seconds = math.ceil(self.target.settings.lease)
        kept = None if adopt else old
        self.record = LeaseRecord(
            target_id=old.target_id if old else target_id or unique(),
            serial=old.serial if old else 0,
            zone=zone.key,
            former_zones=former,
            ledger=mark or (old.ledger if old else None),
            holder=Owner(self._session, os.uname().nodename, seconds, has_ledger=mark is not None),
            unfinished=old is None or old.unfinished or old.holder is not None,
            engine=(kept.engine if kept else None) or engine,
            drained=bool((kept and kept.drained) or (mark and self.target.settings.drained)),
            placements=self._for.layout.placements,
            done_since=self._for.layout.done_since,
            mefs_at=self._for.url if self._for is not self.target else kept.mefs_at if kept else None,
        )

        def unchanged() -> Content | None:
            now = read_lease(self.target)
            if (now and now.content.data) != (found and found.content.data):
                raise TransientError("another process changed the lease")
            return self._in_place(now)

        self._write(self.target, unchanged)

    def check(self) -> None:
        """Raise unless the lease is still ours."""
        with self._writing:
            self._require_ours(self.target)

    def check_unless_seen(self) -> None:
        """`check`, before a write that the store itself refuses if another owner has written that file."""
        if not self.was_just_seen():
            self.check()

    def was_just_seen(self) -> bool:
        """And on a store that compares versions."""
        age = self.target.clock.monotonic() - self._looked_at
        return bool(self.compares_versions) and age < min(
            _LOOK_SERVES, self.target.settings.lease / _RENEWALS
        )

    def note_look(self, found: FoundLease | None) -> None:
        """It was just read, and is ours."""
        with self._writing:
            self._look, self._looked_at = self._in_place(found), self.target.clock.monotonic()

    def try_versions(self) -> None:
        """Find out, once, whether the store refuses to replace an outdated version. Some only claim to."""
        target = self.target
        if (
            self.compares_versions is not None
            or target.renames
            or not target.backend.abilities.conditional_replace
        ):
            return
        with self._writing:
            outdated = self._in_place(self._require_ours(target))
            self._write(target, lambda: outdated)
            try:
                # A store that ignores the version gets the same lease again.
                self._replace(target, lambda: outdated)
                self.compares_versions = False
            except TransientError as error:
                if not was_changed(error):
                    raise
                self.compares_versions = target.writable_filesystem.keeps_copy = True

    def check_and_read(self, name: str, limit: int) -> Content | PermanentError | None:
        """`check`, and read another file in the same round trip."""
        target, began = self.target, self.target.clock.monotonic()
        with self._writing:
            lease, answer = target.read([target.layout.lease, name], limit)
            if not self.is_ours(as_lease(target, target.layout.lease, lease)):
                self._require_ours(target)
                [answer] = target.read([name], limit)
            self._looked_at = began
        return answer

    def record_drained(self) -> None:
        with self._writing:
            self.record = replace(self.record, drained=True)
            self._renew(self.target)

    def advance(self, mark: LedgerMark) -> None:
        """Record the ledger's progress, which also proves that the lease is still ours."""
        with self._writing:
            before, self.record = self.record.ledger, replace(self.record, ledger=mark)
            try:
                if not self._write_as_seen():
                    self._renew(self.target)
            except MefpubError:
                # No later write may confirm a step that failed.
                self.record = replace(self.record, ledger=before)
                raise

    def renew(self) -> None:
        with self._writing:
            self._renew(self.target)

    def keep(self, connection: Target | None = None) -> None:
        """Renew the lease if that is due."""
        with self._writing:
            if self.target.clock.monotonic() - self.reading.taken >= self.target.settings.lease / _RENEWALS:
                self._renew(connection or self.target)

    def release(self, *, unfinished: bool) -> None:
        with self._writing:
            self.record = replace(self.record, holder=None, unfinished=unfinished or self.needs_fence)
            self._renew(self.target)

    def fence(self, staged_leases: Sequence[str]) -> None:
        """Stop every paused process from writing the lease. From here on, any next owner knows of us."""
        with self._writing:
            self.target.remove(staged_leases)
            self._require_ours(self.target)
            self.needs_fence = False

    @property
    def calendar(self) -> Calendar:
        return Calendar(
            zone_named(self.record.zone),
            self.reading.now(self.target.clock.monotonic()),
            abs(self.reading.skew) <= self.target.settings.max_clock_skew,
            self.record.former_zones,
        )

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Renew from a thread, on a connection of its own, so that a long transfer keeps the lease."""
        if self.target.backend.borrowed:
            yield
            return
        done = threading.Event()
        thread = threading.Thread(target=self._heartbeat, args=(done,), name="mefpub-lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _heartbeat(self, done: threading.Event) -> None:
        pause = self.target.settings.lease / _RENEWALS / 2
        self.target.clock.wait(done, pause)
        if done.is_set():
            return
        with self.target.clone() as connection:
            while not done.is_set():
                try:
                    self.keep(connection)
                except MefpubError as error:
                    log.info("%s: the lease was not renewed: %s", self.target.name, error)
                    connection.close()
                self.target.clock.wait(done, pause)

    def _renew(self, connection: Target) -> None:
        self._write(connection, lambda: self._in_place(self._require_ours(connection)))

    def _write_as_seen(self) -> bool:
        """Renew with one request, if a meta file has shown the target's time since the look."""
        if not ((look := self._look) and self.was_just_seen()):
            return False
        reading = self.target.writable_filesystem.reading
        if reading is None or reading.taken < self._looked_at:
            return False
        self.record = replace(self.record, serial=self.record.serial + 1)
        try:
            self._replace(self.target, lambda: look)
        except TransientError as error:
            if was_changed(error):
                return False
            raise
        self.reading = reading
        return True

    def _write(self, connection: Target, look: Callable[[], Content | None]) -> None:
        self.record = replace(self.record, serial=self.record.serial + 1)
        started = connection.clock.time()
        staged = self._replace(connection, look)
        self.reading = ClockReading.of(connection, written_at(connection, staged), started)

    def _replace(self, connection: Target, look: Callable[[], Content | None]) -> Staged:
        renames, self._look = connection.renames, None
        try:
            return replace_file(
                connection, "lease", connection.layout.lease, self.record.encode(), look
            ).staged
        except TransientError:
            self.needs_fence |= renames
            raise

    def _in_place(self, found: FoundLease | None) -> Content | None:
        return found.content if found and found.name == self.target.layout.lease else None

    def _require_ours(self, connection: Target) -> FoundLease:
        found = read_lease(connection)
        if found is None:
            raise TargetError(f"{self.target.name}: the lease has gone; is the target still mounted?")
        if not self.is_ours(found):
            raise BusyError(f"{self.target.name}: another publisher has taken the lease over")
        return found
