from itertools import groupby

from hypothesis import given, settings, strategies as st

from mefpub.formats.coverage import coverage_of
from mefpub.formats.ranges import MAX_GTC, GtcRange

SPAN = 40
files = st.lists(st.tuples(st.integers(0, SPAN), st.integers(0, 12), st.integers(0, 1)), max_size=14)


def runs(gtcs):
    groups = ([gtc for _, gtc in run] for _, run in groupby(enumerate(gtcs), lambda p: p[1] - p[0]))
    return [GtcRange(run[0], run[-1]) for run in groups]


@settings(max_examples=400)
@given(files, st.sampled_from([0, MAX_GTC - SPAN]), st.none() | st.integers(0, SPAN))
def test_the_sweep_agrees_with_counting_each_gtc(drawn, base, start):
    listed = [
        (f"{low}-{min(low + more, SPAN)}-{copy}", GtcRange(base + low, base + min(low + more, SPAN)))
        for low, more, copy in drawn
    ]
    start = None if start is None else base + start
    coverage = coverage_of(listed, start=start)

    ranges = dict(listed)
    files_at = {gtc: [name for name in ranges if gtc in ranges[name]] for gtc in range(base, base + SPAN + 1)}
    covered = [gtc for gtc in files_at if files_at[gtc]]
    expected = range(covered[0] if start is None else start, covered[-1]) if covered else ()
    assert coverage.files == len(ranges) == len(listed) - len(coverage.repeats)
    assert (coverage.min_gtc, coverage.max_gtc) == (min(covered, default=None), max(covered, default=None))
    assert [gap.gtcs for gap in coverage.gaps] == runs(gtc for gtc in expected if not files_at[gtc])
    for gap in coverage.gaps:
        below = [gtc for gtc in covered if gtc < gap.min_gtc]
        assert gap.before in (files_at[below[-1]] if below else [None])
        assert gap.after in files_at[gap.max_gtc + 1]
    assert [each.gtcs for each in coverage.overlaps] == runs(gtc for gtc in covered if len(files_at[gtc]) > 1)
    for overlap in coverage.overlaps:
        assert sorted(overlap.files) == sorted(name for name in ranges if ranges[name].overlaps(overlap.gtcs))
    assert coverage.lost_if_deleted == {
        name: tuple(runs(gtc for gtc in covered if files_at[gtc] == [name]))
        for overlap in coverage.overlaps
        for name in overlap.files
    }


def test_heavy_overlap_gives_an_answer_of_linear_size():
    count = 20_000
    nested = coverage_of((str(n), GtcRange(n, 2 * count - n)) for n in range(count))
    assert [len(overlap.files) for overlap in nested.overlaps] == [count]

    comb = coverage_of(
        [("wide", GtcRange(0, 2 * count)), *((str(n), GtcRange(2 * n, 2 * n)) for n in range(count))]
    )
    assert sum(len(overlap.files) for overlap in comb.overlaps) == 2 * count
    assert sum(map(len, comb.lost_if_deleted.values())) == count
