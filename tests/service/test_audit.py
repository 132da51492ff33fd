"""The service's audit shares its summaries with the command, and ends when the service does."""

import threading

from audit.histories import LONG_AGO, line, report
from mefpub.service import pace
from servers import wait_until


def site(spool, store, state):
    service = {"rescan": "1d", "audit_every": "50ms"}
    return {"state": state, "spool": {"path": spool}, "targets": {"t": store.settings()}, "service": service}


def test_the_service_keeps_summaries_and_notices_an_edited_old_report(start, spool, local_store, tmp_path):
    local_store.put(report(0), (line(1, 10) + line(11, 20)).encode(), LONG_AGO)
    local_store.put(report(1), line(21, 30).encode(), LONG_AGO)
    service = start(site(spool, local_store, tmp_path / "state"))
    service.wait_for("audit_gaps:t", 0)
    assert len(list(tmp_path.glob("state/*.audit"))) == 1

    local_store.put(report(0), (line(1, 10) + line(11, 19)).encode(), LONG_AGO + 1)

    service.wait_for("audit_gaps:t", 1)


def test_stopping_the_service_ends_a_long_audit(start, spool, local_store, tmp_path, monkeypatch, caplog):
    began, ended, pause = threading.Event(), threading.Event(), pace.Pace.pause

    def endless(self):
        began.set()
        try:
            while True:
                pause(self)
        finally:
            ended.set()

    monkeypatch.setattr(pace.Pace, "pause", endless)
    local_store.put(report(0), line(1, 10).encode(), LONG_AGO)
    service = start(site(spool, local_store, tmp_path / "state"))
    wait_until(began.is_set, "the audit")

    service.stop()

    wait_until(ended.is_set, "the audit's end")
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
