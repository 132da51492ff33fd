"""Gets copies of delivered MEFs, each proved to have what the consumer got."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

from mefpub.config.settings import Config
from mefpub.errors import ConfigError, TargetError
from mefpub.events.counter import EventCounter
from mefpub.events.scan import Scan, scan_files
from mefpub.ledger.rows import Record
from mefpub.overlaps.record import Trim
from mefpub.publish.digests import read_digests
from mefpub.spool.folder import SpoolFile
from mefpub.storage.layout import is_encrypted
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

log = logging.getLogger(__name__)

_PIECE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class DeliveredCopy:
    name: str
    path: Path
    sha256: str
    """Of the MEF as it was delivered, before any encryption."""
    without: tuple[tuple[int, int], ...] = ()
    """The events of this copy that were not delivered, since it is the original of a trimmed MEF."""


class DeliveredCopies:
    """For one pass. It looks in the spool, on the target itself, and on the other targets."""

    def __init__(self, config: Config, target: Target, counter: EventCounter) -> None:
        self._config, self._target, self._counter = config, target, counter
        self._resources = ExitStack()
        self._failed: set[str] = set()

    def close(self) -> None:
        self._resources.close()

    def proved_digest(self, record: Record) -> bytes | None:
        """The original's, if this ledger or an earlier one has proof that the MEF was delivered."""
        if record.is_proved:
            return record.digest
        digest = self._digests.get(record.name)
        return digest if record.digest in (None, digest) else None

    def fetch(self, record: Record, trim: Trim | None, beside: SpoolFile, to: Path) -> DeliveredCopy | None:
        """`beside` is the new MEF, which may itself be the delivered one under another name."""
        proved = self.proved_digest(record)
        on_target = partial(self._open_on_target, record.name)
        sent = trim.sent.digest if trim else record.digest
        for opener in self._openers(record, beside, on_target) if proved else [on_target]:
            if (digest := _copy(opener, to)) is None:
                continue
            # What lies on the target under a reported name was delivered, whatever the ledger knows of it.
            is_seen = opener is on_target and not (sent or proved) and self._has_count(to, record.events)
            if is_seen or digest == (sent or proved):
                return DeliveredCopy(record.name, to, digest.hex())
            if trim and digest == proved == trim.original.digest:
                return DeliveredCopy(record.name, to, trim.sent.sha256, trim.positions)
        return None

    def _openers(
        self, record: Record, beside: SpoolFile, on_target: Callable[[], BinaryIO]
    ) -> Iterator[Callable[[], BinaryIO]]:
        if spool := self._config.spool.path:
            yield lambda: (spool / record.name).open("rb")
        if beside.mef.gtcs == record.mef.gtcs:
            yield lambda: beside.path.open("rb")
        yield on_target
        for other in self._others:
            if other.name not in self._failed:
                yield partial(self._open_on_other, other, record.name)

    def _open_on_target(self, name: str) -> BinaryIO:
        [info] = self._target.stat_mefs([name])
        if info is None or info.is_folder or is_encrypted(info.name):
            raise FileNotFoundError(name)
        stream: BinaryIO = self._target.filesystem.open(info.name)
        return stream

    def _open_on_other(self, other: Target, name: str) -> BinaryIO:
        try:
            return MefPlace(other).open_plain(name)
        except (TargetError, ConfigError) as error:
            self._failed.add(other.name)
            log.warning("%s: no copy of %s can be had from %s", self._target.name, name, error)
            raise

    def _has_count(self, path: Path, events: int | None) -> bool:
        [scan] = scan_files([str(path)], self._counter)
        return isinstance(scan, Scan) and events in (None, scan.events)

    @cached_property
    def _digests(self) -> dict[str, bytes]:
        return read_digests(self._target)

    @cached_property
    def _others(self) -> list[Target]:
        targets = configured_targets(self._config) if self._config.targets else []
        return [self._resources.enter_context(each) for each in targets if each.url != self._target.url]


def _copy(opener: Callable[[], BinaryIO], to: Path) -> bytes | None:
    """The copy's SHA-256, or None if the source fails. A failure to write it is raised."""
    digest = hashlib.sha256()
    with to.open("wb") as sink, ExitStack() as stack:
        source = None
        while True:
            try:
                source = source or stack.enter_context(opener())
                data = source.read(_PIECE_BYTES)
            except (OSError, TargetError, ConfigError):
                return None
            if not data:
                return digest.digest()
            digest.update(data)
            sink.write(data)
