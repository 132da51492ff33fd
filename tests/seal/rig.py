"""A publisher with a seal key, on a clock that the test moves. Days are numbered from 0."""

import json
import os
import shutil
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

from pysequoia import Tsk

import mefpub
from clocks import ClockedDisk, FakeClock
from mefpub.formats.names import ReportName
from samples import write_mef

FIRST = date(2023, 4, 15)
NOON = datetime(2023, 4, 15, 12, tzinfo=UTC).timestamp()
DAY = 86400


def new_pair(folder, name, *, expires=None):
    created = datetime(2020, 1, 1, tzinfo=UTC)
    lifetime = expires and int(expires - created.timestamp())
    key = Tsk.generate(name, creation_time=created, validity_seconds=lifetime)
    pair = SimpleNamespace(private=folder / f"{name}.key.asc", public=folder / f"{name}.pub.asc")
    pair.private.write_text(str(key))
    pair.public.write_text(str(key.extract_certificate()))
    return pair


def day(number):
    return FIRST + timedelta(days=number)


def report_name(number):
    return str(ReportName.of(day(number), UTC, closed=True))


def seal_name(number, n=1):
    return f"seal{report_name(number)[3:]}_{n}.json"


def kinds(result):
    return sorted(finding.kind for finding in result.findings)


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


class Rig:
    def __init__(self, top, spool, pair):
        self.top, self.spool, self.pair, self.folder = top, spool, pair, top / "billing"
        self.folder.mkdir()
        self.clock, self.settings, self.state = FakeClock(NOON), {}, top / "state"
        self.key = top / "seal.key.asc"
        shutil.copy(pair.private, self.key)

    @property
    def config(self):
        top = {"timezone": "UTC", "engine": "east", "state": self.state, "spool": {"path": self.spool}}
        return mefpub.make_config({**top, "seal": {"key": self.key}})

    def target(self):
        url, disk = f"clocked://{self.folder}", ClockedDisk(self.clock)
        how = {"name": "billing", "timezone": "UTC", "plugins": [disk], "clock": self.clock}
        return mefpub.open_target(url, seal_key=self.key, **how, **self.settings)

    def deliver(self, *ranges, on=None, findings=()):
        """One pass, on that day or else a minute after the last."""
        self.clock.set(self.clock.time() + 60 if on is None else NOON + on * DAY)
        for low, high in ranges:
            write_mef(self.spool, low, high)
        with self.target() as target:
            [result] = mefpub.publish_spool(self.config, [target]).targets
        assert (result.error, kinds(result)) == (None, sorted(findings))
        return result

    def deliver_late(self, low, high, to):
        """A MEF that a publisher put there on an earlier day, just before it died."""
        mef, time = write_mef(self.folder, low, high), int(NOON + to * DAY + 60)
        meta = self.folder / f"lst_{low}_{high}_{time}.txt"
        meta.write_text(f"{low},{high},3,{mef.name}\n")
        os.utime(meta, (time, time))

    def report(self, **how):
        self.clock.advance(60)
        with self.target() as target:
            return mefpub.reconcile_target(target, state=self.state, **how)

    def verify(self, **how):
        with self.target() as target:
            return mefpub.verify_target(target, state=self.state, workers=1, **how)

    def audit(self, *keys, **how):
        """As an auditor: on a copy without mtimes or hidden files."""
        with mefpub.open_target(self.copy()) as target:
            return mefpub.verify_seals(target, keys or self.pair.public, **how)

    def copy(self):
        shutil.rmtree(copy := self.top / "copy", ignore_errors=True)
        return shutil.copytree(
            self.folder, copy, copy_function=shutil.copy, ignore=shutil.ignore_patterns(".*")
        )

    def status(self):
        return mefpub.read_status(self.config, [self.target()]).targets[0]

    def lose_state(self):
        shutil.rmtree(self.state)

    def seals(self):
        """Their names, in the order of the chain."""
        paths = self.folder.glob("seal_*.json")
        return [path.name for path in sorted(paths, key=lambda path: json.loads(path.read_bytes())["serial"])]

    def seal(self, number, n=1):
        return json.loads((self.folder / seal_name(number, n)).read_bytes())

    def remove(self, *names):
        for name in names:
            paths = list(self.folder.glob(f"{name}*"))
            assert paths
            for path in paths:
                path.unlink()
