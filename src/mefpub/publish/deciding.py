"""An operator's word on a file that is held or in doubt."""

from collections.abc import Sequence
from contextlib import closing

from mefpub.config.settings import Config
from mefpub.errors import ConfigError
from mefpub.formats.names import MefName
from mefpub.publish.books import Books
from mefpub.publish.counting import EventCounter
from mefpub.publish.delivery import send_files
from mefpub.publish.ledger import Ledger, ledger_errors
from mefpub.publish.previewing import foresee
from mefpub.publish.publisher import Publisher
from mefpub.publish.records import Record, State
from mefpub.publish.scan import Scan
from mefpub.publish.scanning import Scanner
from mefpub.publish.spool import SpoolFile, list_spool
from mefpub.publish.state import StateFolder
from mefpub.report.tally import Tally, TargetResult
from mefpub.target.connection import Target

_UNSETTLED = (State.IN_DOUBT, State.HELD, State.FOUND)
_COVERED = (State.DELIVERED, State.HELD, State.WAIVED)


def settle_files(
    config: Config,
    target: Target,
    *,
    resend: Sequence[str] = (),
    delivered: Sequence[str] = (),
    dry_run: bool = False,
) -> TargetResult:
    """Settle MEFs that are held or in doubt: send them from the spool, or take them as delivered.

    A file in doubt that is taken as delivered is reported. A held one is not, since its GTCs already are.
    `resend` also sends a MEF again that has gone from a target that is not `drained`.
    """
    for name in (*resend, *delivered):
        if not MefName.parse(name):
            raise ConfigError(f"{name!r} is not the name of a MEF")
        if name in resend and name in delivered:
            raise ConfigError(f"{name} cannot be both resent and taken as delivered")
    state, spool = StateFolder.of(config), config.spool.path
    files = {file.name: file for file in list_spool(spool, only=[*resend, *delivered])} if spool else {}
    to_send = [files[name] for name in resend if name in files]
    decided = False

    def unsettled(ledger: Ledger) -> list[Record]:
        records = [_unsettled(ledger, target, name, resend=name in resend) for name in (*resend, *delivered)]
        for record in records:
            # Only a file that may never have arrived leaves a gap, which a repair can fill from elsewhere.
            if record.name in resend and record.name not in files and record.state in _COVERED:
                raise ConfigError(f"{target.name}: {record.name} is not in the spool; put a copy there first")
        return records

    def work(books: Books) -> None:
        nonlocal decided
        # The word is for one delivery, so a repeated attempt must not give it again.
        if not decided:
            with books.ledger.transaction():
                for record in unsettled(books.ledger):
                    if record.name in resend:
                        record.state, record.reported, record.note = State.RESEND, False, None
                        books.ledger.save([record])
                    else:
                        _take_as_delivered(books, record, files.get(record.name), scanner)
            decided = True
        if spool and to_send:
            send_files(books, scanner, spool, to_send)
        books.report()

    if dry_run:
        with foresee(Tally(target), state) as (ledger, _):
            unsettled(ledger)
        return TargetResult(target=target.name, planned=tuple(file.name for file in to_send))
    with closing(Scanner(EventCounter(config.events, target.plugins))) as scanner:
        result = Publisher.of(config, target).run(work, purge=False)
    if result.error:
        raise result.error
    return result


def targets_awaiting(config: Config, targets: Sequence[Target], name: str) -> list[Target]:
    """Those of the targets whose ledger has the file as held or in doubt."""

    def awaits(target: Target) -> bool:
        file = StateFolder.of(config).ledger(target)
        if not file.exists():
            return False
        with ledger_errors(file), closing(Ledger(file)) as ledger:
            return ledger.states([name]).get(name) in _UNSETTLED

    return list(filter(awaits, targets))


def _unsettled(ledger: Ledger, target: Target, name: str, *, resend: bool) -> Record:
    record = ledger.records([name]).get(name)
    if record is None:
        raise ConfigError(f"{target.name}: {name} is neither held nor in doubt; `mefpub status` lists those")
    if record.state in _UNSETTLED or (resend and record.state in (State.WAIVED, State.RESEND)):
        return record
    if (
        resend
        and record.state is State.DELIVERED
        and not target.settings.drained
        and target.stat([name]) == [None]
    ):
        return record
    raise ConfigError(f"{target.name}: {name} is neither held nor in doubt; it is {record.state}")


def _take_as_delivered(books: Books, record: Record, file: SpoolFile | None, scanner: Scanner) -> None:
    if record.state is State.HELD:
        record.state, record.time, record.note = State.WAIVED, books.target.clock.time(), None
        books.ledger.save([record])
        return
    if record.events is None and file and isinstance(scan := scanner.results([file])[0], Scan):
        record.events = scan.events
    record.day = record.day or books.lease.calendar.today
    books.record_delivered([record], sent=False)
