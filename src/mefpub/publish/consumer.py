"""Notices a consumer that takes MEFs from a target that is not set `drained`."""

from dataclasses import replace

from mefpub.publish.books import Books
from mefpub.storage.journal import read_journal

_RECENT_SECONDS = 24 * 3600
_SAMPLE = 40
# One MEF that has gone is a loss, for `verify` to find. So are a few among many that stay.
_FEWEST_IF_ALL = 2
_FEWEST_IF_MOST = 10


def has_gone(books: Books, name: str | None, *, may_ask: bool) -> bool:
    """The sign that a routine pass can afford, which calls for `notice_consumer`. It is given once.

    A pass with a batch has looked already. Only with `may_ask` does an idle one make a request for it.
    """
    is_there = books.tally.has_last_mef
    if name is None or books.target.settings.drained or is_there:
        return False
    if is_there is None and not (may_ask and books.target.stat([name]) == [None]):
        return False
    if (standing := books.ledger.standing).last_mef == name:
        books.ledger.save_standing(replace(standing, last_mef=None))
    return True


def notice_consumer(books: Books) -> None:
    """If most recent deliveries have gone, apply the rules for a drained target, and record that there."""
    target, ledger, standing = books.target, books.ledger, books.ledger.standing
    if target.settings.drained:
        return
    # What this very pass has delivered would still be there.
    until = books.tally.began
    names = ledger.answered_between(max(until - _RECENT_SECONDS, standing.watched_since), until)
    sample = names[:: len(names) // _SAMPLE + 1]
    gone = target.stat(sample).count(None)
    if gone >= (_FEWEST_IF_ALL if gone == len(sample) else max(_FEWEST_IF_MOST, len(sample) // 2 + 1)):
        # A vanished mount would look the same.
        books.lease.check()
        ledger.save_standing(replace(standing, has_undeclared_consumer=True))
        target.treat_as_drained(True)
        books.journal.found = read_journal(target, books.lease.record)
        books.journal.remove_if_outdated()
        books.lease.record_drained()
