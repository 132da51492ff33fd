"""The folder in which a consumer leaves its receipts, on any backend."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from mefpub.backend import FileInfo, PermanentError, TooLargeError
from mefpub.config.settings import Config, TargetSettings
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MEF_PREFIX
from mefpub.formats.receipts import Status
from mefpub.ledger.database import Ledger
from mefpub.ledger.receipts import Polled, ReceiptTables
from mefpub.ledger.rows import State
from mefpub.receipts.export import MAX_EXPORT_BYTES, Row
from mefpub.receipts.names import Mention, match_names
from mefpub.storage.location import locate
from mefpub.storage.open import make_target
from mefpub.storage.target import Target

TOO_LARGE = f"it has more than {MAX_EXPORT_BYTES // 2**20} MiB; split it"
_STATUSES: dict[str, Status] = {"ack": "loaded", "nak": "rejected"}
# Beyond `max_clock_skew`, a file that has not changed for this long is no longer being written.
_STILL_WRITTEN = 60.0
# A folder of ten times as many names is listed at every tenth poll.
_NAMES_FOR_A_POLL = 2000
_MOST_AWAITED = 100
_MOST_ENDINGS = 4


def ack_row(file_name: str) -> Row | None:
    """What NAME.ack or NAME.nak says. Its content does not count, so it cannot be half-written."""
    name, _, extension = file_name.rpartition(".")
    status = _STATUSES.get(extension.lower())
    return Row(mention, status) if status and (mention := Mention.parse(name)) else None


def plain_name(name: str) -> str:
    """A file's name that can be stored, whatever bytes it had."""
    return name.encode(errors="backslashreplace").decode()


def is_export(file: FileInfo) -> bool:
    """Not a hidden file, such as an upload or a spreadsheet's lock."""
    is_hidden = file.name.startswith((".", "~"))
    return file.name.lower().endswith((".csv", ".tsv")) and not (file.is_folder or is_hidden)


@dataclass
class Listing:
    """What a folder has beyond what the ledger knows."""

    acks: list[Row] = field(default_factory=list)
    exports: list[FileInfo] = field(default_factory=list)
    """New or changed, the oldest first."""
    refused: list[FileInfo] = field(default_factory=list)
    """Unchanged since they were refused."""
    gone: set[str] = field(default_factory=set)
    removable: list[str] = field(default_factory=list)
    """With `receipts_remove`, the acks and naks of this target's MEFs, once `acks` are taken in."""


class ReceiptFolder:
    """Making it checks the settings, and does not connect."""

    def __init__(self, config: Config, target: Target) -> None:
        self._config, self._target, self._settings = config, target, target.settings
        self.place = _place(config, target)
        self._next_listing = 0.0
        self._endings = {".ack", ".nak"}
        """What the consumer has put after MEFs' names."""

    def close(self) -> None:
        self.place.close()

    def scan(self) -> Iterator[FileInfo]:
        return self.place.listing(brief=(MEF_PREFIX,))

    def look(self, ledger: Ledger) -> Listing:
        """It reads no file. Between the listings of a large folder, it looks only for what is awaited."""
        listing, exports, tables = Listing(), dict[str, FileInfo](), ReceiptTables(ledger)
        start, size = self.place.clock.monotonic(), 0
        is_whole = start >= self._next_listing
        for files in in_groups(self.scan() if is_whole else self._awaited(ledger, tables)):
            size += len(files)
            exports.update((file.name, file) for file in files if is_export(file))
            self._add_acks(listing, ledger, tables, {f.name: row for f in files if (row := ack_row(f.name))})
        # The listing has no details of names that begin like a MEF's.
        brief = [name for name in exports if name.startswith(MEF_PREFIX)]
        exports.update((file.name, file) for file in (self.place.stat(brief) if brief else ()) if file)
        polled = tables.polled()
        if is_whole:
            listing.gone = polled.keys() - set(map(plain_name, exports))
            polls = size // _NAMES_FOR_A_POLL
            self._next_listing = start + min(
                polls * self._settings.receipts_every, self._settings.reconcile_every
            )
        for file in sorted(exports.values(), key=lambda each: (each.mtime_ns, each.size, each.name)):
            before = polled.get(plain_name(file.name), Polled(""))
            if before.stamp != self.stamp(file):
                listing.exports.append(file)
            elif before.refusal:
                listing.refused.append(file)
        return listing

    def stamp(self, file: FileInfo) -> str:
        """One that is still fresh is read again later, since a coarse mtime can hide a change."""
        rules = repr((self._settings.receipts_csv, self._settings.receipts_shared)).encode()
        return f"{file.size} {file.mtime_ns} {hashlib.sha256(rules).hexdigest()[:8]} {self.is_fresh(file):d}"

    def is_fresh(self, file: FileInfo) -> bool:
        age = self.place.clock.time() - file.mtime_ns / 1e9
        return abs(age) < self._settings.max_clock_skew + _STILL_WRITTEN

    def read(self, file: FileInfo) -> bytes | None:
        """None if it has gone."""
        if file.size > MAX_EXPORT_BYTES:
            raise DamagedFileError(TOO_LARGE)
        [answer] = self.place.read([file.name], MAX_EXPORT_BYTES)
        if isinstance(answer, TooLargeError):
            raise DamagedFileError(TOO_LARGE)
        if isinstance(answer, PermanentError):
            raise DamagedFileError(f"it cannot be read: {answer}; correct its permissions")
        return answer.data if answer else None

    def _awaited(self, ledger: Ledger, tables: ReceiptTables) -> Iterator[FileInfo]:
        names = [
            *(each.name for each in ledger.unreported(State.IN_DOUBT)),
            *tables.newest_open(_MOST_AWAITED),
        ]
        paths = [name + ending for name in names[:_MOST_AWAITED] for ending in sorted(self._endings)]
        return filter(None, self.place.stat(paths))

    def _add_acks(
        self, listing: Listing, ledger: Ledger, tables: ReceiptTables, rows: dict[str, Row]
    ) -> None:
        mentions = (row.mention for row in rows.values())
        # Where answers stay for years, each poll would read the reports of all their pruned MEFs.
        target, shared = (
            self._target if self._settings.receipts_remove else None,
            self._settings.receipts_shared,
        )
        ours, unknown = match_names(self._config, ledger, mentions, shared=shared, target=target)
        names = ours | unknown
        loads = tables.loads(list(names.values()))
        for file, row in rows.items():
            if name := names.get(row.mention):
                if name not in loads or (row.status == "loaded" and not loads[name]):
                    listing.acks.append(row)
                if file.startswith(name) and len(self._endings) < _MOST_ENDINGS:
                    self._endings.add(file.removeprefix(name))
                if self._settings.receipts_remove and row.mention in ours:
                    listing.removable.append(file)


def _place(config: Config, target: Target) -> Target:
    own, name = target.settings, f"{target.name}: receipts"
    try:
        here, there = target.connection.location, locate(own.receipts or "", folder=config.folder)
        settings = TargetSettings(
            url=own.receipts or "",
            options=own.receipts_options,
            timeout=own.timeout,
            retries=own.retries,
            mtime_offset=own.mtime_offset if (here.scheme, here.host) == (there.scheme, there.host) else 0.0,
        )
        return make_target(
            settings, name=name, folder=config.folder, plugins=target.plugins, clock=target.clock
        )
    except ConfigError as error:
        cause = str(error).removeprefix(f"{name}: ")
        raise ConfigError(
            f"{target.name}: receipts{'_' if cause.startswith('options') else ': '}{cause}"
        ) from None
