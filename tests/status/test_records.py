"""What receipts, seals, trims and resends leave behind shows in `status`, the metrics and the page."""

import time

import pytest

from advice.rig import content
from mefpub import load_config, read_status
from mefpub.status.overview import EngineView
from mefpub.status.page import status_page
from samples import mef_name, write_mef
from servers.gnupg import GnuPG
from status.test_page import text_of


@pytest.fixture
def shown(partner, read_metrics, tmp_path):
    """After a pass: the outcome of `status`, the target's metrics, and the text of the page."""

    def shown():
        partner.cli("publish", "--metrics-file", tmp_path / "metrics")
        metrics = {key.removesuffix(":billing"): n for key, n in read_metrics(tmp_path / "metrics").items()}
        page = status_page([EngineView(config := load_config(), read_status(config))], [], time.time(), None)
        return partner.cli("status"), metrics, text_of(page)

    return shown


def test_receipts(partner, shown, spool, local_store, tmp_path):
    partner.configure(local_store, receipt_within="1d")
    loaded, rejected, _ = (write_mef(spool, low, low + 9).name for low in (1, 11, 21))
    partner.run("publish")
    (tmp_path / "acks.csv").write_text(f"file,events,status\n{loaded},3,loaded\n{rejected},,rejected\n")
    partner.run("receipts", "acks.csv", "--target", "billing", code=3)
    outcome, metrics, page = shown()
    assert outcome.code == 3
    for text in (outcome.out, page):
        assert text.startswith("Everything in the spool is delivered, but billing needs attention.")
        assert "1 loaded, 1 awaited, 1 rejected" in text and f"mefpub resend billing {rejected}" in text
    names = ("receipted_files", "receipts_awaiting", "receipts_rejected", "findings", "other_findings")
    assert [metrics[name] for name in names] == [1, 1, 1, 1, 0]


def test_a_resend_is_shown_and_is_not_counted_twice(partner, shown, spool, local_store):
    partner.configure(local_store, drained=True)
    name = write_mef(spool, 1, 10).name
    partner.run("publish")
    local_store.remove(name)
    partner.run("resend", "billing", name, "--reason", "lost in their restore", "--apply")
    outcome, metrics, page = shown()
    assert outcome.code == 0 and all("1 MEF sent again on purpose" in text for text in (outcome.out, page))
    names = ("resent_files", "decisions", "resend_unfinished", "delivered_files", "delivered_events")
    assert [metrics[name] for name in names] == [1, 1, 0, 1, 3]


def test_trims(partner, shown, spool, local_store):
    partner.configure(local_store, overlaps="trim")
    for low, high in ((1, 10), (7, 20)):
        (spool / mef_name(low, high)).write_bytes(content(low, high))
        outcome, metrics, page = shown()
    assert all("1 MEF trimmed of 4 repeated events" in text for text in (outcome.out, page))
    assert [metrics[name] for name in ("trimmed_files", "dropped_events", "delivered_events")] == [1, 4, 20]


def test_seals(partner, shown, local_store, tmp_path):
    with GnuPG() as gpg:
        (tmp_path / "key.asc").write_bytes(gpg.private(gpg.new_key("mefpub")))
    partner.configure(local_store, top={"seal": {"key": tmp_path / "key.asc"}})
    day = int(time.time()) // 86400 * 86400 - 3 * 86400
    name = mef_name(1, 10, day)
    local_store.put(name, content(1, 10), day + 60)
    local_store.put(f"lst_1_10_{day + 60}.txt", f"1,10,10,{name}\n".encode(), day + 60)
    outcome, metrics, page = shown()
    last = metrics["last_sealed_day_timestamp_seconds"]
    words = time.strftime("sealed through %Y-%m-%d", time.gmtime(last))
    assert last >= day + 2 * 86400 and words in outcome.out and words in page

    (tmp_path / "key.asc").unlink()
    outcome, metrics, page = shown()
    assert (outcome.code, metrics["other_findings"]) == (3, 1) and "no day can be sealed" in page
