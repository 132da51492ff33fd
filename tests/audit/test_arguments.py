"""The API takes what the command line takes, and raises ConfigError for the rest."""

from datetime import date, datetime

import pytest

import mefpub
from samples import line

REPORT = "cmr_1681430400_14Apr2023"


@pytest.fixture
def target(local_store):
    local_store.put(REPORT, line(1, 10))
    with mefpub.open_target(local_store.url) as opened:
        yield opened


@pytest.fixture(params=["target", "file"])
def audit(request, target, local_store):
    if request.param == "target":
        return lambda **days: mefpub.audit_target(target, **days)
    return lambda **days: mefpub.audit_files(local_store.folder / REPORT, **days)


@pytest.mark.parametrize("day", ["2023-04-14", "14Apr2023", date(2023, 4, 14)])
def test_a_day_may_be_text(audit, day):
    found = audit(first_day=day, last_day="today")

    assert (found.first_day, found.files) == (date(2023, 4, 14), 1)
    assert found.last_day > date(2024, 1, 1)


@pytest.mark.parametrize("day", ["", "soon", "2023-02-30", "2023-04-16", 20230414, datetime(2023, 4, 14)])
def test_anything_else_is_no_first_day(audit, day):
    with pytest.raises(mefpub.ConfigError):
        audit(first_day=day, last_day=date(2023, 4, 15))


def test_a_number_may_be_text(target):
    assert mefpub.trace_gtc(mefpub.make_config({}), "5", [target]).targets[0].mefs
    assert mefpub.verify_target(target, deep=True, workers="1").deep


@pytest.mark.parametrize("number", ["five", 1.5, -1, True])
def test_anything_else_is_no_number(target, number):
    with pytest.raises(mefpub.ConfigError):
        mefpub.trace_gtc(mefpub.make_config({}), number, [target])
    with pytest.raises(mefpub.ConfigError):
        mefpub.verify_target(target, deep=True, workers=number)
    with pytest.raises(mefpub.ConfigError):
        mefpub.learn_counting_rule(target, sample=number)


def test_an_audit_of_no_files_is_an_error():
    with pytest.raises(mefpub.ConfigError):
        mefpub.audit_files([])
