import re

import pytest
from hypothesis import given, strategies as st

from mefpub.formats.lines import BadLine, Entry, merge_report, read_columns, read_lines, write_lines
from mefpub.formats.names import MefName
from mefpub.formats.ranges import GtcRange
from samples import EXAMPLE_META, EXAMPLE_REPORT, line

TEXT = EXAMPLE_REPORT.decode()
NAME = "mef_16_1001_2000.xml.gz"
MEF = MefName.parse(NAME)


def entries(data):
    return list(read_lines(data))


def cells(form, delimiter=","):
    rows = (delimiter.join(map(form.format, row.split(","))) for row in TEXT.splitlines())
    return "".join(f"{row}\n" for row in rows)


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no last newline": TEXT.rstrip(),
    "dos end mark": TEXT + "\x1a",
    "semicolons": cells("{}", ";"),
    "tabs": cells("{}", "\t"),
    "bars": cells(" {} ", "|"),
    "aligned": cells("{:>12}", " "),
    "padded": cells(" {} "),
    "quotes": cells('"{}"'),
    "quotes and spaces": cells('"{}"', "; "),
    "single quotes": cells("'{}'"),
    "text formulas": cells('="{}"'),
    "one cell": re.sub("(?m)^.+$", r'"\g<0>"', TEXT),
    "empty columns": TEXT.replace("\n", ",,\n"),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n , ,,\n"),
    "decimals": re.sub(r"(\d),", r"\1.00,", TEXT),
    "grouped": re.sub(r"\b(\d)(\d{3}),", r'"\1,\2",', TEXT).replace('999,"5,033","1,000"', "999,5033,1000"),
    "exact exponents": TEXT.replace("6052,", "6.052E+03,").replace(",586,", ",5.860e2,"),
    "joined files": TEXT.replace("\n1034", "\n\ufeff1034"),
}
HEADINGS = [
    "minGtc,maxGtc,eventCount,mefName\n",
    '"Min GTC";"Max GTC";"Events";"File"\n',
    "MEF report for 14 April\n",
    "cmr_1681455600_14Apr2023\n",
    "Zürich,,,\n\n",
    "sep=,\n",
    "# checked by the night shift\nNorth\nmin max count name\n",
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def test_the_worked_example():
    assert write_lines(entries(EXAMPLE_META)) == EXAMPLE_META
    assert merge_report([], entries(EXAMPLE_META)) == EXAMPLE_REPORT
    assert sum(read_columns(EXAMPLE_REPORT).events) == 4666


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_saved_file_reads_and_merges_like_a_clean_one(form, encoding):
    data = SAVED[form].encode(encoding)
    assert entries(data) == entries(EXAMPLE_REPORT)
    assert read_columns(data) == read_columns(EXAMPLE_REPORT)
    assert merge_report([data], entries(EXAMPLE_META)) == data
    assert merge_report([data], entries(line(7000, 7001))) == EXAMPLE_REPORT + line(7000, 7001)
    assert merge_report([data, EXAMPLE_REPORT], []) == EXAMPLE_REPORT


@pytest.mark.parametrize("heading", HEADINGS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_heading_is_no_finding_and_stays_on_top(heading, encoding):
    data = (heading + TEXT).encode(encoding)
    assert entries(data) == entries(EXAMPLE_REPORT)
    kept = heading.encode("cp1252" if encoding == "cp1252" else "utf-8")
    merged = merge_report([data, data], entries(line(0, 0)))
    assert merged == kept + line(0, 0) + EXAMPLE_REPORT
    assert not read_columns(merged).bad_lines


def test_a_header_alone_is_an_empty_table():
    assert entries(b"min,max,count,name\r\n") == entries(b"") == []


@pytest.mark.parametrize(
    "garbage",
    [
        b"garbage",
        b"not a line",
        b"1,1033,10",
        b"1,1033,1000,mef_168",
        b"\0\0\0",
        b"\xff\x81\x9e",
        b"<html>",
        b"7",
    ],
)
def test_garbage_is_no_title_and_is_kept_at_the_end(garbage):
    data = garbage + b"\n" + EXAMPLE_REPORT
    assert [bad.number for bad in read_columns(data).bad_lines] == [1]
    assert merge_report([data, data], entries(line(0, 0))) == line(0, 0) + EXAMPLE_REPORT + garbage + b"\n"


@pytest.mark.parametrize("data", [b"Report of 14 April\n", b"1,1033,10\n\n" + EXAMPLE_REPORT])
def test_neither_words_alone_nor_a_blank_row_make_a_title(data):
    assert [bad.number for bad in read_columns(data).bad_lines] == [1]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (NAME, None),
        (f"published {NAME} at noon", None),
        (f"{NAME},1001,2000", None),
        (f"{NAME},1001,2000,77", 77),
        (f"{NAME},77,2000,1001", 77),
        (f"\uff11001,2000,77,{NAME},checked", 77),
        (f"77;1001;2000;{NAME}", 77),
        (f"1001,2000,77,{NAME},checked", 77),
        (f"3,1001,2000,77,{NAME}", 77),
        (f"1001,2000,77,/srv/in/{NAME}", 77),
        (f"1001,2000,77,C:\\in\\{NAME}", 77),
        (f"-rw-r--r-- 1 mtx mtx 20480 Apr 14 22:58 {NAME}", None),
    ],
)
def test_another_layout_counts_and_is_kept_in_its_place(text, events):
    data = text.encode() + b"\n"
    assert entries(data) == [Entry(MEF, events)]
    new = [*entries(line(3000, 3001) + line(1, 2)), Entry(MEF, 77)]
    assert merge_report([data], new) == line(1, 2) + data + line(3000, 3001)


@pytest.mark.parametrize(
    ("text", "events", "cause"),
    [
        (f"1.00E+03,2.00E+03,77,{NAME}", 77, "'1.00E+03' is a number that a spreadsheet has rounded"),
        (f"1001,2000,1.2E+05,{NAME}", None, "rounded"),
        (f",2000,77,{NAME}", 77, "disagree"),
        (f"1001,1500,2000,{NAME}", 2000, "disagree"),
        (f"1000,2000,77,{NAME}", 77, "disagree"),
        (f"1001,2000,1.000,{NAME}", None, "may be a fraction or 1000"),
        (f"1001;2000;1,000;{NAME}", None, "may be a fraction or 1000"),
        (f"1001,2000,-5,{NAME}", None, "not a whole number"),
        (f"1001,2000,many,{NAME}", None, "not a whole number"),
        (f"1001,2000,77,../../{NAME}", 77, "leads out of the target"),
        (f"1001,2000,77,{NAME},mef_16_5", None, "not a MEF's name"),
    ],
)
def test_a_doubtful_line_gives_its_mef_and_the_cause(text, events, cause):
    data = line(1, 2) + b"\r\n" + text.encode() + b"\n"
    _, entry, bad = entries(data)
    assert (entry, bad.number) == (Entry(MEF, events), 3)
    assert cause in bad.cause
    assert text.encode() + b"\n" in merge_report([data], entries(line(5, 6)))


@pytest.mark.parametrize(
    "name",
    [
        "../../etc/passwd",
        f"{NAME}/../../x",
        f"{NAME}.tmp",
        "mef_1_5_4.gz",
        f"mef_1_1_{2**64 + 1}.gz",
        f"x{NAME}",
    ],
)
def test_what_is_no_mefs_name_gives_no_entry(name):
    assert [type(each) for each in entries(f"1001,2000,77,{name}\n".encode())] == [BadLine]


def test_clean_looking_lines_with_impossible_ranges_are_bad():
    assert [type(each) for each in entries(line(5, 4) + line(1, 2**64 + 1))] == [BadLine, BadLine]
    assert read_columns(line(0, 2**64)).max_gtcs == [2**64]


def test_lines_are_numbered_across_blocks():
    many = b"".join(line(n, n) for n in range(5000))
    columns = read_columns(many + b"\nbroken\n" + many + b"broken")
    assert [bad.number for bad in columns.bad_lines] == [5002, 10003]
    assert columns.min_gtcs == [*range(5000)] * 2


def test_disorder_between_blocks_is_fixed():
    lines = [line(n, n) for n in range(10_000, 13_000)]
    whole = 64 * 1024 // len(lines[0])
    swapped = b"".join(lines[-whole:] + lines[:-whole])
    assert merge_report([swapped], entries(line(1, 1))) == line(1, 1) + b"".join(lines)


def test_two_files_that_disagree_keep_both_lines():
    assert merge_report([line(1, 2, 3), line(1, 2, 4)], []) == line(1, 2, 3) + line(1, 2, 4)


def test_a_mef_listed_in_two_layouts_is_not_doubled():
    noted = line(1, 2).replace(b"\n", b",checked\n")
    assert merge_report([line(1, 2), noted], []) == noted


def test_a_report_that_we_made_is_checked_again_once_edited():
    made = merge_report([], entries(line(1, 2) + line(3, 4)))
    edited = b"".join(reversed(made.splitlines(keepends=True)))
    assert merge_report([edited], entries(line(5, 6))) == made + line(5, 6)


ENTRIES = st.builds(
    lambda low, width, time: Entry(MefName.of(time, GtcRange(low, low + width)), width),
    st.integers(0, 12) | st.just(2**64 - 3),
    st.integers(0, 3),
    st.sampled_from([9, 10]),
)


def in_order(some):
    return write_lines(sorted(set(some), key=lambda entry: (entry.mef.gtcs, entry.mef.text)))


@given(st.lists(st.lists(ENTRIES, unique=True), max_size=3), st.lists(ENTRIES, min_size=1), st.booleans())
def test_clean_files_merge_into_their_sorted_union(files, new, are_sorted):
    versions = [in_order(file) if are_sorted else write_lines(file) for file in files]
    merged = merge_report(versions, new)
    if len(files) == 1 and set(new) <= set(files[0]):
        assert merged == versions[0]
    else:
        assert merged == in_order([*new, *(entry for file in files for entry in file)])
        assert merge_report([merged, *versions], new) == merged


@pytest.mark.parametrize("zeros", [1, 2, 3, 4096])
def test_zeros_at_the_start_hide_no_line(zeros):
    assert read_columns(bytes(zeros) + b"\n" + EXAMPLE_REPORT).names == read_columns(EXAMPLE_REPORT).names


def test_a_line_appended_to_a_utf16_report_hides_no_other():
    columns = read_columns(TEXT.encode("utf-16") + line(7000, 7001))
    assert (columns.names, len(columns.bad_lines)) == (read_columns(EXAMPLE_REPORT).names, 1)
