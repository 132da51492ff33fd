import pytest

from mefpub.storage.open import open_target
from mefpub.system.clock import Clock


class Impatient(Clock):
    def sleep(self, seconds):
        pass


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home directory, so that no test reads the real ~/.ssh."""
    (tmp_path / "home" / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def connect():
    """Opens a store as a target that does not retry. An option given as None is left out."""
    targets = []

    def make(store, *, url=None, options=None, **settings):
        chosen = {key: value for key, value in (store.options | (options or {})).items() if value is not None}
        settings = {"retries": 0, **settings}
        targets.append(open_target(url or store.url, options=chosen, clock=Impatient(), **settings))
        return targets[-1]

    yield make
    for target in targets:
        target.close()
