"""A target's sessions. FTP does one thing at a time on each, so a batch or an open file takes several."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from mefpub.backend import TransientError
from mefpub_ftps.errors import FAILURES
from mefpub_ftps.session import Session

log = logging.getLogger("mefpub.ftp")

# Well below the few minutes after which servers and firewalls drop an idle connection.
_IDLE_SECONDS = 60


class Pool:
    def __init__(self, log_in: Callable[[], Session], most: int) -> None:
        self._log_in, self._most = log_in, most
        self._idle: list[tuple[float, Session]] = []
        """Each with the time of its last use, the latest last."""
        self._busy: set[Session] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def take(self) -> Session:
        """An idle session or a new one, until `give_back`."""
        if self._is_closed:
            raise TransientError("the connection was closed", refused=True)
        with self._lock:
            self._drop_stale()
            session = self._idle.pop()[1] if self._idle else None
        session = session or self._log_in()
        self._busy.add(session)
        return session

    def give_back(self, session: Session) -> None:
        with self._lock:
            self._busy.discard(session)
            if session.is_ready and not self._is_closed:
                self._idle.append((time.monotonic(), session))
            else:
                session.close()

    @contextmanager
    def session(self) -> Iterator[Session]:
        session = self.take()
        try:
            yield session
        finally:
            self.give_back(session)

    def grow(self, wanted: int) -> int:
        """Log in side by side until `wanted` sessions are idle, if the server allows. Gives their number."""
        with self._lock:
            self._drop_stale()
        if (lacking := min(wanted, self._most) - len(self._idle)) > 0 and wanted > 1:
            with ThreadPoolExecutor(lacking) as threads:
                logins = [threads.submit(self._add) for _ in range(lacking)]
            if not all(login.result() for login in logins) and self._idle:
                self._most = len(self._idle)
                log.info("going on with %d FTP connections, since one more failed", self._most)
        return max(min(len(self._idle), self._most), 1)

    def interrupt(self) -> None:
        self.close()
        for session in list(self._busy):
            session.interrupt()

    def close(self) -> None:
        """A session that an open file uses lasts until that is closed."""
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop()[1].close()

    def _add(self) -> bool:
        try:
            self.give_back(self._log_in())
        except FAILURES:
            return False
        return True

    def _drop_stale(self) -> None:
        while self._idle and time.monotonic() - self._idle[0][0] > _IDLE_SECONDS:
            self._idle.pop(0)[1].close()
