"""The ledger's running totals, and the chart that is drawn from them."""

from contextlib import closing
from zoneinfo import ZoneInfo

from hypothesis import given, settings, strategies as st

from mefpub import configured_targets, make_config, read_status
from mefpub.ledger import database
from mefpub.ledger.database import Ledger
from mefpub.ledger.rows import Record, State
from mefpub.ledger.state import StateFolder
from mefpub.ledger.tally import Slot
from mefpub.status.chart import Chart
from samples import mef_name

NOW = 1_800_000_000
RECORDS = st.builds(
    Record,
    st.integers(1, 6).map(lambda gtc: mef_name(gtc, gtc)),
    st.sampled_from([State.DELIVERED, State.DELIVERED, State.RESEND, State.HELD]),
    st.none() | st.integers(0, 10**9),
    st.sampled_from([None, "lst"]),
    time=st.integers(NOW - 3000, NOW),
)


@settings(max_examples=40)
@given(st.lists(st.lists(RECORDS, max_size=5), max_size=6))
def test_the_totals_are_those_of_the_rows_whatever_replaces_them(batches):
    with closing(Ledger(None)) as ledger:
        for batch in batches:
            ledger.save(batch)
        rows, tally = list(ledger.delivered()), ledger.tally(0)
    assert (tally.files, tally.events) == (len(rows), sum(row.events or 0 for row in rows))
    by_slot = {}
    for row in (row for row in rows if row.meta):
        by_slot.setdefault(row.time // 900 * 900, []).append(row.events or 0)
    assert tally.slots == tuple(Slot(at, len(each), sum(each)) for at, each in sorted(by_slot.items()))


def test_a_status_takes_no_more_steps_with_a_long_history(spool, local_store, monkeypatch):
    config = make_config({"spool": {"path": spool}, "targets": {"t": local_store.settings()}})
    [target], state, connect = configured_targets(config), StateFolder.of(config), database._connect
    state.create()

    def steps_with(gtcs):
        rows = [
            Record(mef_name(gtc, gtc), State.DELIVERED, 1, "lst", reported=True, time=1e9 + 900 * gtc)
            for gtc in gtcs
        ]
        with closing(Ledger(state.ledger(target))) as ledger:
            ledger.save(rows)
        steps = []

        def counting(file):
            (db := connect(file)).set_progress_handler(lambda: steps.append(1), 1)
            return db

        with monkeypatch.context() as patch:
            patch.setattr(database, "_connect", counting)
            assert read_status(config).targets[0].files == gtcs[-1]
        return len(steps)

    assert steps_with(range(1, 11)) == steps_with(range(11, 3001)) > 0


def test_the_chart_has_the_last_day_and_shows_the_smallest_delivery():
    old, first, last = Slot(NOW - 86400, 9, 10**9), Slot(NOW - 86400 + 900, 1, 0), Slot(NOW, 2, 500)
    chart = Chart.of([old, first, last, last], NOW + 1)
    assert chart.heights(10) == [1, *[0] * 94, 10]
    assert (chart.total, chart.as_text()) == ("5 MEFs with 1,000 events", "▁" + "·" * 22 + "█")
    ticks = chart.ticks(ZoneInfo("Asia/Kathmandu"))
    assert [text for _, text in ticks] == ["16:00", "20:00", "00:00", "04:00", "08:00"]
