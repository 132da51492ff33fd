"""A statement in Prometheus's terms."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from mefpub.statement.results import Statement, TargetStatement

_DELIVERED = (
    ("delivered_files", "files", "MEFs that were delivered in the statement's period."),
    ("delivered_events", "events", "Events in those MEFs."),
)
_LOADED = (
    ("loaded_files", "loaded_files", "Those that the consumer has loaded."),
    ("loaded_events", "loaded_events", "Events that the consumer has loaded."),
    ("awaiting_files", "awaiting_files", "Those whose receipts are not due yet."),
)


def statement_metrics(statement: Statement) -> Iterator[Metric]:
    """A figure that is not known has no sample."""
    made = statement.made_at.timestamp()
    yield GaugeMetricFamily("mefpub_statement_timestamp_seconds", "When the statement was made.", made)
    read = [each for each in statement.targets if not each.error]
    complete = [(each, each.verdict != "incomplete") for each in statement.targets]
    yield _gauge("complete", "1 if the target could be read in full.", complete)
    differences = [(each, each.differences) for each in statement.targets]
    yield _gauge("differences", "The statement's findings.", differences)
    for figures, targets in ((_DELIVERED, read), (_LOADED, [each for each in read if each.takes_receipts])):
        for name, field, text in figures:
            yield _gauge(name, text, [(each, getattr(each, field)) for each in targets])


def _gauge(name: str, text: str, values: Iterable[tuple[TargetStatement, int]]) -> Metric:
    family = GaugeMetricFamily(f"mefpub_statement_{name}", text)
    for each, value in values:
        # A name from a path may contain bytes that are no UTF-8.
        target = each.target.encode(errors="backslashreplace").decode()
        labels = {"engine": each.engine} if each.engine else {}
        family.add_sample(family.name, {**labels, "target": target}, value)
    return family
