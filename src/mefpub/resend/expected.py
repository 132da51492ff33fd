"""What a copy must have in common with the MEF that was delivered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from mefpub.events.scan import Scan, ScanFailure
from mefpub.overlaps.record import Trim, read_trims
from mefpub.resend.results import Check
from mefpub.storage.decisions import Delivery
from mefpub.storage.layout import is_encrypted
from mefpub.storage.target import Target


@dataclass(frozen=True, slots=True)
class Expected:
    digests: frozenset[str]
    """Of a trimmed MEF also its original's, which is trimmed again on its way."""
    events: int | None
    is_other: bool
    """An operator accepted a file under this name that was not the spool's."""

    @classmethod
    def of(cls, delivery: Delivery, trim: Trim | None) -> Self:
        plain = None if is_encrypted(delivery.path or "") else delivery.sent_sha256
        digests = {delivery.sha256, plain}
        if trim and trim.describes(delivery.events):
            digests |= {trim.original.sha256, trim.sent.sha256}
        return cls(frozenset(filter(None, digests)), delivery.events, delivery.evidence is None)

    def check(self, scan: Scan | ScanFailure) -> Check | None:
        """The strongest check that can be made, if the copy passes it."""
        if self.digests:
            return "digest" if scan.digest and scan.digest.hex() in self.digests else None
        if self.is_other or not scan.digest:
            return None
        if self.events is None:
            return "gzip"
        return "count" if self.has_count_of(scan) else None

    def has_count_of(self, scan: Scan | ScanFailure) -> bool:
        return isinstance(scan, Scan) and scan.events == self.events


def expected_of(target: Target, deliveries: Mapping[str, Delivery]) -> dict[str, Expected]:
    trims = read_trims(target.control.filesystem, target.layout, list(deliveries))
    return {name: Expected.of(each, trims.get(name)) for name, each in deliveries.items()}
