"""A status in Prometheus's terms, for /metrics and for the text file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from prometheus_client import generate_latest, write_to_textfile
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError, StateError
from mefpub.publish.summary import TargetResult
from mefpub.status.api import Status, TargetStatus, read_status
from mefpub.storage.target import Target

_OF_A_TARGET: tuple[tuple[str, str, Callable[[TargetStatus], float | None]], ...] = (
    ("backlog_files", "Spool files that are not in the target's report yet.", lambda s: s.backlog),
    ("backlog_bytes", "The size of the backlog.", lambda s: s.backlog_bytes),
    ("oldest_pending_age_seconds", "The backlog's age, or 0.", lambda s: s.oldest_pending_age or 0),
    ("last_gtc", "The highest GTC that was delivered.", lambda s: s.last_gtc),
    ("delivered_files", "MEFs that were ever delivered.", lambda s: s.files),
    ("delivered_events", "Events in the MEFs that were ever delivered.", lambda s: s.events),
    ("gaps", "Runs of GTCs that are neither delivered, pending nor accepted.", lambda s: len(s.gaps)),
    ("missing_gtcs", "GTCs in those gaps.", lambda s: sum(gap.width for gap in s.gaps)),
    ("held_files", "MEFs held back because their GTCs are already published.", lambda s: s.held),
    ("in_doubt_files", "MEFs that a consumer may or may not have.", lambda s: s.in_doubt),
    ("conflict_files", "MEFs whose name the target has with other content.", lambda s: s.conflicts),
    ("damaged_files", "Spool files that are damaged or misnamed.", lambda s: s.damaged),
    ("findings", "All that `mefpub status` names for an operator.", lambda s: len(s.findings)),
    ("committing_files", "MEFs whose commit has started and has no outcome yet.", lambda s: s.committing),
    ("oldest_commit_age_seconds", "The age of the oldest commit, or 0.", lambda s: s.oldest_commit_age or 0),
    ("awaiting_done_files", "Delivered MEFs whose done files have not shown.", lambda s: s.awaiting_done),
    ("oldest_done_age_seconds", "The longest wait for a done file, or 0.", lambda s: s.oldest_done_age or 0),
    ("inferred_files", "Spool files that are kept since their delivery is inferred.", lambda s: s.inferred),
    ("unconfirmed_files", "Spool files that are kept since only a report has them.", lambda s: s.unconfirmed),
    ("clock_skew_seconds", "How far the target's clock is ahead of this machine's.", lambda s: s.skew),
    ("last_success_timestamp_seconds", "When a pass last finished, or 0.", lambda s: s.last_success or 0),
    ("target_failing", "1 if the last pass failed, or this one hangs.", lambda s: s.error is not None),
)

_OF_THE_TREE: tuple[tuple[str, str, Callable[[Status], float]], ...] = (
    ("tree_waiting_gtcs", "GTCs in closed event files that are in no MEF yet.", lambda s: s.tree_gtcs),
    ("tree_oldest_age_seconds", "The age of the oldest such file, or 0.", lambda s: s.oldest_tree_age or 0),
    ("tree_findings", "The tree's findings and errors.", lambda s: len(s.tree_findings) + bool(s.tree_error)),
)


def gauge(name: str, text: str, label: str, values: Iterable[tuple[str, float | None]]) -> Metric:
    family = GaugeMetricFamily(f"mefpub_{name}", text, labels=[label])
    for key, value in values:
        if value is not None:
            # A name from a path may contain bytes that are no UTF-8.
            family.add_metric([key.encode(errors="backslashreplace").decode()], value)
    return family


def status_metrics(status: Status | None) -> Iterator[Metric]:
    """None stands for a spool that cannot be read."""
    yield GaugeMetricFamily("mefpub_spool_readable", "1 if the spool could be read.", status is not None)
    if status is None:
        return
    for name, text, of_tree in _OF_THE_TREE:
        yield GaugeMetricFamily(f"mefpub_{name}", text, of_tree(status))
    for name, text, value in _OF_A_TARGET:
        yield gauge(name, text, "target", ((each.target, value(each)) for each in status.targets))


class _Fixed(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def as_text(metrics: Iterable[Metric]) -> bytes:
    return generate_latest(_Fixed(metrics))


def write_text_file(path: Path, metrics: Iterable[Metric]) -> None:
    try:
        write_to_textfile(str(path), _Fixed(list(metrics)))
    except OSError as error:
        raise StateError(f"{path}: cannot write the metrics: {error.strerror}") from None


def write_metrics(
    path: Path, config: Config, targets: Sequence[Target], results: Sequence[TargetResult]
) -> None:
    """Write the metrics after a pass. `results` add the failures that a ledger could not record."""
    # An earlier run that is still at work is no failure.
    errors = {r.target: str(r.error) for r in results if r.error and not isinstance(r.error, BusyError)}
    try:
        read = read_status(config, targets)
        each = tuple(replace(one, error=errors.get(one.target, one.error)) for one in read.targets)
        status = replace(read, targets=each)
    except MefpubError:
        status = None
    write_text_file(path, status_metrics(status))
