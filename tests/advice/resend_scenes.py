"""The findings of `resend`."""

from advice.rig import DRAINED, KEPT, scene
from mefpub.resend.sender import Sender

WHY = ("--reason", "billing's database was restored")


def _consumer_loses_all(site):
    site.publish((1, 10))
    site.consumer.events.clear()
    return ("resend", "billing", "--gtc", "1-10", *WHY, "--apply")


@scene("still-there", KEPT)
def it_is_moved_away(site):
    advice = site.advice(*_consumer_loses_all(site))
    advice.says("move it away")
    (site.billing.folder / site.name(1, 10)).unlink()

    advice.run("resend")


@scene("no-copy", DRAINED)
def a_copy_is_put_in_the_spool(site):
    command = _consumer_loses_all(site)
    (site.spool / site.name(1, 10)).unlink()
    (site.other.folder / site.name(1, 10)).rename(backup := site.folder / "backup")
    advice = site.advice(*command)
    advice.says("put the delivered file in the spool")
    site.write(1, 10)

    advice.run("resend")
    site.other_consumer.events.clear()
    backup.rename(site.other.folder / site.name(1, 10))


@scene("unknown-time", DRAINED)
def it_is_sent_by_name(site):
    _consumer_loses_all(site)
    site.lose_ledgers()
    [meta] = site.billing.folder.glob("lst_*")
    # Part of that day, at whatever hour it was delivered.
    day = site.run("history", "billing", "--json").json["deliveries"][0]["day"]
    meta.unlink()

    site.advice("resend", "billing", "--since", f"{day} 12:00", *WHY, "--apply").run("resend")


def _interrupted(site):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with site.monkeypatch.context() as patch:
        patch.setattr(Sender, "_send_window", interrupt)
        assert site.run("resend", "billing", "--gtc", "1-10", *WHY, "--apply").code == 1
    return site.advice("status")


@scene("unfinished-resend", DRAINED)
def it_is_resumed(site):
    _consumer_loses_all(site)

    _interrupted(site).run("--resume")


@scene("unfinished-resend", DRAINED)
def it_is_cancelled(site):
    site.publish((1, 10))

    _interrupted(site).run("--cancel")
