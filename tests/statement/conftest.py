from datetime import UTC, date, datetime

import pytest

import mefpub
from clocks import FakeClock
from mefpub.formats.names import ReportName
from mefpub.formats.receipts import Answer
from mefpub.receipts.store import by_filing_day, write_answers
from samples import mef_name, write_config


def noon(day):
    return int(datetime.fromisoformat(f"{day}T12:00Z").timestamp())


class Targets:
    """Local targets whose reports and stored receipts a test writes. The time is noon on 2 December 2020."""

    def __init__(self, folder, names=("billing", "lake")):
        self.folder, self.clock = folder, FakeClock(noon("2020-12-02"))
        self.settings = {name: {"url": str(folder / name)} for name in names}
        for name in names:
            (folder / name).mkdir(parents=True)
        self.configure()

    def configure(self, **targets):
        for name, settings in targets.items():
            self.settings[name].update(settings)
        write_config(self.folder / "mefpub.toml", {"timezone": "UTC", "targets": self.settings})

    def report_path(self, target, day):
        return self.folder / target / str(ReportName.of(date.fromisoformat(day), UTC, closed=True))

    def report(self, day, low, high, events=10, *, on=None, made=None):
        """List a MEF, by default on every target, and give its name."""
        name = mef_name(low, high, noon(made or day))
        for target in [on] if on else self.settings:
            with self.report_path(target, day).open("a") as report:
                report.write(f"{low},{high},{events},{name}\n")
        return name

    def answer(self, name, events=10, status="loaded", *, number=1, on="billing", taken="2020-11-30"):
        with mefpub.open_target(self.settings[on]["url"]) as target:
            [day] = by_filing_day([name])
            write_answers(target, day, {name: [Answer(status, number, events, time=noon(taken))]})

    def statement(self, month="2020-11", **days):
        targets = [
            mefpub.open_target(name=name, timezone="UTC", clock=self.clock, **settings)
            for name, settings in self.settings.items()
        ]
        try:
            return mefpub.make_statement(mefpub.Config(), targets, month=None if days else month, **days)
        finally:
            for target in targets:
                target.close()

    def found(self, *month):
        return sorted((each.kind, each.target, each.file) for each in self.statement(*month).findings)


@pytest.fixture
def make_targets():
    return Targets


@pytest.fixture
def site(tmp_path):
    return Targets(tmp_path)


@pytest.fixture
def troubled(site):
    """November has one difference of each kind about a file. Gives their names by kind."""
    kinds = ("fine", "no-receipt", "rejected", "loaded-twice", "count-differs", "targets-differ")
    names = {
        kind: site.report(f"2020-11-{n + 1:02}", n * 10 + 1, n * 10 + 10, on="billing")
        for n, kind in enumerate(kinds)
    }
    for n, kind in enumerate(kinds):
        site.report(
            f"2020-11-{n + 1:02}", n * 10 + 1, n * 10 + 10, 12 if kind == "targets-differ" else 10, on="lake"
        )
    names["one-target-only"] = site.report("2020-11-07", 61, 70, 38, on="lake")
    names["unknown-file"] = mef_name(901, 910, noon("2020-11-08"))
    for kind in ("fine", "loaded-twice", "targets-differ", "unknown-file"):
        site.answer(names[kind])
    site.answer(names["rejected"], None, "rejected")
    site.answer(names["loaded-twice"], number=2)
    site.answer(names["count-differs"], 7)
    del names["fine"]
    return names
