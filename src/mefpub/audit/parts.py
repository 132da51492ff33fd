"""What a page or a table of several audits is made from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mefpub.audit.page import Label
from mefpub.audit.results import Audit
from mefpub.formats.wording import counted


@dataclass(frozen=True)
class Part:
    """One target's audit, or why it has none."""

    target: str | None
    audit: Audit | None = None
    error: str | None = None
    engine: str | None = None

    @property
    def name(self) -> str:
        return self.target or "Report files"

    @property
    def verdict(self) -> Label:
        if self.audit is None:
            return Label("bad", "Not audited")
        if self.audit.findings:
            return Label("bad", counted(len(self.audit.findings), "finding"))
        return (
            Label("good", "Nothing to look at")
            if self.audit.files
            else Label("open", "No report lists a file")
        )


def parts_of(audits: Iterable[Audit], failures: Mapping[str, str] | None) -> list[Part]:
    failed = (Part(target, error=error) for target, error in (failures or {}).items())
    return [*(Part(audit.target, audit) for audit in audits), *failed]
