"""Short ways for the object stores' tests to use a target."""

from mefpub.storage.open import open_target
from mefpub.system.clock import Clock
from samples import write_config


class NoPauses(Clock):
    def sleep(self, seconds):
        pass


def target_on(store, *, url=None, options=None, **settings):
    options = {**store.options, **(options or {})}
    return open_target(url or store.url, options=options, clock=NoPauses(), **settings)


def stage(target, name, source=b"content", *, once=False):
    [staged] = target.uploads.stage([target.uploads.new("mef", name, source, once=once)])
    return staged


def send(target, name, source=b"content", *, once=False):
    """The answer to one commit."""
    [answer] = target.uploads.commit([stage(target, name, source, once=once)])
    return answer


def download(target, name):
    with target.filesystem.open(name) as file:
        return file.read()


def configure(folder, spool, store, **settings):
    config = {"timezone": "UTC", "spool": {"path": spool}, "targets": {"lake": store.settings(**settings)}}
    write_config(folder / "mefpub.toml", config)


def reported(store):
    return b"".join(store.get(name) for name in store.names("cmr_") + store.names("rep_"))


class Consumer:
    """Takes MEFs away from a store, and keeps count."""

    def __init__(self, store):
        self.store = store
        self.taken = []

    def take(self):
        for name in self.store.names("mef_"):
            self.taken.append(name)
            self.store.remove(name)
        return sorted(self.taken)
