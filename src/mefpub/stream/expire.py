"""`stream expire`: removes archived files that are past retention."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from mefpub.backend import StorageError
from mefpub.config.settings import Config
from mefpub.errors import StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.formats.stream_names import expiry_marker
from mefpub.generate.consumption import states_in_use, unconsumed_gtcs
from mefpub.generate.resets import judge, own_gtcs, side_findings, without_copies
from mefpub.registry.plugins import Registry, installed
from mefpub.storage.target import Target
from mefpub.stream.archive import BUSY
from mefpub.stream.placing import is_leftover, put_marker
from mefpub.system import disk
from mefpub.system.clock import Clock
from mefpub.tree.listing import Listing, TreeFile
from mefpub.tree.locks import command_lock, names_lock
from mefpub.tree.store import Source, Tree, archive_tree, own_tree, sources_in, stream_path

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


@dataclass(frozen=True)
class _Plan:
    expired: GtcSet
    shared: list[TreeFile]
    local: list[TreeFile]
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
    own, root, clock = own_tree(config, plugins, clock), stream_path(config), clock or Clock()
    retention = config.stream.retention
    with (
        disk.disk_errors(root),
        archive_tree(config, archive, plugins, clock) as shared,
        nullcontext() if dry_run else command_lock(root, "archive", BUSY),
    ):
        # The local tree first: what it calls archived is then sure to be in the archive's listing.
        ours, theirs, now = own.list(), shared.list(), clock.time()
        ages = [now - file.mtime for file in _archived(theirs)]
        if not dry_run and any(age < -_SKEW or age > retention - _SKEW for age in ages):
            now = _time_on(shared.target)
        plan = _plan(ours, theirs, GtcSet(unconsumed_gtcs(config)), now - retention)
        if (resets := _resets(config, own, ours, shared, plan, now, plugins, clock)) is not None:
            if not dry_run:
                (plugins or installed()).announce(resets)
            kept = dict.fromkeys(file.path for file in (*plan.shared, *plan.local))
            return ExpireResult((), (), tuple(kept), tuple(resets))
        if not dry_run:
            _remove(shared.target, theirs, plan.shared, [*theirs.expired, *(f.gtcs for f in plan.shared)])
            with names_lock(root):
                _remove(own.target, ours, plan.local, [*ours.expired, *plan.expired])
            (plugins or installed()).announce(plan.findings)
    return ExpireResult(
        removed=tuple(file.path for file in plan.shared),
        removed_local=tuple(file.path for file in plan.local),
        kept=tuple(finding.file or "" for finding in plan.findings),
        findings=tuple(plan.findings),
    )


def _resets(
    config: Config,
    own: Tree,
    ours: Listing,
    shared: Tree,
    plan: _Plan,
    now: float,
    plugins: Registry | None,
    clock: Clock,
) -> list[Finding] | None:
    """Why nothing may go. None if all that is to go has the billed events, as far as that can be told."""
    if findings := side_findings(stream_path(config)):
        return findings
    local = sources_in(own, ours)
    sources = [*local, *without_copies(local, [Source(shared, file) for file in plan.shared])]
    for state in states_in_use(config):
        judgement = judge(config, state, sources, plugins, clock)
        if findings := judgement.findings(ours, own_gtcs(state)):
            return findings
        if judgement.shortfall(ours, state.consumed):
            # A tree that lags behind what a peer billed is worth a finding only once it has stopped growing.
            is_growing = any(now - file.mtime < config.stream.retention for file in ours.files)
            return [] if is_growing else judgement.findings(ours, state.consumed)
        if judgement.failures and (plan.shared or plan.local):
            failure = judgement.failures[0]
            raise StateError(
                f"nothing expires until the event files are compared with what was billed: {failure}"
            )
    return None


def _archived(listing: Listing) -> list[TreeFile]:
    whole = (folder for folder in listing.folders if folder.is_archived)
    return [file for folder in whole for file in folder.files if file.name.prefix == "sef"]


def _plan(ours: Listing, theirs: Listing, unconsumed: GtcSet, deadline: float) -> _Plan:
    def is_consumed(file: TreeFile) -> bool:
        return unconsumed.missing(file.gtcs) == [file.gtcs]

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


def _time_on(target: Target) -> float:
    """The mtime of a file that was just written. Its name is a leftover's, in case we crash here."""
    probe = target.own.staging("file")
    put_marker(target, probe)
    [info] = target.stat([probe])
    target.remove([probe])
    if info is None:
        raise target.failure("read its clock", StorageError("a file that was just written is gone"))
    return info.mtime_ns / 1e9


def _remove(target: Target, listing: Listing, files: Sequence[TreeFile], gone: Iterable[GtcRange]) -> None:
    """The markers go in before the files go out, so that no crash leaves what looks like a gap."""
    expired = GtcSet(gone)
    markers = set(expired)
    for gtcs in sorted(markers.difference(listing.expired)):
        put_marker(target, expiry_marker(gtcs))
    merged = [expiry_marker(gtcs) for gtcs in listing.expired if gtcs not in markers]
    leftovers = [path for path in listing.others if is_leftover(target, path)]
    target.remove([*merged, *leftovers, *(file.path for file in files)])
    removed = set(files)
    for folder in listing.folders:
        first = GtcRange(folder.name.gtcs.min_gtc, folder.name.gtcs.min_gtc)
        if (
            folder.is_archived
            and not folder.others
            and removed >= set(folder.files)
            and expired.covers(first)
        ):
            target.remove_folder(str(folder.name))
