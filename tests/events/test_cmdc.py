import gzip
import io

import pytest
from hypothesis import given, strategies as st

from fuzz.properties import in_pieces
from mefpub import DamagedFileError, EventSettings
from mefpub.events.cmdc import count_containers
from mefpub.events.counter import EventCounter

HEADER = b"<1,4,0,-6,5222,2>"


def count(data):
    return EventCounter(EventSettings()).count(io.BytesIO(gzip.compress(data)))


def containers(fields):
    return st.lists(fields, max_size=4).map(lambda items: HEADER + b"[" + b",".join(items) + b"]")


CONTENT = st.lists(
    st.sampled_from([*map(str.encode, "[]<>{}(),:a\né"), HEADER + b"[", b"x" * 60]), max_size=6
)
FIELDS = st.recursive(
    st.sampled_from([b"", b"7", b"-5.5", b"2021-09-07T08:00:25Z"])
    | CONTENT.map(b"".join).map(lambda text: b"(%d:%b)" % (len(text), text)),
    lambda fields: containers(fields) | st.lists(fields, max_size=3).map(lambda xs: b"{%b}" % b",".join(xs)),
    max_leaves=10,
)


@given(
    st.lists(containers(FIELDS), min_size=1, max_size=4), st.sampled_from([b"", b"\r\n"]), st.integers(1, 50)
)
def test_only_top_level_containers_count(events, between, size):
    data = between.join(events) + between
    assert (count(data).events, count(data).format) == (len(events), "cmdc")
    assert in_pieces(count_containers, data, size) == len(events)


@pytest.mark.parametrize(
    "string",
    [
        rb"(4:a\]b)",
        rb"(3:a\]b)",
        rb"(2:a\))",
        rb"(3:a\))",
        rb"(1:\\)",
        rb"(2:\\)",
        rb"(3:C:\)",
        rb"(3:\)\),)",
        rb"(3:\(\)\,)",
    ],
)
@pytest.mark.parametrize("size", [1, 4096])
def test_a_length_may_count_an_escape_as_one_byte_or_two(string, size):
    assert in_pieces(count_containers, (HEADER + b"[" + string + b",1]") * 2, size) == 2


def binary(data):
    """A binary field, as the vendor's codec writes it."""
    escapes = {ord("\\"): b"\\\\"} | {n: b"\\%02X" % n for n in range(256) if not 32 <= n < 127}
    return b"(%d:%b)" % (len(data), b"".join(escapes.get(n, bytes([n])) for n in data))


def test_a_binary_field_is_published(cli, spool, local_store):
    (spool / "mef_1_1_5.cmdc.gz").write_bytes(gzip.compress(rb"<1,1,0,452,5222,2>[(2:\00\ff)]"))
    outcome = cli("publish", "--json", "--spool", spool, "--to", local_store.settings()["url"])
    assert (outcome.code, outcome.json["published"], outcome.json["events"]) == (0, 1, 1)


@given(st.lists(st.lists(st.sampled_from(b"\0\xff\\),]}0a"), max_size=12), max_size=4), st.integers(1, 50))
def test_each_escape_in_a_binary_field_is_one_byte(fields, size):
    event = HEADER + b"[" + b",".join(map(binary, fields)) + b"]"
    assert in_pieces(count_containers, event * 3, size) == 3


@pytest.mark.parametrize(
    "fields",
    [
        b"()",
        rb"(4:a\00b\\)",
        rb"(3:\00)])",
        rb"(9:CORP\dave)",
        # Text that is not escaped. Read as binary, it would end with the next string, outside the list.
        rb"{(9:\aa\bb\cc)},(0:)",
        binary(b"\0" * 40_000),
        b"(4000000:\\" + b"x" * 3_999_999 + b")",
    ],
    ids=range(7),
)
def test_text_binary_and_empty_fields(fields):
    assert count((HEADER + b"[" + fields + b"]") * 4).events == 4


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<1,4,0,5222,2>[1]", "must begin <version"),
        (HEADER, "must begin <version"),
        (HEADER + b"[1]x", "must begin <version.* at byte 20"),
        (HEADER + b"[1]]", "must begin <version"),
        (HEADER + b"[<1>[2]]", "must begin <version"),
        (HEADER + b"[1,2", "ends inside a container"),
        (HEADER + b"[{1,2]}", "do not pair up"),
        (HEADER + b"[1)]", "stray"),
        (HEADER + b"[(x:abc)]", "must begin with its length"),
        (HEADER + b"[(5:abc),1,2]", "the 5 bytes"),
        (HEADER + b"[(2:abc)]", "the 2 bytes"),
        (HEADER + rb"[(3:\00\ff)]", "the 3 bytes"),
        (HEADER + b"[(500:abc", "the 500 bytes"),
    ],
)
def test_malformed_cmdc_is_damaged(data, cause):
    with pytest.raises(DamagedFileError, match=cause):
        count(data)
