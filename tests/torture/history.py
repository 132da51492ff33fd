"""One target's history: MEFs arrive, a fault strikes their delivery, the publishers recover, and so on."""

import json
import random
import signal
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from samples import write_config
from servers import wait_until
from servers.gnupg import GnuPG
from servers.store import FolderStore
from torture import advice
from torture.aim import Fault, Trigger
from torture.consumer import Consumer, PartnerConsumer
from torture.oracle import Oracle
from torture.partner import FILE_MODE, Partner, inbox_of
from torture.publisher import Publisher
from torture.sites import EXACT

LEASE = 2
MOST_IN_DOUBT = 32
OBJECT_STORES = ("minio", "seaweedfs", "rclone-s3")
# The service backs off after a failure, and a busy machine is slow.
_PATIENCE = 90
_MOST_FAILED_PASSES = 8
_MOST_MISSES = 10


@dataclass(frozen=True)
class Plan:
    seed: str
    faults: int
    subcommand: str
    """`publish`, as from cron, or `run`."""
    kinds: tuple = ("kill", "pause", "drop", "restart")
    sizes: tuple = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12, 45)
    """The numbers of MEFs that arrive together."""
    batch_size: int = 1000
    standby: bool = True
    keep: bool = True
    exit_codes: tuple = (0, 1, 3, 4)
    """Those that a pass from cron may end with."""
    partner: Partner | None = None


class History:
    def __init__(self, site, folder, command, plan):
        self.site, self.folder, self.plan = site, folder, plan
        self.counts = Counter()
        self.diary, self.failures = [], []
        self.consumer = Consumer(waits_for_whole=site.writes_in_place)
        self.trigger = Trigger(self._active, lambda: self.consumer.wake.set())
        self._dice = random.Random(plan.seed)
        self._deck, self._doubts = [], set()
        self._is_service = plan.subcommand == "run"
        self._is_down = False
        self._inferred_wrongly = set()
        folder.mkdir(parents=True)
        self.publishers = [
            Publisher(name, folder, command) for name in ("main", "standby")[: 1 + plan.standby]
        ]
        self._on_duty = self.publishers[0]

    def play(self):
        """Fills `counts` and `failures`. It goes on after too many doubts, and after no other failure."""
        with ExitStack() as stack:
            self._set_up(stack)
            try:
                misses = 0
                while self._struck() < self.plan.faults:
                    misses = 0 if self._round() else misses + 1
                    assert misses < _MOST_MISSES, "no fault strikes"
                self._finish()
            except AssertionError as error:
                self.failures.append(str(error))
            except Exception:
                self.failures.append(traceback.format_exc())
            finally:
                self._end()

    def _set_up(self, stack):
        spool = self.folder / "spool"
        spool.mkdir()
        partner, site = self.plan.partner, self.site
        tables = site.open(stack, self.folder, self.trigger, self.publishers, partner)
        if partner:
            gpg = stack.enter_context(GnuPG())
            more = partner.settings(self.folder, gpg, has_modes=site.has_modes)
            more |= {} if site.name == "local" else {"bandwidth": "200kB"}
            tables = [table | more for table in tables]
            self.consumer = PartnerConsumer(gpg, waits=partner.waits, mode=site.has_modes and FILE_MODE)
        for publisher, table in zip(self.publishers, tables, strict=True):
            target = {"drained": True, "lease": LEASE, "timeout": 20, "batch_size": self.plan.batch_size}
            settings = {
                "spool": {"path": spool, **({"keep": "0s"} if self.plan.keep else {})},
                "targets": {"billing": table | target},
                "service": {"rescan": "2s", "audit_every": 0},
            }
            state = {"state": self.folder / "state"} if publisher.name == "standby" else {}
            write_config(publisher.config, settings | state)
        lists = FolderStore(self.folder / "control") if partner and partner.control else site.store
        self.oracle = Oracle(spool, site.store, lists, self.consumer)
        self.consumer.start(inbox_of(site.store, partner), self.folder)
        stack.callback(self.consumer.stop)

    def _end(self):
        self.trigger.arm(None)
        for publisher in self.publishers:
            publisher.kill()
        self._bring_up()
        self.consumer.drain()
        self.counts += self.oracle.harm() + Counter(mefs=len(self.oracle.made))
        if self.plan.partner:
            self.counts += self.oracle.done_files()
            early = self.consumer.early - self._inferred_wrongly
            self.failures += [f"done files came before these MEFs: {early}"] if early else []
            self.failures += ["done files are missing"] if self.counts["no done"] else []

    def _say(self, text):
        self.diary.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}")

    def _struck(self):
        return sum(self.counts[kind] for kind in self.plan.kinds)

    def _awake(self):
        return [each for each in self.publishers if each.is_running and not each.is_paused]

    def _active(self):
        awake = self._awake()
        if len(awake) == 1:
            return awake[0]
        return max(filter(Publisher.active_since, awake), key=Publisher.active_since, default=None)

    def _other(self, publisher):
        return self.publishers[self.publishers.index(publisher) - 1]

    def _round(self):
        """New MEFs with a fault, at times another while that is being resolved, and then calm."""
        kinds, size = [], self._dice.choice(self.plan.sizes)
        self._doubts, repeats = set(), self._repeats()
        while True:
            fault = self._next_fault(size)
            self.trigger.arm(fault)
            self.oracle.write_mefs(size)
            self._work(until=lambda fault=fault: fault.struck)
            self.trigger.arm(None)
            if not fault.struck:
                self._deck.append(fault.kind)
                break
            kinds.append(fault.kind)
            self.counts[fault.kind] += 1
            self._recover(fault)
            if len(kinds) == 3 or self._struck() == self.plan.faults or self._dice.random() < 0.7:
                self._work()
                break
            size = self._dice.randint(1, 3)
        self._check_doubts(kinds)
        if self._repeats() > repeats and len(kinds) == 1 and self._is_exact(kinds):
            self.failures.append(f"a done file showed twice after {kinds}")
        return bool(kinds)

    def _repeats(self):
        self.consumer.drain()
        return self.consumer.announced.total() - len(self.consumer.announced)

    def _is_exact(self, kinds):
        is_direct = self.plan.partner and self.plan.partner.direct
        return self.site.name in EXACT and set(kinds) <= {"kill", "pause"} and not is_direct

    def _check_doubts(self, kinds):
        doubts = len(self._doubts)
        self.counts["in doubt"] += doubts
        most = 0 if self._is_exact(kinds) else MOST_IN_DOUBT * max(len(kinds), 1)
        if doubts > most:
            self.failures.append(f"{doubts} in doubt after {kinds}, where at most {most} may be")
            self._say(self.failures[-1])

    def _next_fault(self, size):
        dice = self._dice
        if not self._deck:
            self._deck = [kind for kind in self.plan.kinds if kind in self.site.kinds]
            dice.shuffle(self._deck)
        kind = self._deck.pop()
        # With a partner's settings the taps see only the dated folder, in which twice as many files show.
        size *= 2 if self.plan.partner else 1
        if dice.random() < 0.15 and not self.plan.partner:
            fault = Fault(kind, None, "lst_", steps=dice.randrange(12))
        else:
            nth, steps = dice.choice([1, dice.randint(1, size)]), dice.choice([0, 0, dice.randint(1, 12)])
            fault = Fault(kind, None, nth=nth, steps=steps, early=dice.random() < 0.3 and kind != "drop")
        is_quick, moment = dice.random() < 0.5, str(fault)
        self._say(f"{size} files from GTC {10 * len(self.oracle.made) + 1}; aiming a {moment}")

        def act(victim):
            self._say(f"{kind} strikes {victim.name}")
            if kind == "restart":
                return self._take_down(is_quick)
            struck = (
                victim.kill() if kind == "kill" else victim.pause() if kind == "pause" else victim.is_running
            )
            # So that a second commit of any of them shows as a second copy.
            self.consumer.drain()
            return struck

        fault.act = act
        return fault

    def _take_down(self, is_quick):
        """After a quick restart, the publisher's next request finds the new server."""
        self.consumer.lock.acquire()
        self.site.stop()
        self._is_down = True
        for path in self.site.mefs_on_disk() if self.site.writes_in_place else ():
            self.consumer.discard_if_partial(path)
        if is_quick:
            self._bring_up()
            self.consumer.drain()
        return True

    def _bring_up(self):
        if self._is_down:
            self._is_down = False
            try:
                self.site.start()
            finally:
                self.consumer.lock.release()

    def _recover(self, fault):
        victim, fails_over = fault.victim, self.plan.standby and self._dice.random() < 0.6
        self._on_duty = self._other(victim) if fails_over else victim
        if fault.kind == "restart":
            time.sleep(self._dice.random() / 2)
            self._bring_up()
            self._on_duty = victim
        elif fault.kind == "drop":
            self._on_duty = victim
        elif fault.kind == "kill" and fails_over:
            self._say(f"{self._on_duty.name} is to take over")
            time.sleep(LEASE)
        elif fault.kind == "pause":
            # vsftpd lets nobody read a file that is being uploaded, so a successor would only wait.
            is_locked = self.site.name == "vsftpd" and self.plan.partner and self.plan.partner.direct
            self._on_duty = victim if is_locked else self._on_duty
            self._wake(victim, fails_over and not is_locked)

    def _wake(self, paused, fails_over):
        """Past the lease: at any time, or as the successor's own MEFs show, or when it has finished."""
        time.sleep(LEASE + 0.1 + self._dice.random())
        if fails_over:
            waking = Fault("wake", lambda _: paused.resume())
            if self._dice.random() < 0.6:
                self.trigger.arm(waking)
                self.oracle.write_mefs(2)
            # A doubt waits: the runbook wants the old publisher ended before a MEF is sent again.
            self._work(until=lambda: waking.struck, with_operator=False)
            self.trigger.arm(None)
        self._say(f"{paused.name} wakes")
        paused.resume()
        if not self._is_service:
            self._wait(paused)

    def _wait(self, publisher):
        wait_until(lambda: not publisher.is_running, f"{publisher.name} to end", _PATIENCE)

    def _work(self, until=lambda: False, *, with_operator=True):
        """Keep the publishers going until all is delivered and reported."""
        progress = None
        while True:
            time.sleep(0.1)
            # No fault strikes meanwhile, and none is half done.
            with self.trigger.lock:
                if until():
                    return
                self.oracle.check_so_far()
                self._check_exits()
                if self._is_service:
                    is_idle, has_findings = True, self._keep_services()
                else:
                    is_idle, has_findings = not self._awake(), self._has_ended_with(3)
                if is_idle and self.oracle.is_all_delivered(unhurried=self._is_service):
                    return
            if progress != (now := (len(self.consumer.taken), len(self._doubts))):
                progress, moved, looked, passes = now, time.monotonic(), time.monotonic(), 0
            assert time.monotonic() - moved < _PATIENCE, self._stuck(f"{_PATIENCE} s without progress")
            if is_idle and (has_findings or (self._is_service and time.monotonic() - looked > _PATIENCE / 3)):
                if not with_operator:
                    return
                self._call_operator(until)
                looked = time.monotonic()
            if is_idle and with_operator and time.monotonic() - moved > 1:
                self._repair_inferences(until)
            if is_idle and not self._is_service:
                if self._has_ended_with(4):
                    time.sleep(LEASE / 2)
                else:
                    passes += 1
                assert passes <= _MOST_FAILED_PASSES, self._stuck(f"{_MOST_FAILED_PASSES} passes")
                self._on_duty.start("publish")

    def _stuck(self, after):
        self.trigger.arm(None)
        self._bring_up()
        self.oracle.check_reported_arrived()
        return f"not all is delivered and reported after {after}; the consumer lacks {self.oracle.awaited()}"

    def _has_ended_with(self, code):
        return self._on_duty.process is not None and self._on_duty.process.returncode == code

    def _check_exits(self):
        allowed = (None, -signal.SIGKILL, *(() if self._is_service else self.plan.exit_codes))
        for each in self.publishers:
            code = each.process and each.process.poll()
            assert code in allowed, f"{each.name} ended with {code}"

    def _keep_services(self):
        """Start the one on duty, and the other once a service is active. Says whether any has a finding."""
        is_led = any(each.active_since() for each in self._awake())
        for each in self.publishers:
            if not each.is_running and (each is self._on_duty or is_led):
                each.start("run")
        return sum(each.has_new_findings() for each in self.publishers) > 0

    def _call_operator(self, has_struck):
        publisher = (self._is_service and self._active()) or self._on_duty
        if doubts := advice.doubts_of(publisher):
            self._doubts |= {finding["file"] for finding in doubts}
            with self.trigger.suspended():
                if not has_struck():
                    self._say(f"the operator answers {len(doubts)} in doubt on {publisher.name}")
                    advice.answer(publisher, self.consumer, doubts)

    def _repair_inferences(self, has_struck):
        """Only an object store that was killed in a completion may make an inference wrong."""
        if not (self.site.name in OBJECT_STORES and self.counts["restart"]):
            return
        with self.trigger.suspended():
            if not has_struck() and self.oracle.reported_in_error():
                publisher = (self._is_service and self._active()) or self._on_duty
                self._inferred_wrongly.update(advice.confirm(publisher, self.consumer))
                self.counts["wrongly"] = len(self._inferred_wrongly)

    def _finish(self):
        for each in self.publishers:
            each.signal(signal.SIGTERM)
        for each in self.publishers:
            self._wait(each)
        last_words = [self._last_pass(each) for each in self.publishers]
        for each in self.publishers:
            status = each.call("status", "--json")
            assert status.returncode == 0, f"the last status of {each.name} exits {status.returncode}"
            self.counts["inferred"] += json.loads(status.stdout).get("inferred", 0)
        for each, said in zip(self.publishers, last_words, strict=True):
            advice.release(each, said, self.consumer, self.oracle.spool)
            assert "Traceback" not in each.log.read_text(), f"{each.name} printed a traceback"
        self.oracle.check_end(keep=self.plan.keep)

    def _last_pass(self, publisher):
        done = publisher.call("publish", "--json")
        if done.returncode == 4:
            time.sleep(LEASE + 2)
            done = publisher.call("publish", "--json")
        outcome = (done.returncode, json.loads(done.stdout).get("findings"))
        assert outcome == (0, []), f"the last pass of {publisher.name} ends with {outcome}"
        return done.stderr

    def account(self):
        """The failures, with what is needed to look into them."""
        logs = [
            f"--- {each.log}\n" + _tail(each.log.read_text().splitlines(), 25) for each in self.publishers
        ]
        title = f"{self.site.name}, history {self.plan.seed}, `{self.plan.subcommand}`, {self.plan.partner}:"
        return "\n".join(
            [title, *(each[:1500] for each in self.failures), "--- faults", _tail(self.diary, 12), *logs]
        )


def _tail(lines, count):
    return "\n".join(line[:400] for line in lines[-count:])
