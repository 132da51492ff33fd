"""The findings about MEFs on a target that no meta file and no report names."""

from collections.abc import Iterator

from mefpub.formats.findings import Finding, command
from mefpub.formats.names import MefName

_ORPHANS_SHOWN = 100


def orphan_advice(target: str) -> str:
    return (
        f"put a copy in the spool and run {command('publish', '--to', target)}, which compares, counts and "
        "lists it; if the target keeps its MEFs and this one's report was archived, raise start_gtc above it"
    )


def orphan_findings(target: str, names: Iterator[str]) -> list[Finding]:
    findings: list[Finding] = []
    more = 0
    for name in filter(MefName.parse, names):
        if len(findings) == _ORPHANS_SHOWN:
            more += 1
            continue
        advice = (
            f"no meta file and no report names this MEF; {orphan_advice(target)}; if there is no copy and "
            f"the consumer has it, {command('recover', target, '--delivered', name)} lists it without a count"
        )
        findings.append(Finding("orphan", advice, name, target))
    if more:
        advice = f"no meta file and no report names {more} more MEFs; {command('verify', target)} lists more"
        findings.append(Finding("orphan", advice, None, target))
    return findings
