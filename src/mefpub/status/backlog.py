"""Holds spool files against a ledger, without changing either."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from mefpub.ledger.database import Ledger, ledger_errors
from mefpub.ledger.rows import Evidence, Record, State
from mefpub.ledger.state import StateFolder
from mefpub.spool.folder import SpoolFile
from mefpub.storage.target import Target

# More names than this are not kept in memory: the spool is listed again instead.
MOST_NAMES = 10_000


@contextmanager
def read_ledger(state: StateFolder, target: Target) -> Iterator[Ledger]:
    """The target's ledger, or an empty one if it has none yet."""
    file = state.ledger(target)
    try:
        exists = file.stat().st_size > 0
    except FileNotFoundError:
        exists = False
    except OSError:
        # Opening it gives the error that names the file.
        exists = True
    with ledger_errors(file), closing(Ledger.for_reading(file if exists else None)) as ledger:
        yield ledger


def is_about(record: Record, file: SpoolFile) -> bool:
    return (record.size, record.mtime_ns) == (file.size, file.mtime_ns)


def unfinished_files(
    ledger: Ledger, target: Target, files: Sequence[SpoolFile]
) -> Iterator[tuple[SpoolFile, Record]]:
    """The files that the target is meant to have and that are not, as they now are, in its reports."""
    start = target.settings.start_gtc or 0
    finished = ledger.finished([file.name for file in files])
    wanted = [
        file
        for file in files
        if (file.name, file.size, file.mtime_ns) not in finished and file.mef.gtcs.max_gtc >= start
    ]
    records = ledger.records([file.name for file in wanted])
    for file in wanted:
        yield file, records.get(file.name) or Record(file.name, State.PENDING)


def unproved(ledger: Ledger, files: Sequence[SpoolFile]) -> Counter[str]:
    """Counts the delivered files that `spool.keep` must leave, as `inferred` or `unconfirmed`."""
    found = ledger.unproved([file.name for file in files]).values()
    return Counter("inferred" if evidence is Evidence.INFERRED else "unconfirmed" for evidence in found)


def as_conflict(record: Record) -> Record:
    return replace(record, state=State.CONFLICT, note="a different file was delivered under this name")
