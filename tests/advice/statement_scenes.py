"""The findings that only `statement` makes."""

from advice.rig import KEPT, scene

STATEMENT = ("statement", "--from", "2020-01-01")


@scene("one-target-only")
def it_still_waits_in_the_spool(site):
    site.write(1, 10)
    site.run("publish", "--to", "other")

    site.advice(*STATEMENT).run("publish")


@scene("one-target-only", KEPT)
def it_left_a_gap(site):
    site.publish((1, 10), (21, 30))
    path = site.write(11, 20)
    site.run("publish", "--to", "other")
    path.unlink()

    site.advice(*STATEMENT).run("recover")


@scene("one-target-only", KEPT)
def the_target_was_added_later(site):
    path = site.write(1, 10)
    site.run("publish", "--to", "other")
    path.unlink()
    site.expected.clear()
    site.publish((11, 20))

    site.advice(*STATEMENT).accept()


@scene("targets-differ", KEPT)
def a_count_was_edited(site):
    site.publish((1, 10))
    report = site.only("rep_")
    site.billing.put(report, site.line(1, 10, 9))

    verified = site.advice(*STATEMENT).run("verify billing", codes=[3])

    verified.says("count-mismatch")
    site.billing.put(report, site.line(1, 10))
