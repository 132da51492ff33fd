"""A machine, and the commands that run on it, each as a process with threads of its own."""

import shutil
from functools import partial

from faults.steps import Process
from mefpub import (
    MefpubError,
    generate_mefs,
    make_config,
    make_statement,
    publish_spool,
    purge_target,
    read_status,
    reconcile_target,
    recover_target,
    recut_mefs,
    resend_files,
    run_service,
    settle_files,
    take_receipts,
)
from mefpub.storage.open import make_target
from simulation.threads import Event

TARGET = "billing"
# Long enough for any command that is not paused, with all its retries.
_PATIENCE = 1800


class Command(Process):
    """`result` stays None if it crashes, or ends in an `error`."""

    def __init__(self, node, name, work, *, faulty=True, pausing=True):
        super().__init__(node.world, f"{node.name} {name}")
        self.node, self.may_pause, self.paused = node, pausing, False
        self.plan = partial(node.world.faults.at, self) if faulty else None
        self.result = self.error = None
        self.partner = node.world.partner
        self._thread = node.world.time.start(self, partial(self._run, work))

    @property
    def has_ended(self):
        return self._thread.has_ended

    @property
    def succeeded(self):
        return self.result is not None and not getattr(self.result, "error", None)

    def wait(self):
        """Until it ends or is paused."""
        self.world.time.block(lambda: self.has_ended or self.paused, _PATIENCE)
        return self

    def kill(self):
        self.dead = True
        self.world.time.sleep(0)

    def _run(self, work):
        try:
            self.result = work()
        except MefpubError as error:
            self.error = error
        self.error = self.error or getattr(self.result, "error", None)
        self.world.note(f"{self.name} ended: {self.error}")
        self.world.hear(getattr(self.result, "findings", ()))


class Node:
    def __init__(self, world, name):
        self.world, self.name = world, name
        setup, own = world.setup, world.folder / name
        self.spool = (world.folder if setup.shared_spool else own) / "spool"
        self.tree = (world.folder if setup.shared_tree else own) / "tree"
        self.state = own / "state"
        self.spool.mkdir(parents=True, exist_ok=True)
        if setup.stream:
            self.tree.mkdir(parents=True, exist_ok=True)
        self.configure()
        self.knows_target = False
        """Its ledger can tell the target from an empty mount point."""
        self._commands, self._service, self._stop = [], None, None

    def configure(self):
        world = self.world
        self.config = make_config(
            world.setup.settings(self.spool, self.tree, self.state, TARGET, world.partner, world.overlaps)
        )

    @property
    def commands(self):
        """Those that have not ended."""
        self._commands = [command for command in self._commands if self.world.time.is_running(command)]
        return self._commands

    @property
    def service(self):
        return self._service if self._service in self.commands else None

    def start(self, name, work, **options):
        self._commands.append(Command(self, name, work, **options))
        return self._commands[-1]

    def start_service(self):
        self._stop = stop = Event(self.world.time)
        run = partial(run_service, self.config, stop=stop, clock=self.world.time, plugins=[self.world.plugin])
        self._service = self.start("run", run)
        return self._service

    def stop_service(self):
        """As on SIGTERM. The process exits under the threads that are still at work."""
        if service := self.service:
            self._stop.set()
            if service.wait().has_ended:
                service.kill()

    def publish(self, **options):
        return self._on_target("publish", lambda t: publish_spool(self.config, [t]).targets[0], **options)

    def report(self, *, ledger=True):
        return self._on_target("report", partial(reconcile_target, state=self.state if ledger else None))

    def purge(self, *, ledger=True):
        return self._on_target("purge", partial(purge_target, state=self.state if ledger else None))

    def repair(self, **options):
        return self._on_target("recover --apply", partial(recover_target, self.config, apply=True), **options)

    def decide(self, **words):
        self.world.note(f"the operator of {self.name} says: {words}")
        return self._on_target("recover", partial(settle_files, self.config, **words), pausing=False)

    def take_receipts(self):
        def take(target):
            files = dict(self.world.consumer.folder.files)
            result = take_receipts(self.config, target)
            if not any(finding.kind == "unreadable-receipt" for finding in result.findings):
                self.world.consumer.clear_away(files)
            return result

        return self._on_target("receipts", take)

    def accept(self, names):
        accept = partial(take_receipts, self.config, accept=names, reason="one load stands")
        return self._on_target("receipts --accept", accept, faulty=False)

    def resend(self, name, reason):
        self.world.note(f"the operator of {self.name} resends {name}: {reason}")
        resend = partial(resend_files, self.config, names=[name], reason=reason, apply=True)
        return self._on_target("resend", resend, pausing=False)

    def statement(self, first_day, last_day):
        def make(target):
            return make_statement(self.config, [target], first_day=first_day, last_day=last_day)

        return self._on_target("statement", make, faulty=False)

    def status(self):
        return self._on_target("status", lambda t: read_status(self.config, [t]).targets[0], faulty=False)

    def write_stream(self):
        return self.start("stream write", partial(self.world.engine.feed, self))

    def generate(self, *, flush=False):
        def run():
            generate_mefs(self.config, flush=flush, clock=self.world.time)
            return recut_mefs(self.config, clock=self.world.time)

        return self.start("generate", run)

    def back_up(self):
        return {path.name: path.read_bytes() for path in self.state.glob("*.ledger.sqlite")}

    def restore(self, backup):
        """An empty backup loses the ledger."""
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir(parents=True)
        for name, data in backup.items():
            (self.state / name).write_bytes(data)
        self.knows_target = bool(backup)

    def _on_target(self, name, work, **options):
        def run():
            config = self.config
            with make_target(
                config.targets[TARGET], name=TARGET, timezone=config.timezone, clock=self.world.time
            ) as target:
                return work(target)

        return self.start(name, run, **options)
