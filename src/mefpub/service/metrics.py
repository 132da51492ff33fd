"""A status in Prometheus's terms, for /metrics and for the text file."""

from calendar import timegm
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from prometheus_client import generate_latest, write_to_textfile
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mefpub.config.settings import Config
from mefpub.errors import BusyError, MefpubError, StateError
from mefpub.publish.summary import TargetResult
from mefpub.status.api import read_status
from mefpub.status.results import Disk, Receipts, Seals, Status, TargetStatus
from mefpub.storage.target import Target

Part = TypeVar("Part")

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
    ("other_findings", "The findings that no other metric counts.", lambda s: _other_findings(s)),
    ("trimmed_files", "MEFs that were delivered without repeated events.", lambda s: s.trimmed),
    ("dropped_events", "The repeated events that were left out of them.", lambda s: s.dropped),
    ("resent_files", "MEFs that were sent again on purpose.", lambda s: s.resent),
    ("resend_unfinished", "1 if a resend has begun and has not ended.", lambda s: s.resending),
    ("decisions", "Operators' decisions that this ledger has put on record.", lambda s: s.decisions),
)

_OF_RECEIPTS: tuple[tuple[str, str, Callable[[Receipts], float | None]], ...] = (
    ("receipted_files", "MEFs that the consumer has ever loaded.", lambda r: r.receipted),
    ("receipts_awaiting", "Delivered MEFs without a receipt.", lambda r: r.awaiting),
    ("receipts_overdue", "Those that have waited longer than receipt_within.", lambda r: r.overdue),
    ("receipts_rejected", "MEFs that the consumer has rejected.", lambda r: r.rejected),
    ("receipts_differing", "MEFs loaded twice, counted otherwise or unknown.", lambda r: r.differing),
    ("last_receipt_timestamp_seconds", "When the last answer was taken in.", lambda r: r.last_receipt),
)

_OF_SEALS: tuple[tuple[str, str, Callable[[Seals], float | None]], ...] = (
    ("unsealed_days", "Days that are over and have no seal.", lambda s: s.unsealed_days),
    (
        "last_sealed_day_timestamp_seconds",
        "The last sealed day, as its midnight in UTC.",
        lambda s: timegm(s.last_sealed.timetuple()) if s.last_sealed else None,
    ),
)

_OF_A_DISK: tuple[tuple[str, str, Callable[[Disk], float]], ...] = (
    ("disk_used_ratio", "The used part of its bytes or inodes.", lambda d: d.used_percent / 100),
    ("disk_max_ratio", "The setting max_disk_use.", lambda d: d.max_percent / 100),
    ("disk_free_bytes", "The room that is left on the disk.", lambda d: d.free_bytes),
)

_OF_THE_ENGINE: tuple[tuple[str, str, Callable[[Status], float | None]], ...] = (
    ("last_arrival_timestamp_seconds", "When the newest MEF was written.", lambda s: s.last_arrival),
    ("expect_every_seconds", "The setting spool.expect_every.", lambda s: s.expect_every),
    ("tree_overdue", "1 if events are 5 minutes past generate.max_age.", lambda s: s.tree_overdue),
    (
        "tree_waiting_gtcs",
        "GTCs in event files, open or closed, that are in no MEF yet.",
        lambda s: s.tree_gtcs,
    ),
    ("tree_oldest_age_seconds", "The age of the oldest of them, or 0.", lambda s: s.oldest_tree_age or 0),
    ("tree_findings", "The tree's findings and errors.", lambda s: len(s.tree_findings) + bool(s.tree_error)),
)

_COUNTED_KINDS = {
    *("held", "in-doubt", "conflict", "damaged", "disk-space", "unsealed", "unfinished-resend"),
    *("no-receipt", "rejected", "loaded-twice", "count-differs", "unknown-file"),
}


def _other_findings(status: TargetStatus) -> int:
    # A misnamed spool file counts as damaged.
    misnamed = status.damaged - sum(finding.kind == "damaged" for finding in status.findings)
    return sum(finding.kind not in _COUNTED_KINDS for finding in status.findings) - misnamed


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
    for name, text, value in _OF_THE_ENGINE:
        yield GaugeMetricFamily(f"mefpub_{name}", text, value(status))
    yield from _gauges(_OF_A_DISK, "disk", {"spool": status.spool_disk, "state": status.state_disk})
    expiries = ((key.file, key.expires) for key in status.keys)
    yield gauge("key_expiry_timestamp_seconds", "When a key in the file expires.", "file", expiries)
    targets = status.targets
    yield from _gauges(_OF_A_TARGET, "target", {each.target: each for each in targets})
    of_a_disk = [(f"target_{name}", text, value) for name, text, value in _OF_A_DISK]
    yield from _gauges(of_a_disk, "target", {each.target: each.disk for each in targets})
    yield from _gauges(_OF_RECEIPTS, "target", {each.target: each.receipts for each in targets})
    yield from _gauges(_OF_SEALS, "target", {each.target: each.seal for each in targets})


def _gauges(
    table: Iterable[tuple[str, str, Callable[[Part], float | None]]],
    label: str,
    parts: Mapping[str, Part | None],
) -> Iterator[Metric]:
    for name, text, value in table:
        yield gauge(name, text, label, ((key, value(part)) for key, part in parts.items() if part))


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


def pass_metrics(
    config: Config, targets: Sequence[Target], results: Sequence[TargetResult]
) -> Iterator[Metric]:
    """The metrics after a pass. `results` add the failures that a ledger could not record."""
    # An earlier run that is still at work is no failure.
    errors = {r.target: str(r.error) for r in results if r.error and not isinstance(r.error, BusyError)}
    try:
        read = read_status(config, targets)
        each = tuple(replace(one, error=errors.get(one.target, one.error)) for one in read.targets)
        status = replace(read, targets=each)
    except MefpubError:
        status = None
    return status_metrics(status)
