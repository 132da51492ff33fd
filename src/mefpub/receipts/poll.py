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
from mefpub.formats.receipts import Answer
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.receipts import Polled, ReceiptTables
from mefpub.ledger.rows import Evidence, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.session import Session
from mefpub.receipts.confirm import Counted, answered, confirm
from mefpub.receipts.export import MAX_EXPORT_BYTES, Row, read_export
from mefpub.receipts.findings import refusal_finding
from mefpub.receipts.folder import TOO_LARGE, ReceiptFolder, ack_row, plain_name
from mefpub.receipts.intake import Intake, News
from mefpub.receipts.names import Mention
from mefpub.receipts.record import ReceiptRecord
from mefpub.spool.folder import list_spool, mef_names
from mefpub.spool.scanner import Scanner
from mefpub.storage.target import Target

Job = Callable[[Session], None]
"""It may be run again after a failure. Ask for the next one only once it has succeeded."""

# A job takes about half a second for this many.
_MEFS_AT_ONCE = 10_000


class Poll:
    def __init__(self, config: Config, target: Target, repeats: Repeats | None = None) -> None:
        self._config, self._target = config, target
        self._repeats = repeats or target.settings.receipts_csv.repeats
        self._spool_may_be_proved = False
        self._noted: dict[str, Polled] = {}
        self._inferred: set[str] = set()
        self.new = self.repeated = self.skipped = 0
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
        self._spool_may_be_proved = True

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
                with self._intake() as intake:
                    news = intake.export(plain_name(path.name), export, self._repeats)
            except DamagedFileError as error:
                name = plain_name(str(path))
                self.findings.append(refusal_finding(name, str(error), self._target.name, name))
            else:
                del export
                yield from self._recording(news)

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

    def accept(self, mentions: Sequence[Mention], why: str) -> Iterator[Job]:
        with self._intake() as intake:
            news = intake.acceptance(mentions, why)
        yield from self._recording(news)

    def confirmations(self) -> Iterator[Job]:
        """Last, for whatever the receipts now prove."""
        spool, names = self._config.spool.path, set(self._inferred)
        with self.ledger() as ledger:
            names.update(record.name for record in ledger.unreported(State.IN_DOUBT))
            for group in in_groups(mef_names(spool)) if spool and self._spool_may_be_proved else ():
                names.update(ledger.unproved(group))
        for group in in_groups(sorted(names)):
            with self.ledger() as ledger:
                records = answered(ledger, group)
            counted = self._count([record.name for record in records if not record.digest])
            if counted or any(record.digest or record.state is State.IN_DOUBT for record in records):
                yield partial(self._confirm, [record.name for record in records], counted)

    @contextmanager
    def _intake(self) -> Iterator[Intake]:
        with self.ledger() as ledger:
            yield Intake(self._config, self._target, ledger)

    def _acks(self, rows: list[Row]) -> Iterator[Job]:
        for group in in_groups(rows, _MEFS_AT_ONCE):
            with self._intake() as intake:
                news = intake.acks(group)
            yield from self._recording(news)

    def _polled(self, folder: ReceiptFolder, file: FileInfo) -> Iterator[Job]:
        name, stamp, may_be_cut = plain_name(file.name), folder.stamp(file), False
        try:
            if (data := folder.read(file)) is None:
                return
            # In UTF-16 and UTF-32, zeros may follow the last line's end.
            may_be_cut = folder.is_fresh(file) and not data.rstrip(b"\0").endswith((b"\n", b"\r"))
            export = read_export(data, self._target.settings.receipts_csv)
            with self._intake() as intake:
                if may_be_cut and not intake.is_whole(export):
                    raise DamagedFileError("its last row may be cut off")
                news = intake.export(name, export, self._repeats)
        except DamagedFileError as error:
            self._noted[name] = Polled("") if may_be_cut else Polled(stamp, str(error))
            self.waiting += [name] if may_be_cut else []
        else:
            self._noted[name] = Polled(stamp)
            yield from self._recording(news)

    def _recording(self, news: News) -> Iterator[Job]:
        self.repeated += news.repeated
        self.skipped += news.skipped
        # By name, so that a job has few filing days.
        for names in in_groups(sorted(news.answers), _MEFS_AT_ONCE):
            answers = {name: news.answers.pop(name) for name in names}
            yield partial(self._record, answers)
            self.new += sum(map(len, answers.values()))

    def _record(self, answers: dict[str, list[Answer]], session: Session) -> None:
        record = ReceiptRecord(session)
        if not record.is_current:
            self.catch_up(session)
        record.add(answers)
        for name, evidence in session.ledger.unproved(list(answers)).items():
            # One that a report lists has no digest, and is proved only together with its spool file.
            if evidence is Evidence.INFERRED:
                self._inferred.add(name)
            self._spool_may_be_proved = True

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
