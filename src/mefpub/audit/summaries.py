"""Sums up each report, so that an audit keeps only the lines at its gaps and overlaps."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from mefpub.audit.files import ListFile, bad_line_findings, bad_line_messages
from mefpub.audit.stretches import Stretch, doubled_gtcs, joined, read_stretches
from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import BadLine
from mefpub.formats.ranges import GtcRange, GtcSet

File = TypeVar("File")
Pause = Callable[[], None]
"""Called between small steps of the parsing, so that the caller can give way to other work."""

_JOIN_EVERY = 20_000


@dataclass(frozen=True, slots=True)
class Summary:
    stretches: Sequence[Stretch] = ()
    problems: Sequence[str] = ()
    """The messages about its bad lines."""
    size: int = 0
    """Of what was read."""


class Report(NamedTuple):
    file: ListFile
    summary: Summary = Summary()

    def findings(self, target: str | None) -> list[Finding]:
        return self.file.findings(target) + bad_line_findings(self.summary.problems, self.file.name, target)


def summarise(
    files: Sequence[File],
    read: Callable[[list[File]], Iterable[tuple[File, bytes | Exception]]],
    known: MutableMapping[File, Summary],
    pause: Pause,
    wanted: Sequence[GtcRange] = (),
) -> dict[File, Exception]:
    """Add to `known` each of `files` that it lacks, and return the errors of those that cannot be read.

    In the end, a line that shares a GTC with any other is a stretch by itself. Only all the summaries
    together show which those are, so a report with a new overlap is read twice. A line with any of the
    `wanted` GTCs is by itself too.
    """
    errors: dict[File, Exception] = {}
    apart, unread = GtcSet(wanted), [file for file in files if file not in known]
    while True:
        for file, content in read(unread):
            known.pop(file, None)
            try:
                if isinstance(content, bytes):
                    known[file] = _summary(content, apart, pause)
                else:
                    errors[file] = content
            except DamagedFileError as error:
                errors[file] = error.with_traceback(None)
        singled = GtcSet([*doubled_gtcs(_stretches(known.values())), *wanted])
        unread = [file for file in files if file in known and _hides_any(known[file], singled)]
        if not unread:
            break
        # It only grows, so this ends even if a store gives two versions of a report by turns.
        apart = GtcSet(sorted([*apart, *singled]))
    # An overlap may have ended, as when a stray copy of a report is removed.
    for file, summary in known.items():
        if len(summary.stretches) > 1:
            known[file] = replace(summary, stretches=joined(summary.stretches, singled))
    return errors


def _stretches(summaries: Iterable[Summary]) -> Iterator[Stretch]:
    return (each for summary in summaries for each in summary.stretches)


def _hides_any(summary: Summary, singled: GtcSet) -> bool:
    return any(each.files > 1 and each.meets(singled) for each in summary.stretches)


def _summary(data: bytes, apart: GtcSet, pause: Pause) -> Summary:
    stretches: list[Stretch] = []
    bad_lines: list[BadLine] = []
    most = _JOIN_EVERY
    for each in read_stretches(data, apart):
        pause()
        if isinstance(each, BadLine):
            bad_lines.append(each)
            continue
        stretches.append(each)
        if len(stretches) > most:
            stretches = joined(stretches, apart)
            most = 2 * len(stretches) + _JOIN_EVERY
    return Summary(joined(stretches, apart), bad_line_messages(bad_lines), len(data))
