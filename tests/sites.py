"""A site with several engines, in one folder."""

import itertools

from samples import write_config, write_mef
from servers import wait_until


class SiteFiles:
    """The engines east and west both deliver to `billing`, and only east to `copy`."""

    def __init__(self, folder):
        self.folder, self._lows = folder, {}
        self.settings = {
            "timezone": "UTC",
            "state": str(folder / "state"),
            "engines": {},
            "targets": {
                "billing": {"url": f"{folder}/billing/{{engine}}"},
                "copy": {"url": f"{folder}/copy/east", "engines": ["east"]},
            },
        }
        self.add("east")
        self.add("west")

    def add(self, engine):
        for kind in ("spool", "billing", "copy"):
            (self.folder / kind / engine).mkdir(parents=True, exist_ok=True)
        self.settings["engines"][engine] = {"spool": {"path": str(self.spool(engine))}}
        self.write()

    def write(self):
        return write_config(self.folder / "mefpub.toml", self.settings)

    def spool(self, engine):
        return self.folder / "spool" / engine

    def drop(self, engine, *, skip=0, events=3):
        """The engine's next MEF, of ten GTCs. Each engine counts from 1."""
        lows = self._lows.setdefault(engine, itertools.count(1, 10))
        low = next(itertools.islice(lows, skip, None))
        return write_mef(self.spool(engine), low, low + 9, events).name

    def mefs(self, engine, target="billing"):
        return sorted(path.name for path in (self.folder / target / engine).glob("mef_*"))

    def reported(self, engine, target="billing"):
        try:
            reports = [path.read_text() for path in (self.folder / target / engine).glob("[rc][em][pr]_*")]
        except FileNotFoundError:
            return []
        return [row.split(",")[3] for report in reports for row in report.splitlines()]

    def arrives(self, engine, target="billing"):
        name = self.drop(engine)
        wait_until(lambda: name in self.reported(engine, target), f"{name} in the report of {engine}")
        return name
