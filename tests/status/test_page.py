"""The service's status page."""

import html
import http.client
import re
import shlex
import shutil
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from clocks import FakeClock
from mefpub import make_config, read_status
from mefpub.service import page as service_page
from mefpub.status.overview import EngineView
from mefpub.status.page import status_page
from samples import write_config, write_mef
from servers import free_port, wait_until
from status.live_browser import LiveBrowser

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(service_page, "_FRESH_FOR", 0)
    monkeypatch.setattr(service_page, "_SHARE_OF_CORE", float("inf"))


@pytest.fixture
def settings(spool, local_store):
    return {"spool": {"path": spool}, "targets": {"billing": local_store.settings()}}


def text_of(page):
    body = re.search("<main>(.*)</main>", page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def wait_for_page(service, words):
    def look():
        page = service.get("/")[1]
        return words in text_of(page) and page

    return wait_until(look, f"{words!r} on the page")


def test_chromium_follows_a_service_that_breaks_ends_and_returns(start, settings, spool, tmp_path):
    write_mef(spool, 1, 10, events=7)
    service = start(settings)
    wait_for_page(service, "1 MEF with 7 events")
    wait_for_page(service, "Everything in the spool is delivered.")
    url = f"http://{service.settings['service']['listen']}/"
    verdict, is_lost = "document.querySelector('#verdict h1').innerText", "lost.checkVisibility()"
    colour = "getComputedStyle(document.querySelector('#verdict')).backgroundColor.match(/\\d+/g).map(Number)"
    shown_again = "document.dispatchEvent(new Event('visibilitychange'))"
    with closing(LiveBrowser(tmp_path / "profile")) as browser:
        browser.open(url)
        browser.resize(1280, 800)
        assert browser.ask("document.body.innerText").startswith("Everything in the spool is delivered.")
        red, green, _ = browser.ask(colour)
        assert green > red
        row = browser.ask("[...document.querySelector('.engine + tr').cells].map(cell => cell.innerText)")
        assert row[0].startswith("billing") and row[1:7] == ["delivered", "0", "-", "10", "0", "-"]
        assert browser.ask("document.querySelector('.bars rect').getBoundingClientRect().height") > 50

        write_mef(spool, 2**64 - 9, 2**64)
        (spool / f"mef_{HOSTILE}.gz").write_bytes(b"")
        # Only the page's own timer can show this.
        browser.wait_for(f"{verdict} == 'Not everything is delivered to billing.'")
        browser.wait_for(f"{shown_again}, notes.innerText.includes('mefpub recover billing')")
        red, green, _ = browser.ask(colour)
        assert red > green and browser.ask("document.title").startswith("Problem")
        assert HOSTILE in browser.ask("notes.innerText")
        assert browser.ask("document.querySelectorAll('img, form, button, input').length") == 0
        assert browser.told("Log.entryAdded") == browser.told("Runtime.exceptionThrown") == []

        browser.resize(360, 740, is_phone=True)
        beyond = "[...document.querySelectorAll('main *')].filter(e => e.getBoundingClientRect().right > 360)"
        assert browser.ask(f"[innerWidth, {beyond}.length]") == [360, 0]

        service.stop()
        browser.wait_for(f"{shown_again}, {is_lost}")
        assert browser.ask("document.body.innerText").startswith("The service does not answer.")
        assert browser.ask("document.title").startswith("No answer")

        start(service.settings)
        browser.wait_for(f"{shown_again}, !{is_lost}")
        asked = {each["request"]["url"] for each in browser.told("Network.requestWillBeSent")}
        assert asked - {"data:,"} == {url}


def test_a_command_from_the_page_ends_its_finding(start, cli, settings, spool, tmp_path):
    write_config(tmp_path / "mefpub.toml", settings)
    write_mef(spool, 1, 10)
    service = start(settings)
    service.wait_for("last_gtc:billing", 10)
    write_mef(spool, 3, 5)
    page = wait_for_page(service, "--delivered")
    [command] = {html.unescape(each) for each in re.findall("<code>(mefpub[^<]*--delivered.*?)</code>", page)}
    assert cli(*shlex.split(command)[1:]).code == 0
    assert "Findings None." in text_of(wait_for_page(service, "Everything in the spool is delivered."))


def test_a_target_that_fails_shows_its_cause_and_no_secret(start, settings, spool):
    url = f"sftp://mef:hunter2-url@127.0.0.1:{free_port()}/in"
    settings["targets"]["partner"] = {"url": url, "retries": 0, "options": {"passphrase": "hunter2-option"}}
    service = start(settings)
    page = wait_for_page(service, "cannot connect")
    assert text_of(page).startswith("Publishing is failing on partner.")
    assert "<code>mefpub check partner</code>" in page and "hunter2" not in page


@pytest.mark.parametrize(("age", "verdict"), [(5, "but for 1 MEF on the way"), (600, "Not everything")])
def test_a_mef_that_is_just_being_sent_is_no_problem(settings, spool, age, verdict):
    write_mef(spool, 1, 10, mtime=time.time() - age)
    config = make_config(settings)
    page = status_page([EngineView(config, read_status(config), patience=300)], [], time.time(), None)
    assert verdict in text_of(page) and ("<title>OK" in page) == (age == 5)


def test_the_verdict_names_a_failing_target_beside_a_stuck_one(start, settings, spool, tmp_path):
    settings["targets"]["partner"] = {"url": str(tmp_path / "unmounted")}
    write_mef(spool, 1, 10).write_bytes(b"no gzip")
    wait_for_page(start(settings), "Not everything is delivered to billing, partner.")


def test_a_spool_that_has_gone_is_not_called_delivered(start, settings, spool, tmp_path):
    service = start({**settings, "state": tmp_path / "state"})
    wait_for_page(service, "Everything in the spool is delivered.")
    shutil.rmtree(spool)
    assert "<title>Problem" in wait_for_page(service, "Nothing is known to be delivered from the spool.")


@pytest.mark.parametrize("has_own_state", [False, True])
def test_a_standby_says_that_it_is_one(start, settings, tmp_path, has_own_state):
    active = start(settings)
    active.wait_for_role("active")
    standby = start({**settings, "state": tmp_path / "state"} if has_own_state else settings)
    standby.wait_for_role("standby")
    assert text_of(standby.get("/")[1]).startswith("This is a standby.")
    assert "standby" not in text_of(active.get("/")[1])


def test_a_standby_for_one_target_still_judges_the_other(start, cli, settings, spool, tmp_path):
    write_mef(spool, 1, 10)
    start(settings).wait_for_role("active")
    (tmp_path / "copy").mkdir()
    second = {**settings, "state": tmp_path / "state"}
    second["targets"] = {**settings["targets"], "copy": {"url": str(tmp_path / "copy")}}
    write_config(tmp_path / "mefpub.toml", second)
    assert cli("publish").code == 4
    verdict = "Everything in the spool is delivered. This is the standby for billing."
    assert cli("status").out.startswith(verdict)
    assert cli("status", "billing").out.startswith("This is a standby.")
    wait_for_page(start(second), verdict)


def test_what_the_audit_finds_is_on_the_page(start, settings, spool):
    write_mef(spool, 1, 10), write_mef(spool, 8, 20)
    service = start({**settings, "service": {"audit_every": "50ms"}})
    assert "<title>Problem" in wait_for_page(service, "overlap by the audit of")


def test_it_is_read_only(start, settings):
    service = start(settings)
    service.get("/")
    with closing(http.client.HTTPConnection(service.settings["service"]["listen"])) as connection:
        connection.request("POST", "/")
        assert connection.getresponse().status == 501


@pytest.fixture
def counted_page(monkeypatch):
    monkeypatch.setattr(service_page, "_FRESH_FOR", 2)
    rig = SimpleNamespace(clock=FakeClock(0), made=0, begun=threading.Event(), may_end=threading.Event())

    def make(site):
        rig.made += 1
        rig.begun.set()
        rig.may_end.wait()
        return f"page {rig.made}"

    monkeypatch.setattr(service_page, "_make", make)
    rig.page = service_page.Page(None, rig.clock)
    rig.may_end.set()
    return rig


def test_viewers_share_one_page(counted_page):
    assert {counted_page.page.read() for _ in range(100)} == {b"page 1"}
    counted_page.clock.advance(2)
    assert counted_page.page.read() == b"page 2"


def test_an_old_page_is_not_served_for_long_while_the_status_hangs(counted_page):
    page, clock = counted_page.page, counted_page.clock
    page.read()
    counted_page.may_end.clear(), counted_page.begun.clear(), clock.advance(2)
    (viewer := threading.Thread(target=page.read, daemon=True)).start()
    counted_page.begun.wait()
    assert page.read() == b"page 1"
    clock.advance(30)
    assert page.read() is None
    counted_page.may_end.set(), viewer.join()
    assert page.read() == b"page 2"
