"""The findings of the setting `overlaps`."""

import gzip
import re
from collections import Counter

from advice.rig import DRAINED, KEPT, content, event, scene

PUBLISH = ("publish", "--to", "billing")


def _first(site, overlaps="trim"):
    del site.settings["targets"]["other"]
    site.configure(overlaps=overlaps)
    site.publish((1, 10))
    return site.spool / site.name(1, 10)


def _consumer_drops_repeats(site, advice):
    advice.says("have the consumer drop the repeated events")
    advice.run("--resend")
    site.consumer.events = Counter(set(site.consumer.events))
    [finding] = site.run("audit", "--json").json["findings"]
    site.message(finding["message"]).accept()


@scene("held")
def an_overlap_is_trimmed_after_all(site):
    _first(site, "hold")
    site.write(8, 15)
    advice = site.advice(*PUBLISH)

    advice.says('set overlaps = "trim"')
    site.configure(overlaps="trim")
    advice.run("publish")


@scene("held", KEPT)
def an_overlap_is_sent_whole(site):
    _first(site, "hold")
    site.write(8, 15)

    _consumer_drops_repeats(site, site.advice(*PUBLISH))


@scene("held", DRAINED)
def the_overlapped_mef_is_put_back(site):
    first = _first(site)
    first.unlink()
    site.write(8, 15)
    advice = site.advice(*PUBLISH)

    advice.says("put one in the spool")
    first.write_bytes(content(1, 10))
    advice.run("publish")


@scene("held", DRAINED)
def the_overlapped_mef_is_nowhere(site):
    _first(site).unlink()
    site.write(8, 15)

    _consumer_drops_repeats(site, site.advice(*PUBLISH))


@scene("held", DRAINED)
def the_overlapped_mef_is_only_reported(site):
    _first(site, "send")
    site.lose_ledgers()
    site.configure(overlaps="trim")
    site.write(8, 15)
    advice = site.advice(*PUBLISH)

    advice.run("--delivered")
    advice.run("publish")


@scene("held", DRAINED)
def the_overlapped_mef_is_in_doubt(site):
    del site.settings["targets"]["other"]
    site.configure(overlaps="trim")
    site.billing.put(f"lst_1_10_{site.now}.txt", site.line(1, 10))
    site.write(1, 10)
    site.write(8, 15)

    status = site.advice(*PUBLISH).run("status", codes=(3,))

    site.message(re.search("in-doubt: .*", status.message)[0]).run("--resend")


@scene("held")
def the_same_gtcs_have_a_further_event(site):
    _first(site)
    site.expected.add("late")
    (site.spool / site.name(9, 10)).write_bytes(gzip.compress(f"{event('a9')}{event('late')}".encode()))
    advice = site.advice(*PUBLISH)

    advice.says('set duplicates = "send"')
    site.configure(duplicates="send")
    advice.run("publish")


@scene("held", DRAINED)
def the_same_gtcs_cannot_be_compared(site):
    _first(site).unlink()
    site.write(9, 10)

    site.advice(*PUBLISH).run("--delivered")
