"""The lines of meta files and reports: `minGtc,maxGtc,eventCount,mefName`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mefpub.formats.names import MefName


@dataclass(frozen=True, slots=True)
class Entry:
    """One MEF as a line lists it. `events` is None where a line in another layout gives no count."""

    mef: MefName
    events: int | None

    def __str__(self) -> str:
        events = "" if self.events is None else self.events
        return f"{self.mef.gtcs.min_gtc},{self.mef.gtcs.max_gtc},{events},{self.mef}"


@dataclass(frozen=True, slots=True)
class BadLine:
    """A line that cannot be read, or not wholly. Lines are numbered from 1."""

    number: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.number}: {self.cause}"


def read_lines(data: bytes) -> Iterator[Entry | BadLine]:
    """What a meta file or report says, in its own order.

    A line that names a MEF but is otherwise doubtful gives both an `Entry` and a `BadLine`.
    """
    for number, line in enumerate(data.decode(errors="replace").splitlines(), 1):
        fields = line.split(",")
        mef = MefName.parse(fields[-1])
        if mef and len(fields) == 4 and fields[2].isdecimal():
            yield Entry(mef, int(fields[2]))
        elif line.strip():
            yield BadLine(number, "expected minGtc,maxGtc,eventCount,mefName")


def write_lines(entries: Iterable[Entry]) -> bytes:
    return "".join(f"{entry}\n" for entry in entries).encode()


def merge_report(versions: Sequence[bytes], entries: Iterable[Entry]) -> bytes:
    """One report from a day's files and the entries that they do not list yet, by minimum GTC.

    No line is lost. A single file that gains nothing comes back byte for byte.
    """
    listed = {line.mef: line for data in versions for line in read_lines(data) if isinstance(line, Entry)}
    new = [entry for entry in entries if entry.mef not in listed]
    if len(versions) == 1 and not new:
        return versions[0]
    return write_lines(sorted([*listed.values(), *new], key=lambda entry: entry.mef))
