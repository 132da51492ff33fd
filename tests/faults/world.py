"""An engine, its publishers, one target and its consumer, with time under the test's control."""

import hashlib
import os
import pickle
import random
import shutil
import tempfile
import time
from collections import deque
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from faults.cipher import standing_in
from faults.folder_image import FolderImage
from faults.memory import MemoryStore
from faults.paths import announced_by, is_for_consumer
from faults.steps import Process, Stepped, stepping
from faults.witness import ZONE, BrokenPromise, Mef, Witness
from mefpub import make_config, publish_spool, purge_target, reconcile_target
from mefpub.config.settings import TargetSettings
from mefpub.errors import MefpubError
from mefpub.events.counter import EventCounter
from mefpub.ledger import database as ledger
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.api import due_files
from mefpub.publish.backlog import send_files
from mefpub.publish.ownership import Ownership
from mefpub.publish.pruning import prune
from mefpub.publish.session import Session
from mefpub.publish.summary import TargetResult
from mefpub.recover.decisions import settle_files
from mefpub.registry.plugins import installed
from mefpub.spool.scanner import Scanner
from mefpub.storage import layout as own_names
from mefpub.storage.connection import Connection
from mefpub.storage.location import locate
from mefpub.storage.target import Target
from mefpub.system.clock import Clock
from samples import mef_bytes, mef_name

FAST_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
HOUR, DAY = 3600, 86400
LEASE, GRACE = 60, HOUR
GZIP = b"\x1f\x8b"
NOON = 1681498800
"""14 April 2023, in the witness's zone."""


class Time(Clock):
    """The true time, and the publishers' clock. It and the target's may each be wrong."""

    def __init__(self):
        self.true = NOON + 0.5
        self.host_error = self.target_error = 0

    def time(self):
        return self.true + self.host_error

    def on_target(self):
        return self.true + self.target_error

    def monotonic(self):
        return self.true

    def sleep(self, seconds):
        self.true += seconds


class RealTime(Clock):
    """For servers that stamp files by their own clock. Nobody waits between attempts."""

    def on_target(self):
        return time.time()

    def sleep(self, seconds):
        pass


@contextmanager
def world_of(store, *, seed=0, **settings):
    """`store` is a kind of `MemoryStore`, or a `RealStore`. Ledgers lie in memory where they can."""
    dice = random.Random(seed)
    with (
        tempfile.TemporaryDirectory(dir=FAST_FOLDER) as folder,
        patch.object(own_names, "os", SimpleNamespace(urandom=dice.randbytes)),
        patch.object(ledger, "RESERVE_BYTES", 0),
        stepping(),
        standing_in(),
    ):
        world = World(Path(folder), store, **settings)
        world.dice = dice
        yield world


class World:
    def __init__(
        self, folder, store, *, drained=False, keep=None, nodes="a", control=None, waits=False, **settings
    ):
        """`control` is a kind of `MemoryStore`. A consumer that `waits` takes only what has a done file."""
        self.store = MemoryStore(store, Time()) if isinstance(store, str) else store
        self.time, self.drained, self.waits = self.store.time, drained, waits
        self.store.control = control and MemoryStore(control, self.time)
        self.store.denies_looks = settings.pop("denies_looks", False)
        self.witness, self.dice = Witness(), random.Random(0)
        self.settings = TargetSettings(url=self.store.url, drained=drained, lease=LEASE, staging_grace=GRACE)
        self.change_settings(**settings)
        self.location = locate(self.store.url, folder=folder, drained=drained)
        self._connect = None if isinstance(store, str) else store.connector(drained)
        self.consuming = drained
        """The consumer takes each MEF the instant that it appears."""
        self.trace = deque(maxlen=400)
        self.in_flight = []
        self.delivering_late = False
        self.folder = folder
        self.nodes = [Node(self, name, keep) for name in nodes]
        self.made = {}
        self.next_gtc = 1

    def change_settings(self, **settings):
        """For the commands that start from now on."""
        self.settings = replace(self.settings, **settings)
        self.witness.expect(**vars(self.settings))
        self.witness.wants_done = bool(self.settings.done_file)

    def target(self, process):
        def place(store, settings, control=None):
            def connect(location):
                if isinstance(store, MemoryStore):
                    return Stepped(store.backend(location, process.midway), process)
                return Stepped(self._connect(location), process)

            connection = Connection("target", self.location, connect, settings.retries, self.time)
            return Target(connection, settings, ZONE, installed(), control)

        own = replace(self.settings, drained=False, upload="staged")
        return place(self.store, self.settings, self.store.control and place(self.store.control, own))

    def make_mef(self, *, like=None, damaged=False):
        """Put a new MEF in every spool. One `like` another has its range, under a later name."""
        gtcs = like.gtcs if like else (self.next_gtc, self.next_gtc + 4)
        self.next_gtc += 0 if like else 5
        events = 1 + gtcs[0] % 3
        data = mef_bytes(events, salt=f"{gtcs[0]}-")
        mef = Mef(mef_name(*gtcs, NOON + len(self.made)), gtcs, events, data[:-9] if damaged else data)
        self.made[mef.name] = mef
        if not damaged:
            self.witness.mefs[mef.name] = mef
        for node in self.nodes:
            (node.spool / mef.name).write_bytes(mef.data)
            os.utime(node.spool / mef.name, (self.time.time(), self.time.time()))
        return mef

    def look(self, *, spools=False):
        self.witness.see(self.store.snapshot(), self.time.on_target())
        if self.consuming:
            self.consume()
        for node in self.nodes if spools else ():
            for name in self.made.keys() - os.listdir(node.spool):
                if node.config.spool.keep is None or self.made[name].gtcs not in self.witness.arrived:
                    self.witness.broken.append(f"lost: {name} was removed from the spool")
        if isinstance(self.store, MemoryStore):
            self._look_at_hidden_files()

    def _look_at_hidden_files(self):
        store, broken = self.store, self.witness.broken
        if any(map(is_for_consumer, store.mount_point)):
            broken.append("lost: a MEF went into the empty mount point")
        if all(suffix for _, suffix in self.witness.places):
            files = [*store.files.values(), *(file for _, file in store.uploads.values())]
            broken += ["plaintext: it reached the target" for file in files if file.data.startswith(GZIP)]
        if store.control:
            own = (name for name in store.files if not name.startswith(".mefpub-stage-mef"))
            others = [
                *(n for n in own if not is_for_consumer(n)),
                *filter(is_for_consumer, store.control.files),
            ]
            broken += [f"misplaced: {name} is not where `control` puts it" for name in others]

    def consume(self):
        witness, open_files = self.witness, getattr(self.store, "being_written", ())
        paths = [path for path in witness.files if is_for_consumer(path) and path not in open_files]
        if self.waits:
            done = [path for path in paths if announced_by(path) in paths and path not in witness.parts]
            # Where mefpub may remove nothing, the consumer must discard a part.
            parts = [path for path in paths if path in witness.parts and self.store.denies_looks]
            paths = dict.fromkeys([*done, *map(announced_by, done), *parts])
        for path in paths:
            self.take(path)

    def take(self, path):
        self.store.remove(path)
        self.witness.taken(path)

    def deliver_late(self, at=0):
        step, request = self.in_flight.pop(at)
        self.trace.append(("network", step, None))
        self.delivering_late = True
        with suppress(MefpubError):
            request()
        self.delivering_late = False
        self.look()

    def note(self, event):
        self.trace.append(("world", event, None))

    def require_promises(self):
        if self.witness.broken:
            steps = (f"  {who}: {step} {fault.name if fault else ''}" for who, step, fault in self.trace)
            error = BrokenPromise("; ".join(dict.fromkeys(self.witness.broken)))
            error.add_note("\n".join(["The last steps:", *steps]))
            raise error

    def require_complete(self):
        self.look(spools=True)
        self.witness.require_complete(self.time.on_target())
        for path in (path for node in self.nodes for path in node.spool.iterdir()):
            if path.read_bytes() != self.made[path.name].data:
                self.witness.broken.append(f"lost: {path.name} was changed in the spool")
        self.require_promises()

    def checkpoint(self):
        """A function that brings a world in memory or on a `Disk` back to this moment."""
        restores = [
            FolderImage(self.folder).restore,
            *(store.checkpoint() for store in (self.store, self.store.control) if store),
        ]
        now, witness, settings = self.time.true, pickle.dumps(self.witness), self.settings
        dice = self.dice.getstate()

        def go_back():
            for restore in restores:
                restore()
            self.time.true, self.witness, self.settings = now, pickle.loads(witness), settings
            self.dice.setstate(dice)
            self.trace.clear()

        return go_back

    def state(self):
        """All on which the next commands and the witness's verdict can depend, but for random names."""
        stores = [store.state() for store in (self.store, self.store.control) if store]
        # SQLite leaves its rollback journal behind, void and with a random number in it.
        local = [each for each in FolderImage(self.folder).files.items() if not each[0].endswith("-journal")]
        own = [(path, data, "/spool/" in path and mtime) for path, (data, mtime) in sorted(local)]
        return hashlib.sha256(repr((stores, own, self.time.true, vars(self.witness))).encode()).digest()


class Node:
    """A machine with its own spool and ledger. Each command returns its result, or None if it crashed."""

    def __init__(self, world, name, keep):
        self.world, self.name = world, name
        self.spool, self.state = world.folder / name / "spool", world.folder / name / "state"
        self.spool.mkdir(parents=True)
        spool = {"path": self.spool} | ({} if keep is None else {"keep": keep})
        self.config = make_config({"spool": spool, "state": self.state})
        self.service = None

    def publish(self, plan=None):
        return self.run(lambda target: publish_spool(self.config, [target]).targets[0], plan)

    def report(self, plan=None, *, ledger=True, **options):
        state = self.state if ledger else None
        return self.run(lambda target: reconcile_target(target, state=state, **options), plan)

    def purge(self, plan=None, *, ledger=True):
        return self.run(lambda target: purge_target(target, state=self.state if ledger else None), plan)

    def decide(self, plan=None, **words):
        return self.run(lambda target: settle_files(self.config, target, **words), plan)

    def serve(self, plan=None):
        """One pass of a publisher that keeps its connection and its lease, as the service does."""
        if self.service is None or self.service[0].dead:
            process = Process(self.world, f"{self.name} (service)")
            self.service = process, Ownership(self.world.target(process), self.config)
        process, ownership = self.service

        def one_pass():
            with (
                closing(Scanner(EventCounter(self.config.events, installed()))) as scanner,
                Session(ownership.target, StateFolder(self.state), self.config, ownership) as session,
            ):
                for attempt in session.attempts():
                    with attempt:
                        resync.purge(session, resync.if_needed(session))
                        session.lease.try_versions()
                        send_files(session, scanner, self.spool, due_files(self.config, session.summary))
                        resync.purge(session, resync.if_due(session))
                        prune(session, self.spool)
            return session.result

        return self._run(process, plan, one_pass)

    def stop_service(self, plan=None):
        if self.service and not self.service[0].dead:
            self._run(self.service[0], plan, self.service[1].release)
        self.service = None

    def answer_doubts(self, result, plan=None):
        """An honest operator, who asks the consumer about each file that a finished pass names."""
        witness = self.world.witness
        held = [finding.file for finding in result.findings if finding.kind == "held"]
        covered = [name for name in held if witness.mefs[name].gtcs in witness.arrived]
        unsure = sorted(set(doubts(result)))
        resend = [name for name in unsure if witness.mefs[name].gtcs not in witness.arrived]
        delivered = [*filter(witness.has_arrived, unsure), *covered]
        if resend or delivered:
            self.decide(plan, resend=resend, delivered=delivered)

    def back_up(self):
        return {path.name: path.read_bytes() for path in self.state.glob("*.ledger.sqlite")}

    def restore(self, backup):
        """An empty backup loses the ledger."""
        self.service = None
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        for name, data in backup.items():
            (self.state / name).write_bytes(data)

    def run(self, work, plan=None):
        process = Process(self.world, self.name)
        with self.world.target(process) as target:
            return self._run(process, plan, lambda: work(target))

    def _run(self, process, plan, work):
        result, process.plan, self.process = None, plan, process
        with process.running():
            try:
                result = work()
            except MefpubError as error:
                result = TargetResult(target="target", error=error)
        ending = "crashed" if process.dead else f"ended: {getattr(result, 'error', None)}"
        self.world.note(f"{process.name} {ending}")
        self.world.require_promises()
        return result


def doubts(result):
    return [finding.file for finding in result.findings if finding.kind == "in-doubt"]
