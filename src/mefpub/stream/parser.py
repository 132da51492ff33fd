"""Turns JSON Lines into transactions, and sets bad lines aside."""

import codecs
import io
import json
import logging
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from mefpub.backend import Transaction
from mefpub.formats.findings import Finding
from mefpub.formats.limits import MAX_TRANSACTION_BYTES
from mefpub.formats.ranges import MAX_GTC
from mefpub.storage.layout import unique
from mefpub.stream.input import read_input
from mefpub.system import disk
from mefpub.tree.record_layout import decode_transaction

log = logging.getLogger(__name__)

# The log names every bad line. A result names this many, so that a long run's memory stays flat.
_MAX_FINDINGS = 1000
_TOO_LONG = f"it is longer than the limit of {MAX_TRANSACTION_BYTES} bytes"
_SHAPE = 'a line is {"gtc": 1, "time": 1537400637, "events": ["..."]}'


class InputParser:
    """Bad lines go, as they came, to a new file in `folder`; nowhere if that is None.

    `command`, followed by that file's path, takes them once they are corrected.
    """

    def __init__(self, folder: Path | None, command: str) -> None:
        self._command = command
        self.rejected = 0
        self._path = folder / f"rejected-{unique()}.jsonl" if folder else None
        self._file: disk.NewFile | None = None
        self._findings: list[Finding] = []
        self._number = 0

    def close(self) -> None:
        if self._file:
            self._file.close()

    @property
    def rejected_file(self) -> Path | None:
        return self._path if self.rejected else None

    @property
    def findings(self) -> tuple[Finding, ...]:
        more = self.rejected - len(self._findings)
        rest = [self._finding(f"{more:,} more lines were rejected, and the log names each")] if more else []
        return (*self._findings, *rest)

    def batches(self, source: BinaryIO, stop: Callable[[], bool]) -> Iterator[list[Transaction]]:
        """The good lines as they arrive. A batch is empty while the input is idle."""
        rest, is_overlong = b"", False
        for chunk in read_input(source, stop):
            rejected = self.rejected
            if is_overlong:
                tail, end, chunk = chunk.partition(b"\n")
                self._keep(tail + end)
                is_overlong = not end
            # Five times as fast as `split`, which looks at each byte.
            lines = io.BytesIO(chunk).readlines()
            if not chunk or chunk.endswith(b"\n"):
                lines.append(b"")
            lines[0] = rest + lines[0]
            rest = lines.pop()
            batch = self._parse(lines)
            if len(rest) > MAX_TRANSACTION_BYTES:
                self._number += 1
                self._reject(rest, _TOO_LONG)
                rest, is_overlong = b"", True
            if self._file and self.rejected > rejected:
                self._file.sync()
            yield batch
        # A line that a stop cut short is not bad: its sender will send it again.
        yield self._parse([rest] if rest and not stop() else [])
        if self._file:
            self._file.sync()

    def _parse(self, lines: list[bytes]) -> list[Transaction]:
        if not lines:
            return []
        try:
            batch = list(map(decode_transaction, lines))
            numbers = [each.gtc for each in batch] + [each.time for each in batch]
            # Only the first line can have started in an earlier chunk, and so be too long.
            if min(numbers) >= 0 and max(numbers) <= MAX_GTC and len(lines[0]) <= MAX_TRANSACTION_BYTES:
                self._number += len(lines)
                return batch
        except (ValueError, RecursionError):
            pass
        batch = []
        for line in (each.removesuffix(b"\n") for each in lines):
            self._number += 1
            answer = _read_line(line)
            if isinstance(answer, str):
                self._reject(line + b"\n", answer)
            elif answer:
                batch.append(answer)
        return batch

    def _reject(self, data: bytes, cause: str) -> None:
        self.rejected += 1
        self._keep(data)
        finding = self._finding(f"line {self._number}: {cause}")
        log.warning("%s", finding)
        if len(self._findings) < _MAX_FINDINGS:
            self._findings.append(finding)

    def _finding(self, message: str) -> Finding:
        if self._path:
            again = f"mefpub {self._command} {shlex.quote(str(self._path))}"
            message += f"; set aside in {self._path}; correct it there, and run `{again}`"
        return Finding("unreadable-line", message)

    def _keep(self, data: bytes) -> None:
        if self._path and not self._file:
            self._file = disk.NewFile(self._path)
            disk.sync_folder(self._path.parent)
        if self._file:
            self._file.write(data)


def _read_line(line: bytes) -> Transaction | str | None:
    """A transaction, or why the line is none, or None for a blank line."""
    if len(line) > MAX_TRANSACTION_BYTES:
        return _TOO_LONG
    # Files that were joined have a byte order mark each, and DOS ends a file with Ctrl-Z.
    line = line.removeprefix(codecs.BOM_UTF8).strip(b" \t\x0c\x1a")
    if not line:
        return None
    try:
        transaction = decode_transaction(line)
    except RecursionError:
        return "it is nested too deeply"
    except ValueError as error:
        if _has_lone_surrogate(line):
            return "it has half of a surrogate pair, which is no character and cannot go into a MEF"
        return f"{error} ({_SHAPE})"
    for field, value in (("gtc", transaction.gtc), ("time", transaction.time)):
        if not 0 <= value <= MAX_GTC:
            return f"{field} must be a whole number from 0 to 2**64"
    return transaction


def _has_lone_surrogate(line: bytes) -> bool:
    try:
        return re.search("[\ud800-\udfff]", json.dumps(json.loads(line), ensure_ascii=False)) is not None
    except (ValueError, RecursionError):
        return False
