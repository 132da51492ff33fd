"""Seeded histories of reports, with all that goes wrong in them."""

import os
from collections import Counter
from datetime import UTC, date, timedelta
from itertools import chain, groupby

from mefpub.formats.lines import BadLine, read_lines
from mefpub.formats.names import ReportName
from mefpub.formats.ranges import MAX_GTC

FIRST_DAY, DAYS = date(2023, 4, 10), 6
LONG_AGO = 1_682_000_000


def day(number):
    return FIRST_DAY + timedelta(days=number)


def report(number, closed=True):
    return str(ReportName.of(day(number), UTC, closed=closed))


def line(low, high, events=3, time=1):
    return f"{low},{high},{events},mef_{time}_{low}_{high}.xml.gz\n"


class History:
    """Each `change` leaves the folder as a publisher, an accident or an operator might."""

    def __init__(self, folder, chance):
        self.folder, self._chance = folder, chance
        self._mtime, self._written = LONG_AGO, {}
        self.low = self.high = chance.choice([0, 1, 1, 500, MAX_GTC - 2000])
        self._reports = {report(number): self._next(chance.randrange(30)) for number in range(DAYS)}
        folder.mkdir(parents=True)
        self._write()

    def _next(self, count):
        lines = []
        for _ in range(count):
            low, self.high = self.high, self.high + self._chance.randint(1, 9)
            lines.append(line(low, self.high - 1, self._chance.randrange(9)))
        return lines

    def change(self):
        chance = self._chance
        lines, other = (self._reports.setdefault(report(chance.randrange(DAYS)), []) for _ in range(2))
        at = chance.randrange(len(lines) + 1)
        some = slice(at, at + chance.choice([1, 1, 2, 12]))
        low = chance.randint(self.low, self.high)
        match chance.randrange(14):
            case 0:
                del lines[some]
            case 1:
                other += lines[some]
            case 2:
                late, lines[some] = lines[some], []
                other[:0] = late
            case 3 | 4:
                lines.insert(at, line(low, low + chance.choice([0, 3, 20, 200]), time=chance.randint(1, 2)))
            case 5:
                other += (each.rpartition(",")[2] for each in lines[some])
            case 6:
                other += (each.replace(",mef", "7,mef") for each in lines[some])
            case 7:
                lines[some] = (each.rpartition(",")[2] for each in lines[some])
            case 8:
                lines.insert(at, chance.choice(["oops\n", "\n", "# a note\n", "caf\udce9,1\n", line(9, 2)]))
            case 9:
                chance.shuffle(lines)
            case 10:
                old, new = chance.choice([("\n", "\r\n"), (",", ";"), (",", ",0"), (".xml.gz", ".gz")])
                lines[some] = (each.replace(old, new) for each in lines[some])
            case 11:
                self._reports[report(chance.randrange(DAYS), closed=False)] = lines[at:]
            case 12:
                del self._reports[chance.choice(sorted(self._reports))]
            case _:
                lines.clear()
        self._write()

    def _write(self):
        for name in self._written.keys() - self._reports.keys():
            (self.folder / name).unlink()
        texts = {name: "".join(lines) for name, lines in self._reports.items()}
        for name, text in texts.items():
            if text != self._written.get(name):
                self._mtime += 1
                (self.folder / name).write_bytes(text.encode(errors="surrogateescape"))
                os.utime(self.folder / name, (self._mtime, self._mtime))
        self._written = texts

    def question(self):
        """A target's settings, and the days to show."""
        chance = self._chance
        low, start = (chance.randint(self.low, self.high) for _ in range(2))
        settings = chance.choice(
            [{}, {}, {"start_gtc": start}, {"accepted": [{"min_gtc": low, "max_gtc": low + 40}]}]
        )
        first, last = sorted(day(chance.randrange(DAYS)) for _ in range(2))
        days = chance.choice([(None, None), (None, None), (first, first), (first, last), (first, None)])
        return settings, dict(zip(("first_day", "last_day"), days, strict=True))


def reference(folder, settings, first_day, last_day):
    """What an audit must find, from every line of every report and every single GTC."""
    lines, bad = [], []
    for path in sorted(folder.iterdir()):
        on = ReportName.parse(path.name).day
        is_shown = (first_day or on) <= on <= (last_day or on)
        for each in read_lines(path.read_bytes()):
            if not isinstance(each, BadLine):
                lines.append((each, on if is_shown else None))
            elif is_shown:
                bad.append(path.name)
    gtcs = {each.mef.text: range(each.mef.gtcs.min_gtc, each.mef.gtcs.max_gtc + 1) for each, _ in lines}
    depth = Counter(chain(*gtcs.values()))
    known = {
        gtc for each in settings.get("accepted", ()) for gtc in range(each["min_gtc"], each["max_gtc"] + 1)
    }
    first_shown = {}
    for each, on in sorted((line for line in lines if line[1]), key=lambda line: line[1]):
        first_shown.setdefault(each.mef.text, on)
    expected = range(settings.get("start_gtc", min(depth, default=0)), max(depth, default=0))
    starts = {gtcs[name][0] for name in first_shown}
    gaps = [run for run in _runs(gtc for gtc in expected if not depth[gtc]) if run[-1] + 1 in starts]
    shown_gtcs = {gtc for name in first_shown for gtc in gtcs[name]}
    doubled = _runs(sorted(gtc for gtc in depth if depth[gtc] > 1 and gtc not in known))
    overlaps = {
        (run[0], run[-1]): {name for name in gtcs if gtcs[name][0] <= run[-1] and run[0] <= gtcs[name][-1]}
        for run in doubled
        if shown_gtcs.intersection(run)
    }
    counts = {name: set() for name in first_shown}
    for each, _ in lines:
        counts.get(each.mef.text, set()).update({each.events} - {None})
    return {
        "files": dict(Counter(first_shown.values())),
        "uncounted": sum(not each for each in counts.values()),
        "events": range(
            sum(min(each, default=0) for each in counts.values()),
            sum(max(each, default=0) for each in counts.values()) + 1,
        ),
        "gaps": [(run[0], run[-1]) for run in _runs(gtc for gtc in chain(*gaps) if gtc not in known)],
        "overlaps": overlaps,
        "lost": {name: [gtc for gtc in gtcs[name] if depth[gtc] == 1] for name in chain(*overlaps.values())},
        "bad": sorted(bad),
    }


def _runs(gtcs):
    return [[gtc for _, gtc in run] for _, run in groupby(enumerate(gtcs), lambda pair: pair[1] - pair[0])]
