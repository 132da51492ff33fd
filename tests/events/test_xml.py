import gzip
import io
import random
from itertools import pairwise

import pytest

from fuzz.properties import check_whole, in_pieces, parsed_count
from mefpub import ConfigError, DamagedFileError, EventSettings
from mefpub.events.counter import EventCounter
from mefpub.events.xml import XmlCounter

WORD = "MtxEventRecordData"


def count(content, **rule):
    data = content.encode() if isinstance(content, str) else content
    counter, stored = EventCounter(EventSettings(**rule)), gzip.compress(data, 1)
    check_whole(stored, counter)
    return counter.count(io.BytesIO(stored)).events


TAGS = ["Ev", "Ev", "Ev", "p:Ev", "Ev:p", "Eve", "Ev.1", "xEv", "ev", "x", "x", "é", "Evé"]
SPACES = ["", "", "", " ", "\n", "\t\r\n"]
TEXTS = ["Ev", ' name="Ev"', " name='Ev'", "&lt;Ev>", "&#69;v", ">", "!", "?", "#", "é", " ", "/"]
HIDDEN = ["<Ev>", "</Ev>", '<x name="Ev"/>', "<", ">", "'", '"', "] ", "- ", "? ", "<![CDATA[", "<?"]
VALUES = ["Ev", "Ev", "Ev", "&#69;v", "E&#x0076;", "&#101;v", " Ev", "Eve", ">", "/>", " name={0}Ev{0}"]
PROLOGS = [
    "",
    "",
    '<?xml version="1.0"?>\n<!-- <Ev> -->',
    '<!DOCTYPE Ev SYSTEM "<Ev>[.dtd">',
    "<!DOCTYPE Ev [<!ELEMENT Ev ANY><!-- ]> <Ev> ' --><?pi ]> ?>] >",
    '<!DOCTYPE r [<!ENTITY e "<Ev/>]>"><!ATTLIST x name CDATA "Ev">]>',
]


def element(rng, depth):
    tag, attributes = rng.choice(TAGS), ""
    for name in rng.sample(["name", "id", "p:name", "names"], rng.choice([0, 0, 1, 1, 3])):
        quote, other = rng.sample("\"'", 2)
        before, left, right = rng.choices(SPACES, k=3)
        attributes += f"{before or ' '}{name}{left}={right}{quote}{rng.choice(VALUES).format(other)}{quote}"
    opening = f"<{tag}{attributes}{rng.choice(SPACES)}"
    if not depth:
        return opening + "/>"
    children = "".join(node(rng, depth - 1) for _ in range(rng.randrange(5)))
    return f"{opening}>{children}</{tag}{rng.choice(SPACES)}>"


def node(rng, depth):
    match rng.randrange(5):
        case 0:
            return "".join(rng.choices(TEXTS, k=2))
        case 1:
            section = rng.choice(["<!--{}-->", "<![CDATA[{}]]>", "<?pi {}?>"])
            return section.format("".join(rng.choices(HIDDEN, k=rng.randrange(4))))
        case 2:
            return rng.choice(["<Ev>1</Ev>", '<x name="Ev">1</x>', "<p:Ev>1</p:Ev>"]) * 2
    return element(rng, rng.randint(0, depth))


def test_the_count_is_expats_whatever_the_markup_and_the_borders():
    counter, scanner, rng = EventCounter(EventSettings(element="Ev")), XmlCounter("Ev"), random.Random(1)
    for _ in range(2000):
        text = rng.choice(PROLOGS) + element(rng, 4)
        data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"]))
        expected = parsed_count(data)
        assert expected is not None, text
        cuts = sorted(rng.choices(range(len(data)), k=rng.randrange(3)))
        members = b"".join(gzip.compress(data[a:b], 1) for a, b in pairwise([0, *cuts, None]))
        assert counter.count(io.BytesIO(members)).events == expected, text
        assert counter.count_whole(members) == expected, text
        size = rng.randint(1, 40)
        assert in_pieces(scanner.count, data, size) == expected, text
        assert in_pieces(scanner.count, text.replace("é", "z").encode(), size) == expected, text


def test_one_odd_thing_in_a_row_of_like_events_is_seen():
    counter, rng = EventCounter(EventSettings(element="Ev")), random.Random(2)
    for _ in range(1000):
        event = rng.choice(["<Ev>{}</Ev>", "<Ev>{}</Ev>\n", "<p:Ev>{}</p:Ev> ", '<Ev a="1">{}</Ev><x/>'])
        row = [event.format(number) for number in range(rng.randint(2, 8))]
        for _ in range(rng.randrange(3)):
            odd = rng.choice([node(rng, 1), "Ev Ev", event.format("") * 2])
            row.insert(rng.randrange(len(row) + 1), rng.choice([odd, event.format(odd)]))
        data = f"<r>{''.join(row)}</r>".encode()
        stored = gzip.compress(data, 1)
        assert counter.count(io.BytesIO(stored)).events == parsed_count(data), data
        check_whole(stored, counter)


@pytest.mark.parametrize(
    ("content", "events"),
    [
        ("<{0}/><{0}>1</{0}>\n<{0} a='1'></{0}>", 3),
        ('<s name="{0}"><{0} name="{0}"/></s>', 2),
        ('<s name="{0}">name="{0}"</s><s id=\' name="{0}"\'/>', 1),
        ("<{0}List><{0}><{0}/></{0}></{0}List>", 2),
        ('<?xml version="1.0"?><r><{0}/></r>\n<?xml version="1.0"?><r><{0}/></r>', 2),
        ('<!DOCTYPE r [<!ENTITY e "<{0}/><{0}/>">]><a>&e;</a><a>&e;</a>', 4),
        ("<events/>", 0),
        ('<?xml version="1.0"?>', 0),
        ("", 0),
        ("\ufeff \n", 0),
        (" " * 500_000 + "<{0}/>", 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_sequences_without_a_root_and_files_without_events(content, events):
    assert count(content.format(WORD)) == events


@pytest.mark.parametrize("doctype", ["", '<!DOCTYPE r [<!ENTITY e "x">]>'])
def test_a_legacy_encoding(doctype):
    text = f'<?xml version="1.0" encoding="ISO-8859-1"?>{doctype}<r><{WORD}>café</{WORD}></r>'
    assert count(text.encode("latin-1")) == 1


@pytest.mark.parametrize(
    "event", ["<{0}>{1}</{0}>", '<s name="{0}">{1}</s>', '<s id="{1}" name="{0}"/><!-- <{0}> -->']
)
def test_a_file_of_many_windows(event):
    assert count("<r>" + "".join(event.format(WORD, n) for n in range(40_000)) + "</r>") == 40_000


@pytest.mark.parametrize("around", ["<!--{}-->", "<![CDATA[{}]]>", "<?pi {}?>"])
def test_a_section_may_be_longer_than_any_buffer(around):
    assert count(f"<r>{around.format(f'<{WORD}/>' * 500_000)}<{WORD}/></r>") == 1


def test_an_element_with_a_prefix_matches_only_that_prefix():
    assert count("<r><q:p:Ev/><p:Ev/><q:Ev/><Ev/></r>", element="p:Ev") == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<r><a", "ends inside a tag"),
        ('<r><a b=">', "ends inside a tag"),
        ("<r><!-- x", "ends inside a comment"),
        ("<r><![CDATA[x]]", "ends inside a CDATA section"),
        ("<r><?x", "ends inside a processing instruction"),
        ("<!DOCTYPE r [", "DOCTYPE has no end"),
        ("<r><!x></r>", "begins no comment"),
        ('<!DOCTYPE r [<!ENTITY e "x">]><r>', "cannot be parsed"),
        ("<r></r>".encode("utf-16") + b"x", "not valid UTF-16"),
    ],
)
def test_xml_that_breaks_off_is_damaged(content, cause):
    with pytest.raises(DamagedFileError, match=cause):
        count(content)


@pytest.mark.parametrize("element", ["", "a b", "<a>", "é"])
def test_an_element_that_is_no_name_is_a_setting_error(element):
    with pytest.raises(ConfigError, match=r"events\.element"):
        EventCounter(EventSettings(element=element))
