"""A file as a stream, on a session of its own, so that other requests go on meanwhile."""

import io
from typing import Any

from mefpub_ftps.pool import Pool


class Download(io.RawIOBase):
    def __init__(self, pool: Pool, command: str) -> None:
        self._pool, self._is_running = pool, False
        self._session = pool.take()
        try:
            self._data = self._session.start_transfer(command)
        except BaseException:
            pool.give_back(self._session)
            raise
        self._is_running, self._is_whole = True, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_whole or not len(buffer):
            return 0
        if count := self._data.recv_into(buffer):
            return count
        # A connection that broke looks like the end of the file. Only the reply tells them apart.
        try:
            self._session.end_transfer()
        finally:
            self._release()
        self._is_whole = True
        return 0

    def close(self) -> None:
        self._release()
        super().close()

    def _release(self) -> None:
        if self._is_running:
            self._is_running = False
            self._pool.give_back(self._session)
