"""The receipts of MEFs beyond `ledger_retention`, which only the target has."""

from collections.abc import Collection, Iterable, Mapping

from mefpub.formats.names import MefName
from mefpub.formats.receipts import Answer, Receipt
from mefpub.ledger.database import Ledger
from mefpub.ledger.pruned import PrunedDays
from mefpub.ledger.recall import look_up, recall_named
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


def differing(target: Target, ledger: Ledger, receipts: Mapping[str, Receipt]) -> list[str]:
    """Those of these pruned MEFs that were not simply loaded once, with their reports' counts."""
    counted = (MefName.parse(name) for name, each in receipts.items() if each.events is not None)
    days = {day for own in PrunedDays(ledger).days_of(filter(None, counted)).values() for day in own}
    counts = {each.name: each.events for each in look_up(target, ledger, days, receipts.__contains__)}
    return [name for name, each in receipts.items() if each.loads != 1 or not each.confirms(counts.get(name))]


def without_rows(ledger: Ledger, names: Iterable[str]) -> set[str]:
    old = PrunedDays(ledger).among(names)
    return old - ledger.states(list(old)).keys()
