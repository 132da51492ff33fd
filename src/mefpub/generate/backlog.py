"""What waits in the tree for `generate`. It goes by names, mtimes and the state, and writes nothing."""

import os
from dataclasses import dataclass

from mefpub.config.settings import Config
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcSet
from mefpub.generate.consumption import states_in_use
from mefpub.generate.resets import side_findings
from mefpub.tree.arrivals import Arrivals, read_arrivals
from mefpub.tree.reader import pieces_of
from mefpub.tree.store import open_store


@dataclass(frozen=True)
class Waiting:
    gtcs: int = 0
    """How many GTCs of event files, open ones too, are in no MEF yet."""
    oldest_age: float | None = None
    """Seconds since the oldest of them was stored."""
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
        arrivals = read_arrivals(root) or Arrivals()
    pieces = pieces_of(listing.files, consumed)
    times = (arrivals.since(piece.file, piece.gtcs.min_gtc) for piece in pieces)
    recorded = state.findings or (state.pause.findings if state.pause else ())
    return Waiting(
        gtcs=sum(piece.gtcs.width for piece in pieces),
        oldest_age=max((max(now - since, 0.0) for since in times), default=None),
        findings=tuple(dict.fromkeys((*side_findings(root), *recorded))),
    )
