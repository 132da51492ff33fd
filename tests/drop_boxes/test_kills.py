"""A publisher is killed while it delivers to a drop box. Nothing arrives twice, and the advice works."""

import gzip
import random
import re
import shlex
import subprocess
import sys

import pytest

from samples import line, mef_name
from servers import wait_until

MEF = mef_name(1, 9)
BLIND = "OPENDIR READDIR READ STAT LSTAT"


@pytest.fixture
def content(spool):
    event = f"<MtxEventRecordData><id>{random.Random(1).randbytes(1_000_000).hex()}</id></MtxEventRecordData>"
    (spool / MEF).write_bytes(gzip.compress(f"<events>{event}</events>".encode(), 1))
    return (spool / MEF).read_bytes()


def kill_midway(partner):
    """The bandwidth limit keeps the upload going for minutes."""
    partner.settings["bandwidth"] = "20kB"
    partner.save()
    folder = partner.store.folder
    with subprocess.Popen([sys.executable, "-m", "mefpub", "publish"], cwd=partner.home) as process:
        try:
            wait_until(
                lambda: any("mef" in path.name and is_started(path) for path in folder.iterdir()),
                "the upload",
                120,
            )
        finally:
            process.kill()
    del partner.settings["bandwidth"]
    partner.save()


def is_started(path):
    return path.name == MEF or path.stat().st_size > 1


def resend_command(partner):
    outcome = partner.cli("publish", "--json")
    [finding] = outcome.json["findings"]
    assert (outcome.code, finding["kind"], finding["file"], partner.reported()) == (3, "in-doubt", MEF, b"")
    assert "discard the part" in finding["message"]
    return shlex.split(re.search("`mefpub (recover --resend [^`]*)`", finding["message"])[1])


def test_a_staged_upload_shows_no_part_and_is_sent_again(partner, proftpd, content):
    partner.drop_box(store := proftpd(f"{BLIND} DELE"))
    kill_midway(partner)
    assert store.names() == []
    assert partner.cli("publish").code == 0
    assert (store.get(MEF), partner.reported()) == (content, line(1, 9, 1))


def test_a_part_that_stays_is_in_doubt_until_the_partner_discards_it(partner, proftpd, content):
    partner.drop_box(store := proftpd(f"{BLIND} DELE RNFR RNTO"), upload="direct", done_file="{name}.done")
    kill_midway(partner)
    resend = resend_command(partner)
    assert store.all_names() == [MEF] and len(store.get(MEF)) < len(content)
    assert partner.cli(*resend).code != 0 and resend_command(partner) == resend
    store.remove(MEF)
    assert partner.cli(*resend).code == 0
    assert (store.all_names(), store.get(MEF)) == ([MEF, f"{MEF}.done"], content)
    assert partner.reported() == line(1, 9, 1)


@pytest.mark.parametrize("request_name", ["write", "close"])
def test_an_upload_without_a_last_reply_is_not_repeated_unasked(partner, collector, content, request_name):
    partner.drop_box(collector, upload="direct")
    collector.server.fail(request_name, "lose reply", path=MEF)
    assert partner.cli("publish").code != 0
    resend = resend_command(partner)
    if request_name == "write":
        collector.remove(MEF)
        assert partner.cli(*resend).code == 0
    else:
        assert partner.cli(*[word.replace("--resend", "--delivered") for word in resend]).code == 0
    assert partner.cli("publish").code == 0
    assert (collector.taken(), partner.reported()) == ([(MEF, content)], line(1, 9, 1))


def test_a_part_is_removed_before_the_server_would_collect_it(partner, collector, content):
    partner.drop_box(collector, upload="direct")
    collector.server.fail("write", "failure", path=MEF, skip=2)
    assert partner.cli("publish").code != 0
    assert collector.taken() == collector.all_names() == []
