"""Times as people type them."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from mefpub import ConfigError
from mefpub.formats.times import parse_time

ZONE = ZoneInfo("America/Los_Angeles")
NOW = datetime(2026, 11, 4, 9, 30, tzinfo=ZONE).timestamp()
TWO = datetime(2026, 11, 3, 2, tzinfo=ZONE).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        *("yesterday 02:00", " Yesterday  2:00 ", "yesterday at 2am", "02:00 yesterday", "yesterday, 2 AM"),
        *("2026-11-03 2:00", "2026-11-3 02:00:00", "2026/11/03 02:00", "2026-11-03T02:00", "03Nov2026 02:00"),
        *("3 Nov 2026 02:00", "November 3, 2026 2:00 am", "2026\u201311\u201303\u00a002:00", "31h30m ago"),
        *(
            "2026-11-03T10:00Z",
            "2026-11-03T11:00:00.000+01:00",
            "2026-11-03 15:30 +0530",
            "2026-11-03 10:00 UTC",
        ),
        *(
            "2026-11-03 02:00-08",
            "2026-11-03 02:00 PST",
            "1 day 7.5 hours ago",
            "1890m",
            "2026-11-03 11:00 UTC+1",
        ),
    ],
)
def test_the_spellings_of_one_instant(text):
    span = parse_time(text, ZONE, NOW)

    assert span.start == span.end == TWO


@pytest.mark.parametrize(
    ("text", "start", "hours"),
    [
        ("2026-11-03", TWO - 7200, 24),
        ("yesterday", TWO - 7200, 24),
        ("2026-11-01", TWO - 7200 - 49 * 3600, 25),
        ("13.11.2026", TWO - 7200 + 240 * 3600, 24),
        ("2026-11-02 24:00", TWO - 7200, 0),
        ("9:30", NOW, 0),
        ("an hour ago", NOW - 3600, 0),
        ("yesterday 12pm", TWO + 36000, 0),
        ("2026-11-01 01:30 PDT", TWO - 49.5 * 3600, 0),
    ],
)
def test_days_and_other_instants(text, start, hours):
    span = parse_time(text, ZONE, NOW)

    assert (span.start, span.end) == (start, start + hours * 3600)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-11-01 01:30", 'twice as daylight saving time ends; write "2026-11-01 01:30:00-07:00" for'),
        ("2026-03-08 02:30", "does not exist in America/Los_Angeles, whose clocks skip it"),
        ("03/04/2026", "the day or the month may be first; write 2026-03-04 or 2026-04-03"),
        ("03.04.2026 02:00", "the day or the month may be first"),
        ("03/04/26", "year has no four digits"),
        ("2026-02-30", "date that does not exist"),
        ("2026-11-03 25:00", "time of day that does not exist"),
        ("2026-11-03 13pm", "time of day that does not exist"),
        ("2026-11-03 02:00 CET", "give an offset"),
        ("2026-11-03 02:00+25:00", "offset that does not exist"),
        ("2 months ago", "is not a time"),
        ("", "is not a time"),
        ("1" * 100_000, "too long"),
    ],
    ids=lambda text: text[:25],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(ConfigError) as caught:
        parse_time(text, ZONE, NOW)

    assert cause in str(caught.value)


@given(
    st.datetimes(
        datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=st.just(ZoneInfo("Australia/Lord_Howe"))
    )
)
def test_a_time_that_history_prints_can_be_given_back(moment):
    assert parse_time(moment.isoformat(" "), ZONE, NOW).start == pytest.approx(moment.timestamp(), abs=1e-5)
