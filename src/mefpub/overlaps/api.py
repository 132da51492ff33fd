"""`trimmed_mefs`."""

from mefpub.overlaps.record import Trim, list_trims
from mefpub.storage.target import Target


def trimmed_mefs(target: Target) -> list[Trim]:
    """What a target records as dropped from its MEFs, by name. It needs no ledger, and takes no lease."""
    return list(list_trims(target.control.filesystem, target.layout).values())
