"""Keeps a target's uploads to its `bandwidth`, over all of its connections, and counts what they send."""

import threading
from collections.abc import Callable, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from mefpub.config.bandwidth import TimedLimit
from mefpub.system.clock import Clock

# After a pause this many seconds' worth may go at once. It makes up for the waits between batches.
_BURST_SECONDS = 0.4


class _Account:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.paid_until: float | None = None


class Limiter:
    def __init__(
        self, clock: Clock, timetable: Sequence[TimedLimit] = (), zone: ZoneInfo | None = None
    ) -> None:
        """Without a `zone`, the timetable is in this machine's."""
        self.timetable = timetable
        self.on_sent: Callable[[int], None] | None = None
        """Told of each piece of a MEF, from any thread."""
        self._clock, self._zone = clock, zone
        self._account = _Account()

    def sharer(self) -> "Limiter":
        """For another engine: the two together keep to the limit, and each has its own `on_sent`."""
        other = Limiter(self._clock, self.timetable, self._zone)
        other._account = self._account
        return other

    @property
    def limit(self) -> int | None:
        """Bytes a second, just now."""
        if not self.timetable:
            return None
        now = datetime.fromtimestamp(self._clock.time(), self._zone)
        return next(
            (each.limit for each in self.timetable if each.applies_at(now.hour * 60 + now.minute)), None
        )

    def count(self, size: int) -> float:
        """Note bytes that are sent without waiting. Returns how long the others must now wait."""
        if not (limit := self.limit):
            return 0.0
        account = self._account
        with account.lock:
            now = self._clock.monotonic()
            paid = now if account.paid_until is None else max(account.paid_until, now - _BURST_SECONDS)
            account.paid_until = paid + size / limit
            return account.paid_until - now

    def wait(self, size: int) -> None:
        """Return when that many bytes may be sent."""
        if (seconds := self.count(size)) > 0:
            self._clock.sleep(seconds)
        if listener := self.on_sent:
            listener(size)


class Pacer:
    """The `on_read` of one upload."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._read = 0

    def __call__(self, size: int) -> None:
        self._read += size
        self._limiter.wait(size)

    def make_up(self, size: int) -> None:
        """After an upload, wait for what its backend has sent without reading it through `Upload.open`."""
        if size > self._read:
            self(size - self._read)
