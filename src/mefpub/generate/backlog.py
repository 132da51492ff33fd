"""What waits in the tree for `generate`. It goes by names, mtimes and the state, and writes nothing."""

import os
from dataclasses import dataclass

from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcSet
from mefpub.generate.consumption import states_in_use
from mefpub.generate.resets import side_findings
from mefpub.tree.store import open_store


@dataclass(frozen=True)
class Waiting:
    gtcs: int = 0
    """How many GTCs of closed event files are in no MEF yet."""
    oldest_age: float | None = None
    """Seconds since the oldest of those files was written."""
    findings: tuple[Finding, ...] = ()
    """What the last run of `generate` found."""


def waiting_in_tree(config: Config, now: float) -> Waiting:
    """Empty where `generate` is not in use or has no tree yet. A state that cannot be read is an error."""
    root = config.stream.path
    if not (config.generate.enabled and config.spool.path and root and os.path.isdir(root)):
        return Waiting()
    with open_store(config) as store:
        [state] = states_in_use(config)
        consumed = GtcSet(state.consumed)
        listing = store.own.list(lambda folder: not consumed.covers(folder.gtcs))
    files = [file for file in listing.files if file.state != "writing" and not consumed.covers(file.gtcs)]
    lacking = GtcSet(part for file in files for part in consumed.missing(file.gtcs))
    recorded = state.findings or (state.pause.findings if state.pause else ())
    return Waiting(
        gtcs=sum(part.width for part in lacking),
        oldest_age=max((max(now - file.mtime, 0.0) for file in files), default=None),
        findings=tuple(dict.fromkeys((*side_findings(root), *recorded))),
    )
