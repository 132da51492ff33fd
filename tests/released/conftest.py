import os
import tomllib

import pytest

from released.archives import WRITTEN, unpack
from released.dated import set_time
from samples import write_config


class Installation:
    """A fixture, unpacked where `cli` runs."""

    def __init__(self, folder, name):
        unpack(name, folder)
        self.folder, self.is_drained = folder, name.startswith("drained")
        self.spool, self.target, self.consumer = folder / "spool", folder / "target", folder / "consumer"

    def set(self, table, **values):
        settings = tomllib.loads((self.folder / "mefpub.toml").read_text())
        (settings[table] if table else settings).update(values)
        write_config(self.folder / "mefpub.toml", settings)

    def received(self):
        """Every MEF that reached the target, twice if it did so again after the consumer took it."""
        return [*self.consumer.glob("mef_*"), *self.target.glob("mef_*")]

    def report_lines(self):
        reports = (*self.target.glob("cmr_*"), *self.target.glob("rep_*"))
        return sorted(line for report in reports for line in report.read_bytes().splitlines(keepends=True))

    def in_spool(self):
        return sorted(os.listdir(self.spool))


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Unpacks a fixture, and sets the clock to some seconds after the release last ran."""

    def open_fixture(name, later=5):
        set_time(WRITTEN + later, monkeypatch.setattr)
        return Installation(tmp_path.resolve(), name)

    return open_fixture
