"""The findings of one verification, in bounded memory."""

from collections import Counter
from collections.abc import Iterable

from mefpub.formats.findings import Finding

# One wrong setting can give a finding for each of a million MEFs.
MOST_FINDINGS = 1000


class Findings:
    """Counts every finding, and keeps the first of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.kept: list[Finding] = []

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.counts[finding.kind] += 1
            if self.counts[finding.kind] <= MOST_FINDINGS:
                self.kept.append(finding)
