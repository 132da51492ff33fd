"""The short cuts for days that two targets share give what a full reading gives."""

from datetime import date

from hypothesis import given, settings, strategies as st

from mefpub.audit.files import Unparsed
from mefpub.formats.lines import read_columns
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.statement.parser import ReportParser
from samples import line

DAY = date(2020, 11, 1)
LINES = [line(n * 10 + 1, n * 10 + 10) for n in range(12)]
EDITS = [b"", b"a title\n", b"1", line(31, 40, 4), line(500, 510), LINES[5][:-1], LINES[5][:-1] + b"\r\n"]


@st.composite
def reports(draw):
    rows = LINES[draw(st.integers(0, 6)) : draw(st.integers(6, 12))]
    for edit in draw(st.lists(st.sampled_from(EDITS), max_size=1)):
        at = draw(st.integers(0, len(rows)))
        rows[at : at + draw(st.integers(0, 1))] = [edit]
    return b"".join(rows)


@settings(max_examples=300)
@given(reports(), reports())
def test_the_second_targets_report(first, second):
    parser = ReportParser()
    (theirs, _), (ours, file) = (
        parser.parse(Unparsed("r", each, DAY), remember=True) for each in (first, second)
    )

    columns = read_columns(second)
    assert (ours.names, ours.events, file.columns.bad_lines) == (
        columns.names,
        columns.events,
        columns.bad_lines,
    )
    assert list(GtcSet(ours.runs)) == list(GtcSet(map(GtcRange, columns.min_gtcs, columns.max_gtcs)))
    ours, theirs = ours.without(()), theirs.without(())
    lacking = set(zip(ours.names, ours.events, strict=True)) - set(
        zip(theirs.names, theirs.events, strict=True)
    )
    assert {each[:2] for each in ours.not_in(theirs)} == lacking
