"""A fault at every step of a repair. It then runs again, and each event must have arrived exactly once."""

import copy
import gzip
import os
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from faults.every_step import CRASHES, faults_for
from faults.steps import Fault, Process, at, stepping
from faults.world import FAST_FOLDER, World
from mefpub import MefpubError, audit_target, generate_mefs, publish_spool, recover_target, settle_files
from stream_rig import Engine, ids, named_range, through

EVENTS = Counter(ids(through(1, 27), events=1))


class Site(World):
    """A target with four gaps, each of which needs another kind of repair."""

    def __init__(self, folder, kind, drained):
        super().__init__(folder, kind, drained=drained, nodes="")
        self.seen, self.arrived = set(), Counter()
        self.engine = engine = Engine(folder / "engine", gtcs_per_file=30)
        other = engine.folder / "other"
        other.mkdir()
        engine.set("generate", max_events=3)
        engine.write([*through(1, 21), *through(25, 27)], events=1)
        generate_mefs(engine.config, flush=True, clock=self.time)
        engine.write(through(22, 24), events=1)
        engine.set("targets", other={"url": "other"})
        mefs = {named_range(path)[0]: path for path in engine.mefs()}
        late = mefs[4].rename(folder / mefs[4].name)
        mefs[10].rename(other / mefs[10].name)
        mefs[16].unlink()
        self.publish()
        late.rename(mefs[4])

    def look(self, *, spools=False):
        files = self.store.snapshot()
        present = {name for name in files if name.startswith("mef_")}
        for name in present - self.seen:
            assert any(name.encode() in files[each].data for each in files if each.startswith("lst_"))
            self.arrived.update(re.findall("<id>(.*?)</id>", gzip.decompress(files[name].data).decode()))
        self.seen = set() if self.drained else present
        for name in present - self.seen:
            self.store.remove(name)

    def run(self, work, plan=None):
        """The result, or the error, or None after a crash."""
        self.time.sleep(2)
        process = Process(self, "recover", plan)
        with self.target(process) as target, process.running():
            try:
                return work(self.engine.config, target)
            except MefpubError as error:
                return error

    def publish(self):
        return self.run(lambda config, target: publish_spool(config, [target]).targets[0])

    def recover(self, plan=None):
        return self.run(lambda config, target: recover_target(config, target, apply=True), plan)

    def answer_doubts(self, result):
        """As an operator who asks the consumer."""
        names = {step.file for step in result.plan if step.action == "decide"}
        had = [name for name in names if f"{named_range(name)[0]}.0" in self.arrived]
        words = {"delivered": had, "resend": sorted(names.difference(had))}
        assert self.run(lambda config, target: settle_files(config, target, **words)).error is None

    def checkpoint(self):
        start = shutil.copytree(self.engine.folder, self.folder / "start")
        state = (
            self.store.snapshot(),
            dict(self.store.uploads),
            self.time.true,
            self.seen,
            self.arrived.copy(),
        )

        def go_back():
            shutil.rmtree(self.engine.folder)
            shutil.copytree(start, self.engine.folder)
            self.store.files, self.store.uploads, self.time.true, self.seen, self.arrived = map(
                copy.copy, state
            )

        return go_back


def survive(site, number, step, fault, *, may_doubt):
    first = site.recover(at(lambda _: True, fault, skip=number))
    if step.place == "target" and fault not in (*CRASHES, Fault.REFUSAL):
        assert {each.action for each in first.plan} <= ({"decide"} if may_doubt else set())
    result = site.recover()
    if may_doubt and result.plan:
        site.answer_doubts(result)
        result = site.recover()
    assert (result.plan, result.findings) == ((), ())
    generate_mefs(site.engine.config, flush=True, clock=site.time)
    assert site.publish().findings == ()
    assert site.arrived == EVENTS
    audit = site.run(lambda config, target: audit_target(target))
    assert (audit.findings, audit.events) == ((), EVENTS.total())


def is_worth_trying(step, fault, *, everywhere):
    """A crash before a step is one after the write before it. ALL_FAULTS=1 tries those too."""
    if os.environ.get("ALL_FAULTS"):
        return True
    if step.is_on_mef("commit") or (everywhere and step.is_on_mef("stage")):
        return fault is not Fault.CRASH_BEFORE
    return everywhere and fault is (Fault.CRASH_AFTER if step.writes else Fault.ERROR)


@pytest.mark.parametrize(
    ("kind", "drained"), [("rename", True), ("link", False), ("multipart", True), ("put", True)]
)
def test_a_repair_that_fails_at_any_step_loses_and_doubles_nothing(kind, drained):
    with tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder, stepping():
        site = Site(Path(folder), kind, drained)
        go_back, steps = site.checkpoint(), []
        done = site.recover(steps.append).done
        assert [each.source or each.action for each in done] == ["spool", "other", "rebuild", "spool"]
        assert sum(step.is_on_mef("commit") for step in steps) == 4
        for number, step in enumerate(steps):
            for fault in faults_for(step):
                if is_worth_trying(step, fault, everywhere=kind == "rename"):
                    go_back()
                    try:
                        survive(site, number, step, fault, may_doubt=kind == "put")
                    except Exception as error:
                        error.add_note(f"The fault was {fault.name} at step {number}: {step}")
                        raise
