"""Stops earlier owners of the lease by removing what they have staged, and indexes the target meanwhile."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from mefpub.backend import Staged
from mefpub.publish.full_target import remove_staged
from mefpub.publish.meanwhile import Meanwhile, pausing
from mefpub.publish.session import Session
from mefpub.report.history import oldest_needed
from mefpub.report.index import Index
from mefpub.storage.journal import read_journal
from mefpub.storage.layout import Layout
from mefpub.storage.lease import Lease
from mefpub.storage.small_files import WriteRefusedError
from mefpub.storage.target import Target


def open_index(target: Target, cache: Path | None = None) -> Index:
    mefs = None if target.control is target else target.filesystem
    return Index(target.control.filesystem, target.layout, cache, mefs)


def fence_all(session: Session, index: Index, meanwhile: Meanwhile | None = None) -> None:
    """Remove every staged copy but those of committing MEFs, so that whoever made them cannot commit."""
    target, layout, ledger = session.target, session.target.layout, session.ledger
    list_target = partial(meanwhile.list_target, index) if meanwhile else index.list_target
    list_target()
    has_removed = _fence_small_files(session.lease, index)
    if target.settings.drained and (session.journal.record or not ledger.header.needs_rebuild):
        _claim_journal(session)
    spared = _spared(session)
    stale = [name for name in _staged(layout, index, "mef") if name not in spared]
    if target.control is not target:
        target.uploads.discard([Staged(name, name) for name in stale])
        has_removed, stale = has_removed or bool(stale), []
    stale += sorted(name for name in index.own_files if layout.moved_from(name) == layout.journal)
    if layout.journal in index.own_files and not target.settings.drained:
        stale.append(layout.journal)
    _remove_stale(session.lease, index, stale, has_removed, list_target)
    with pausing(index, meanwhile):
        _read_files(session.lease, index)
    if target.settings.drained and not target.renames and target.backend.abilities.staged_uploads:
        # No listing shows unfinished uploads.
        entries = index.meta_entries(unpublished_only=True)
        names = [path for entry in entries for path in layout.all_paths(entry.mef)]
        unfinished = target.uploads.unfinished([layout.witness, *names])
        spared = _spared(session)
        if uploads := [upload for upload in unfinished if upload.token not in spared]:
            session.lease.check()
            target.uploads.discard(uploads)


def fence_all_but_mefs(lease: Lease, index: Index) -> None:
    """For a command without a ledger, which cannot tell which staged MEFs are committing."""
    index.list_target()
    _remove_stale(lease, index, (), _fence_small_files(lease, index), index.list_target)
    _read_files(lease, index)


def _spared(session: Session) -> set[str | None]:
    commits = session.ledger.open_commits()
    return {token for each in commits for token in (each.token, each.done_token, each.witness)}


def _fence_small_files(lease: Lease, index: Index) -> bool:
    """Whether anything was removed, in which case its owner may have written since the listing."""
    # Checked after the listing, so that nothing listed can be a successor's.
    lease.fence(_staged(lease.target.layout, index, "lease"))
    lease.target.remove(stale := _staged(lease.target.layout, index, "file"))
    return bool(stale)


def _staged(layout: Layout, index: Index, kind: str) -> list[str]:
    return sorted(name for name in index.own_files if layout.staged_kind(name) == kind)


def _claim_journal(session: Session) -> None:
    """No staged copy goes while the journal may still name it, or it would pass for committed."""
    try:
        session.advance([])
    except WriteRefusedError:
        found = read_journal(session.target, session.lease.record)
        journal = found.record if found else None
        if not remove_staged(session.target, session.ledger, journal, keep_witness=True):
            raise
        session.advance([])


def _remove_stale(
    lease: Lease, index: Index, stale: Sequence[str], has_removed: bool, list_again: Callable[[], None]
) -> None:
    target, layout = lease.target, lease.target.layout
    old_leases = sorted(name for name in index.own_files if layout.moved_from(name) == layout.lease)
    target.remove(stale)
    if stale or has_removed:
        list_again()
    if old_leases:
        lease.renew()
        target.remove(old_leases)


def _read_files(lease: Lease, index: Index) -> None:
    target = lease.target
    index.read_files(oldest_needed(target.clock.time(), target.settings.meta_retention))
    # A mount that vanished meanwhile would have passed for an empty target.
    lease.check()
