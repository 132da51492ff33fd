"""One round of taking receipts in, as jobs for the owner of the lease.

All that can be slow, such as the consumer's folder, is read between the jobs, so that no MEF waits for it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from mefpub.backend import FileInfo
from mefpub.config.receipts import Repeats
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError
from mefpub.events.counter import EventCounter
from mefpub.events.scan import Scan
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_groups
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.receipts import Polled, ReceiptTables
from mefpub.ledger.rows import State
from mefpub.ledger.state import StateFolder
from mefpub.publish.session import Session
from mefpub.receipts.confirm import Counted, answered, confirm
from mefpub.receipts.export import MAX_EXPORT_BYTES, Export, Row, read_export
from mefpub.receipts.findings import refusal_finding
from mefpub.receipts.folder import TOO_LARGE, ReceiptFolder, ack_row, plain_name
from mefpub.receipts.intake import Intake, Tally
from mefpub.receipts.record import ReceiptRecord
from mefpub.spool.folder import list_spool, mef_names
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

Job = Callable[[Session], None]
"""It may be run again after a failure. Ask for the next one only once it has succeeded."""

_ACKS_AT_ONCE = 20_000


class Poll:
    def __init__(self, config: Config, target: Target, repeats: Repeats | None = None) -> None:
        self._config, self._target = config, target
        self._repeats = repeats or target.settings.receipts_csv.repeats
        self._has_caught_up = False
        self._noted: dict[str, Polled] = {}
        self.tally = Tally()
        self.findings: list[Finding] = []
        self.resolved: list[str] = []
        self.waiting: list[str] = []
        """The folder's files that may be half-written."""

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        file = StateFolder.of(self._config).ledger(self._target)
        with ledger_errors(file), closing(Ledger.for_reading(file)) as ledger:
            yield ledger

    def catch_up(self, session: Session) -> None:
        self.findings += ReceiptRecord(session).catch_up()
        self._has_caught_up = True

    def if_behind(self) -> Iterator[Job]:
        with self.ledger() as ledger:
            is_behind = ReceiptTables(ledger).totals.copied_at != ledger.header.reconciled_at
        if is_behind:
            yield self.catch_up

    def files(self, paths: Sequence[Path]) -> Iterator[Job]:
        acks = {path: row for path in paths if (row := ack_row(path.name)) and path.is_file()}
        yield from self._acks(list(acks.values()))
        for path in (each for each in paths if each not in acks):
            try:
                export = read_export(_content(path), self._target.settings.receipts_csv)
            except DamagedFileError as error:
                self._refuse(path, error)
            else:
                yield partial(self._take_given, path, export)

    def folder(self, folder: ReceiptFolder, *, retry_refused: bool = False) -> Iterator[Job]:
        with self.ledger() as ledger:
            listing = folder.look(ledger)
        yield from self._acks(listing.acks)
        for file in (*(listing.refused if retry_refused else ()), *listing.exports):
            yield from self._polled(folder, file)
        if self._noted or listing.gone:
            yield lambda session: ReceiptRecord(session).tables.note_polled(self._noted, listing.gone)
        for names in in_groups(listing.removable):
            folder.place.remove(names)

    def accept(self, names: Sequence[str], why: str) -> Iterator[Job]:
        yield lambda session: self._intake(session).accept(names, why)

    def confirmations(self) -> Iterator[Job]:
        """Last, for whatever the receipts now prove."""
        spool, names = self._config.spool.path, set(self.tally.names)
        with self.ledger() as ledger:
            names.update(record.name for record in ledger.unreported(State.IN_DOUBT))
            for group in in_groups(mef_names(spool)) if spool and self._has_caught_up else ():
                names.update(ledger.unproved(group))
        for group in in_groups(sorted(names)):
            with self.ledger() as ledger:
                records = answered(ledger, group)
            counted = self._count([record.name for record in records if not record.digest])
            if counted or any(record.digest or record.state is State.IN_DOUBT for record in records):
                yield partial(self._confirm, [record.name for record in records], counted)

    def _intake(self, session: Session) -> Intake:
        record = ReceiptRecord(session)
        if not record.is_current:
            self.catch_up(session)
        return Intake(self._config, session, record, self.tally)

    def _acks(self, rows: list[Row]) -> Iterator[Job]:
        return (partial(self._take_acks, group) for group in in_groups(rows, _ACKS_AT_ONCE))

    def _take_acks(self, rows: list[Row], session: Session) -> None:
        self._intake(session).take_acks(rows)

    def _take_given(self, path: Path, export: Export, session: Session) -> None:
        try:
            self._intake(session).take_export(plain_name(path.name), export, self._repeats)
        except DamagedFileError as error:
            self._refuse(path, error)

    def _refuse(self, path: Path, error: DamagedFileError) -> None:
        name = plain_name(str(path))
        self.findings.append(refusal_finding(name, str(error), self._target.name, name))

    def _polled(self, folder: ReceiptFolder, file: FileInfo) -> Iterator[Job]:
        name, is_open = plain_name(file.name), False
        self._noted[name] = Polled(folder.stamp(file))
        try:
            if (data := folder.read(file)) is None:
                del self._noted[name]
                return
            # In UTF-16 and UTF-32, zeros may follow the last line's end.
            is_open = folder.is_fresh(file) and not data.rstrip(b"\0").endswith((b"\n", b"\r"))
            export = read_export(data, self._target.settings.receipts_csv)
        except DamagedFileError as error:
            self._note_refusal(name, error, is_open)
        else:
            yield partial(self._take_polled, name, export, is_open)

    def _take_polled(self, name: str, export: Export, is_open: bool, session: Session) -> None:
        """A file `is_open` if it is fresh and ends within a line."""
        intake = self._intake(session)
        try:
            if is_open and not intake.is_whole(export):
                raise DamagedFileError("its last row may be cut off")
            intake.take_export(name, export, self._repeats)
        except DamagedFileError as error:
            self._note_refusal(name, error, is_open)

    def _note_refusal(self, name: str, error: DamagedFileError, is_open: bool) -> None:
        self._noted[name] = Polled("") if is_open else self._noted[name]._replace(refusal=str(error))
        if is_open:
            self.waiting.append(name)

    def _count(self, names: list[str]) -> dict[str, Counted]:
        if not (names and self._config.spool.path):
            return {}
        files = list(list_spool(self._config.spool.path, only=names))
        with closing(Scanner(EventCounter(self._config.events, self._target.plugins))) as scanner:
            scans = zip(files, scanner.results(files), strict=True)
            return {file.name: Counted(file, scan) for file, scan in scans if isinstance(scan, Scan)}

    def _confirm(self, names: list[str], counted: dict[str, Counted], session: Session) -> None:
        self.resolved += confirm(session, names, counted)


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_EXPORT_BYTES + 1)
    except OSError as error:
        raise DamagedFileError(f"it cannot be read: {error.strerror}; correct the path or its mode") from None
    if len(data) > MAX_EXPORT_BYTES:
        raise DamagedFileError(TOO_LARGE)
    return data
