"""What a pass did on one target."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mefpub.errors import MefpubError, TargetError
from mefpub.formats.findings import Finding

if TYPE_CHECKING:
    from mefpub.report.daily import ReportUpdate
    from mefpub.storage.target import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TargetResult:
    """The outcome of a publish, a reconcile or a purge on one target. In a dry run, what it would be."""

    target: str
    published: int = 0
    events: int = 0
    bytes: int = 0
    meta_files: tuple[str, ...] = ()
    reported: int = 0
    """Lines added to reports."""
    reports: tuple[str, ...] = ()
    """The reports that were written."""
    closed: tuple[str, ...] = ()
    purged: tuple[str, ...] = ()
    planned: tuple[str, ...] = ()
    """In a dry run, the MEFs that would be sent."""
    skew: float | None = None
    """Seconds by which the target's clock is ahead of this machine's."""
    findings: tuple[Finding, ...] = ()
    error: MefpubError | None = None
    """Why the pass did not finish. What is counted above was done all the same."""
    released: tuple[str, ...] = ()
    """Deliveries that an operator confirmed with `release`."""
    trimmed: tuple[str, ...] = ()
    """The MEFs that were sent without their repeated events."""
    dropped: int = 0
    """Those events. They are not in `events`."""
    sealed: tuple[str, ...] = ()
    """The seals that were written."""


@dataclass
class PassSummary:
    target: "Target"
    published: int = 0
    events: int = 0
    bytes: int = 0
    reported: int = 0
    meta_files: list[str] = field(default_factory=list)
    purged: list[str] = field(default_factory=list)
    planned: list[str] = field(default_factory=list)
    trimmed: dict[str, int] = field(default_factory=dict)
    """Each with the events that it dropped."""
    sealed: list[str] = field(default_factory=list)
    has_resent: bool = False
    """A MEF was delivered on an operator's word, so a seal may have another digest for it."""
    skew: float | None = None
    failures: dict[str, str] = field(default_factory=dict)
    """MEFs that the target did not take this time, with the cause."""
    has_last_mef: bool | None = None
    """Whether the last pass's last MEF is still on the target, if a batch's own look has shown that."""
    _updates: list["ReportUpdate"] = field(default_factory=list)
    _findings: dict[Finding, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.began = self.target.clock.time()

    def add_report(self, update: "ReportUpdate") -> None:
        self._updates.append(update)
        self.reported += update.lines

    @property
    def has_reported(self) -> bool:
        return bool(self._updates)

    @property
    def has_written_closed_report(self) -> bool:
        return any(update.name.closed for update in self._updates)

    def add_findings(self, findings: Iterable[Finding]) -> None:
        self._findings.update(dict.fromkeys(findings))

    def find(self, kind: str, file: str | None, message: str) -> None:
        self.add_findings([Finding(kind, message, file, self.target.name)])

    def forget(self, file: str) -> None:
        """Drop what was said of a file that has been dealt with since."""
        self.failures.pop(file, None)
        self._findings = {finding: None for finding in self._findings if finding.file != file}

    def result(self, error: MefpubError | None = None) -> TargetResult:
        if error is None and self.failures:
            name, cause = next(iter(self.failures.items()))
            others = f" and {len(self.failures) - 1} more" if len(self.failures) > 1 else ""
            error = TargetError(f"{self.target.name}: cannot deliver {name}{others}: {cause}")
        final = {update.name.day: str(update.name) for update in self._updates}
        return TargetResult(
            target=self.target.name,
            published=self.published,
            events=self.events,
            bytes=self.bytes,
            meta_files=tuple(self.meta_files),
            reported=self.reported,
            reports=tuple(dict.fromkeys(final[each.name.day] for each in self._updates if each.written)),
            closed=tuple(str(each.name) for each in self._updates if each.closed),
            purged=tuple(self.purged),
            planned=tuple(self.planned),
            skew=self.skew,
            findings=tuple(self._findings),
            error=error,
            sealed=tuple(self.sealed),
            trimmed=tuple(self.trimmed),
            dropped=sum(self.trimmed.values()),
        )

    def warn_of_skew(self) -> None:
        if self.skew is not None and abs(self.skew) > self.target.settings.max_clock_skew:
            log.warning(
                "%s: CLOCK SKEW: its clock is %.0f s %s this machine's, past max_clock_skew. MEFs are "
                "delivered and reported, but no day is closed and nothing is purged until the clocks agree",
                self.target.name,
                abs(self.skew),
                "ahead of" if self.skew > 0 else "behind",
            )
