"""Watches a target after every write, and notes each broken promise. It shares no parser with mefpub."""

import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from faults.cipher import decrypted
from faults.paths import announced_by, is_for_consumer, mef_at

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

    @property
    def uncounted_line(self):
        return f"{self.gtcs[0]},{self.gtcs[1]},,{self.name}\n".encode()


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
        self.places = set()
        """Each pattern of folders that a publisher has had, with the suffix of its files."""
        self.allows_parts = self.wants_done = False
        self.parts = set()
        """The paths at which a direct upload has shown a part. One may stay there, or be replaced."""
        self.cut_off = set()
        """The MEFs of which a consumer has taken a part."""
        self.done_lines = {}
        """What the done file must say, for each path at which a MEF has shown."""
        self.owed = set()
        """The MEFs that must yet get a done file."""
        self.announced = Counter()
        """How often each done file has shown whole."""

    def expect(self, *, folders=None, encrypt_to=(), upload=None, **others):
        """From now on a publisher may have these settings."""
        self.places.add((folders, ".gpg" if encrypt_to else ""))
        self.allows_parts |= upload == "direct"

    @property
    def is_encrypted(self):
        """At some time."""
        return any(suffix for _, suffix in self.places)

    def may_be_announced(self, name):
        return False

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
            if name in self.parts:
                continue
            if (is_for_consumer(name) or name.startswith("lst_")) and name in before:
                self._see_overwrite(name, before[name])
            elif name.startswith("lst_"):
                self._see_meta_file(name)
        new = [name for name in changed if name not in before or name in self.parts]
        self.parts.difference_update(new)
        for path in filter(mef_at, new):
            self._see_path(path)
        for path in filter(announced_by, new):
            self._see_done_file(path)
        if any(map(report_day, (*changed, *gone))):
            self._see_reports(changed)
        for name in gone:
            named = self.lines.pop(name, ())
            if name in self.parts:
                self.parts.remove(name)
            elif mef_at(name) or (name in self.announced and not self._is_outdated(name)):
                self.broken.append(f"lost: {name} was removed from the target")
            elif name.startswith("lst_"):
                self._see_purge(name, named)

    def taken(self, name):
        del self.files[name]
        if name in self.parts and mef_at(name):
            self.cut_off.add(mef_at(name))
        self.parts.discard(name)

    def require_complete(self, now):
        """After the last pass: everything has arrived and is reported, and past days are closed."""
        listed = {name for _, name in self.reported}
        for mef in self.mefs.values():
            if mef.gtcs not in self.arrived:
                self.broken.append(f"lost: {mef.name} never arrived")
            elif self.arrived[mef.gtcs] not in listed:
                self.broken.append(f"untrue report: none lists {mef.name}")
        self.broken += [f"no done file: {name} never got one" for name in sorted(self.owed)]
        days = [report_day(name) for name in self.files if report_day(name)]
        for name in self.files:
            day = report_day(name)
            if day and (days.count(day) > 1 or (day < day_of(now) and not name.startswith("cmr_"))):
                self.broken.append(f"untrue report: {name} was not merged or not closed")

    def _see_meta_file(self, name):
        for mef in self._read(name):
            self.meta_days[mef].add(day_of(self.files[name].mtime))

    def _see_overwrite(self, path, old):
        # A store with no exclusive create may take the same done file twice, and a direct upload in parts.
        data = self.files[path].data
        if announced_by(path) and data != old.data and old.data.startswith(data):
            self._see_part(path, f"overwritten: {path}")
            self.owed.add(mef_at(announced_by(path)))
        elif not (announced_by(path) and data == old.data):
            self.broken.append(f"overwritten: {path}")

    def _see_path(self, path):
        name, data = mef_at(path), self.files[path].data
        made = datetime.fromtimestamp(int(name.split("_")[1]), ZONE)
        if path not in (posixpath.join(made.strftime(f or ""), name + end) for f, end in self.places):
            self.broken.append(f"misplaced: no settings give {path}")
        content = decrypted(data) if path.endswith(".gpg") else data
        if not self._is_whole(name, content):
            self._see_part(path, f"partial: {path} is not what the engine wrote")
            return
        self.done_lines[path] = f"{hashlib.sha256(data).hexdigest()}  {posixpath.basename(path)}\n".encode()
        if self.wants_done:
            self.owed.add(name)
        self._see_mef(name, content)

    def _see_done_file(self, path):
        line, data = self.done_lines.get(announced_by(path)), self.files[path].data
        name = mef_at(announced_by(path))
        if line is None:
            if not self.may_be_announced(name):
                self.broken.append(f"early done file: {path}")
        elif data == line:
            self.owed.discard(name)
            self.announced[path] += 1
        elif line.startswith(data):
            self._see_part(path, f"partial: {path} holds {data}")
        else:
            self.broken.append(f"wrong done file: {path} holds {data}")

    def _see_part(self, path, message):
        self.parts.add(path)
        if not self.allows_parts:
            self.broken.append(message)

    def _is_whole(self, name, content):
        return name in self.mefs and content == self.mefs[name].data

    def _see_mef(self, name, content):
        mef = self.mefs[name]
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
            elif mef in self.owed:
                self.broken.append(f"no done file: the report of {day} lists {mef} without one")
            elif day not in self.meta_days[mef]:
                self.broken.append(f"untrue report: that of {day} lists {mef}, but no meta file of that day")
        self.reported = reported

    def _see_purge(self, name, named):
        listed = {self.mefs[mef].gtcs for _, mef in self.reported}
        for mef in named:
            if self.mefs[mef].gtcs not in listed:
                self.broken.append(f"untrue report: {name} was purged before one listed {mef}")

    def _is_outdated(self, done_file):
        return False

    def _lines_for(self, mef, list_name):
        return [mef.line]

    def _read(self, name):
        lines = self.files[name].data.splitlines(keepends=True)
        mefs = [self.mefs.get(line.rpartition(b",")[2].strip().decode()) for line in lines]
        # Another publisher's ciphertext that an operator has accepted has no count at first.
        may_lack_count = report_day(name) and self.is_encrypted
        is_valid = all(
            mef and (line in self._lines_for(mef, name) or (may_lack_count and line == mef.uncounted_line))
            for line, mef in zip(lines, mefs, strict=True)
        )
        if not (lines and is_valid):
            self.broken.append(f"partial: {name} holds {lines}")
            mefs = []
        if mefs != sorted(set(mefs), key=lambda mef: (mef.gtcs, mef.name)):
            self.broken.append(f"untrue report: {name} is out of order, or has a line twice")
        self.lines[name] = [mef.name for mef in mefs]
        return self.lines[name]
