"""What a ledger forgets after `ledger_retention`, and that no MEF goes out twice for it."""

import hashlib
import os
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date

import pytest

from faults.steps import Fault, at
from faults.world import DAY, HOUR, LEASE
from mefpub import make_config, publish_spool, read_history, read_status, recover_target, take_receipts
from mefpub.config.receipts import CsvSettings
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from mefpub.ledger import pruning
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Evidence
from mefpub.ledger.trims import delivered_within, proved_like
from mefpub.publish.api import publish_for
from mefpub.receipts.standing import receipt_status
from resend.rig import site_of, states
from samples import mef_bytes, mef_name
from seal.rig import Rig, day, new_pair, seal_name

SHORT = {"ledger_retention": 3 * DAY, "meta_retention": DAY}


@contextmanager
def ledger_of(node):
    [file] = node.state.glob("*.ledger.sqlite")
    with closing(Ledger(file)) as ledger:
        yield ledger


def rows(node, table="mefs"):
    with ledger_of(node) as ledger:
        return sorted(name for (name,) in ledger.connection.execute(f"SELECT name FROM {table}"))


def totals(node):
    with ledger_of(node) as ledger:
        tally = ledger.tally(0)
    return tally.files, tally.events


def all_made(site):
    return len(site.made), sum(mef.events for mef in site.made.values())


def empty_spools(site):
    for path in (path for node in site.nodes for path in node.spool.iterdir()):
        path.unlink()


def grow_old(site):
    """Returns the one MEF that is within the retention."""
    empty_spools(site)
    site.time.sleep(5 * DAY)
    [name] = site.deliver()
    empty_spools(site)
    return name


def put_back(site, names):
    for name in names:
        (site.node.spool / name).write_bytes(site.made[name].data)


def clean_pass(node):
    result = node.publish()
    assert (result.error, result.findings) == (None, ())
    return result


def remove_first_report(site):
    site.store.remove(min(name for name in site.lists() if name.startswith("cmr_")))


@pytest.mark.parametrize("drained", [True, False])
@pytest.mark.parametrize(
    "settings", [{}, {"duplicates": "send"}, {"overlaps": "hold"}, {"overlaps": "trim"}], ids=str
)
@pytest.mark.parametrize("meanwhile", ["nothing", "lost ledger", "archived report"])
def test_a_pruned_mef_that_is_put_back_stays_unsent_and_is_no_finding(drained, settings, meanwhile):
    with site_of(drained=drained, **SHORT, **settings) as site:
        old = site.deliver(3)
        recent = grow_old(site)
        if meanwhile == "lost ledger":
            site.lose_ledger()
        elif meanwhile == "archived report":
            remove_first_report(site)
        site.time.sleep(HOUR)
        clean_pass(site.node)
        assert (rows(site.node), totals(site.node)) == ([recent], all_made(site))

        put_back(site, old)
        site.node.config = make_config(
            {"spool": {"path": site.node.spool, "keep": 0}, "state": site.node.state}
        )
        for _ in range(2):
            assert clean_pass(site.node).published == 0

        assert set(site.arrived.values()) == {1}
        # Only the target's copy can prove such a file.
        assert sorted(os.listdir(site.node.spool)) == (old if drained else [])
        assert totals(site.node)[0] == 4


def test_an_old_mef_that_was_never_delivered_is_sent_or_held_as_ever():
    with site_of(**SHORT) as site:
        first, late = site.make_mef(), site.make_mef()
        twin = site.make_mef(like=first)
        for mef in (late, twin):
            (site.node.spool / mef.name).unlink()
        site.deliver()
        grow_old(site)

        put_back(site, [late.name, twin.name])
        result = site.node.publish()
        assert (result.published, [(f.kind, f.file) for f in result.findings]) == (1, [("held", twin.name)])

        site.change_settings(duplicates="send")
        assert clean_pass(site.node).published == 1
        assert site.arrived == dict.fromkeys(site.made, 1)


def test_a_report_that_has_lost_a_line_lets_nothing_go_again():
    with site_of(**SHORT, duplicates="send") as site:
        old = site.deliver(3)
        grow_old(site)
        name = min(name for name in site.lists() if name.startswith("cmr_"))
        file = site.store.files[name]
        site.store.files[name] = replace(file, data=file.data.partition(b"\n")[2])

        put_back(site, old)

        assert clean_pass(site.node).published == 0


def test_an_operator_sends_or_releases_what_is_only_taken_as_delivered(caplog):
    with site_of(**SHORT, duplicates="send", keep=0) as site:
        first = site.make_mef()
        twin = site.make_mef(like=first)
        (site.node.spool / twin.name).unlink()
        site.deliver()
        grow_old(site)
        remove_first_report(site)
        put_back(site, [first.name, twin.name])

        assert [clean_pass(site.node).published for _ in range(2)] == [0, 0]
        assert caplog.text.count("took 2 MEFs as delivered") == 1
        assert len(os.listdir(site.node.spool)) == 2

        site.node.decide(resend=[twin.name])
        assert site.node.decide(release=True).released == (first.name,)
        clean_pass(site.node)
        assert (site.arrived, os.listdir(site.node.spool)) == (dict.fromkeys(site.made, 1), [])


def test_a_restored_ledger_knows_what_was_delivered_and_pruned_since():
    with site_of(**SHORT, duplicates="send") as site:
        old = site.deliver(2)
        backup = site.node.back_up()
        old += site.deliver(2)
        grow_old(site)
        site.node.restore(backup)
        site.time.sleep(HOUR)
        put_back(site, old)

        assert (clean_pass(site.node).published, totals(site.node)) == (0, all_made(site))


def test_after_a_reset_of_the_gtcs_a_new_mef_is_not_taken_for_a_pruned_one():
    with site_of(**SHORT, duplicates="send") as site:
        site.deliver(2)
        grow_old(site)
        remove_first_report(site)
        site.next_gtc = 1

        [name] = site.deliver()

        assert site.arrived[name] == 1


@pytest.mark.parametrize("clock", ["host_error", "target_error"])
def test_a_clock_that_jumps_ahead_prunes_nothing(clock):
    with site_of(**SHORT) as site:
        names = site.deliver(2)
        empty_spools(site)
        setattr(site.time, clock, 30 * DAY)

        assert site.node.publish().error is None
        assert rows(site.node) == names


def test_a_longer_retention_brings_no_row_back():
    with site_of(**SHORT) as site:
        site.deliver(2)
        recent = grow_old(site)
        site.change_settings(ledger_retention=90 * DAY)
        site.time.sleep(HOUR)

        clean_pass(site.node)

        assert (rows(site.node), totals(site.node)) == ([recent], all_made(site))


def test_the_rows_of_spool_files_and_of_inferred_deliveries_stay():
    with site_of(**SHORT) as site:
        kept, inferred, _ = site.deliver(3)
        with ledger_of(site.node) as ledger:
            ledger.save([replace(ledger.records([inferred])[inferred], evidence=Evidence.INFERRED)])
        empty_spools(site)
        put_back(site, [kept])
        site.time.sleep(5 * DAY)

        clean_pass(site.node)
        assert rows(site.node) == [kept, inferred]

        (site.node.spool / kept).write_bytes(b"other")
        assert [each.kind for each in site.node.publish().findings] == ["conflict"]


def test_a_mef_in_doubt_stays_in_doubt():
    with site_of("put", **SHORT) as site:
        site.deliver()
        name = site.make_mef().name
        assert site.node.publish(at(lambda step: step.is_on_mef("commit"), Fault.CRASH_AFTER)) is None
        site.time.sleep(LEASE + 2)
        grow_old(site)
        put_back(site, [name])

        assert [(each.kind, each.file) for each in site.node.publish().findings] == [("in-doubt", name)]
        assert site.arrived[name] == 1


def test_status_has_the_same_gap():
    with site_of(**SHORT) as site:
        site.deliver()
        site.next_gtc += 5
        site.deliver()
        recent = grow_old(site)

        [status] = site.call(lambda config, target: read_status(config, [target])).targets

        assert (rows(site.node), list(map(str, status.gaps))) == ([recent], ["6-10"])


def test_a_resend_that_was_cut_off_before_the_pruning_sends_each_mef_once_more():
    with site_of(**SHORT) as site:
        old = site.deliver(3)
        crash = at(lambda step: step.is_on_mef("commit"), Fault.CRASH_AFTER)
        assert site.resend(*old, plan=crash) is None
        site.time.sleep(LEASE + 2)
        grow_old(site)
        grow_old(site)
        put_back(site, old)

        site.resend(*old)

        assert [site.arrived[name] for name in old] == [2, 2, 2]


def test_a_pass_prunes_one_step_and_the_file_stops_growing(monkeypatch):
    with site_of(**SHORT) as site:
        sizes = []
        for _ in range(14):
            site.deliver(40, then_wait=DAY)
            empty_spools(site)
            sizes.append(next(site.node.state.glob("*.ledger.sqlite")).stat().st_size)
        assert sizes[-1] <= sizes[6] + 2 * 4096 and sizes[6] >= sizes[0] + 8 * 4096
        assert (len(rows(site.node)), totals(site.node)) == (160, all_made(site))

        monkeypatch.setattr(pruning, "STEP_ROWS", 25)
        left = [clean_pass(site.node) and len(rows(site.node)) for _ in range(3)]
        assert left == [135, 120, 120]


def test_a_standby_that_comes_back_counts_each_delivery_once():
    with site_of(**SHORT) as site:
        site.deliver(2)
        clean_pass(site.standby)
        site.deliver(2, then_wait=DAY)
        site.deliver(2)
        recent = grow_old(site)

        clean_pass(site.standby)

        assert (rows(site.standby), totals(site.standby)) == ([recent], all_made(site))


def test_history_and_resend_go_by_the_reports_and_say_so():
    with site_of(**SHORT) as site:
        old = site.deliver(2)
        recent = grow_old(site)

        found = site.history()
        assert [(each.name, each.day, each.evidence) for each in found.deliveries] == [
            *((name, date(2023, 4, 14), "reported") for name in old),
            (recent, date(2023, 4, 19), "answered"),
        ]
        assert "beyond ledger_retention" in found.notes[0]
        for selectors in ({"gtcs": 7}, {"names": [old[1]]}, {"gtcs": "6-99", "until": "2023-04-15"}):
            names = selectors.pop("names", ())
            assert [each.name for each in site.history(*names, **selectors).deliveries] == [old[1]]

        put_back(site, old[:1])
        assert states(site.resend(old[0])) == {old[0]: "sent"}
        grow_old(site)
        assert old[0] not in rows(site.node)
        put_back(site, old[:1])
        assert states(site.resend(old[0])) == {old[0]: "sent before"}
        assert (site.arrived[old[0]], totals(site.node)) == (2, all_made(site))
        assert len(site.history(old[0]).deliveries) == 2

        remove_first_report(site)
        assert any("1 day from 2023-04-14" in note for note in site.history().notes)


def test_recover_takes_the_gap_of_an_archived_report_for_no_loss():
    with site_of(**SHORT, complete_history=True) as site:
        site.deliver(then_wait=DAY)
        hidden = site.deliver(then_wait=DAY)
        grow_old(site)
        site.store.remove(sorted(name for name in site.lists() if name.startswith("cmr_"))[1])
        put_back(site, hidden)

        site.call(recover_target, apply=True)

        assert site.arrived[hidden[0]] == 1


class TestReceipts:
    @pytest.fixture
    def site(self):
        with site_of(**SHORT, receipt_within=DAY, receipts_csv=CsvSettings(id="id")) as site:
            site.loaded, site.awaited, site.miscounted = site.deliver(3)
            self.take(site, f"{site.loaded},{site.made[site.loaded].events},a", f"{site.miscounted},99,a")
            site.recent = grow_old(site)
            yield site

    def take(self, site, *lines):
        (site.folder / "loads.csv").write_text("\n".join(("file,events,id", *lines, "")))
        return site.call(take_receipts, [site.folder / "loads.csv"])

    def standing(self, site):
        def read(config, target):
            with ledger_of(site.node) as ledger:
                return receipt_status(target, ledger, site.time.time())

        status = site.call(read)
        return status.receipted, sorted((each.kind, each.file) for each in status.findings)

    def test_only_a_receipt_that_agrees_is_pruned(self, site):
        assert rows(site.node) == [site.awaited, site.miscounted, site.recent]
        assert rows(site.node, "receipts") == [site.miscounted]
        assert self.standing(site) == (2, [("count-differs", site.miscounted), ("no-receipt", site.awaited)])

    @pytest.mark.parametrize("is_lost", [False, True])
    def test_an_old_load_is_known_when_it_is_told_again_and_a_second_is_found(self, site, is_lost):
        if is_lost:
            site.lose_ledger()
        events, stem = site.made[site.loaded].events, site.loaded.removesuffix(".xml.gz")

        self.take(site, f"{stem},{events},a")
        receipted, found = self.standing(site)
        assert receipted == 2 and site.loaded not in [*rows(site.node, "receipts"), *(n for _, n in found)]
        assert "unknown-file" not in dict(found)

        self.take(site, f"{site.loaded},{events},b")
        receipted, found = self.standing(site)
        assert receipted == 2 and ("loaded-twice", site.loaded) in found

    def test_a_new_ledger_has_the_findings_of_old_receipts(self, site):
        (nak := site.folder / f"{site.awaited}.nak").touch()
        site.call(take_receipts, [nak])
        before = self.standing(site)
        site.lose_ledger()

        self.take(site, f"{site.loaded},{site.made[site.loaded].events},a")

        assert before == (2, [("count-differs", site.miscounted), ("rejected", site.awaited)])
        assert (self.standing(site), totals(site.node)) == (before, all_made(site))
        assert site.loaded not in rows(site.node)

    def test_keep_removes_a_released_mef_that_never_had_a_receipt(self, site):
        spool = {"path": site.node.spool, "keep": 0}
        site.node.config = make_config({"spool": spool, "state": site.node.state})
        site.lose_ledger()
        put_back(site, [site.awaited, site.miscounted])
        site.node.publish()
        self.take(site, f"{site.loaded},{site.made[site.loaded].events},a")

        site.node.decide(release=True)
        site.node.publish()

        assert os.listdir(site.node.spool) == [site.miscounted]

    def test_an_old_receipt_proves_no_file_that_has_come_back(self, site):
        spool = {"path": site.node.spool, "keep": 0}
        site.node.config = make_config({"spool": spool, "state": site.node.state})
        (site.node.spool / site.loaded).write_bytes(mef_bytes(site.made[site.loaded].events, salt="other"))
        clean_pass(site.node)

        assert self.take(site, f"{site.loaded},{site.made[site.loaded].events},a").resolved == ()

        clean_pass(site.node)
        assert os.listdir(site.node.spool) == [site.loaded]

    def test_an_ack_that_is_to_be_removed_is_taken_in_first(self, site):
        (folder := site.folder / "acks").mkdir()
        site.change_settings(receipts=str(folder), receipts_remove=True)
        site.lose_ledger()
        for name in (site.loaded, site.awaited):
            (folder / f"{name}.ack").touch()

        result = site.call(take_receipts)

        assert (result.new, result.receipted, os.listdir(folder)) == (1, 3, [])

    def test_the_receipt_of_a_mef_that_is_put_back_counts_once_after_another_ledgers_merge(self, site):
        (ack := site.folder / f"{site.awaited}.ack").touch()
        for _ in range(2):
            site.standby.restore({})
            site.call(take_receipts, [ack], node=site.standby)
        put_back(site, [site.loaded])
        clean_pass(site.node)

        assert site.call(take_receipts, [ack]).receipted == 3

    def test_the_receipt_of_a_mef_that_is_sent_again_counts_once_after_another_ledgers_merge(self, site):
        (ack := site.folder / f"{site.awaited}.ack").touch()
        put_back(site, [site.loaded])
        assert states(site.resend(site.loaded)) == {site.loaded: "sent"}
        for _ in range(2):
            site.standby.restore({})
            site.call(take_receipts, [ack], node=site.standby)

        assert site.call(take_receipts, [ack]).receipted == 3

    def test_a_mef_that_is_sent_again_has_its_old_receipt(self, site):
        put_back(site, [site.loaded])
        assert states(site.resend(site.loaded)) == {site.loaded: "sent"}
        site.time.sleep(DAY)

        self.take(site, f"{site.loaded},{site.made[site.loaded].events},a")

        assert site.loaded in rows(site.node, "receipts")
        assert self.standing(site)[0] == 2

    def test_a_mef_that_recover_sends_again_has_its_old_receipt(self, site):
        put_back(site, [site.loaded])
        clean_pass(site.node)
        assert site.node.decide(resend=[site.loaded]).published == 1
        site.time.sleep(DAY)

        self.take(site, f"{site.loaded},{site.made[site.loaded].events},a")

        assert site.loaded in rows(site.node, "receipts")
        assert self.standing(site)[0] == 2

    def test_a_pruned_mefs_first_receipt_counts_when_another_ledger_took_it_in(self, site):
        site.lose_ledger()
        assert site.call(take_receipts, [site.folder / "loads.csv"]).receipted == 2
        (ack := site.folder / f"{site.awaited}.ack").touch()
        site.call(take_receipts, [ack], node=site.standby)

        assert site.call(take_receipts, [ack]).receipted == 3

    def test_a_mef_that_is_put_back_is_not_overdue(self, site):
        before = self.standing(site)
        put_back(site, [site.loaded])
        clean_pass(site.node)
        assert self.standing(site) == before


def test_a_day_keeps_its_rows_until_it_is_sealed(tmp_path, spool):
    rig = Rig(tmp_path, spool, new_pair(tmp_path, "seals"))
    rig.settings.update(SHORT, drained=True)
    rig.deliver((1, 10))
    sent = (spool / mef_name(1, 10)).read_bytes()
    for path in (*spool.iterdir(), *rig.folder.glob("mef_*")):
        path.unlink()
    rig.key.rename(away := tmp_path / "away")
    rig.clock.advance(6 * DAY)
    with rig.target() as target:
        publish_spool(rig.config, [target])
    assert (rows(rig), rig.verify().pruned_until) == ([mef_name(1, 10)], None)

    away.rename(rig.key)
    rig.deliver(on=7)

    verified = rig.verify()
    assert (rows(rig), verified.pruned_until, verified.findings) == ([], day(0), ())
    assert hashlib.sha256(sent).hexdigest() in (rig.folder / seal_name(0)).read_text()
    with rig.target() as target:
        [delivery] = read_history(rig.config, target, [mef_name(1, 10)]).deliveries
    assert delivery.sha256 == hashlib.sha256(sent).hexdigest()


def test_a_new_mef_is_trimmed_by_a_pruned_one():
    with site_of(drained=False, overlaps="trim", **SHORT) as site:
        [old] = site.deliver()
        grow_old(site)
        twin = site.make_mef(like=site.made[old])

        result = clean_pass(site.node)

        assert (result.published, result.trimmed) == (0, (twin.name,))


def test_no_routine_query_reads_every_row():
    with closing(Ledger(None)) as ledger:
        queries = []
        ledger.connection.set_trace_callback(queries.append)
        ledger.answered_between(1, 2)
        list(ledger.reported_since(date.min))
        ledger.open_names()
        delivered_within(ledger, GtcRange(1, 2))
        proved_like(ledger, [MefName.of(1, GtcRange(1, 2))])
        ledger.connection.set_trace_callback(None)
        selects = [query for query in queries if query.startswith("SELECT") and " FROM mefs" in query]
        plans = [ledger.connection.execute(f"EXPLAIN QUERY PLAN {each}").fetchall()[0][3] for each in selects]

    assert len(plans) == 5 and all("INDEX" in plan for plan in plans), plans


def test_a_pass_from_another_spool_leaves_the_rows_of_the_files_in_the_engines_own(tmp_path):
    with site_of(**SHORT) as site:
        old, own = site.deliver(2), site.node.config
        (site.node.spool / old[0]).unlink()
        site.time.sleep(5 * DAY)
        other = replace(own, spool=replace(own.spool, path=tmp_path))

        result = site.node.run(lambda t: publish_for(own, other, [t], dry_run=False, progress=None))

        assert result.finished
        assert rows(site.node) == old[1:]
