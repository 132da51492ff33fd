"""What the engines of a site share of each target: its connections and its `bandwidth`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast
from zoneinfo import ZoneInfo

from mefpub.backend import Backend, Location
from mefpub.config.settings import TargetSettings
from mefpub.storage.bandwidth import Limiter
from mefpub.storage.pool import Pool
from mefpub.storage.pooled_backend import PooledBackend
from mefpub.system.clock import Clock

_ACTIVE: "ContextVar[Sharing | None]" = ContextVar("sharing", default=None)


class Sharing:
    """Targets of one name that are made within `sharing` share. Close it after them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools: list[tuple[object, Pool]] = []
        self._limiters: dict[object, Limiter] = {}

    def limiter(self, name: str, settings: TargetSettings, zone: ZoneInfo | None, clock: Clock) -> Limiter:
        with self._lock:
            new = Limiter(clock, settings.bandwidth, zone)
            return self._limiters.setdefault((name, settings.bandwidth, zone), new).sharer()

    def backends(
        self, name: str, kind: type[Backend], options: Any, settings: TargetSettings, clock: Clock
    ) -> Callable[[Location], Backend]:
        def own(place: Location) -> Backend:
            return kind(place, options, None)

        def pooled(place: Location) -> Backend:
            server = (name, kind, options, settings.connections, replace(place, url="", path=""))
            with self._lock:
                pool = next((pool for key, pool in self._pools if key == server), None)
                if pool is None:
                    self._pools.append((server, pool := Pool(own, settings.connections, clock)))
            return cast(Backend, PooledBackend(pool, own(place)))

        # A subclass may keep something of its folder that the inherited method knows nothing of.
        return pooled if "change_folder" in vars(kind) else own

    def close_unused(self) -> None:
        for _, pool in list(self._pools):
            pool.close_unused()

    def close(self) -> None:
        for _, pool in list(self._pools):
            pool.close()


def active_sharing() -> Sharing | None:
    return _ACTIVE.get()


@contextmanager
def sharing(shared: Sharing | None) -> Iterator[None]:
    before = _ACTIVE.set(shared)
    try:
        yield
    finally:
        _ACTIVE.reset(before)
