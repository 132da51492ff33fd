"""The findings about receipts, each with the command that ends it."""

from mefpub.formats.findings import Finding, command
from mefpub.formats.receipts import Receipt

_ADVICE = {
    "no-receipt": "ask the consumer, and take its answer in with {take}; if it lacks the file, run {resend}; "
    "if it has the file and will send no receipt, run {accept}",
    "rejected": "once the consumer can load it, run {resend}; if it has loaded it after all, run {accept}",
    "loaded-twice": "see that the consumer keeps only one load, then run {accept}",
    "count-differs": "have the consumer correct its load, and take the new count in with {take}; "
    "if the difference is right, run {accept}",
    "unknown-file": "find out who sent it, then run {accept}; if other publishers' MEFs are in these "
    "receipts, also set the target's receipts_shared = true",
}


def advice(kind: str, name: str, target: str) -> str:
    return _ADVICE[kind].format(
        take=command("receipts", "FILE", "--target", target),
        resend=command("resend", target, name, "--reason", "TEXT", "--apply"),
        accept=command("receipts", "--target", target, "--accept", name, "--reason", "TEXT"),
    )


def receipt_finding(kind: str, cause: str, name: str, target: str) -> Finding:
    return Finding(kind, f"{cause}; {advice(kind, name, target)}", name, target)


def difference(receipt: Receipt, events: int | None, target: str, *, is_resent: bool) -> Finding | None:
    """What is wrong with the receipt of a MEF that was delivered with this many events."""
    if not receipt.loads:
        kind, cause = "rejected", "the consumer rejected it"
    elif receipt.loads > 1:
        kind, cause = "loaded-twice", f"the consumer loaded it {receipt.loads:,} times"
        cause += ", after it was sent again on purpose" if is_resent else ""
    elif not receipt.confirms(events):
        kind, cause = (
            "count-differs",
            f"the consumer counted {receipt.events:,} events, and it has {events:,}",
        )
    else:
        return None
    return receipt_finding(kind, cause, receipt.name, target)


def unknown_finding(receipt: Receipt, target: str) -> Finding:
    cause = f"the consumer {receipt.status} it, and it was not delivered to this target"
    return receipt_finding("unknown-file", cause, receipt.name, target)


def refusal_finding(name: str, cause: str, target: str, path: str | None = None) -> Finding:
    """For a file with the `path` that the command was given, or else in the polled folder."""
    again = command("receipts", path, "--target", target)
    otherwise = "" if path else ", or move it away"
    message = f"{cause}{otherwise}, then run {again}. None of it was taken in"
    return Finding("unreadable-receipt", message, name, target)
