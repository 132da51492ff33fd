"""The findings of `verify` and `count --learn`."""

import os
import re

from advice.rig import KEPT, content, scene

DEEP = ("verify", "--deep", "--workers", "1")
LEARN = ("count", "--learn", "billing")


def _publish_unseen(site):
    """Deliver the GTCs 1-10 while the consumer is stopped."""
    site.consumer.is_running = False
    site.publish((1, 10))
    return site.name(1, 10)


def _edit(site, name, old, new):
    site.billing.put(name, site.billing.get(name).replace(old, new), site.billing.mtime(name))


def _left_by_the_vendor(site, *, meta=False, mef=False):
    if meta:
        site.billing.put(f"lst_1_10_{site.now}.txt", site.line(1, 10))
    if mef:
        site.consumer.is_running = False
        site.billing.put(site.name(1, 10), content(1, 10))
        site.expect(1, 10)


@scene("missing", KEPT)
def it_was_lost(site):
    site.billing.remove(_publish_unseen(site))

    site.advice("verify").run("--resend")


@scene("missing", KEPT)
def a_consumer_took_it(site):
    site.consumer.takes = True
    site.publish((1, 10))

    site.advice("verify").says("drained = true")

    site.configure(drained=True)


def _publish_with_done_file(site):
    site.configure(done_file="ok.{name}.sum")
    return f"ok.{_publish_unseen(site)}.sum"


@scene("done-missing", KEPT)
def the_done_file_was_lost(site):
    site.billing.remove(_publish_with_done_file(site))

    site.advice("verify").run("--done")


@scene("done-mismatch", KEPT)
def the_done_file_was_changed(site):
    site.billing.put(_publish_with_done_file(site), b"0" * 64)

    site.advice(*DEEP).run("--done")


@scene("done-mismatch", KEPT)
def no_ledger_says_which_is_right(site):
    site.billing.put(_publish_with_done_file(site), b"0" * 64)
    site.lose_ledgers()

    site.advice(*DEEP).run("--done")


@scene("done-mismatch", KEPT)
def the_mef_was_changed_and_no_ledger_knows(site):
    _publish_with_done_file(site)
    site.billing.put(site.name(1, 10), content(1, 10, "b"))
    site.lose_ledgers()

    advice = site.advice(*DEEP)

    advice.says("move it out of the target")
    site.billing.remove(site.name(1, 10))
    advice.run("--resend")


def _list_an_orphan(site, command):
    _left_by_the_vendor(site, mef=True)

    advice = site.advice(command)

    advice.says("put a copy in the spool")
    site.write(1, 10)
    advice.run("publish")


@scene("orphan")
def verify_finds_it(site):
    _list_an_orphan(site, "verify")


@scene("orphan")
def a_pass_finds_it(site):
    _list_an_orphan(site, "publish")


@scene("orphan")
def there_is_no_copy(site):
    _left_by_the_vendor(site, mef=True)
    site.consumer.is_running = True

    site.advice("publish").run("--delivered")


@scene("orphan", KEPT)
def its_report_was_archived(site):
    _left_by_the_vendor(site, mef=True)
    site.write(11, 20)

    site.advice("publish").says("start_gtc")

    site.configure(start_gtc=11)
    site.found_by = ("report",)


@scene("unreported")
def the_publisher_ended_before_the_report(site):
    _left_by_the_vendor(site, meta=True, mef=True)

    site.advice("verify").run("report")


@scene("unpublished")
def the_publisher_ended_after_the_meta_file(site):
    _left_by_the_vendor(site, meta=True)

    advice = site.advice("verify")

    advice.says("a copy in the spool")
    site.write(1, 10)
    if site.consumer.takes:
        advice.run("publish", codes=[3]).run("--resend")
    else:
        advice.run("publish")


@scene("unpublished", KEPT)
def it_is_lost_for_good(site):
    _left_by_the_vendor(site, meta=True)
    site.publish((11, 20))

    site.advice("verify").accept()


def _replace_damage(site, size, command):
    name = _publish_unseen(site)
    os.truncate(site.billing.folder / name, size)

    advice = site.advice(*command)

    advice.says("move it out of the target")
    site.billing.remove(name)
    if site.consumer.takes:
        advice.says("copy a good one there")
        site.billing.put(name, content(1, 10))
    else:
        advice.run("--resend")


@scene("damaged")
def too_short_for_gzip(site):
    _replace_damage(site, 5, ["verify"])


@scene("damaged")
def cut_short_on_the_target(site):
    _replace_damage(site, 60, DEEP)


@scene("damaged")
def in_the_sample_to_learn_from(site):
    _replace_damage(site, 60, LEARN)


@scene("count-mismatch")
def a_line_was_edited_and_no_ledger_knows(site):
    _publish_unseen(site)
    site.lose_ledgers()
    report = site.only("rep_")
    _edit(site, report, b"1,10,10,", b"1,10,4,")

    counted = site.advice("verify").run("--deep", codes=[3])

    counted.says("correct each line that differs")
    events = re.search(r"its event count is (\d+)", counted.message)[1]
    _edit(site, report, b"1,10,4,", f"1,10,{events},".encode())


@scene("count-mismatch")
def another_rule_counted(site):
    _publish_unseen(site)
    site.configure({"events": {"element": "events"}})

    learned = site.advice(*DEEP).run("--learn")

    site.configure({"events": {"element": re.search('element = "(.*?)"', learned.message)[1]}})


@scene("wrong-day")
def the_meta_file_was_dated_back(site):
    site.publish((1, 10))
    meta = site.only("lst_")
    site.billing.put(meta, site.billing.get(meta), site.now - 3 * 86400)

    site.advice("verify").run("report")


@scene("meta-range")
def a_meta_file_was_cut_short(site):
    site.publish((1, 10), (11, 20))
    meta = site.only("lst_")
    _edit(site, meta, site.line(11, 20), b"")

    advice = site.advice("verify")

    advice.says("rename it to")
    (site.billing.folder / meta).rename(site.billing.folder / re.search(r"lst_\S+", advice.message)[0])


@scene("meta-range")
def a_meta_file_was_emptied(site):
    site.publish((1, 10))
    site.billing.put(site.only("lst_"), b"")

    site.advice("verify").says("remove it")

    site.billing.remove(site.only("lst_"))


@scene("no-sample")
def nothing_was_delivered_yet(site):
    advice = site.advice(*LEARN)

    advice.says("when a delivery has left one")
    _publish_unseen(site)
    advice.run("--learn")


@scene("no-rule")
def a_meta_line_is_wrong(site):
    _publish_unseen(site)
    meta = site.only("lst_")
    _edit(site, meta, b"1,10,10,", b"1,10,4,")

    site.advice(*LEARN).says("Correct its line")

    _edit(site, meta, b"1,10,4,", b"1,10,10,")
