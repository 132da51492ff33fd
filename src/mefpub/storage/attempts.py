"""Starts work on a target again when a write's outcome is unknown."""

import logging
from collections.abc import Callable
from typing import TypeVar

from mefpub.backend import TransientError
from mefpub.errors import MefpubError, TargetError
from mefpub.storage.lease import Lease
from mefpub.storage.target import Target

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


def with_attempts(target: Target, work: Callable[[], Answer], progress: Callable[[], int] = int) -> Answer:
    """Repeat `work` after a `TransientError`. An attempt during which `progress` rose does not count."""
    try:
        return target.connection.budget().run(work, TransientError, progress)
    except TransientError as error:
        raise TargetError(f"{target.name}: {error}") from error


def give_back(lease: Lease, *, unfinished: bool) -> None:
    """Release the lease. A failure undoes nothing, and only makes another ledger wait for its expiry."""
    try:
        with_attempts(lease.target, lambda: lease.release(unfinished=unfinished))
    except MefpubError as error:
        log.info("%s: the lease was not released: %s", lease.target.name, error)
