"""An engine that fails over, and a consumer that counts each event that it is given."""

import gzip
import re
import shutil
from collections import Counter

from samples import mef_name, write_config
from servers.store import FolderStore

FIRST, SECOND = mef_name(1, 1000), mef_name(801, 1500)


def xml(numbers, note=""):
    events = "".join(
        f"\n<MtxEventRecordData><EventId>e{n}</EventId><Note>{note}</Note></MtxEventRecordData>"
        for n in numbers
    )
    return f'<?xml version="1.0"?>\n<events>{events}\n</events>\n'.encode()


def cmdc(numbers, note=""):
    return "".join(
        f"<1,2,0,-6,5222,2>[({len(note)}:{note}),({len(str(n)) + 1}:e{n})]\n" for n in numbers
    ).encode()


def numbers_in(mef):
    return [int(number) for number in re.findall(rb"[>:]e(\d+)", gzip.decompress(mef))]


def once(last):
    return Counter(range(1, last + 1))


class Billing:
    def __init__(self, cli, folder, spool):
        self.cli, self.folder, self.spool = cli, folder, spool
        self.store, self.lake = FolderStore(folder / "billing"), FolderStore(folder / "lake")
        self._taken = Counter()
        self.configure()

    def configure(self, *, top=(), keep=None, lake=False, overlaps="trim", **settings):
        targets = {"billing": self.store.settings(overlaps=overlaps, **settings)}
        targets |= {"lake": self.lake.settings()} if lake else {}
        spool = {"path": self.spool} | ({"keep": keep} if keep else {})
        write_config(self.folder / "mefpub.toml", {"spool": spool, "targets": targets, **dict(top)})

    def write(self, low, high, content=None, *, time=1681538286):
        path = self.spool / mef_name(low, high, time)
        path.write_bytes(gzip.compress(content or xml(range(low, high + 1)), mtime=0))
        return path

    def run(self, *arguments, code=0):
        outcome = self.cli(*arguments)
        assert outcome.code == code, outcome
        return outcome

    def publish(self, code=0):
        document = self.run("publish", "--json", code=code).json
        return document.get("targets", [document])[0]

    def held(self):
        [finding] = self.publish(code=3)["findings"]
        assert finding["kind"] == "held"
        return finding["message"]

    def take(self):
        self._taken = self.events()
        for name in self.store.names("mef_"):
            self.store.remove(name)

    def events(self):
        there = (n for name in self.store.names("mef_") for n in numbers_in(self.store.get(name)))
        return self._taken + Counter(there)

    def lose_ledgers(self):
        shutil.rmtree(self.spool / ".mefpub")

    def spooled(self):
        return sorted(path.name for path in self.spool.glob("mef_*"))
