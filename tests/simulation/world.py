"""The engine, the machines and the store of one history, with the oracle that watches them."""

import os
import tempfile
import traceback
from collections import deque
from contextlib import contextmanager
from pathlib import Path

from faults.cipher import standing_in
from faults.lying import LyingStore
from faults.memory import MemoryBackend, MemoryStore
from faults.steps import Crash, Stepped
from faults.world import FAST_FOLDER, GZIP, World
from mefpub.backend import Visibility, hookimpl
from mefpub.ledger import database as ledger, pruning
from mefpub.publish import batch, report_pace
from mefpub.registry.plugins import installed
from mefpub.service import tasks
from simulation.consumer import Consumer
from simulation.engine import Engine
from simulation.machine import replaced, simulated_machine
from simulation.node import Node
from simulation.operator import Operator
from simulation.oracle import Oracle
from simulation.scheduler import Scheduler

_OWN = (".mefpub-stage", ".mefpub-lease", ".mefpub-journal")


@contextmanager
def simulated_world(setup, dice, faults):
    scheduler = Scheduler(dice)
    with (
        tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder,
        simulated_machine(scheduler, folder, dice.random()),
        standing_in(),
    ):
        world = faults.world = SimulatedWorld(Path(folder), setup, scheduler, dice, faults)
        with replaced(world.probes()):
            try:
                yield world
            finally:
                scheduler.kill_all()


class SimulatedWorld(World):
    def __init__(self, folder, setup, scheduler, dice, faults):
        self.folder, self.setup, self.time, self.faults = folder, setup, scheduler, faults
        self.store = LyingStore(setup.store, scheduler, dice, faults)
        self.store.files = _WatchedFiles()
        self.partner, self.waits = setup.partner, setup.partner.waits
        self.store.denies_looks = self.partner.denies_looks
        if self.partner.control:
            self.store.control = MemoryStore(self.partner.control, scheduler)
            self.store.control.files = _WatchedFiles()
        self.witness = Oracle(self.store, has_failovers=bool(setup.overlaps))
        self.witness.expect(**self.partner.settings())
        self.witness.wants_done = bool(self.partner.done_file)
        self.drained = setup.drained
        self.consuming = setup.drained and dice.random() < 0.7
        self.trace = deque(maxlen=int(os.environ.get("SIMULATION_STEPS", 400)))
        self.in_flight, self.delivering_late = [], False
        self.plugin = _Plugin(self)
        self.engine, self.consumer, self.overlaps = Engine(self), Consumer(self, dice), setup.overlaps
        self.operator = Operator(self, dice)
        self.publishers = [Node(self, name) for name in ("a" if setup.has_one_publisher else "ab")]
        self.bystander = Node(self, "c")
        self.nodes = [*self.publishers, self.bystander]
        self.in_doubt, self.kinds_found = set(), set()
        self.pruned, self.recalled = set(), set()

    @property
    def commands(self):
        return [command for node in self.nodes for command in node.commands]

    @property
    def is_fenced(self):
        """A successor can keep a paused publisher, or a late request, from showing a MEF."""
        return not (self.store.kind == "put" or self.witness.allows_parts or self.store.denies_looks)

    def change_partner(self, partner):
        """Commands that are running keep the old settings."""
        self.partner = partner
        self.witness.expect(**partner.settings())
        for node in self.nodes:
            node.configure()

    def start_trimming(self):
        self.note("the operator sets overlaps to trim")
        self.overlaps = "trim"
        self.change_partner(self.partner)

    def take(self, path):
        self.consumer.load(path)
        super().take(path)

    def hear(self, findings):
        for finding in findings:
            self.note(f"finding {finding.kind}: {finding.file}: {finding.message[:200]}")
            self.kinds_found.add(finding.kind)
            if finding.kind == "in-doubt":
                self.in_doubt.add(finding.file)

    def look(self, *, spools=False):
        self.witness.latest = max(self.witness.latest, self.time.on_target())
        watched = [store.files for store in (self.store, self.store.control) if store]
        if any(files.have_changed for files in watched) or not self.store.mounted:
            super().look()
            for files in watched:
                files.have_changed = False
        if self.partner.done_file and not (self.witness.wants_done or self.in_flight):
            self.witness.wants_done = all(command.partner.done_file for command in self.commands)

    def require_promises(self):
        for error in self.time.errors:
            self.witness.broken.append(f"a traceback: {''.join(traceback.format_exception(error))}")
        self.time.errors.clear()
        super().require_promises()

    def probes(self):
        """What the oracle sees from inside mefpub, and the sizes that the history changes."""
        save, remove_rows, unlink = ledger.Ledger.save, pruning._remove, os.unlink

        def saving(book, records):
            for record in records:
                if record.evidence == "inferred" and record.state == "delivered":
                    self.witness.see_inference(record.name)
                elif record.evidence == "receipted" and record.state == "delivered":
                    self.witness.see_proof(record.name)
                elif record.note == "recalled":
                    self.recalled.add(record.name)
            save(book, records)

        def removing_rows(book, records):
            self.pruned.update(record.name for record in records)
            remove_rows(book, records)

        def unlinking(path, **options):
            folder, name = os.path.split(path)
            if self.time.current.process and folder.endswith("/spool") and name.startswith("mef_"):
                self.witness.see_removal(name)
                if self.setup.keep_until_receipt:
                    self.witness.require_receipt(name, self.consumer.told_loads())
            unlink(path, **options)

        def describe_crash(error):
            if not isinstance(error, Crash) and not self.time.current.process.dead:
                self.time.errors.append(error)
            return repr(error)

        return [
            (ledger.Ledger, "save", saving),
            (pruning, "_remove", removing_rows),
            (ledger, "RESERVE_BYTES", 8192),
            (batch, "WINDOW", self.setup.window),
            (report_pace, "LARGE_BYTES", 0 if self.setup.large_reports else report_pace.LARGE_BYTES),
            (report_pace, "_BYTES_FOR_A_WAITING_LINE", 1),
            (os, "unlink", unlinking),
            (tasks, "describe_crash", describe_crash),
            (installed(), "_schemes", installed()._schemes | {"simulated": self.plugin.mefpub_backends()[0]}),
        ]


class _WatchedFiles(dict):
    """Most writes are to mefpub's own files, after which the oracle need not look."""

    have_changed = False

    def __setitem__(self, name, file):
        self.have_changed |= not name.startswith(_OWN) or file.data.startswith(GZIP)
        super().__setitem__(name, file)

    def pop(self, name, *default):
        self.have_changed |= not name.startswith(_OWN)
        return super().pop(name, *default)


class _Plugin:
    def __init__(self, world):
        self._world = world

    @hookimpl
    def mefpub_backends(self):
        world = self._world

        class Simulated(MemoryBackend):
            name, schemes, visibility = "simulated", ("simulated",), Visibility.RENAME

            def __new__(cls, location, options, filesystem):
                process = world.time.current.process
                others = {"control": world.store.control, "receipts": world.consumer.folder}
                store = others.get(location.host, world.store)
                return Stepped(store.backend(location, process.midway), process)

        return [Simulated]

    @hookimpl
    def mefpub_finding(self, finding):
        self._world.hear([finding])
