"""Prunes the ledger a little at the end of each pass, and faster than the pass adds to it."""

import sqlite3
from datetime import date
from pathlib import Path

from mefpub.ledger.pruning import STEP_ROWS, prune_step, retained_since
from mefpub.publish.session import Session

_ROWS_FOR_A_DELIVERY = 4


def prune(session: Session, spool: Path) -> None:
    """The files in `spool` keep their rows, so it is the engine's own, and not one that `--spool` names."""
    target, calendar = session.target, session.lease.calendar
    if not calendar.trusted:
        return
    since = retained_since(target, calendar)
    before = min(calendar.day_of(since), _first_unsealed(session))
    try:
        for _ in range(1 + session.summary.published * _ROWS_FOR_A_DELIVERY // STEP_ROWS):
            if not prune_step(target, session.ledger, spool, since, before):
                return
    except sqlite3.OperationalError as error:
        # A step's journal can outgrow the ledger's reserve. A later pass does it.
        if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_FULL:
            raise


def _first_unsealed(session: Session) -> date:
    """A seal takes its digests from the rows."""
    if not session.seal_key:
        return date.max
    from mefpub.seal.progress import load_progress, progress_file

    return load_progress(progress_file(session.state, session.target)).first_unsealed or date.min
