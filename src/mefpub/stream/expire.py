"""`stream expire`: removes archived files that are past retention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mefpub.config.settings import Config
from mefpub.errors import StateError, TargetError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcSet
from mefpub.formats.stream_names import expiry_marker
from mefpub.generate.consumption import states_in_use, unconsumed_gtcs
from mefpub.generate.resets import judge, own_gtcs, side_findings, without_copies
from mefpub.registry.plugins import Registry
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from mefpub.tree.files import EventFile, Tree, TreeListing
from mefpub.tree.locks import names_lock
from mefpub.tree.runs import only, touches
from mefpub.tree.store import EventStore, open_store

# Reading the archive's clock takes a write, which is spared while our own says that it is far too early.
_SKEW = 120.0
_UNCONSUMED = (
    "is past retention but is kept, since generate has not consumed it; run `mefpub generate --flush`, "
    "or set enabled = false under [generate] if something else makes the MEFs"
)
_UNARCHIVED = (
    "is past retention but is kept, since the archive neither has it nor expired it; "
    "rename its directory from sef_ to rdy_, and run `mefpub stream archive`"
)


@dataclass(frozen=True)
class ExpireResult:
    removed: tuple[str, ...]
    """Paths in the archive."""
    removed_local: tuple[str, ...]
    kept: tuple[str, ...]
    """Files that are past retention and must stay. The findings say why."""
    findings: tuple[Finding, ...]


class _Plan(NamedTuple):
    expired: GtcSet
    shared: list[EventFile]
    local: list[EventFile]
    findings: list[Finding]


def expire_stream(
    config: Config,
    *,
    dry_run: bool = False,
    archive: Target | None = None,
    clock: Clock | None = None,
    plugins: Registry | None = None,
) -> ExpireResult:
    """Remove the archive's files that are older than `retention` by its own clock, and their local copies.

    Markers in both trees say which GTCs went, so that they are neither missed nor written again.
    """
    retention = config.stream.retention
    with open_store(config, plugins, clock, archive, dry_run) as store:
        own, shared = store.require_own(), store.archive
        with store.lock("archive"):
            # The local tree first: what it calls archived is then sure to be in the archive's listing.
            ours, theirs, now = own.list(), shared.list(), store.clock.time()
            ages = [now - file.mtime for file in _archived(theirs)]
            if not dry_run and any(age < -_SKEW or age > retention - _SKEW for age in ages):
                now = _time_on(shared)
            plan = _plan(ours, theirs, GtcSet(unconsumed_gtcs(config)), now - retention)
            if (resets := _resets(store, ours, plan, now)) is not None:
                store.announce(resets)
                kept = dict.fromkeys(file.path for file in (*plan.shared, *plan.local))
                return ExpireResult((), (), tuple(kept), tuple(resets))
            if not dry_run:
                _remove(shared, theirs, plan.shared, plan.expired)
                with names_lock(store.root):
                    _remove(own, ours, plan.local, GtcSet([*ours.expired, *plan.expired]))
    store.announce(plan.findings)
    return ExpireResult(
        removed=tuple(file.path for file in plan.shared),
        removed_local=tuple(file.path for file in plan.local),
        kept=tuple(finding.file or "" for finding in plan.findings),
        findings=tuple(plan.findings),
    )


def _resets(store: EventStore, ours: TreeListing, plan: _Plan, now: float) -> list[Finding] | None:
    """Why nothing may go. None if all that is to go has the billed events, as far as that can be told."""
    if findings := side_findings(store.root):
        return findings
    for state in states_in_use(store.config):
        closed = (file for file in ours.files if file.state != "writing")
        judgement = judge(store, state, [*closed, *without_copies(ours.files, plan.shared)])
        if findings := judgement.findings(ours, own_gtcs(state)):
            return findings
        if judgement.shortfall(ours, state.consumed):
            # A tree that lags behind what a peer billed is worth a finding only once it has stopped growing.
            is_growing = any(now - file.mtime < store.config.stream.retention for file in ours.files)
            return [] if is_growing else judgement.findings(ours, state.consumed)
        if judgement.failures and (plan.shared or plan.local):
            cause = judgement.failures[0]
            raise StateError(
                f"nothing expires until the event files are compared with what was billed: {cause}"
            )
    return None


def _archived(listing: TreeListing) -> list[EventFile]:
    whole = (folder for folder in listing.folders if folder.is_archived)
    return [file for folder in whole for file in folder.files if file.name.prefix == "sef"]


def _plan(ours: TreeListing, theirs: TreeListing, unconsumed: GtcSet, deadline: float) -> _Plan:
    def is_consumed(file: EventFile) -> bool:
        return not touches(unconsumed, file.gtcs)

    old = [file for file in _archived(theirs) if file.mtime <= deadline]
    shared = list(filter(is_consumed, old))
    findings = [Finding("unconsumed", _UNCONSUMED, file.path) for file in old if not is_consumed(file)]
    expired = GtcSet([*theirs.expired, *(file.gtcs for file in shared)])
    leaving = set(shared)
    staying = GtcSet(file.gtcs for file in theirs.files if file not in leaving)
    accounted = GtcSet([*expired, *staying])
    local = []
    for file in _archived(ours):
        if staying.covers(file.gtcs):
            continue
        if expired.covers(file.gtcs) and is_consumed(file):
            local.append(file)
        elif expired.covers(file.gtcs):
            findings.append(Finding("unconsumed", _UNCONSUMED, file.path))
        elif file.mtime <= deadline and not accounted.covers(file.gtcs):
            findings.append(Finding("unarchived", _UNARCHIVED, file.path))
    return _Plan(expired, shared, local, findings)


def _time_on(tree: Tree) -> float:
    """The mtime of a file that was just written. Its name is a leftover's, in case we crash here."""
    probe = tree.target.layout.staging("file")
    tree.put_marker(probe)
    try:
        now = float(tree.fs.info(probe)["mtime"])
    except FileNotFoundError:
        raise TargetError(
            f"{tree.url}: cannot read its clock: a file that was just written is gone"
        ) from None
    tree.fs.rm(probe)
    return now


def _remove(tree: Tree, listing: TreeListing, files: Sequence[EventFile], expired: GtcSet) -> None:
    """The markers go in before the files go out, so that no crash leaves what looks like a gap."""
    markers, removed = set(expired), set(files)
    for gtcs in sorted(markers.difference(listing.expired)):
        tree.put_marker(expiry_marker(gtcs))
    merged = [expiry_marker(gtcs) for gtcs in listing.expired if gtcs not in markers]
    tree.fs.rm([*merged, *filter(tree.is_leftover, listing.others), *(file.path for file in files)])
    for folder in listing.folders:
        is_empty = not folder.others and removed.issuperset(folder.files)
        if folder.is_archived and is_empty and expired.covers(only(folder.name.gtcs.min_gtc)):
            tree.fs.rmdir(str(folder.name))
