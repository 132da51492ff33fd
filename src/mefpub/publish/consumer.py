"""Notices a consumer that takes MEFs from a target that is not set `drained`."""

from dataclasses import replace

from mefpub.publish.session import Session
from mefpub.storage.journal import read_journal

_RECENT_SECONDS = 24 * 3600
_SAMPLE = 40
# One MEF that has gone is a loss, for `verify` to find. So are a few among many that stay.
_FEWEST_IF_ALL = 2
_FEWEST_IF_MOST = 10


def last_mef_has_gone(session: Session) -> bool:
    """The sign that a routine pass can afford, which calls for `notice_consumer`. It is given once.

    A pass with a batch has looked already. The service's idle passes are too frequent to ask.
    """
    target, name, is_there = session.target, session.last_mef, session.summary.has_last_mef
    if name is None or target.settings.drained or is_there:
        return False
    if is_there is None and (session.keeps_lease or target.stat_mefs([name]) != [None]):
        return False
    if (header := session.ledger.header).last_mef == name:
        session.ledger.save_header(replace(header, last_mef=None))
    return True


def notice_consumer(session: Session) -> None:
    """If most recent deliveries have gone, apply the rules for a drained target, and record that there."""
    target, ledger, header = session.target, session.ledger, session.ledger.header
    if target.settings.drained:
        return
    # What this very pass has delivered would still be there.
    until = session.summary.began
    names = ledger.answered_between(max(until - _RECENT_SECONDS, header.watched_since), until)
    sample = names[:: len(names) // _SAMPLE + 1]
    gone = target.stat_mefs(sample).count(None)
    if gone >= (_FEWEST_IF_ALL if gone == len(sample) else max(_FEWEST_IF_MOST, len(sample) // 2 + 1)):
        # A vanished mount would look the same.
        session.lease.check()
        if target.control is not target:
            target.shows_its_files()
        ledger.save_header(replace(header, has_undeclared_consumer=True))
        target.treat_as_drained(True)
        session.journal.found = read_journal(target, session.lease.record)
        session.journal.remove_if_outdated()
        session.lease.record_drained()
