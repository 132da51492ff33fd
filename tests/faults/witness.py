"""Watches a target after every write, and notes each broken promise. It shares no parser with mefpub."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("America/Los_Angeles")
_REPORT = re.compile(r"(?:\.mefpub-aside-\w+-)?(rep|cmr)_\d+_(\w{9})")


class BrokenPromise(AssertionError):
    pass


@dataclass(frozen=True)
class Mef:
    name: str
    gtcs: tuple[int, int]
    events: int
    data: bytes

    @property
    def line(self):
        return f"{self.gtcs[0]},{self.gtcs[1]},{self.events},{self.name}\n".encode()


def day_of(instant):
    return datetime.fromtimestamp(instant, ZONE).date()


def report_day(name):
    match = _REPORT.fullmatch(name)
    return match and _date(match[2])


def _date(text, known={}):  # noqa: B006
    if text not in known:
        known[text] = datetime.strptime(text, "%d%b%Y").date()
    return known[text]


class Witness:
    def __init__(self):
        self.mefs = {}
        """The sound MEFs that the engine has made, by name."""
        self.arrived = {}
        """The name under which each range of GTCs became visible."""
        self.broken = []
        self.files = {}
        self.lines = {}
        """The MEFs that each meta file and report on the target names."""
        self.meta_days = defaultdict(set)
        self.reported = set()
        self.latest = 0.0

    def has_arrived(self, name):
        return name in self.mefs and self.arrived.get(self.mefs[name].gtcs) == name

    def see(self, files, now):
        """Take in the target as it is at `now`, by its own clock."""
        self.latest = max(self.latest, now)
        before, self.files = self.files, files
        changed = [
            name for name, file in files.items() if file is not before.get(name) and file != before.get(name)
        ]
        gone = before.keys() - files.keys()
        for name in changed:
            if name.startswith(("mef_", "lst_")) and name in before:
                self.broken.append(f"overwritten: {name}")
            elif name.startswith("lst_"):
                self._see_meta_file(name)
        for name in changed:
            if name.startswith("mef_") and name not in before:
                self._see_mef(name)
        if any(map(report_day, (*changed, *gone))):
            self._see_reports(changed)
        for name in gone:
            named = self.lines.pop(name, ())
            if name.startswith("mef_"):
                self.broken.append(f"lost: {name} was removed from the target")
            elif name.startswith("lst_"):
                self._see_purge(name, named)

    def taken(self, name):
        del self.files[name]

    def require_complete(self, now):
        """After the last pass: everything has arrived and is reported, and past days are closed."""
        listed = {name for _, name in self.reported}
        for mef in self.mefs.values():
            if mef.gtcs not in self.arrived:
                self.broken.append(f"lost: {mef.name} never arrived")
            elif self.arrived[mef.gtcs] not in listed:
                self.broken.append(f"untrue report: none lists {mef.name}")
        days = [report_day(name) for name in self.files if report_day(name)]
        for name in self.files:
            day = report_day(name)
            if day and (days.count(day) > 1 or (day < day_of(now) and not name.startswith("cmr_"))):
                self.broken.append(f"untrue report: {name} was not merged or not closed")

    def _see_meta_file(self, name):
        for mef in self._read(name):
            self.meta_days[mef].add(day_of(self.files[name].mtime))

    def _see_mef(self, name):
        mef = self.mefs.get(name)
        if mef is None or self.files[name].data != mef.data:
            self.broken.append(f"partial: {name} is not what the engine wrote")
            return
        if mef.gtcs in self.arrived:
            self.broken.append(f"twice: {name}, after {self.arrived[mef.gtcs]}")
        self.arrived[mef.gtcs] = name
        if not any(name in named for meta, named in self.lines.items() if meta.startswith("lst_")):
            self.broken.append(f"untrue report: {name} arrived before a meta file named it")

    def _see_reports(self, changed):
        for name in filter(report_day, changed):
            self._read(name)
            if name.startswith("cmr_") and report_day(name) >= day_of(self.latest):
                self.broken.append(f"untrue report: {name} was closed before its day was over")
        reported = {
            (day, mef) for name in self.files if (day := report_day(name)) for mef in self.lines[name]
        }
        for day, mef in sorted(self.reported - reported):
            self.broken.append(f"untrue report: that of {day} has lost {mef}")
        for day, mef in sorted(reported - self.reported):
            if not self.has_arrived(mef):
                self.broken.append(f"untrue report: that of {day} lists {mef}, which has not arrived")
            elif day not in self.meta_days[mef]:
                self.broken.append(f"untrue report: that of {day} lists {mef}, but no meta file of that day")
        self.reported = reported

    def _see_purge(self, name, named):
        listed = {self.mefs[mef].gtcs for _, mef in self.reported}
        for mef in named:
            if self.mefs[mef].gtcs not in listed:
                self.broken.append(f"untrue report: {name} was purged before one listed {mef}")

    def _read(self, name):
        lines = self.files[name].data.splitlines(keepends=True)
        mefs = [self.mefs.get(line.rpartition(b",")[2].strip().decode()) for line in lines]
        if not lines or not all(mefs) or lines != [mef.line for mef in mefs]:
            self.broken.append(f"partial: {name} holds {lines}")
            mefs = []
        if mefs != sorted(set(mefs), key=lambda mef: (mef.gtcs, mef.name)):
            self.broken.append(f"untrue report: {name} is out of order, or has a line twice")
        self.lines[name] = [mef.name for mef in mefs]
        return self.lines[name]
