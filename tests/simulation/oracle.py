"""Counts each event that reaches the consumer, by the id that it reads in the MEF."""

import gzip
import re
import zlib

from faults.paths import mef_at
from faults.witness import Mef, Witness
from stream_rig import ids, named_range

_ID = re.compile(rb"<id>([^<]*)</id>")


def events_of(name, known={}):  # noqa: B006
    """The ids of the events that the engine made for the GTCs in a MEF's name."""
    low, high = gtcs = named_range(name)
    if gtcs not in known:
        known[gtcs] = ids(range(low, high + 1))
    return known[gtcs]


class _AnyMef(dict):
    """`generate` chooses the names, so what a MEF must contain is worked out from its name."""

    def __missing__(self, name):
        self[name] = Mef(name, named_range(name), len(events_of(name)), b"")
        return self[name]

    def get(self, name):
        return self[name] if re.fullmatch(r"mef_\d+_\d+_\d+\.xml\.gz", name) else None


class Oracle(Witness):
    def __init__(self, store):
        super().__init__()
        self._store = store
        self.mefs = _AnyMef()
        self.received = set()
        """The names of the MEFs that were visible."""
        self.events = {}
        """The name of the MEF in which each event came."""
        self.inferred, self.inferred_wrongly = set(), set()
        self.doubled_by_library = set()

    def has_file(self, name):
        return name in self.received

    def has_events(self, name):
        """Whether the consumer has each of a MEF's events, from whichever file."""
        return [event in self.events for event in events_of(name)]

    def has_arrived(self, name):
        """What a report may list. A wrong inference must be put right by the end."""
        return name in self.received or name in self.inferred_wrongly

    def may_be_announced(self, name):
        return name in self.inferred_wrongly

    def see_inference(self, name):
        self.inferred.add(name)
        if name not in self.received:
            self.inferred_wrongly.add(name)
            # Only there can one staged copy vanish while the others stay.
            if self._store.name != "voided uploads":
                self.broken.append(f"lost: {name} was inferred to be delivered, and has not arrived")

    def see_removal(self, name):
        if not all(self.has_events(name)):
            self.broken.append(f"lost: {name} was removed from the spool before its events had arrived")

    def require_events(self, events):
        if missing := [event for event in events if event not in self.events]:
            self.broken.append(f"lost: {len(missing)} events never arrived, from {missing[0]} on")
        listed = {name for _, name in self.reported}
        self.broken += [f"untrue report: none lists {name}" for name in sorted(self.received - listed)]
        self.broken += [
            f"untrue report: one lists {name}, whose events never arrived"
            for name in sorted(listed - self.received)
            if not all(self.has_events(name))
        ]

    def require_complete(self, now):
        self.mefs, mefs = {}, self.mefs
        super().require_complete(now)
        self.mefs = mefs

    def _is_whole(self, name, content):
        try:
            return [event.decode() for event in _ID.findall(gzip.decompress(content))] == events_of(name)
        except (OSError, EOFError, zlib.error):
            return False

    def _see_mef(self, name):
        events, repeated = events_of(name), {path for path in self._store.repeated if mef_at(path) == name}
        is_put = self._store.name == "repeated put" or (self.allows_parts and self._store.kind == "multipart")
        if name in self.received and repeated and is_put:
            self._store.repeated -= repeated
            self.doubled_by_library.add(name)
        elif twice := [event for event in events if event in self.events]:
            self.broken.append(f"twice: {len(twice)} events of {name}, after {self.events[twice[0]]}")
        self.received.add(name)
        self.events.update(dict.fromkeys(events, name))
        if not any(name in named for meta, named in self.lines.items() if meta.startswith("lst_")):
            self.broken.append(f"untrue report: {name} arrived before a meta file named it")

    def _see_purge(self, name, named):
        listed = {mef for _, mef in self.reported}
        if unlisted := [mef for mef in named if mef not in listed]:
            events = {event for mef in listed for event in events_of(mef)}
            for mef in unlisted:
                if not events.issuperset(events_of(mef)):
                    self.broken.append(f"untrue report: {name} was purged before one listed {mef}")
