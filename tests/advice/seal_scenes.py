"""The findings about seals, and about reports that the ledger or a seal contradicts."""

import os
import shutil

from advice.rig import KEPT, content, scene
from seal.rig import edit, new_pair

SEALS = ("verify", "billing", "--seals")


def _close_a_day(site):
    """The GTCs 1-10 are in a report of three days ago, and the meta file has gone."""
    site.consumer.is_running = False
    site.billing.put(meta := f"lst_1_10_{site.now}.txt", site.line(1, 10), site.now - 3 * 86400)
    site.billing.put(site.name(1, 10), content(1, 10))
    site.publish((1, 10))
    site.billing.remove(meta)
    return site.billing.folder / site.only("cmr_")


def _set_key(site, name="seals"):
    pair = new_pair(site.folder, name)
    site.configure({"seal": {"key": pair.private}})
    return pair


def _seal_a_day(site):
    _set_key(site)
    return _close_a_day(site)


@scene("seal-key", KEPT)
def the_key_is_not_there(site):
    _close_a_day(site)
    key = _set_key(site).private
    key.rename(site.folder / "elsewhere")

    advice = site.advice("status")

    advice.says("once [seal] key works")
    (site.folder / "elsewhere").rename(key)
    advice.run("report")


@scene("unsealed", KEPT)
def no_pass_has_had_the_key(site):
    _close_a_day(site)
    _set_key(site)

    site.advice(*SEALS).run("report")


@scene("report-changed")
def a_sealed_count_was_edited(site):
    edit(_seal_a_day(site), b"1,10,10,", b"1,10,4,")

    site.advice(*SEALS).run("--restore")


@scene("report-changed", KEPT)
def a_sealed_report_was_saved_by_an_editor(site):
    edit(_seal_a_day(site), b"\n", b"\r\n")

    site.advice("report").run("--accept")


@scene("seal-missing", KEPT)
def a_seal_is_lost_for_good(site):
    _seal_a_day(site)
    site.billing.remove(site.billing.names("seal_")[0])

    site.advice(*SEALS).run("--accept")


@scene("seal-invalid", KEPT)
def a_seal_was_cut_short(site):
    _seal_a_day(site)
    path = site.billing.folder / site.billing.names("seal_")[0]
    backup = shutil.copy(path, site.folder)
    os.truncate(path, 100)

    site.advice("verify").says("from a backup")

    shutil.copy(backup, path)


@scene("unknown-signer", KEPT)
def the_key_was_changed(site):
    _seal_a_day(site)
    new = _set_key(site, "new")

    site.advice(*SEALS).says("another --key")

    site.found_by = (*SEALS, "--key", new.public, "--key", site.folder / "seals.pub.asc")


@scene("damaged", KEPT)
def a_sealed_mef_has_other_events(site):
    _seal_a_day(site)
    site.billing.put(site.name(1, 10), content(1, 10, "b"))

    advice = site.advice(*SEALS)

    advice.says("move it out of the target")
    site.billing.remove(site.name(1, 10))
    advice.run("--resend")


@scene("count-mismatch")
def only_the_ledger_has_the_count(site):
    site.publish((1, 10))
    site.billing.remove(site.only("lst_"))
    edit(site.billing.folder / site.only("rep_"), b"1,10,10,", b"1,10,4,")

    site.advice("verify").run("--restore")


@scene("count-mismatch", KEPT)
def the_count_was_corrected_on_purpose(site):
    site.publish((1, 10))
    site.billing.remove(site.only("lst_"))
    edit(site.billing.folder / site.only("rep_"), b"1,10,10,", b"1,10,4,")

    site.advice("verify").run("--accept")


@scene("line-removed")
def only_the_ledger_has_the_line(site):
    site.publish((1, 10), (11, 20))
    site.billing.remove(site.only("lst_"))
    edit(site.billing.folder / site.only("rep_"), site.line(11, 20), b"")

    site.advice("verify").run("--restore")
