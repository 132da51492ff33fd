"""The safeguards of a plain delivery, each with the stories that need it. All are on a drained target."""

import functools
from dataclasses import replace
from unittest.mock import patch

from faults import stories
from faults.removal import changed, skipped
from mefpub.ledger import rebuild
from mefpub.ledger.rows import Header
from mefpub.publish import batch, fence, ownership, resolve
from mefpub.publish.select import Selector
from mefpub.publish.session import Session
from mefpub.report.index import Index, MetaEntry
from mefpub.spool import retention
from mefpub.storage import journal, small_files
from mefpub.storage.lease import Lease
from mefpub.storage.target import Target
from mefpub.storage.uploads import Uploads


def deciding_as_if(**evidence):
    return changed(resolve, "decide", lambda decide, found: decide(replace(found, **evidence)))


def _with_the_first_look(real, target, upload, look):
    return real(target, upload, functools.cache(look))


def _current(target, name):
    return lambda: target.read_one(name, 1 << 20)


def _with_every_witness(real, target, records):
    return {record.witness for record in records}


def _under_the_final_name(real, uploads, kind, name, *arguments, **options):
    upload = real(uploads, kind, name, *arguments, **options)
    return replace(upload, staging_name=name) if name.startswith("mef_") else upload


def without_fence_of(spared):
    return changed(
        fence, "_staged", lambda real, layout, index, kind: real(layout, index, kind) * (kind != spared)
    )


SAFEGUARDS = {
    "staging under a hidden name": changed(Uploads, "new", _under_the_final_name),
    "the meta file first": skipped(batch, "_write_meta_file"),
    "the committing record": changed(Session, "advance", lambda real, session, records: real(session, [])),
    "the other lease checks": skipped(Lease, "check"),
    "the look after a second try": changed(small_files, "_stage_and_look", _with_the_first_look),
    "the fence of staged MEFs": without_fence_of("mef"),
    "the fence of unfinished uploads": patch.object(Uploads, "unfinished", lambda *_: []),
    "the fence of a staged journal": without_fence_of("file"),
    "the journal's look before a commit": changed(
        journal,
        "replace_file",
        lambda real, target, kind, name, data, look: real(target, kind, name, data, _current(target, name)),
    ),
    "the witness": changed(resolve, "found_witnesses", _with_every_witness),
    "the record before a repeated completion": skipped(resolve, "record_repeat"),
    "the journal before a copy is removed": changed(
        Session,
        "advance",
        lambda real, session, records: (
            session.ledger.save(records)
            if records and records[0].state != "committing"
            else real(session, records)
        ),
    ),
    "the fence of staged leases": changed(Lease, "fence", lambda real, lease, names: real(lease, [])),
    "the fence after a failed lease write": patch.object(
        Lease, "needs_fence", property(lambda _: False, lambda *_: None), create=True
    ),
    "the rebuild": skipped(rebuild, "learn"),
    "doubt about what a meta file only names": skipped(rebuild, "_learn_named"),
    "distrust after another owner": skipped(rebuild, "distrust"),
    "the lease's token": patch.object(Header, "continues", lambda own, mark: mark and mark.id == own.id),
    "the look at an unconfirmed step": skipped(ownership, "check_unconfirmed"),
    "the grace": patch.object(resolve, "is_within_grace", lambda *_: True),
    "doubt about a link and an unlink": deciding_as_if(atomic=True),
    "never repeating a put": deciding_as_if(drained=False),
    "knowing the target": skipped(ownership, "_require_known"),
    "moving a report aside": changed(
        Target,
        "move",
        lambda real, target, old, new: target.remove([old]) if old[0] == "r" else real(target, old, new),
    ),
    "reporting only what was published": patch.object(MetaEntry, "published", True),
    "purging only what is listed": patch.object(Index, "unlisted", lambda _: iter(())),
    "holding duplicates": patch.object(Selector, "_without_duplicates", lambda _, files: list(files)),
    "keeping what the target lacks": patch.object(retention, "_has", lambda *_: True),
}

CASES = [
    ("staging under a hidden name", stories.plain_delivery, "rename", "partial"),
    ("the meta file first", stories.plain_delivery, "rename", "before a meta file"),
    ("the committing record", stories.crash_after_the_commit, "rename", "twice"),
    ("the committing record", stories.crash_after_the_commit, "multipart", "twice"),
    ("the journal's look before a commit", stories.pause_before_staging, "rename", "twice"),
    ("the journal's look before a commit", stories.pause_before_staging, "put", "twice"),
    ("the fence of a staged journal", stories.pause_before_a_journal_write, "rename", "twice"),
    ("the witness", stories.store_forgets_after_a_crash, "rename", "has not arrived"),
    ("the witness", stories.store_forgets_after_a_crash, "multipart", "has not arrived"),
    (
        "the record before a repeated completion",
        stories.voided_repeat_and_a_crash,
        "multipart",
        "not arrived",
    ),
    (
        "the journal before a copy is removed",
        stories.refused_commit_and_a_failover,
        "multipart",
        "not arrived",
    ),
    ("the other lease checks", stories.pause_before_a_report_write, "rename", "has lost"),
    ("the look after a second try", stories.pause_before_a_report_is_staged_again, "rename", "has lost"),
    ("the fence of staged MEFs", stories.pause_before_the_commit_and_a_lost_journal, "rename", "twice"),
    (
        "the fence of unfinished uploads",
        stories.pause_before_the_commit_and_a_lost_journal,
        "multipart",
        "twice",
    ),
    ("the fence of staged leases", stories.pause_before_a_lease_write, "rename", "old lease"),
    ("the fence after a failed lease write", stories.late_lease_write, "rename", "old lease"),
    ("the rebuild", stories.lost_ledger, "rename", "twice"),
    ("doubt about what a meta file only names", stories.lost_ledger_after_a_crash, "rename", "twice"),
    ("distrust after another owner", stories.failover_after_a_commit, "rename", "twice"),
    ("the lease's token", stories.restored_ledger, "rename", "twice"),
    ("the look at an unconfirmed step", stories.mount_vanishes_before_staging, "rename", "has not arrived"),
    (
        "the look at an unconfirmed step",
        stories.mount_vanishes_before_the_meta_file,
        "rename",
        "before a meta",
    ),
    (
        "the look at an unconfirmed step",
        stories.crash_before_the_journal_shows_a_put,
        "put",
        "needless doubt",
    ),
    ("the grace", stories.janitor_spares_the_witness, "rename", "has not arrived"),
    ("the grace", stories.janitor_spares_the_witness, "multipart", "has not arrived"),
    ("doubt about a link and an unlink", stories.crash_between_link_and_unlink, "link", "twice"),
    ("never repeating a put", stories.lost_reply_to_the_commit, "put", "twice"),
    ("knowing the target", stories.vanished_mount, "rename", "empty mount point"),
    ("knowing the target", stories.mount_vanishes_twice, "rename", "empty mount point"),
    ("moving a report aside", stories.crash_while_a_report_is_aside, "aside", "has lost"),
    (
        "reporting only what was published",
        stories.purge_without_a_ledger_after_a_crash,
        "rename",
        "not arrived",
    ),
    ("purging only what is listed", stories.purge_without_a_ledger_after_a_crash, "rename", "purged before"),
    ("holding duplicates", stories.same_range_under_another_name, "rename", "twice"),
    ("keeping what the target lacks", stories.refused_commit, "rename", "removed from the spool"),
]
