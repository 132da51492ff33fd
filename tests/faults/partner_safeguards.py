"""The safeguards of done files, folders, encryption and direct uploads, and the stories that need them."""

from dataclasses import replace
from unittest.mock import patch

from faults import partner_stories as stories
from faults.removal import changed, skipped
from mefpub.ledger import journal, unfinished
from mefpub.ledger.rows import Record
from mefpub.publish import batch, delivered, done_files, ready, resolve
from mefpub.publish.sender import Sender
from mefpub.publish.session import Session
from mefpub.recover import decisions
from mefpub.storage import placements
from mefpub.storage.layout import Layout


def _done_files_first(real, sender, window):
    done_files.commit_done_files(sender._session, [(each.record, each.done) for each in window])
    return real(sender, window)


def _without_done(entry):
    return replace(entry, done=None, done_token=None)


def _as_before_the_setting(real, *arguments, **options):
    with patch.object(Layout, "done_path", lambda *_: None):
        return real(*arguments, **options)


def _as_if_staged(real, session, records, errors):
    for record in records:
        record.done_token = "staged"
    return real(session, records, errors)


def _only_where_it_stays(real, target, index, calendar):
    return [record for record in real(target, index, calendar) if target.stat([record.path]) != [None]]


def _never_again(real, session, mefs, unsent):
    answers = done_files.stage_done_files(session, [each.record for each in mefs])
    by_name = {each.record.name: answer for each, answer in zip(mefs, answers, strict=True)}
    with patch.object(ready, "stage_done_files", lambda _, records: [by_name[r.name] for r in records]):
        return real(session, mefs, unsent)


SAFEGUARDS = {
    "the MEF first": changed(Sender, "_commit", _done_files_first),
    "finishing done files": patch.multiple(
        done_files, _look=lambda s, records, e: done_files.end_done_files(s, records)
    ),
    "the done file's witness": patch.object(done_files, "found_witnesses", lambda *_: set()),
    "done files in the journal": changed(journal, "_record", lambda real, entry: real(_without_done(entry))),
    "looking for done files": patch.object(unfinished, "_lacking_done_files", lambda *_: []),
    "a MEF that went since the listing": changed(unfinished, "_lacking_done_files", _only_where_it_stays),
    "what was sent, in the journal": changed(journal, "_in_doubt", lambda real, n, f, sent: real(n, f, None)),
    "a new copy after a refusal": patch.object(done_files, "_may_work", lambda *_: True),
    "room for done files": changed(batch, "with_done_files", _never_again),
    "a done file for an older commit": changed(Session, "record_delivered", _as_before_the_setting),
    "earlier placements": changed(placements, "_use", lambda real, target, _, new: real(target, None, new)),
    "making the folder again": skipped(resolve, "make_folders"),
    "no trust in a direct upload's presence": skipped(unfinished, "_exclude_direct"),
    "removing the part": skipped(decisions, "remove_visible"),
    "refusing to accept a part": skipped(decisions._Decision, "_require_whole"),
    "comparing the done file": patch.object(done_files, "_differs", lambda *_: False),
    "no trust in a taken name": changed(done_files, "_look", _as_if_staged),
    "refusing to stop encrypting": patch.object(placements, "_is_secret", lambda _: False),
    "forgetting our own ciphertext": skipped(Record, "forget_sent"),
    "no proof from ciphertext": patch.object(delivered, "is_encrypted", lambda _: False),
}

CASES = [
    ("the MEF first", stories.crash_after_the_done_file, "rename drained", "early done file"),
    ("finishing done files", stories.crash_before_the_done_file, "rename kept", "no done file"),
    ("finishing done files", stories.crash_before_the_done_file, "put drained", "no done file"),
    ("the done file's witness", stories.crash_after_the_done_file, "multipart drained", "twice"),
    ("the done file's witness", stories.consumer_takes_the_done_file_first, "rename drained", "twice"),
    ("done files in the journal", stories.failover_after_the_done_file, "rename drained", "twice"),
    ("looking for done files", stories.failover_before_the_done_file, "rename kept", "no done file"),
    ("looking for done files", stories.all_is_lost_before_the_done_file, "multipart drained", "no done file"),
    ("looking for done files", stories.late_put_of_a_mef_in_doubt, "put drained", "no done file"),
    (
        "a MEF that went since the listing",
        stories.report_without_a_ledger_before_the_done_file,
        "rename drained",
        "no done file",
    ),
    ("what was sent, in the journal", stories.standby_resolves_a_doubt, "put drained", "no done file"),
    ("what was sent, in the journal", stories.cut_off_and_resent_by_the_standby, "rename drained", "never"),
    (
        "what was sent, in the journal",
        stories.standby_resolves_a_doubt_without_the_file,
        "put drained",
        "no done file",
    ),
    ("a new copy after a refusal", stories.store_refuses_one_copy_for_good, "multipart drained", "Invalid"),
    ("room for done files", stories.mefs_fill_the_disk, "rename drained", "No space"),
    ("a done file for an older commit", stories.done_file_is_set_after_a_crash, "rename drained", "no done"),
    ("earlier placements", stories.folders_change_after_a_crash, "rename kept", "twice"),
    ("making the folder again", stories.consumer_removes_the_folder, "rename drained", "no such folder"),
    ("no trust in a direct upload's presence", stories.cut_off_and_all_is_lost, "rename drained", "done|not"),
    ("removing the part", stories.cut_off_and_resent_by_the_standby, "rename drained", "never arrived"),
    ("refusing to accept a part", stories.cut_off_and_taken_as_delivered, "rename drained", "early done"),
    ("comparing the done file", stories.cut_off_done_file, "rename drained", "no done file"),
    ("no trust in a taken name", stories.cut_off_done_file_on_a_drop_box, "rename drained", "no done"),
    ("refusing to stop encrypting", stories.standby_without_keys, "rename kept", "plaintext"),
    ("forgetting our own ciphertext", stories.two_ciphertexts_of_one_mef, "put kept", "wrong done file"),
    ("no proof from ciphertext", stories.other_content_in_the_standbys_spool, "rename kept", "only copy"),
]
