"""Trimming drops no event that was not delivered, and changes no other byte."""

import gzip
import io
import tempfile
import tracemalloc
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import pytest
from hypothesis import assume, given, settings, strategies as st

from faults.world import FAST_FOLDER
from mefpub import EventSettings, make_config, publish_spool
from mefpub.errors import DamagedFileError
from mefpub.events import split
from mefpub.events.ids import cmdc_ids, xml_ids
from mefpub.overlaps.keys import Key, keys_in
from mefpub.overlaps.match import CannotTrimError, Matcher
from mefpub.overlaps.rewrite import write_without
from overlaps.rig import cmdc, numbers_in, xml
from samples import mef_name

# Few values, so that many events are identical.
EVENTS = st.lists(st.integers(0, 3) | st.integers(4, 40), max_size=14)


def dropped_of(new, *delivered):
    """The indexes in `new` that are dropped, or None if the MEF would be held."""
    with closing(Matcher()) as matcher:
        matcher.load(Key(str(each).encode(), None) for each in new)
        for events in delivered:
            matcher.compare(Key(str(each).encode(), None) for each in events)
        try:
            return [at for first, last in matcher.positions() for at in range(first - 1, last)]
        except CannotTrimError:
            return None


@settings(max_examples=150)
@given(EVENTS, st.lists(EVENTS, min_size=1, max_size=3))
def test_each_dropped_event_has_a_delivered_one_of_its_own(new, delivered):
    dropped = dropped_of(new, *delivered) or []

    assert Counter(new[at] for at in dropped) <= Counter(each for events in delivered for each in events)


@settings(max_examples=150)
@given(st.lists(st.booleans(), min_size=1, max_size=24), st.data())
def test_of_identical_events_exactly_the_repeated_ones_are_dropped(has_id, data):
    """Or the MEF is held, if the overlap has no event that can be told from the others."""
    stream = [*(gtc if is_unique else "same" for gtc, is_unique in enumerate(has_id))]
    end = data.draw(st.integers(1, len(stream)))
    start = data.draw(st.integers(0, end - 1))

    # An event that each MEF has once is the same event, as a real one with its unique id would be.
    assume(stream[start:].count("same") * stream[:end].count("same") != 1)

    dropped = dropped_of(stream[start:], stream[:end])

    if any(has_id[start:end]):
        assert dropped == list(range(end - start))
    else:
        assert dropped == ([0] if stream[:end].count("same") == 1 else None)


def test_an_identical_event_far_from_the_repeats_is_not_taken_for_one():
    assert dropped_of([8, 9, 10, "same", 11], [1, "same", 2, 8, 9]) is None
    # These are repeats: one that came late, some in another order, and some that lie apart.
    assert dropped_of([7, 9, 10, 8, 11], [1, 7, 8, 9]) == [0, 1, 3]
    assert dropped_of([9, 8, 7, 10], [1, 7, 8, 9]) == [0, 1, 2]
    assert dropped_of([2, 3, 5, 6, 8], [1, 3, 4, 6, 7]) == [1, 3]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 8), EVENTS, st.booleans()), min_size=2, max_size=4),
    st.sampled_from([xml, cmdc]),
    st.booleans(),
)
def test_the_consumer_gets_every_event_of_every_mef_that_is_not_held(mefs, content, drained):
    """Any ranges with any events, while earlier MEFs may vanish from the spool and from the target."""
    with tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder:
        spool, target = Path(folder, "spool"), Path(folder, "target")
        spool.mkdir(), target.mkdir()
        billing = {"url": str(target), "overlaps": "trim", "drained": drained, "duplicates": "send"}
        config = make_config({"spool": {"path": spool}, "targets": {"billing": billing}})
        loaded = {}
        for time, (low, width, events, vanishes) in enumerate(mefs):
            path, gtcs = spool / mef_name(low, low + width, time), set(range(low, low + width + 1))
            path.write_bytes(gzip.compress(content(events)))

            [result] = publish_spool(config).targets

            assert result.error is None
            if result.findings:
                assert [(each.kind, each.file) for each in result.findings] == [("held", path.name)]
                assert not (target / path.name).exists()
                path.unlink()
                continue
            sent = numbers_in((target / path.name).read_bytes()) if result.published else []
            provable = sum((Counter(had) for shared, had in loaded.values() if shared & gtcs), Counter())
            assert Counter(events) - Counter(sent) <= provable
            rest = iter(events)
            assert all(each in rest for each in sent)
            assert result.dropped == len(events) - len(sent)
            loaded[path.name] = gtcs, sent
            if vanishes:
                path.unlink()
                (target / path.name).unlink(missing_ok=True)


SHAPES = [
    "<Ev>{}</Ev>",
    '<Ev n="{}" note="/> >"/>',
    '<p:Ev xmlns:p="urn:p">{}</p:Ev >',
    "<s name='Ev'><s><s/></s>{}<!-- </s> --></s>",
    "<Ev><![CDATA[</Ev>]]>{}<?pi </Ev>?><Event/><Ev>é</Ev></Ev>",
]
BETWEEN = ["", "\r\n  ", "<!-- <Ev/> -->", "<EvList/>", "text"]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from(BETWEEN), st.sampled_from(SHAPES), st.booleans()), max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.integers(300, 400),
)
def test_the_rest_is_the_same_xml_wherever_the_buffer_ends(parts, encoding, buffer):
    def document(parts):
        return '<?xml version="1.0"?><all>' + "".join(parts) + "</all>"

    events = [(gap, shape.format(at), drop) for at, (gap, shape, drop) in enumerate(parts)]
    positions = [(at, at) for at, (_, _, drop) in enumerate(events, 1) if drop]
    with tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder, patch.object(split, "_WINDOW_BYTES", buffer):
        original, rest = Path(folder, "original"), Path(folder, "rest")
        original.write_bytes(
            gzip.compress(document(gap + event for gap, event, _ in events).encode(encoding))
        )

        write_without(original, "Ev", positions, rest)

        text = gzip.decompress(rest.read_bytes()).decode(encoding)
    assert text == document(gap.rstrip() if drop else gap + event for gap, event, drop in events)
    ElementTree.fromstring(text)


def test_compact_mdc_is_cut_only_between_top_level_containers(monkeypatch):
    monkeypatch.setattr(split, "_WINDOW_BYTES", 300)
    events = [rb"<1,4,0,-6,5222,2>[%d,(5:he]lo),{1,2},<1,1,0,4,5222,2>[(2:\00\ff)]]" % n for n in range(99)]
    content = split.Content(io.BytesIO(gzip.compress(b" " + b"\r\n".join(events) + b"\n")), "Ev")

    assert list(content.pieces()) == [
        (b" ", events[0]),
        *((b"\r\n", each) for each in events[1:]),
        (b"\n", b""),
    ]


@pytest.mark.parametrize(
    ("event", "ids"),
    [
        ("<Ev><Id> a </Id><p:Id x='1'>b</p:Id></Ev>", [b"a", b"b"]),
        ("<s name='Ev'><field name='Id' type='STRING' value='a' /><f name=\"Id\">b</f></s>", [b"a", b"b"]),
        ('<Ev Id="a"><ParentId>b</ParentId><Ids>c</Ids><x>Id</x><y note="Id">d</y></Ev>', [b"a"]),
        ("<Ev><!-- <Id>a</Id> --><x><![CDATA[<Id>b</Id>]]></x><Id><![CDATA[c]]></Id></Ev>", [b"c"]),
        ("<Ev><Id>a</Id><Id/></Ev>", []),
        ("<Ev><Id>a<part>1</part></Id></Ev>", []),
    ],
)
def test_ids_in_xml(event, ids):
    assert xml_ids(event.encode(), b"Id") == ids


@pytest.mark.parametrize(
    ("position", "ids"),
    [([1], [b"(3:a,])"]), ([2], []), ([4, 2], [b"8"]), ([5], [b"9"]), ([6], []), ([3, 1], [])],
)
def test_ids_in_compact_mdc(position, ids):
    assert cmdc_ids(b"<1,5,0,-6,5222,2>[(3:a,]),,{1,2},<1,2,1,4,5222,2>[7,8],9]", position) == ids


def test_an_event_past_the_limit_is_refused():
    mef = gzip.compress(b"<Ev>" + b"<a/>" * 2_200_000, 1)

    with pytest.raises(DamagedFileError, match="an event, or the text between two, is longer"):
        list(keys_in(io.BytesIO(mef), EventSettings(element="Ev")))


def test_memory_does_not_grow_with_the_events(tmp_path):
    def peak(events):
        original = tmp_path / "original"
        original.write_bytes(gzip.compress(xml(range(events), "x" * 1000), 1))
        tracemalloc.start()
        try:
            with closing(Matcher()) as matcher, original.open("rb") as one, original.open("rb") as other:
                matcher.load(keys_in(one, EventSettings()))
                assert matcher.compare(keys_in(other, EventSettings())) == events
                assert matcher.positions() == ((1, events),)
            write_without(original, "MtxEventRecordData", [(1, 1)], tmp_path / "rest")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4000) < peak(1000) + 100_000
