"""The receipts of MEFs beyond `ledger_retention`, which only the target has."""

from collections.abc import Collection, Iterable

from mefpub.formats.receipts import Answer
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.recall import recall_named
from mefpub.ledger.receipts import ReceiptTables
from mefpub.receipts.store import StoredReceipts
from mefpub.storage.target import Target


def pruned_answers(target: Target, ledger: Ledger, names: Iterable[str]) -> dict[str, tuple[Answer, ...]]:
    """Of those whose receipts the ledger may have had, and has no more."""
    old = PrunedDays(ledger).among(names)
    if not (lacking := old - ReceiptTables(ledger).loads(list(old)).keys()):
        return {}
    return {name: each.answers for name, each in StoredReceipts(target).of(lacking).items()}


def recall_receipts(target: Target, ledger: Ledger, names: Collection[str]) -> None:
    """With their MEFs' rows, so that a new answer is held against both."""
    recall_named(target, ledger, names)
    if answers := pruned_answers(target, ledger, names):
        ReceiptTables(ledger).restore(answers)


def without_rows(ledger: Ledger, names: Iterable[str]) -> set[str]:
    old = PrunedDays(ledger).among(names)
    return old - ledger.states(list(old)).keys()
