"""The steps that try the promises of a store. Each goes by what it does, not by what it declares."""

import math
import posixpath
from zoneinfo import ZoneInfo

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    FileInfo,
    NotFoundError,
    PermanentError,
    TransientError,
)
from mefpub.check.account import Account
from mefpub.check.probes import CONTENT, Probes
from mefpub.check.verdict import DeniedError, Verdict, failure
from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.names import ReportName
from mefpub.ledger.state import StateFolder
from mefpub.status.backlog import read_ledger
from mefpub.storage.lease import choose_zone
from mefpub.storage.lease_record import read_lease, require_engine
from mefpub.storage.placements import require_history_moved
from mefpub.storage.small_files import write_failure
from mefpub.storage.target import Target
from mefpub.storage.target_time import ClockReading

_SECOND = b"second\n"
_MOST_BYTES = 1 << 16
_HOUR = 3600
_WIDEST_OFFSET = 14 * _HOUR
_LONGEST_WAIT = 2.0
_NO_CONDITIONS = (
    "the store ignores conditions on a write; set conditional_writes = false if the backend has that "
    "option, so that it looks first"
)
_NOT_DRAINED = "a crash could send a MEF twice; do not let a consumer drain this store"
_NOT_ATOMIC = (
    "a rename is not known to be atomic here, so a crash or a failed rename leaves up to 32 MEFs in doubt "
    "until the consumer is asked"
)
_IF_ATOMIC = (
    "atomic_rename = true has them resolved without asking; set it only if the server renames in one step, "
    "since one that copies and then deletes, as over a bucket, can then deliver a MEF twice"
)


def _zone_offset(skew: float, tolerance: float) -> int | None:
    """The zone offset, in seconds, that would explain a skew. Zones differ by quarters of an hour."""
    offset = round(skew / 900) * 900
    is_zone = _HOUR <= abs(offset) <= _WIDEST_OFFSET
    return offset if is_zone and abs(skew - offset) <= min(tolerance, 120) else None


class Steps:
    """Each method may be run again after a `TransientError`, since it writes under new names."""

    def __init__(
        self,
        owner: Target,
        probes: Probes,
        account: Account,
        state: StateFolder | None,
        config: Config | None,
    ) -> None:
        """`owner` is the target that the ledger knows. The probes may be in its control place."""
        self._owner, self._target, self._probes = owner, probes.target, probes
        self._account, self._state, self._config = account, state, config
        self._clock: ClockReading | None = None

    def create_only(self) -> Verdict:
        name = self._create()
        [error] = self._target.uploads.commit([self._probes.stage(name, _SECOND)])
        if error is not None and not isinstance(error, AlreadyExistsError):
            raise write_failure(self._target, "onto a taken name", error)
        if error is None or self._read(name) != CONTENT:
            hint = "the backend must look first on this server" if self._target.renames else _NO_CONDITIONS
            return Verdict("failed", "a second file under the same name was not refused", hint)
        if self._target.backend.abilities.exclusive_create:
            return Verdict("ok", "the store refuses a taken name")
        hint = "let no other program write mef_* or lst_* files here"
        return Verdict("warning", "a taken name is refused, but only because the backend looks first", hint)

    def replace(self) -> Verdict:
        target, probes = self._target, self._probes
        name = self._create()
        old, new = target.read_one(name, _MOST_BYTES), probes.stage(name, _SECOND)
        at_once = not self._target.renames or target.backend.abilities.rename_replaces
        try:
            if at_once:
                probes.replace(new, old.version if old else None)
            else:
                target.move(name, probes.hidden_name())
                probes.commit(new)
        except (ChangedError, NotFoundError) as error:
            raise TransientError(f"cannot replace a file: {error}") from error
        except PermanentError as error:
            raise DeniedError(f"cannot replace a file: {error}") from error
        if self._read(name) != _SECOND:
            return Verdict("failed", "a replaced file has its old content", "turn the server's cache off")
        if not at_once:
            hint = "whatever reads reports should try again when one is missing"
            return Verdict("warning", "a report is moved aside for a moment while it is replaced", hint)
        if old and old.version and target.backend.abilities.conditional_replace:
            try:
                probes.replace(probes.stage(name, CONTENT), old.version)
            except ChangedError:
                return Verdict("ok", "in one step, and only if the file is the version that was read")
            return Verdict("failed", "a file was replaced though it had changed meanwhile", _NO_CONDITIONS)
        return Verdict("ok", "in one step")

    def staging(self) -> Verdict:
        target, probes = self._target, self._probes
        staged = probes.stage(probes.final_name(), CONTENT, once=True)
        hint = "see the runbook for how to resolve such a file"
        if staged.token is None:
            return Verdict("warning", "an upload cannot wait unseen, so a crash leaves MEFs in doubt", hint)
        if target.stat([staged.name]) != [None] or target.uploads.find([staged]) != [True]:
            return Verdict("failed", "a staged file is visible, or cannot be found again", _NOT_DRAINED)
        if not self._target.renames:
            target.uploads.unfinished([])
        probes.commit(staged)
        if target.uploads.find([staged]) != [False]:
            return Verdict("failed", "a staged copy stays after it was made visible", _NOT_DRAINED)
        aborted = probes.stage(probes.final_name(), CONTENT, once=True)
        target.uploads.discard([aborted])
        if target.uploads.find([aborted]) != [False]:
            return Verdict("failed", "a staged copy stays after it was removed", _NOT_DRAINED)
        if not target.commits_atomically:
            hint = hint if target.settings.atomic_rename is False else _IF_ATOMIC
            return Verdict("warning", _NOT_ATOMIC, hint)
        reason = ", if atomic_rename = true is right" if target.settings.atomic_rename else ""
        return Verdict("ok", f"after a crash, a staged copy shows whether a MEF went out{reason}")

    def hidden_files(self) -> Verdict:
        self._probes.create(name := self._probes.hidden_name(), _SECOND)
        if self._listed(name) is None:
            raise DeniedError("listings leave out mefpub's own files")
        return Verdict("ok", f"listings show {self._probes.prefix}-* files")

    def mtime(self) -> Verdict:
        target, semantics = self._target, self._target.backend.mtime_semantics
        staged = self._probes.stage(self._probes.final_name(), _SECOND)
        relied_on = staged.mtime_ns if semantics.kept_by_rename else None
        if relied_on is not None:
            # Only once the store's clock has moved on would a new stamp show.
            target.clock.sleep(min(semantics.resolution, _LONGEST_WAIT) + 0.02)
        self._probes.commit(staged)
        [info], listed = target.stat([staged.name]), self._listed(staged.name)
        hint = "MEFs near midnight may be listed on two days; use a server that keeps mtimes"
        if info is None or not info.mtime_ns:
            return Verdict("failed", "a file has no mtime", "report days need one; use another server")
        if relied_on is not None and target.true_mtime_ns(relied_on) != info.mtime_ns:
            return Verdict("failed", "a rename changes the mtime, which the backend does not expect", hint)
        if listed and listed.mtime != info.mtime:
            return Verdict("failed", f"a listing's mtime is {listed.mtime - info.mtime:+} s off", hint)
        kept = ", kept by a rename" if relied_on is not None else ""
        return Verdict("ok", f"{semantics.field}, by the {semantics.clock.value}'s clock{kept}")

    def skew(self) -> Verdict:
        target, settings = self._target, self._target.settings
        started = target.clock.time()
        [info] = target.stat([self._create()])
        if info is None:
            raise TransientError("a file that was just written is gone")
        self._clock = ClockReading.of(target, info.mtime_ns / 1e9, started)
        skew = self._clock.skew
        words = f"its clock is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} this machine's"
        if abs(skew) <= settings.max_clock_skew:
            return Verdict("ok", words if abs(skew) >= 1 else "the clocks agree")
        hint = "set both clocks by NTP; until then no day is closed and nothing is purged"
        if offset := _zone_offset(skew, settings.max_clock_skew):
            cause = "the server seems to pass its local time off as UTC"
            if isinstance(settings.mtime_offset, ZoneInfo):
                hint = f"{cause}, in another zone than mtime_offset names"
            else:
                total = round(settings.mtime_offset) + offset
                value = f"{total // 60}m" if total % _HOUR else f"{total // _HOUR}h"
                hint = f'{cause}; set mtime_offset = "{value}", or its zone\'s name if it has summer time'
        return Verdict("failed", f"{words}, past max_clock_skew", hint)

    def zone(self) -> Verdict:
        target = self._target
        found = read_lease(target)
        record = found.record if found else None
        try:
            zone = choose_zone(target, record, rezone=False)
        except ConfigError as error:
            return self._wrong_setting(error)
        if record:
            return Verdict("ok", f"{zone.key}, as the target records")
        newest = max(self._account.reports, default=None)
        if newest and ReportName.of(newest.day, zone).epoch != newest.epoch:
            hint = "set timezone to the zone in which the reports were made"
            return Verdict("failed", f"{newest} does not begin at midnight in {zone.key}", hint)
        if newest or target.timezone:
            return Verdict("ok", f"{zone.key}, which the first pass will record")
        hint = "set timezone if report days are to follow another"
        return Verdict("warning", f"the first pass will record this machine's zone, {zone.key}", hint)

    def lease(self) -> Verdict:
        target = self._target
        found = read_lease(target)
        record = found.record if found else None
        if found and not record:
            return Verdict("warning", f"{found.name} is damaged", "the next pass replaces it")
        try:
            require_history_moved(self._owner, found)
            if self._config:
                require_engine(target, record, self._config.engine)
        except ConfigError as error:
            return self._wrong_setting(error)
        known = self._known_id()
        if known and known != (record and record.target_id):
            hint = "mount it; if it was emptied or replaced on purpose, run `mefpub report --adopt`"
            return Verdict("failed", "the ledger knows a target here whose lease is gone", hint)
        if not (found and record and record.holder):
            return Verdict("ok", "free" if record else "free: mefpub has not written here yet")
        [info] = target.stat([found.name])
        now = self._clock.now(target.clock.monotonic()) if self._clock else target.clock.time()
        age = max(math.floor(now - info.mtime_ns / 1e9), 0) if info else 0
        if age <= record.holder.seconds:
            return Verdict("ok", f"owned by a publisher on {record.holder.host}, renewed {age} s ago")
        detail = f"a publisher on {record.holder.host} stopped renewing it {age:,} s ago"
        return Verdict("warning", detail, "the next publisher takes it over")

    def _wrong_setting(self, error: ConfigError) -> Verdict:
        return failure(str(error).removeprefix(f"{self._target.name}: "))

    def _create(self) -> str:
        self._probes.create(name := self._probes.final_name(), CONTENT)
        return name

    def _read(self, name: str) -> bytes | None:
        content = self._target.read_one(name, _MOST_BYTES)
        return content.data if content else None

    def _listed(self, name: str) -> FileInfo | None:
        folder, own = posixpath.split(name)
        return next((file for file in self._target.files(folder, prefixes=(own,)) if file.name == name), None)

    def _known_id(self) -> str | None:
        if self._state is None:
            return None
        with read_ledger(self._state, self._owner) as ledger:
            return ledger.header.target_id
