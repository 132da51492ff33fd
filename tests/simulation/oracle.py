"""Counts each event that reaches the consumer, by the id that it reads in the MEF."""

import gzip
import re
import zlib
from dataclasses import replace

from faults.paths import announced_by, mef_at
from faults.witness import Mef, Witness, report_day
from stream_rig import ids, named_range

_ID = re.compile(rb"<id>([^<]*)</id>")


def events_of(name, known={}):  # noqa: B006
    """The ids of the events that the engine made for the GTCs in a MEF's name."""
    low, high = gtcs = named_range(name)
    if gtcs not in known:
        known[gtcs] = ids(range(low, high + 1))
    return known[gtcs]


def _ids_in(content):
    try:
        return [event.decode() for event in _ID.findall(gzip.decompress(content))]
    except (OSError, EOFError, zlib.error):
        return None


class _AnyMef(dict):
    """`generate` chooses the names, so what a MEF must contain is worked out from its name."""

    def __missing__(self, name):
        self[name] = Mef(name, named_range(name), len(events_of(name)), b"")
        return self[name]

    def get(self, name):
        return self[name] if re.fullmatch(r"mef_\d+_\d+_\d+\.xml\.gz", name) else None


class Oracle(Witness):
    def __init__(self, store, *, has_failovers):
        super().__init__()
        self._store, self._has_failovers = store, has_failovers
        self.mefs = _AnyMef()
        self.received = set()
        """The names of the MEFs that were visible."""
        self.events = {}
        """The name of the MEF in which each event came."""
        self.inferred, self.inferred_wrongly = set(), set()
        self.doubled_by_library = set()
        self.contents = {}
        """The events with which each MEF came."""
        self.trimmed, self.sent_whole, self._dropping = set(), set(), set()
        self.awaited_again, self.resent = set(), []
        """The MEFs for which an operator has asked for one more delivery, and those that have had it."""
        self.receipted, self.accepted = set(), set()
        """The MEFs that a receipt has proved, and those whose receipts an operator has accepted."""

    def has_file(self, name):
        """In the latest delivery that anybody has asked for."""
        return name in self.received and name not in self.awaited_again

    def drop_repeats_of(self, name):
        """The consumer is told that this MEF will come whole. It drops each of its events that it has."""
        self.sent_whole.add(name)
        self._dropping.update(events_of(name))

    def has_events(self, name):
        """Whether the consumer has each of a MEF's events, from whichever file."""
        return [event in self.events for event in events_of(name)]

    def has_gtcs(self, name):
        """Likewise. Some GTCs have no events."""
        (low, high), ranges = named_range(name), list(map(named_range, self.received))
        return all(any(a <= gtc <= b for a, b in ranges) for gtc in range(low, high + 1))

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

    def see_proof(self, name):
        self.receipted.add(name)
        if name not in self.received:
            self.broken.append(f"false proof: a receipt has proved {name}, which has not arrived")

    def require_receipt(self, name, loads):
        if name in self.received and name not in loads and name not in self.accepted:
            self.broken.append(f"lost: {name} was removed from the spool before its receipt")

    def see_removal(self, name):
        if not all(self.has_events(name)):
            self.broken.append(f"lost: {name} was removed from the spool before its events had arrived")

    def require_events(self, events):
        if missing := [event for event in events if event not in self.events]:
            self.broken.append(f"lost: {len(missing)} events never arrived, from {missing[0]} on")
        self.broken += [f"lost: {name} never came again" for name in sorted(self.awaited_again)]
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
        ids, made = _ids_in(content), events_of(name)
        if ids is None or not self._has_failovers:
            return ids == made
        return ids == [event for event in made if event in ids]

    def _see_reports(self, changed):
        """To a successor, a voided done file looks like one that was taken, if its MEF was taken too."""
        writer = self._store.time.current.process
        for path, told in self._store.voided.items():
            if (mef := announced_by(path)) and mef not in self.files and told is not writer:
                self.owed.discard(mef_at(mef))
        super()._see_reports(changed)

    def _is_outdated(self, done_file):
        """An earlier delivery's would announce the resend too early."""
        path = announced_by(done_file)
        return mef_at(path) in self.awaited_again and path not in self.files

    def _lines_for(self, mef, list_name):
        if not self._has_failovers:
            return [mef.line]
        is_known = report_day(list_name) and mef.name in self.contents
        counts = [len(self.contents[mef.name])] if is_known else range(mef.events + 1)
        return [replace(mef, events=count).line for count in counts]

    def _see_mef(self, name, content):
        events, repeated = _ids_in(content), {path for path in self._store.repeated if mef_at(path) == name}
        is_put = self._store.name == "repeated put" or (self.allows_parts and self._store.kind == "multipart")
        if name in self.received and repeated and is_put and name not in self.awaited_again:
            self._store.repeated -= repeated
            self.doubled_by_library.add(name)
        elif name in self.awaited_again:
            self.awaited_again.remove(name)
            self.resent.append(name)
            if events != self.contents[name]:
                self.broken.append(f"changed: {name} was sent again with other events")
            return
        else:
            self._see_events(name, events)
        self.received.add(name)
        self.contents[name] = events
        self.events.update(dict.fromkeys(events, name))
        is_named = any(name in named for meta, named in self.lines.items() if meta.startswith("lst_"))
        if not (is_named or name in self.resent):
            self.broken.append(f"untrue report: {name} arrived before a meta file named it")

    def _see_events(self, name, events):
        twice = [event for event in events if event in self.events and event not in self._dropping]
        if twice:
            self.broken.append(f"twice: {len(twice)} events of {name}, after {self.events[twice[0]]}")
        elif name in self.received:
            self.broken.append(f"twice: {name}")
        if trimmed := [event for event in events_of(name) if event not in events]:
            self.trimmed.add(name)
            if lost := [event for event in trimmed if event not in self.events]:
                self.broken.append(f"lost: {lost[0]} was trimmed from {name}, and had not arrived")

    def _see_purge(self, name, named):
        listed = {mef for _, mef in self.reported}
        if unlisted := [mef for mef in named if mef not in listed]:
            events = {event for mef in listed for event in events_of(mef)}
            for mef in unlisted:
                if not events.issuperset(events_of(mef)):
                    self.broken.append(f"untrue report: {name} was purged before one listed {mef}")
