"""Tells from the lease, without writing, whether a publisher is at work on a target."""

from mefpub.storage.lease_record import read_lease
from mefpub.storage.mef_place import MefPlace

# A batch that has been on its way for longer is worth a look, whoever owns the lease.
_LONGEST_BATCH = 3600.0


class LeaseWatch:
    """Make it before the target is listed, and ask it afterwards."""

    def __init__(self, place: MefPlace) -> None:
        self._target = place.target.control
        self._started = place.target.clock.time()
        self._record = place.lease
        self.former_zones = self._record.former_zones if self._record else ()

    def busy_since(self) -> float | None:
        """The oldest mtime that the meta file of a batch in flight can have, if there may be one."""
        return self._started - _LONGEST_BATCH if self._at_work() else None

    def _at_work(self) -> bool:
        target = self._target
        found = read_lease(target)
        record = found.record if found else None
        if record != self._record:
            return True
        if not (found and record and record.holder):
            return False
        try:
            renewed: float = target.filesystem.info(found.name)["mtime"]
        except FileNotFoundError:
            return True
        return target.clock.time() - renewed <= record.holder.seconds + target.settings.max_clock_skew
