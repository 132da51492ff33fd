"""This machine's time, as a parameter, so that no test waits for midnight."""

import os
import threading
import time
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

from mefpub.errors import ConfigError


class Clock:
    """The real clock. Tests and simulations pass a subclass."""

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> None:
        """Sleep until the event is set. It may return sooner, so callers look at the time again."""
        event.wait(min(seconds, threading.TIMEOUT_MAX))


def machine_zone() -> ZoneInfo:
    """The machine's zone by name, since the name is what a target records."""
    named = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    try:
        return ZoneInfo(named.rpartition("zoneinfo/")[2])
    except (LookupError, ValueError, OSError):
        pass
    import tzlocal

    with suppress(LookupError, ValueError, OSError):
        zone = ZoneInfo(tzlocal.get_localzone_name() or "UTC")
        # tzlocal passes over a TZ that has rules and no name, and a target would record its guess.
        if datetime.now(zone).utcoffset() == datetime.now().astimezone().utcoffset():
            return zone
    raise ConfigError("this machine's time zone has no known name; set timezone, or give --tz")
