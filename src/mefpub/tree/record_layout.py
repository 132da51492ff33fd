"""The built-in record layout, and the choice among the installed ones."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from mefpub.backend import RecordLayout, Transaction
from mefpub.config.schema import suggestion
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.limits import MAX_TRANSACTION_BYTES
from mefpub.registry.plugins import Registry, installed

_MARK = b'{"mefpub_sef":'
_VERSION = 1

decode_transaction = msgspec.json.Decoder(Transaction).decode
_decode_block = msgspec.json.Decoder(Transaction).decode_lines
_encode_lines = msgspec.json.Encoder().encode_lines


class JsonLines(RecordLayout):
    """A line that gives the version, then one transaction a line, as `stream write` takes them."""

    name = "jsonl"

    def recognises(self, head: bytes) -> bool:
        return head.startswith(_MARK)

    def header(self) -> bytes:
        return b"%s%d}\n" % (_MARK, _VERSION)

    def encode(self, transactions: Sequence[Transaction]) -> bytes:
        return _encode_lines(transactions)

    def decode(self, chunks: Iterable[bytes], start: int) -> Iterator[Sequence[Transaction]]:
        rest, has_header = b"", False
        for chunk in chunks:
            lines = rest + chunk
            end = lines.rfind(b"\n") + 1
            lines, rest = lines[:end], lines[end:]
            if lines and not has_header:
                header, _, lines = lines.partition(b"\n")
                self._check_header(header)
                has_header = True
            yield from _decode_lines(lines, start)
            if len(rest) > MAX_TRANSACTION_BYTES:
                raise DamagedFileError(f"a record is longer than the limit of {MAX_TRANSACTION_BYTES} bytes")
        if rest:
            raise DamagedFileError("the last record is cut off")

    def _check_header(self, line: bytes) -> None:
        if line + b"\n" != self.header():
            version = line.removeprefix(_MARK).partition(b",")[0].rstrip(b"}")[:20].decode(errors="replace")
            raise DamagedFileError(
                f"its record layout has version {version}, and this mefpub reads version {_VERSION}; "
                "read it with a newer mefpub"
            )


def _decode_lines(lines: bytes, start: int) -> Iterator[list[Transaction]]:
    try:
        if lines and decode_transaction(lines[lines.rfind(b"\n", 0, -1) + 1 :]).gtc >= start:
            yield _decode_block(lines)
    except (ValueError, RecursionError):
        # The records in front of the bad one are still good.
        for line in lines[:-1].split(b"\n"):
            try:
                yield [decode_transaction(line)]
            except (ValueError, RecursionError) as error:
                raise DamagedFileError(f"a record cannot be read: {error}") from None


def layouts_of(config: Config, plugins: Registry | None) -> list[RecordLayout]:
    """The layout to write, followed by the others, in which older files may be."""
    known = [JsonLines(), *(plugins or installed()).record_layouts]
    wanted = config.stream.layout
    if all(layout.name != wanted for layout in known):
        hint = suggestion(wanted, (layout.name for layout in known))
        raise ConfigError(f"stream.layout: no record layout is named {wanted!r}; {hint}")
    return sorted(known, key=lambda layout: layout.name != wanted)
