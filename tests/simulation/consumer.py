"""Loads the MEFs that it takes, and answers for them: late, more than once, and for some never."""

import posixpath
from collections import Counter
from typing import NamedTuple

from faults.memory import MemoryStore
from faults.paths import announced_by, mef_at


class Answer(NamedTuple):
    name: str
    path: str
    status: str
    events: int | str
    id: int


class Consumer:
    def __init__(self, world, dice):
        self._world, self._dice, self._way = world, dice, world.setup.receipts
        self.folder = MemoryStore("rename", world.time)
        self.loads = Counter()
        self.rejected = set()
        """The whole MEFs that it has rejected, and not loaded since."""
        self.told = []
        self._untold, self._silent_about, self._exports = [], set(), 0

    def told_loads(self):
        """An ack is one load, however often it is written."""
        loads = Counter(answer.name for answer in self.told if answer.status == "loaded")
        return Counter(set(loads)) if self._way == "acks" else loads

    def load(self, path):
        name, witness, faults = mef_at(path), self._world.witness, self._world.faults
        if not (self._way and name):
            return
        if path in witness.parts:
            self._note(name, path, "rejected", "")
        elif name not in self.loads and faults.strikes("rejection", 0.04):
            self.rejected.add(name)
            self._note(name, path, "rejected", "")
        else:
            is_first = name not in self.loads and name not in self.rejected
            if is_first and faults.strikes("receipt never sent", 0.05):
                self._silent_about.add(name)
            self.rejected.discard(name)
            self.loads[name] += 1
            self._note(name, path, "loaded", len(witness.contents[name]))

    def answer(self, *, all_now=False):
        dice, world = self._dice, self._world
        if not world.drained:
            self._read_in_place()
        due = [answer for answer in self._untold if all_now or dice.random() < 0.7]
        self._untold = [answer for answer in self._untold if answer not in due]
        again = (
            [dice.choice(self.told)] if self.told and world.faults.strikes("receipt repeated", 0.2) else []
        )
        self.told += due
        if not (due or again):
            return
        world.note(f"the consumer answers: {[(answer.name, answer.status) for answer in due + again]}")
        if self._way == "acks":
            for answer in due + again:
                ending = "ack" if answer.status == "loaded" else "nak"
                self.folder.put(f"{posixpath.basename(answer.path)}.{ending}", b"")
        elif self._way == "one export":
            self._export("loads.csv", "file,status,events", [answer[1:4] for answer in self.told])
        else:
            self._exports += 1
            rows = [answer[1:] for answer in due + again]
            self._export(f"loads-{self._exports}.csv", "file,status,events,load_id", rows)

    def clear_away(self, files):
        """Those that mefpub has taken in. From now on the target alone may have their receipts."""
        for name, file in files.items():
            if self.folder.files.get(name) is file:
                self.folder.remove(name)

    def _read_in_place(self):
        """Where it takes nothing away, it reads a MEF once, or until it can load it."""
        files = self._world.witness.files
        ready = set(map(announced_by, files)) if self._world.waits else files
        for path in files:
            if path in ready and mef_at(path) not in self.loads:
                self.load(path)

    def _note(self, name, *answer):
        if name not in self._silent_about:
            self._untold.append(Answer(name, *answer, len(self.told) + len(self._untold) + 1))

    def _export(self, name, header, rows):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        self.folder.put(name, "".join(f"{line}\n" for line in lines).encode())
