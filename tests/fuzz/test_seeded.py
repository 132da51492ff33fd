"""The fuzzer's properties on seeded mutations, and on the inputs that once broke them."""

import random

import pytest

from fuzz.properties import CHECKS

FOUND = [
    # Two blank rows of a heading were moved together, which turned the title between them into damage.
    ("lines", b"Report\r\n\r\nmin;maxo;\xa6\x8ant;na1\n\rem1;033;f_16.gz\n999;5033;0Z;mef_16_999_5033.gz\n"),
    # The same words stood as a title and as a stray line, and a merge lost one of them.
    ("lines", b"mit\n\nmin;max;count;name\nmit\n"),
    # A kept line began with a byte order mark, lost it at the top of the report, and was then doubled.
    ("lines", b"noise\n\xef\xbb\xbf1,2033,1000,mef_16_1_1033.gz\n"),
]


def mutated(rng, seeds):
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.randint(1, 3)):
        donor, at = rng.choice(seeds), rng.randint(0, len(data))
        start = rng.randrange(len(donor))
        patch = rng.choice([b"", rng.randbytes(1), donor[start : start + rng.randint(1, 12)]])
        data[at : at + rng.choice([0, 1, 1, 6])] = patch
    return bytes(data)


@pytest.mark.parametrize("parser", CHECKS)
def test_mutated_inputs_keep_the_property(parser):
    check, seeds = CHECKS[parser]
    rng = random.Random(parser)
    for data in [*seeds, *(mutated(rng, seeds) for _ in range(1000))]:
        check(data)


@pytest.mark.parametrize(("parser", "data"), FOUND)
def test_what_the_fuzzer_found(parser, data):
    CHECKS[parser][0](data)
