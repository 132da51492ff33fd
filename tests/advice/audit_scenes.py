"""The findings of `audit` and `recover`."""

import re
from collections import Counter

from advice.rig import DRAINED, KEPT, content, scene

OLD = "cmr_1681430400_14Apr2023"
OLDER = "cmr_1681257600_12Apr2023"


@scene("gap")
def the_spool_has_the_mef(site):
    site.publish((1, 10), (21, 30))
    site.write(11, 20)

    site.advice("audit", "billing").run("recover")


@scene("gap")
def another_target_has_the_mef(site):
    site.publish((1, 10), (21, 30))
    path = site.write(11, 20)
    site.run("publish", "--to", "other")
    path.unlink()

    site.advice("audit", "billing").run("recover")


@scene("gap")
def nothing_has_it_and_no_tree_is_set(site):
    site.publish((1, 10), (21, 30))

    plan = site.advice("audit", "billing").run("recover", codes=[3])

    assert "stream fill" not in plan.message
    plan.says("put it in the spool")
    site.write(11, 20)
    plan.run("--apply")


@scene("gap")
def only_the_transaction_logs_have_it(site):
    site.configure({"stream": {"path": "tree"}})
    site.run("stream", "write", input=site.transactions(1, 10) + site.transactions(21, 30))
    site.run("generate", "--flush")
    site.publish()
    (site.folder / "FILE").write_text(site.transactions(11, 20))

    plan = site.advice("audit", "billing").run("recover", codes=[3])

    plan.run("stream fill")
    plan.run("--apply")


def _old_history(site):
    """Gives the plan for the GTCs 11-20, between two old reports with a day between them."""
    site.configure({"stream": {"path": "tree"}}, accepted=[{"min_gtc": 1, "max_gtc": 10}])
    site.run("stream", "write", input=site.transactions(11, 20))
    site.billing.put(OLDER, site.line(1, 10))
    site.billing.put(OLD, site.line(21, 30))
    site.billing.put(site.name(21, 30), content(21, 30))
    site.expect(21, 30)
    return site.advice("audit", "billing").run("recover", codes=[3])


@scene("gap")
def its_old_report_was_archived(site):
    site.billing.put(site.name(1, 10), content(1, 10))
    site.expect(1, 10)
    site.consumer.events.update(f"a{gtc}" for gtc in range(11, 21))

    _old_history(site).accept()


@scene("gap")
def it_only_looks_archived(site):
    plan = _old_history(site)

    plan.says("complete_history = true")
    site.configure(complete_history=True)
    plan.run("--apply")


@scene("overlap")
def some_events_are_repeats_and_some_are_not(site):
    site.publish((1, 10))
    site.write(9, 15)
    site.write(14, 20, source="b")
    site.run("publish")
    for target in site.settings["targets"].values():
        target["accepted"] = [{"min_gtc": 9, "max_gtc": 10}]
    site.settings["targets"]["other"]["accepted"].append({"min_gtc": 14, "max_gtc": 15})
    site.configure()

    advice = site.advice("audit", "billing")

    advice.says("compare by EventId")
    for consumer in (site.consumer, site.other_consumer):
        consumer.events = Counter(set(consumer.events))
    repeats = site.settings["targets"]["billing"]["accepted"]
    advice.accept()
    site.configure(accepted=[*repeats, *site.settings["targets"]["billing"]["accepted"]])


@scene("no-report")
def the_report_was_taken(site):
    site.publish((1, 10))
    site.billing.remove(site.only("rep_"))

    site.advice("audit", "billing").run("report", codes=[0, 3])


@scene("no-report", DRAINED)
def only_the_lease_is_left(site):
    site.publish((1, 10))
    for name in site.billing.names():
        site.billing.remove(name)

    site.advice("audit", "billing").run("report", codes=[0, 3])


@scene("no-report")
def an_old_day_was_archived(site):
    site.publish((11, 20))

    site.advice("audit", "billing", "--date", "2023-04-14").says("put an older report back")

    site.billing.put(OLD, site.line(1, 10))
    site.billing.put(site.name(1, 10), content(1, 10))
    site.expect(1, 10)


@scene("empty-report")
def the_report_was_emptied(site):
    site.publish((1, 10))
    site.billing.put(site.only("rep_"), b"")

    site.advice("audit", "billing").run("report", codes=[0, 3])


@scene("empty-report")
def nothing_was_published_that_day(site):
    site.billing.put(OLD, b"")

    site.advice("audit", "billing").says("remove it")

    site.billing.remove(OLD)
    site.publish((1, 10))


def _correct_a_line(site, command):
    site.publish((1, 10), (11, 20))
    report = site.only("rep_")
    rows = site.billing.get(report).splitlines(keepends=True)
    site.billing.put(report, rows[0] + rows[1].replace(b"11,20,10", b"11,20,ten"))

    advice = site.advice(command)

    advice.says("correct that line")
    assert re.match("line 2: ", advice.message)
    site.billing.put(report, b"".join(rows))


@scene("unreadable-line")
def in_an_audit(site):
    _correct_a_line(site, "audit")


@scene("unreadable-line")
def in_a_reconcile(site):
    _correct_a_line(site, "report")


def _move_away_a_huge_file(site, command):
    site.publish((1, 10))
    with open(site.billing.folder / OLD, "wb") as huge:
        huge.truncate(2**28)

    site.advice(command).says("move it away")

    site.billing.remove(OLD)


@scene("unreadable-file")
def an_audit_meets_a_file_that_is_no_report(site):
    _move_away_a_huge_file(site, "audit")


@scene("unreadable-file")
def a_reconcile_meets_a_file_that_is_no_report(site):
    _move_away_a_huge_file(site, "report")


@scene("unavailable", KEPT)
def the_other_target_is_not_mounted(site):
    site.publish((1, 10), (21, 30))
    path = site.write(11, 20)
    site.run("publish", "--to", "other")
    path.unlink()
    site.other.folder.rename(site.folder / "unmounted")

    advice = site.advice("recover", "billing", "--apply")

    advice.says(str(site.other.folder))
    (site.folder / "unmounted").rename(site.other.folder)
    advice.run("--apply")
