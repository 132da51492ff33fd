"""Reads a target's own clock from the mtime of a file."""

from dataclasses import dataclass
from typing import Self

from mefpub.storage.small_files import create_file, stage_file, written_at
from mefpub.storage.target import Target


@dataclass(frozen=True)
class ClockReading:
    mtime: float
    taken: float
    """This machine's monotonic time, just after the write."""
    skew: float
    """Seconds by which the target is ahead, beyond what the write's duration and the resolution explain."""

    @classmethod
    def of(cls, target: Target, mtime: float, started: float) -> Self:
        """From the mtime of a file whose write began at `started` on this machine's clock."""
        # A reading is cut to milliseconds, so that much is never skew either.
        earliest = started - max(target.backend.mtime_semantics.resolution, 0.001)
        skew = min(mtime - earliest, 0.0) + max(mtime - target.clock.time(), 0.0)
        return cls(mtime, target.clock.monotonic(), round(skew, 3) or 0.0)

    def now(self, monotonic: float) -> float:
        """Never later than the target's real time, so that no day is closed early."""
        return self.mtime + monotonic - self.taken


def probe_clock(target: Target) -> ClockReading:
    """Read the target's clock from a file written for the purpose, and removed."""
    target, started = target.control, target.clock.time()
    name = target.layout.staging("file")
    staged = stage_file(target, target.uploads.new("file", name, b"\n"))
    if staged.token is not None and staged.mtime_ns is not None:
        target.uploads.discard([staged])
        return ClockReading.of(target, target.true_mtime_ns(staged.mtime_ns) / 1e9, started)
    target.uploads.discard([staged])
    mtime = written_at(target, create_file(target, name, b"\n") or staged)
    target.remove([name])
    return ClockReading.of(target, mtime, started)
