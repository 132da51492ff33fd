"""Lets the service deliver new MEFs in the pauses of a routine reconcile.

It pauses only while it reads and plans. Only a MEF of which the ledger has no row goes out then, and the
reconcile leaves those to the next one. So nothing that it has read of any other MEF is outdated.
"""

import sqlite3
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context

from mefpub.errors import MefpubError
from mefpub.publish.session import Session
from mefpub.report.index import Index

_LOOK_EVERY = 0.02
# A target that has had fewer MEFs is listed too quickly to be worth a login.
LONG_LISTING_MEFS = 5000


class _CancelledError(Exception):
    pass


class Meanwhile:
    def __init__(
        self, session: Session, take: Callable[[], Collection[str]], send: Callable[[set[str]], None]
    ) -> None:
        """`take` gives the names of the spool files that have become due."""
        self._session, self._take, self._send = session, take, send
        self._next_look = 0.0
        self.sent: set[str] = set()
        """Those that went to `send`, whatever came of them."""
        self.left: set[str] = set()
        """Those that were taken, and must wait for the reconcile's end."""

    def pause(self) -> None:
        clock = self._session.target.clock
        if clock.monotonic() < self._next_look:
            return
        if names := set(self._take()):
            known = self._session.ledger.states(list(names)).keys()
            self.left |= known
            if new := names - known:
                self.sent |= new
                self._send(new)
        self._next_look = clock.monotonic() + _LOOK_EVERY

    def list_target(self, index: Index) -> None:
        """A listing takes up its connection to the end, so a long one has another, in a thread."""
        delivered = self._session.ledger.tally(self._session.target.clock.time()).files
        if delivered < LONG_LISTING_MEFS or not self._list_aside(index):
            index.list_target()

    def _list_aside(self, index: Index) -> bool:
        """False if that failed, as it does on a server that allows no further login."""
        is_listed, cancelled = threading.Event(), threading.Event()

        def end_if_cancelled() -> None:
            if cancelled.is_set():
                raise _CancelledError

        def work() -> None:
            with self._session.target.clone() as other, suppress(MefpubError, sqlite3.Error, _CancelledError):
                if other.control.answers_at_once():
                    mefs = None if other.control is other else other.filesystem
                    with index.pausing(end_if_cancelled):
                        index.list_from(other.control.filesystem, mefs)
                    is_listed.set()

        thread = threading.Thread(target=copy_context().run, args=(work,), name="mefpub-listing", daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                self.pause()
                thread.join(_LOOK_EVERY)
        finally:
            cancelled.set()
            thread.join()
        return is_listed.is_set()


def pausing(index: Index, meanwhile: Meanwhile | None) -> AbstractContextManager[None]:
    """Only for work that writes to neither the target nor the ledger."""
    return index.pausing(meanwhile.pause) if meanwhile else nullcontext()
