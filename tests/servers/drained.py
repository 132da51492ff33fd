"""A drained target whose spool keeps nothing, with a consumer and an operator who asks it."""

import re
import subprocess
import sys

from samples import line, mef_name, write_config, write_mef
from servers.object_targets import Consumer, reported


class DrainedTarget:
    def __init__(self, cli, spool, store, count, **settings):
        self.cli, self.spool, self.store = cli, spool, store
        self.consumer = Consumer(store)
        self.lines = {mef_name(n, n): line(n, n) for n in range(1, count + 1)}
        for n in range(1, count + 1):
            write_mef(spool, n, n)
        target = store.settings(drained=True, **settings)
        config = {"timezone": "UTC", "spool": {"path": spool, "keep": "0s"}, "targets": {"billing": target}}
        write_config(spool.parent / "mefpub.toml", config)

    def publish_in_a_process(self):
        """`self.process` is there for a server's hook to kill."""
        command = [sys.executable, "-m", "mefpub", "publish"]
        with subprocess.Popen(command, cwd=self.spool.parent, stdout=subprocess.DEVNULL) as self.process:
            return self.process.wait(120)

    def kill(self):
        self.process.kill()

    @property
    def kept(self):
        return sorted(path.name for path in self.spool.glob("mef_*"))

    def publish(self):
        """Run a pass, and give the MEFs in doubt. Every other one must have arrived once, and be reported."""
        outcome = self.cli("publish")
        in_doubt = sorted(set(re.findall(r"^in-doubt: billing: (\S+):", outcome.out + outcome.err, re.M)))
        assert outcome.code == (3 if in_doubt else 0), outcome.out + outcome.err
        taken = self.consumer.take()
        certain = sorted(self.lines.keys() - in_doubt)
        assert len(taken) == len(set(taken)), "a MEF arrived twice"
        assert [name for name in taken if name not in in_doubt] == certain, "a MEF never arrived"
        assert sorted(reported(self.store).splitlines(True)) == sorted(self.lines[name] for name in certain)
        assert set(in_doubt) <= set(self.kept)
        return in_doubt

    def finish(self):
        """Publish, decide as the consumer says, and see that all is delivered. Gives what was in doubt."""
        in_doubt = self.publish()
        decisions = [
            f"--{'delivered' if name in self.consumer.taken else 'resend'}={name}" for name in in_doubt
        ]
        assert not decisions or self.cli("recover", *decisions).code in (0, 3)
        assert self.publish() == []
        assert self.cli("recover", "--release").code == 0
        assert (self.publish(), self.kept) == ([], [])
        return in_doubt
