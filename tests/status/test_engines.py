"""`status` and the page at a site with several engines."""

import os
import shlex
import time

import pytest

from samples import write_config, write_mef
from servers.gnupg import GnuPG
from status.test_page import no_cache, text_of, wait_for_page  # noqa: F401


@pytest.fixture
def site(tmp_path):
    engines = {name: {"spool": {"path": tmp_path / name, "expect_every": "1h"}} for name in ("east", "west")}
    for name in engines:
        for folder in (tmp_path / name, tmp_path / "billing" / name):
            folder.mkdir(parents=True)
        write_mef(tmp_path / name, 1, 10)
    targets = {"billing": {"url": f"{tmp_path}/billing/{{engine}}"}}
    settings = {"state": tmp_path / "state", "engines": engines, "targets": targets}
    write_config(tmp_path / "mefpub.toml", settings)
    return settings


def test_one_verdict_and_one_table_cover_all_engines(cli, site):
    cli("publish", "--engine", "east")
    outcome = cli("status")
    verdict, _, headings, east, west, *_ = outcome.out.splitlines()
    assert (outcome.code, verdict) == (1, "Not everything is delivered to west/billing.")
    assert [line.split()[:3] for line in (headings, east, west)] == [
        ["Engine", "Target", "Backlog"],
        ["east", "billing", "0"],
        ["west", "billing", "1"],
    ]
    document = cli("status", "--json").json
    assert [(each["engine"], each["delivered"]) for each in document["engines"]] == [
        ("east", True),
        ("west", False),
    ]
    assert cli("status", "--engine", "east", "--json").json["engine"] == "east"
    assert cli(*shlex.split(outcome.out.split("`")[1])[1:]).code == 0
    assert cli("status", "--json").json["delivered"] and not document["delivered"]


def test_a_silent_engine_is_named(cli, site, tmp_path):
    os.utime(next((tmp_path / "west").iterdir()), (time.time() - 7200,) * 2)
    cli("publish")
    outcome = cli("status")
    assert outcome.code == 3 and outcome.out.startswith("west has gone silent.")
    assert "`mefpub check --engine west`" in outcome.out
    assert cli("status", "--engine", "east").code == 0


def test_an_engine_without_its_spool_hides_no_other(cli, start, site, tmp_path):
    cli("publish")
    (tmp_path / "east").rename(tmp_path / "unmounted")
    outcome = cli("status", "--json")
    east, west = outcome.json["engines"]
    assert outcome.code == 2 and "does not exist" in east["error"] and west["delivered"]
    wait_for_page(service := start(site), "it cannot start")
    page = text_of(wait_for_page(service, "1 MEF with 3 events"))
    assert page.startswith("Nothing is known to be delivered from east.")


def test_a_key_that_all_engines_use_is_named_once(cli, site, tmp_path):
    with GnuPG() as gpg:
        (tmp_path / "key.asc").write_bytes(gpg.private(gpg.new_key("mefpub", expires=time.time() + 86400)))
    write_config(tmp_path / "mefpub.toml", {**site, "seal": {"key": tmp_path / "key.asc"}})
    assert cli("status").out.count("key-expiry:") == 1
