"""Compares spool files with a ledger, without changing either."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from mefpub.formats.findings import Finding
from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.publish.comparison import digest_of
from mefpub.spool.folder import SpoolFile, due_at, future_finding, written_at
from mefpub.storage.target import Target

# A spool whose files were all touched is not read here: the next pass compares the rest.
_MOST_COMPARED = 20


@contextmanager
def read_ledger(state: StateFolder, target: Target) -> Iterator[Ledger]:
    """The target's ledger, or an empty one if it has none yet."""
    file = state.ledger(target)
    try:
        exists = file.stat().st_size > 0
    except OSError as error:
        # Opening it gives the error that names the file.
        exists = not isinstance(error, FileNotFoundError)
    with ledger_errors(file), closing(Ledger.for_reading(file if exists else None)) as ledger:
        yield ledger


def unfinished_files(
    ledger: Ledger, target: Target, files: Sequence[SpoolFile]
) -> Iterator[tuple[SpoolFile, Record]]:
    """The files that the target is meant to have and that are not, as they now are, in its reports."""
    start = target.settings.start_gtc or 0
    finished = ledger.finished([file.name for file in files])
    wanted = [
        f for f in files if (f.name, f.size, f.mtime_ns) not in finished and f.mef.gtcs.max_gtc >= start
    ]
    records = ledger.records([file.name for file in wanted])
    for file in wanted:
        yield file, records.get(file.name) or Record(file.name, State.PENDING)


def count_unproved(ledger: Ledger, files: Sequence[SpoolFile]) -> Counter[str]:
    """Counts the delivered files that `spool.keep` must leave, as `inferred` or `unconfirmed`."""
    found = ledger.unproved([file.name for file in files]).values()
    return Counter("inferred" if evidence is Evidence.INFERRED else "unconfirmed" for evidence in found)


class Backlog:
    """What one target lacks of the spool files that were added."""

    def __init__(self, target: Target, ledger: Ledger, state: StateFolder, delay: float) -> None:
        self.target, self.ledger, self.now = target, ledger, target.clock.time()
        self.files = self.bytes = self.overdue = 0
        self.oldest_age = 0.0
        self.no_gap = target.settings.excused
        """The GTCs that are accepted as missing, or that are in these files."""
        self.stuck: list[Record] = []
        self.future: list[Finding] = []
        self.unproved: Counter[str] = Counter()
        self._delay, self._compared = delay, 0
        self._lines_wait = self.now < ledger.header.lines_wait_until and (
            state.is_in_pass(target) or state.has_service()
        )
        """Lines of a large report may be waiting, and a process is alive to write them."""

    def add(self, files: Sequence[SpoolFile]) -> None:
        self.unproved += count_unproved(self.ledger, files)
        for file, record in unfinished_files(self.ledger, self.target, files):
            is_unchanged = (record.size, record.mtime_ns) == (file.size, file.mtime_ns)
            if record.state in (State.HELD, State.CONFLICT, State.DAMAGED) and is_unchanged:
                self.stuck.append(record)
            elif record.state is State.DELIVERED and not is_unchanged and self._differs(file, record):
                note = "a different file was delivered under this name"
                self.stuck.append(replace(record, state=State.CONFLICT, note=note))
            elif not (record.state is State.IN_DOUBT or self._is_through(record)):
                self._add_pending(file)

    def _is_through(self, record: Record) -> bool:
        return record.state is State.DELIVERED and (record.reported or (self._lines_wait and not record.done))

    def _add_pending(self, file: SpoolFile) -> None:
        self.files += 1
        self.bytes += file.size
        self.overdue += due_at(file, self._delay, self.now) <= self.now
        self.oldest_age = max(self.oldest_age, self.now - written_at(file, self.now))
        self.no_gap.add(file.mef.gtcs)
        if finding := future_finding(file, self._delay, self.now, self.target.name):
            self.future.append(finding)

    def _differs(self, file: SpoolFile, record: Record) -> bool:
        if record.digest is None or record.size != file.size:
            return record.digest is not None
        self._compared += 1
        if self._compared > _MOST_COMPARED:
            return False
        try:
            with file.path.open("rb") as stream:
                return digest_of(stream) != record.digest
        except OSError:
            return False
