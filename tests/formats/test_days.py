import locale
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, strategies as st

from mefpub.errors import ConfigError
from mefpub.formats.days import day_label, day_of, first_instant, parse_day, parse_day_label, zone_named
from mefpub.formats.names import ReportName

ZONES = [
    "America/Havana",
    "Africa/Cairo",
    "America/Santiago",
    "Atlantic/Azores",
    "Australia/Lord_Howe",
    "America/Sao_Paulo",
    "America/St_Johns",
    "Asia/Beirut",
    "Pacific/Apia",
]


def searched_first_instant(day, zone):
    """The first quarter hour at which zoneinfo shows this date or a later one."""
    start = int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
    instants = range(start - 15 * 3600, start + 15 * 3600, 900)
    return next(each for each in instants if datetime.fromtimestamp(each, zone).date() >= day)


@pytest.mark.parametrize("zone", [ZoneInfo(name) for name in ZONES], ids=ZONES)
def test_every_day_around_a_change_of_the_clocks(zone):
    noons = (datetime(1995, 1, 1, 12, tzinfo=zone) + timedelta(days) for days in range(365 * 35))
    changes = [noon.date() for noon in noons if noon.utcoffset() != (noon + timedelta(1)).utcoffset()]
    assert len(changes) > 10
    for day in (change + timedelta(days) for change in changes for days in (0, 1, 2)):
        assert first_instant(day, zone) == searched_first_instant(day, zone)


@given(st.sampled_from(ZONES).map(ZoneInfo), st.integers(800_000_000, 2_100_000_000))
def test_an_instant_lies_in_the_report_of_its_local_date(zone, instant):
    day = day_of(instant + 0.999, zone)
    assert day == datetime.fromtimestamp(instant, zone).date()
    assert searched_first_instant(day, zone) == ReportName.of(day, zone).epoch <= instant


@pytest.mark.parametrize(
    ("zone", "day", "begins", "hours"),
    [
        ("America/Havana", "2026-03-08", "01:00:00-04:00", 23),
        ("Africa/Cairo", "2026-04-24", "01:00:00+03:00", 23),
        ("America/Santiago", "2026-09-06", "01:00:00-03:00", 23),
        ("Atlantic/Azores", "2026-10-25", "00:00:00+00:00", 25),
        ("America/Havana", "2026-11-01", "00:00:00-04:00", 25),
        ("Australia/Lord_Howe", "2026-10-04", "00:00:00+10:30", 23.5),
    ],
)
def test_days_with_no_midnight_or_two(zone, day, begins, hours):
    first, following = (first_instant(date.fromisoformat(day) + timedelta(n), ZoneInfo(zone)) for n in (0, 1))
    assert first == datetime.fromisoformat(f"{day}T{begins}").timestamp()
    assert following - first == hours * 3600


@pytest.mark.parametrize("instant", [-(2**63), 2**63])
def test_an_absurd_mtime_still_has_a_report(instant):
    name = ReportName.of(day_of(instant, UTC), UTC)
    assert ReportName.parse(str(name)) == name


@given(st.dates())
def test_a_label_reads_back(day):
    assert parse_day_label(day_label(day)) == day


@pytest.mark.parametrize("text", ["2023-04-14", "14Apr2023", "14APR2023", " Yesterday "])
def test_dates_as_typed(text):
    assert parse_day(text, date(2023, 4, 15)) == date(2023, 4, 14)


@pytest.mark.parametrize("text", ["", "04/05/2023", "31Feb2023", "14Avr2023", "0001-01-01", "9999-12-31"])
def test_other_dates_are_refused(text):
    with pytest.raises(ConfigError, match="write 2023-04-14"):
        parse_day(text, date(2023, 4, 15))


@pytest.mark.parametrize("name", ["", "America", "Mars/Olympus", "../../etc/passwd", "/etc/localtime", "a\0"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(ConfigError, match="not a time zone"):
        zone_named(name)


@pytest.fixture
def foreign_months(tmp_path, monkeypatch):
    """A locale with other month names. It is compiled here, since few machines have one installed."""
    if not shutil.which("localedef"):
        pytest.skip("localedef is not installed")
    names = ";".join(f'"x{letter}"' for letter in "abcdefghijkl")
    week = ";".join(['"d"'] * 7)
    (tmp_path / "source").write_text(
        f'LC_TIME\nabday {week}\nday {week}\nabmon {names}\nmon {names}\nam_pm "";""\n'
        'd_t_fmt "%d"\nd_fmt "%d"\nt_fmt "%T"\nt_fmt_ampm ""\nEND LC_TIME\n'
    )
    letters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (tmp_path / "charmap").write_text(f"<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{letters}END CHARMAP\n")
    command = ["localedef", "-c", "-f", tmp_path / "charmap", "-i", tmp_path / "source", tmp_path / "xx_XX"]
    subprocess.run(command, capture_output=True, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_TIME)
    locale.setlocale(locale.LC_TIME, "xx_XX")
    yield
    monkeypatch.undo()
    locale.setlocale(locale.LC_TIME, before)


def test_months_are_english_under_another_locale(foreign_months):
    day = date(2023, 10, 14)
    assert day.strftime("%b") == "xj"
    assert (day_label(day), parse_day_label("14Oct2023")) == ("14Oct2023", day)
