from datetime import date
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from mefpub.formats.names import MefName, MetaName, ReportName
from mefpub.formats.ranges import GtcRange, GtcSet
from samples import EXAMPLE_META_NAME, EXAMPLE_REPORT_NAME, EXAMPLE_TIME, EXAMPLE_ZONE

RANGES = st.builds(lambda low, width: GtcRange(low, low + width), st.integers(0, 40), st.integers(0, 8))


@pytest.mark.parametrize("suffix", [".xml.gz", ".gz", ".cmdc.gz", "_a-1.xml.gz", ".xml.v2.gz"])
def test_a_mefs_name_may_have_any_suffix_that_ends_in_gz(suffix):
    assert MefName.parse(f"mef_16_5_{2**64}{suffix}") == MefName.of(16, GtcRange(5, 2**64), suffix)


def test_the_names_of_the_worked_example():
    assert MetaName.parse(EXAMPLE_META_NAME) == MetaName.of(EXAMPLE_TIME, GtcRange(1, 6183))
    today = ReportName.of(date(2023, 4, 14), ZoneInfo(EXAMPLE_ZONE))
    assert str(today) == "rep_1681455600_14Apr2023"
    assert today.as_closed() == ReportName.parse(EXAMPLE_REPORT_NAME)


@pytest.mark.parametrize(
    "text",
    [
        "mef_16_1_2.xml",
        "mef_16_1_2.xml.gz.part",
        "mef_16_1_2.gz\n",
        "mef_16_2_1.gz",
        "mef_16_1.gz",
        "mef_16_1_\u0662.gz",
        f"mef_16_1_{2**64 + 1}.gz",
        "mef_16_1_2./../x.gz",
        "mef_16_1_2.a,b.gz",
        "../mef_16_1_2.gz",
        "lst_2_1_16.txt",
        "lst_1_2_16.txt~",
        "rep_1681455600_31Apr2023",
        "rep_1681455600_14APR2023",
        "rep_1681455600_14Apr2023.bak",
    ],
)
def test_other_names_are_not_ours(text):
    assert [kind.parse(text) for kind in (MefName, MetaName, ReportName)] == [None] * 3


def test_names_sort_by_gtc_as_numbers():
    names = ["mef_3_9_9.gz", "mef_2_10_11.gz", "mef_1_10_100.gz"]
    sorted_as_text = sorted(names)
    assert sorted(sorted_as_text, key=MefName.parse) == names


def members(*ranges):
    return {gtc for each in ranges for gtc in range(each.min_gtc, each.max_gtc + 1)}


def runs(gtcs):
    starts, ends = (sorted(gtc for gtc in gtcs if gtc + step not in gtcs) for step in (-1, 1))
    return list(map(GtcRange, starts, ends))


@given(st.lists(RANGES), RANGES)
def test_a_gtc_set_behaves_like_a_plain_set(ranges, probe):
    plain, ours = members(*ranges), GtcSet(ranges)
    assert list(ours) == runs(plain)
    assert bool(ours) == bool(plain)
    assert ours.covers(probe) == (members(probe) <= plain)
    assert ours.missing(probe) == runs(members(probe) - plain)


@given(RANGES, RANGES)
def test_a_range_includes_both_ends(one, other):
    assert one.width == len(members(one))
    assert one.overlaps(other) == bool(members(one) & members(other))
    assert (other.min_gtc in one) == (other.min_gtc in members(one))
