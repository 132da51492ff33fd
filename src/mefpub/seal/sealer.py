"""After a reconcile: seals the days that are over, and those whose reports have gained a late MEF.

A sealed report that has changed in any other way is a finding, and is never sealed again unasked.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from mefpub.backend import TransientError
from mefpub.errors import ConfigError, DamagedFileError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.lines import read_columns
from mefpub.formats.names import SEAL_PREFIX, ReportName
from mefpub.ledger.database import Ledger
from mefpub.pgp.keys import Key, load_keys
from mefpub.report.changes import counts_of
from mefpub.report.reconcile import ReconcilePlan
from mefpub.seal import findings
from mefpub.seal.chain import find_head
from mefpub.seal.days import Day
from mefpub.seal.document import Amendment, read_seal, sha256
from mefpub.seal.files import SealFiles, read_file
from mefpub.seal.names import SealName
from mefpub.seal.progress import Progress, key_stamp
from mefpub.seal.schedule import DAY, days_from, unsealed_days
from mefpub.seal.writer import SealWriter
from mefpub.storage.lease import Lease
from mefpub.storage.target import Target


def load_seal_key(path: Path, now: float) -> Key:
    key = load_keys((), path, now).signer
    assert key
    return key


class Sealer:
    def __init__(
        self,
        target: Target,
        lease: Lease,
        ledger: Ledger,
        plan: ReconcilePlan,
        spool: Path | None,
        progress: Progress,
    ) -> None:
        """The plan has been applied, and its index has listed the seals."""
        self.lease, self.ledger, self.plan = lease, ledger, plan
        self.target, self._fs = target, target.control.filesystem
        # A target that was replaced and adopted begins a chain of its own.
        self._before = progress if progress.target_id == lease.record.target_id else Progress()
        self.files = SealFiles(plan.index.files.values())
        head = self._before.head
        if self._before.listing != self._listing():
            head = find_head(self._fs, self.files, head)
        self.writer = SealWriter(target, lease, ledger, plan.index, spool, self.files, head)
        self.reports = dict(plan.reports)
        self.changed = {day.day for day in plan.days}
        """The days whose reports have been written since the listing."""
        self.made: list[SealName] = []
        self._checked: dict[str, str] = {}
        self._findings: list[Finding] = []
        self._is_complete = True

    def seal_due(self, key_file: Path) -> Progress:
        """What stands in the way is in the result, and is not raised, since it must not stop a delivery."""
        now, key, problem = self.target.clock.time(), None, None
        stamp = key_stamp(key_file)
        try:
            key = load_seal_key(key_file, now)
        except ConfigError as error:
            problem = str(error)
        self._remove_leftovers()
        for day in self._days_to_check(now):
            self._check(day, key)
        if key and self.plan.calendar.trusted:
            self._seal_new(key)
        due, span = self._due(), self.writer.sealed_span
        expires = (
            key.expires if key else self._before.key_expires if stamp == self._before.key_stamp else None
        )
        return replace(
            self.progress(),
            last_sealed=span[1] if span else None,
            first_unsealed=min(due, default=span[1] + DAY if span else min(self.reports, default=None)),
            checked=self._checked,
            checked_at=now if self._is_complete else self._before.checked_at,
            key_stamp=stamp,
            key_expires=None if expires == float("inf") else expires,
            key_problem=problem,
            findings=tuple(self._findings),
        )

    def progress(self) -> Progress:
        record = self.lease.record
        return replace(
            self._before,
            target_id=record.target_id,
            zone=record.zone,
            head=self.writer.head,
            listing=self._listing(),
        )

    def read_day(self, day: date, sealed: SealName | None) -> Day:
        """Raises `DamagedFileError` for a seal, and `TargetError` for a report, that cannot be read."""
        seal = read_seal(sealed, read_file(self._fs, str(sealed))) if sealed else None
        stated = ReportName.parse(seal.report.file) if seal and seal.report else None
        name = self.reports.get(day) or stated or ReportName.of(day, self.plan.calendar.zone, closed=True)
        try:
            report = read_file(self._fs, str(name), MAX_LIST_BYTES) if day in self.reports else None
            return Day(
                name, report, counts_of(read_columns(report or b"")), seal, self.ledger, self.plan.index
            )
        except DamagedFileError as error:
            raise TargetError(f"{self.target.name}: {name}: {error}") from None

    def seal(self, key: Key, day: Day, amendment: Amendment | None = None) -> None:
        seal = self.writer.seal(key, day, amendment)
        self.made.append(seal.name)
        if seal.report != day.digest:
            self._findings.append(self._changed(replace(day, sealed=seal)))

    def _changed(self, day: Day) -> Finding:
        assert day.sealed
        changes = None if day.report is None else day.changes
        return findings.changed_finding(
            day.date, str(day.name), str(day.sealed.name), changes, self.target.name
        )

    def _listing(self) -> str:
        return sha256(" ".join(map(str, sorted(self.files.seals))).encode())

    def _oldest(self) -> date:
        calendar = self.plan.calendar
        return calendar.day_of(max(calendar.now - self.target.settings.meta_retention, 0))

    def _due(self) -> list[date]:
        # A day does not pass out of reach while it waits for the key.
        oldest = min(self._oldest(), self._before.first_unsealed or date.max)
        return unsealed_days(self.reports.keys(), self.writer.sealed_span, oldest, self.plan.calendar.today)

    def _remove_leftovers(self) -> None:
        layout, own = self.target.layout, self.plan.index.own_files
        if names := [name for name in own if (layout.moved_from(name) or "").startswith(SEAL_PREFIX)]:
            self.target.control.writable_filesystem.rm(names)

    def _days_to_check(self, now: float) -> Iterator[date]:
        """The sealed days within `meta_retention`, and older ones with a report newer than its seal."""
        if not (span := self.writer.sealed_span):
            return
        index, oldest = self.plan.index, self._oldest()
        since = max(self._before.checked_at, now - self.target.settings.meta_retention)
        resent = self.ledger.answered_between(since, now)
        touched = self.changed.union(*map(index.days_listing, resent))
        for day in days_from(*span):
            name, report = self.files.last.get(day), index.files.get(str(self.reports.get(day)))
            seal, signature = (
                (self.files.seals[name], self.files.signatures.get(name)) if name else (None, None)
            )
            is_newer = (
                seal and report and report.mtime_ns >= seal.mtime_ns and report.name not in index.archived
            )
            if day < oldest and day not in touched and not is_newer:
                continue
            stamp = sha256(repr((self.writer.last_of(day), seal, signature, report)).encode())[:16]
            self._checked[str(day)] = stamp
            if day in touched or self._before.checked.get(str(day)) != stamp:
                yield day

    def _check(self, day: date, key: Key | None) -> None:
        name, target = self.writer.last_of(day), self.target.name
        finding: Finding | None
        try:
            if name is None or name not in self.files.seals:
                cause = f"the seal of {day} has been removed"
                finding = findings.missing_finding(day, cause, str(name) if name else None, target)
            elif name not in self.files.signatures:
                finding = findings.invalid_finding(day, "its signature is missing", str(name), target)
            else:
                finding = self._seal_late(self.read_day(day, name), key)
        except DamagedFileError as error:
            finding = findings.invalid_finding(day, error, str(name), target)
        except TransientError:
            raise
        except (TargetError, ConfigError) as error:
            finding, self._is_complete = self._unsealed(day, day, error), False
        if finding:
            del self._checked[str(day)]
            self._findings.append(finding)

    def _seal_late(self, day: Day, key: Key | None) -> Finding | None:
        if not (day.is_as_sealed or day.has_only_grown):
            return self._changed(day)
        if day.is_as_sealed and not day.resent:
            return None
        if key is None:
            raise ConfigError("a MEF came after the last seal, and the key cannot be used")
        self.seal(key, day)
        return None

    def _seal_new(self, key: Key) -> None:
        due = self._due()
        for day in due:
            try:
                self.seal(key, self.read_day(day, None))
            except TransientError:
                raise
            except (TargetError, ConfigError) as error:
                self._findings.append(self._unsealed(day, max(due), error))
                return

    def _unsealed(self, first: date, last: date, error: Exception) -> Finding:
        cause = str(error).removeprefix(f"{self.target.name}: ")
        return findings.unsealed_finding(first, last, cause, self.target.name)
