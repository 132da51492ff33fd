"""An installation with two targets, their consumers, and an operator who only follows messages."""

import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from samples import mef_name, write_config
from servers import wait_until
from servers.store import FolderStore

SCENES = []
KEPT, DRAINED = (False,), (True,)


@dataclass(frozen=True)
class Scene:
    kind: str
    play: object
    drained: bool

    def __str__(self):
        return f"{self.kind}-{self.play.__name__}-{'drained' if self.drained else 'kept'}"


def scene(kind, modes=KEPT + DRAINED):
    """Register a function that causes a finding of this kind on `billing`, and follows its advice."""

    def register(play):
        SCENES.extend(Scene(kind, play, drained) for drained in modes)
        return play

    return register


def event(identity):
    return f"<MtxEventRecordData><EventId>{identity}</EventId></MtxEventRecordData>"


def content(low, high, source="a"):
    events = "".join(event(f"{source}{gtc}") for gtc in range(low, high + 1))
    return gzip.compress(f"<events>{events}</events>".encode(), mtime=0)


class Consumer:
    """Loads each whole MEF that appears. It takes the file away if the target is drained."""

    def __init__(self, store, takes):
        self.store, self.takes = store, takes
        self.events = Counter()
        self.is_running = True
        self._loaded = set()

    def load(self):
        for path in sorted(self.store.folder.glob("mef_*")):
            version = (path.name, path.stat().st_ctime_ns)
            with suppress(EOFError, OSError):
                if version not in self._loaded:
                    self.events.update(
                        re.findall("<EventId>(.*?)<", gzip.decompress(path.read_bytes()).decode())
                    )
                    self._loaded.add(version)
                if self.takes:
                    path.unlink()


class Advice:
    """One message."""

    def __init__(self, site, message):
        self._site, self.message = site, message

    def says(self, words):
        """For a step that is no command, before the scene takes it."""
        assert words in self.message, self.message
        self._site.followed = True

    def command(self, words):
        commands = [each for each in re.findall("`(.*?)`", self.message) if words in each]
        assert commands, f"no command with {words!r} in: {self.message}"
        self._site.followed = True
        return shlex.split(commands[0])

    def run(self, words, codes=(0,)):
        """Run the message's first command that has these words, as it is printed."""
        program, *arguments = self.command(words)
        assert program == "mefpub"
        outcome = self._site.run(*arguments)
        assert outcome.code in codes, outcome
        return Advice(self._site, outcome.out)

    def accept(self):
        """Add the range that it gives to the target's `accepted`."""
        self.says("accepted")
        low, high = re.search(r"\{min_gtc = (\d+), max_gtc = (\d+)\}", self.message).groups()
        self._site.configure(accepted=[{"min_gtc": int(low), "max_gtc": int(high)}])


class Site:
    def __init__(self, cli, folder, monkeypatch, scene):
        self._cli, self.folder, self.monkeypatch, self._kind = cli, folder, monkeypatch, scene.kind
        self.spool = folder / "spool"
        self.spool.mkdir()
        self.billing, self.other = FolderStore(folder / "billing"), FolderStore(folder / "other")
        self.consumer = Consumer(self.billing, takes=scene.drained)
        self.other_consumer = Consumer(self.other, takes=False)
        self.now = int(time.time())
        self.expected = set()
        self.found_by = None
        self.followed = False
        self.settings = {
            "spool": {"path": self.spool},
            "targets": {
                "billing": self.billing.settings(drained=scene.drained),
                "other": self.other.settings(),
            },
        }
        self.configure()

    def configure(self, top=(), **billing):
        self.settings.update(top)
        self.settings["targets"]["billing"].update(billing)
        write_config(self.folder / "mefpub.toml", self.settings)

    def run(self, *arguments, **more):
        outcome = self._cli(*arguments, **more)
        self.other_consumer.load()
        if self.consumer.is_running:
            self.consumer.load()
        return outcome

    def name(self, low, high, later=0):
        return mef_name(low, high, self.now + later)

    def line(self, low, high, events=None):
        return (
            f"{low},{high},{high - low + 1 if events is None else events},{self.name(low, high)}\n".encode()
        )

    def expect(self, low, high, source="a"):
        self.expected.update(f"{source}{gtc}" for gtc in range(low, high + 1))

    def write(self, low, high, *, source="a", later=0):
        """Put a MEF in the spool, with one event for each GTC."""
        path = self.spool / self.name(low, high, later)
        path.write_bytes(content(low, high, source))
        self.expect(low, high, source)
        return path

    def publish(self, *ranges):
        for low, high in ranges:
            self.write(low, high)
        outcome = self.run("publish")
        assert outcome.code == 0, outcome

    def transactions(self, low, high):
        self.expect(low, high)
        rows = ({"gtc": gtc, "time": self.now, "events": [event(f"a{gtc}")]} for gtc in range(low, high + 1))
        return "".join(json.dumps(row) + "\n" for row in rows)

    def only(self, prefix):
        """The one such file on `billing`."""
        [name] = self.billing.names(prefix)
        return name

    def lose_ledgers(self):
        shutil.rmtree(self.spool / ".mefpub")

    def findings(self, arguments):
        if arguments == ("run",):
            return self._logged_by_the_service()
        document = self.run(*arguments, "--json").json
        results = document.get("targets", [])
        every = [*document.get("findings", []), *(f for each in results for f in each.get("findings", []))]
        return [finding for finding in every if finding["kind"] == self._kind]

    def _logged_by_the_service(self):
        """Up to its delivery of one more MEF."""
        low = len(self.expected) + 1
        name = self.write(low, low).name
        command = [sys.executable, "-m", "mefpub", "run"]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True) as service:
            try:
                wait_until(lambda: name in self.billing.names(), "a delivery")
            finally:
                service.terminate()
            log = service.communicate()[1]
        return [{"message": message} for message in re.findall(f"{self._kind}: billing: (.*)", log)]

    def advice(self, *arguments):
        """Run a command that must show the scene's finding, and give that finding's message."""
        self.found_by = arguments
        findings = self.findings(arguments)
        assert findings, f"{arguments} finds no {self._kind}"
        return Advice(self, findings[0]["message"])

    def message(self, text):
        """For a further finding, to which the first one's advice has led."""
        return Advice(self, text)
