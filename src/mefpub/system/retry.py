"""The retry budget: how often work that failed for a passing cause is repeated, and after what pause."""

from collections.abc import Callable
from typing import TypeVar

from mefpub.system.clock import Clock

Answer = TypeVar("Answer")

_LONGEST_PAUSE = 10.0


class RetryBudget:
    """The retries of one piece of work. Each pause is twice the last."""

    def __init__(
        self,
        retries: int,
        clock: Clock,
        *,
        first_pause: float = 0.2,
        on_retry: Callable[[Exception], None] | None = None,
    ) -> None:
        self._retries = retries
        self._clock = clock
        self._first_pause = first_pause
        self._on_retry = on_retry
        self._used = 0

    def retry(self, cause: Exception) -> bool:
        """Pause before another attempt. False, at once, if none is left."""
        if self._used == self._retries:
            return False
        if self._on_retry:
            self._on_retry(cause)
        self._clock.sleep(min(self._first_pause * 2 ** min(self._used, 10), _LONGEST_PAUSE))
        self._used += 1
        return True

    def reset(self) -> None:
        """After an attempt that made progress, so that long work survives a flaky link."""
        self._used = 0

    def run(
        self, work: Callable[[], Answer], on: type[Exception], progress: Callable[[], int] = int
    ) -> Answer:
        """Repeat `work` while it raises `on`, and raise the last error. A rise of `progress` resets."""
        while True:
            before = progress()
            try:
                return work()
            except on as error:
                if progress() != before:
                    self.reset()
                if not self.retry(error):
                    raise
