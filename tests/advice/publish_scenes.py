"""The findings of a pass, of `status`, of `check` and of the service."""

import gzip
import re
import subprocess
import time

from advice.rig import DRAINED, KEPT, content, event, scene
from mefpub.backend import TransientError
from mefpub.system.clock import Clock
from mefpub_local.backend import LocalBackend
from samples import write_config

PUBLISH = ("publish", "--to", "billing")


def _consumer_has(site, low, high):
    site.consumer.events.update(f"a{gtc}" for gtc in range(low, high + 1))


def _only_named(site):
    site.billing.put(f"lst_1_10_{site.now}.txt", site.line(1, 10))
    site.write(1, 10)
    advice = site.advice("publish")
    advice.says("ask the consumer")
    return advice


@scene("in-doubt", DRAINED)
def the_consumer_has_it(site):
    _consumer_has(site, 1, 10)

    _only_named(site).run("--delivered")


@scene("in-doubt", DRAINED)
def the_consumer_lacks_it(site):
    _only_named(site).run("--resend")


def _stuck_commit(site):
    """The store fails every commit of a MEF on `billing`, and does not say whether it acted."""
    commit = LocalBackend.commit

    def fail(backend, staged):
        if str(backend.root) == str(site.billing.folder) and staged[0].name.startswith("mef_"):
            return [TransientError("no answer") for _ in staged]
        return commit(backend, staged)

    site.configure(retries=0)
    site.write(1, 10)
    with site.monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "commit", fail)
        assert site.run("publish").code == 1
    with site.monkeypatch.context() as patch:
        patch.setattr(Clock, "time", lambda clock: time.time() + 3600)
        return site.advice("status")


@scene("committing")
def it_never_arrived(site):
    _stuck_commit(site).run("--resend")


@scene("committing", DRAINED)
def it_arrived_all_the_same(site):
    _consumer_has(site, 1, 10)

    _stuck_commit(site).run("--delivered")


def _held_on_both_targets(site, source):
    site.publish((1, 10))
    site.write(1, 10, source=source, later=1)
    site.advice("publish")
    return [site.advice("publish", "--to", target) for target in ("other", "billing")]


@scene("held")
def the_same_events_under_another_name(site):
    for advice in _held_on_both_targets(site, "a"):
        advice.run("--delivered")


@scene("held")
def other_events_with_the_same_gtcs(site):
    for advice in _held_on_both_targets(site, "b"):
        advice.says("ask the consumer whether it has these events")
        advice.run("--resend")

    overlap = site.run("audit", "billing").out
    site.message(overlap).accept()


@scene("held")
def a_generated_mef_repeats_some_gtcs(site):
    site.configure({"stream": {"path": "tree"}})
    site.run("stream", "write", input=site.transactions(1, 20))
    site.run("generate", "--flush")
    # Meanwhile another instance has cut the same events elsewhere, and delivered some.
    theirs = site.folder / "theirs"
    (theirs / "spool").mkdir(parents=True)
    config = write_config(theirs / "mefpub.toml", {**site.settings, "spool": {"path": "spool"}})
    site.run("stream", "write", "-c", config, input=site.transactions(1, 10))
    site.run("generate", "-c", config, "--flush")
    site.run("publish", "-c", config)

    advice = site.advice("publish")

    advice.run("generate")
    advice.says("once the target has them all")
    site.run("publish")
    advice.run("generate")


def _two_copies(site, theirs):
    site.consumer.is_running = False
    site.billing.put(site.name(1, 10), theirs)
    site.write(1, 10)
    return site.advice("publish")


@scene("conflict")
def the_spools_copy_is_right(site):
    advice = _two_copies(site, content(1, 10)[:60])

    advice.says("move the target's away")
    site.billing.remove(site.name(1, 10))
    advice.run("--resend")


@scene("conflict")
def the_targets_copy_is_right(site):
    advice = _two_copies(site, content(1, 10, "b"))
    site.expected.clear()
    site.expect(1, 10, "b")

    advice.run("--delivered")


@scene("conflict")
def the_spools_file_changed_after_its_delivery(site):
    site.publish((1, 10))
    path = site.spool / site.name(1, 10)
    path.write_bytes(content(1, 10, "bb"))

    site.advice("publish").says("move the spool's away")

    path.unlink()


@scene("conflict")
def the_wrong_file_was_delivered(site):
    site.write(1, 10, source="wrong")
    assert site.run(*PUBLISH).code == 0
    site.expected.clear()
    site.write(1, 10)

    advice = site.advice(*PUBLISH)

    advice.says("have the consumer discard it, move it off the target")
    site.consumer.events.clear()
    (site.billing.folder / site.name(1, 10)).unlink(missing_ok=True)
    advice.run("--resend")
    site.consumer.load()


@scene("damaged")
def the_spools_copy_is_cut_short(site):
    site.write(1, 10).write_bytes(content(1, 10)[:60])

    site.advice("publish").says("put a valid copy in the spool")

    site.write(1, 10)


@scene("damaged")
def a_valid_gzip_cannot_be_counted(site):
    events = "".join(event(f"a{gtc}") for gtc in range(1, 11))
    site.write(1, 10).write_bytes(gzip.compress(f"<events>{events}<!--".encode()))

    for target in ("other", "billing"):
        site.advice("publish", "--to", target).run("--resend")


@scene("unreadable-file")
def a_spool_file_is_misnamed(site):
    path = site.write(1, 10)
    wrong = path.rename(path.with_name(site.name(10, 1)))

    site.advice("publish").says("rename the file")

    wrong.rename(path)


@scene("future-file", KEPT)
def this_machines_clock_is_behind(site):
    site.configure({"spool": {"path": site.spool, "delay": "0.001s"}})
    site.write(1, 10)
    with site.monkeypatch.context() as patch:
        patch.setattr(Clock, "time", lambda clock: time.time() - 86400)
        advice = site.advice("publish")
        advice.says("set the clocks")

    subprocess.run(advice.command("touch"), check=True)


def _vanished(site):
    site.publish((1, 10), (11, 20))
    for name in site.billing.names("mef_"):
        site.billing.remove(name)
    return site.advice("publish")


@scene("undeclared-consumer", KEPT)
def a_consumer_takes_them(site):
    _vanished(site).says("set drained = true")

    site.configure(drained=True)


@scene("undeclared-consumer", KEPT)
def they_were_lost(site):
    site.consumer.is_running = False

    _vanished(site).run("--adopt")

    for line in site.run("verify", "billing").out.splitlines()[1:]:
        site.message(line).run("--resend")


@scene("report-restored", DRAINED)
def the_consumer_took_the_report(site):
    site.publish((1, 10))
    site.billing.remove(site.only("rep_"))

    site.advice("report").run("audit")


@scene("repeated-put", DRAINED)
def the_library_is_known_to_write_once(site):
    site.configure(url=f"local://{site.billing.folder}", options={"visibility": "put"})
    site.write(1, 10)

    site.advice("publish").says("put_once = true")

    site.configure(put_once=True)


@scene("check")
def the_zone_is_not_that_of_the_reports(site):
    site.billing.put("cmr_1681455600_14Apr2023", site.line(1, 10))
    site.billing.put(site.name(1, 10), content(1, 10))
    site.expect(1, 10)

    site.advice("check").says("set timezone")

    site.configure({"timezone": "America/Los_Angeles"})


@scene("skew", KEPT)
def the_offset_of_the_targets_times_is_wrong(site):
    site.configure(mtime_offset=3600)

    checked = site.advice("run").run("check", codes=[3])

    site.configure(mtime_offset=int(re.search(r'mtime_offset = "?(-?\d+)', checked.message)[1]))
