"""Adds the histories up."""

from collections import Counter, defaultdict

_COLUMNS = ("histories", "MEFs", "in doubt", "most from one fault", "inferred", "inferred wrongly")
_COLUMNS += ("done files", "shown again", "cut off")
_OUTCOMES = ("receipts", "proved by a receipt", "trimmed", "sent whole on advice", "sent again on purpose")
_OUTCOMES += ("pruned", "recalled")


class Summary:
    def __init__(self):
        self.faults, self.places, self.totals = Counter(), Counter(), Counter()
        self.sorts, self.stores = defaultdict(Counter), defaultdict(Counter)
        self._checksum = 0

    def add(self, outcome, seconds):
        setup, faults = outcome.setup, outcome.faults.total()
        self.faults += outcome.faults
        self.places += outcome.places
        self.totals += outcome.counts + Counter(histories=1)
        self.totals["histories with a repeated put"] += bool(outcome.counts["doubled by the library"])
        sort = self.sorts[setup.sort + ", with generate" * setup.stream]
        sort.update(histories=1, faults=faults, seconds=seconds)
        name = "any, direct or with no looks" if outcome.is_drop_box else setup.store
        store = self.stores[name if setup.drained else "any, not drained"]
        store.update(outcome.counts, histories=1)
        store["most from one fault"] = max(store["most from one fault"], outcome.most_in_doubt)
        self._checksum ^= outcome.checksum

    def __str__(self):
        totals = self.totals
        sorts = [
            (name, sort["histories"], sort["faults"], round(sort["seconds"]))
            for name, sort in sorted(self.sorts.items())
        ]
        stores = [(name, *(store[c] for c in _COLUMNS)) for name, store in sorted(self.stores.items())]
        return "\n\n".join(
            [
                f"{self.faults.total():,} faults in {totals['histories']:,} histories that passed "
                f"(checksum {self._checksum:08x}).",
                _table(("Sort", "histories", "faults", "s of CPU"), sorts),
                _table(("Fault", "count"), self.faults.most_common()),
                _table(("Faults at a step struck", "count"), self.places.most_common()),
                _table(("Store", *_COLUMNS), stores),
                _table(("Of all histories", "count"), [(name, totals[name]) for name in _OUTCOMES]),
                f"{totals['events']:,} events in {totals['MEFs']:,} MEFs arrived. In "
                f"{totals['histories with a repeated put']:,} histories a library that repeats a put doubled "
                f"{totals['doubled by the library']:,} MEFs, as the finding repeated-put had warned.",
            ]
        )


def _table(heading, rows):
    cells = [heading, *((name, *(f"{number:,}" for number in numbers)) for name, *numbers in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )
