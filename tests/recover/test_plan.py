from hypothesis import given, strategies as st

from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.recover.plan import Available, Copy, plan_repair

ranges = st.lists(
    st.builds(lambda low, more: GtcRange(low, low + more), st.integers(0, 40), st.integers(0, 12)), max_size=5
)


def each_gtc(runs):
    return [gtc for run in runs for gtc in range(run.min_gtc, run.max_gtc + 1)]


@given(ranges, ranges, ranges, ranges)
def test_a_plan_covers_each_missing_gtc_once_and_sends_nothing_else(gaps, doubts, copies, stored):
    gaps = list(GtcSet(gaps))
    available = Available(
        unreported=GtcSet(),
        undecided=[MefName.of(1, each) for each in doubts],
        unnamed=[],
        waiting=[],
        copies=[Copy(MefName.of(2, each), "spool") for each in copies],
        ungenerated=GtcSet(),
        stored=GtcSet(stored),
    )

    plan = plan_repair(gaps, available)

    assert each_gtc(plan) == each_gtc(gaps)
    for step in plan:
        gtcs = set(each_gtc([step]))
        assert (step.action == "decide") == bool(gtcs & set(each_gtc(doubts)))
        assert step.action != "send" or MefName.parse(step.file).gtcs == step.gtcs
        assert step.action != "rebuild" or gtcs <= set(each_gtc(stored))
        assert step.action != "logs" or not gtcs & set(each_gtc(stored))
