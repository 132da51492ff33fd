"""A target whose consumer sends receipts."""

import os
import shutil

from mefpub import configured_targets, load_config
from mefpub.formats.names import MefName
from mefpub.receipts.store import StoredReceipts
from samples import mef_name, write_config, write_mef

A, B, C, D = (mef_name(low, low + 9) for low in (1, 11, 21, 31))


class Billing:
    def __init__(self, cli, folder, spool, store):
        self.cli, self.folder, self.spool, self.store = cli, folder, spool, store
        self.acks = folder / "acks"
        self.acks.mkdir()
        self.settings = {"spool": {"path": spool}, "targets": {"billing": store.settings()}}
        self.configure()

    def configure(self, *, keep=None, **target):
        self.settings["targets"]["billing"].update(target)
        self.settings["spool"].update({} if keep is None else {"keep": keep})
        write_config(self.folder / "mefpub.toml", self.settings)

    def publish(self, *lows, events=3):
        for low in lows:
            write_mef(self.spool, low, low + 9, events)
        outcome = self.cli("publish")
        assert outcome.code == 0, outcome

    def take(self, text, *options, name="loaded.csv"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.run(name, *options)

    def loaded(self, *names, name="loaded.csv", options=()):
        return self.take("".join(f"{each}\n" for each in ("file", *names)), *options, name=name)

    def drop(self, name, text="", *, old=False):
        """Put a file in the polled folder."""
        (self.acks / name).write_text(text)
        if old:
            os.utime(self.acks / name, (1_700_000_000, 1_700_000_000))

    def run(self, *arguments):
        outcome = self.cli("receipts", *arguments, "--target", "billing", "--json")
        result = outcome.json
        assert outcome.code == (3 if result.get("findings") else 0), outcome
        result["found"] = sorted((each["kind"], each["file"] or "") for each in result["findings"])
        return result

    def stored(self):
        """How often each MEF was loaded and with how many events, by the target alone."""
        with configured_targets(load_config(self.folder / "mefpub.toml"))[0] as target:
            stored = StoredReceipts(target)
            days = [stored.read(day) for day in stored.days]
        loaded = {name: (day.repeated.get(name, 1), n) for day in days for name, n in day.loaded.items()}
        return loaded | {name: (0, None) for day in days for name in day.rejected}

    def stored_files(self):
        return sorted((self.store.folder / ".mefpub-receipts").iterdir())

    def in_spool(self):
        return sorted((path.name for path in self.spool.glob("mef_*")), key=MefName.parse)

    def lose_ledger(self):
        shutil.rmtree(self.spool / ".mefpub")
