"""What a seed chooses before its history begins."""

from dataclasses import dataclass

from faults.lying import LYING
from faults.memory import KINDS
from faults.witness import ZONE
from faults.world import DAY, GRACE, HOUR, LEASE

URL = "simulated://target"


@dataclass(frozen=True)
class Setup:
    sort: str
    store: str
    drained: bool
    keep: str | None
    batch_size: int
    window: int
    retries: int
    meta_retention: int
    stream: bool
    """mefpub makes the MEFs, from what `stream write` stores. Otherwise the engine does."""
    shared_spool: bool
    shared_tree: bool

    @classmethod
    def choose(cls, sort, dice):
        store = dice.choice([*KINDS, *LYING])
        stream = dice.random() < {"cron": 0.08, "service": 0.6, "single fault": 0}[sort]
        shared_spool = dice.random() < 0.4
        is_single = sort == "single fault"
        return cls(
            sort=sort,
            store=store,
            drained=is_single or store == "full disk" or dice.random() < 0.8,
            keep=dice.choice([None, "0s", "0s", "1h"]),
            batch_size=1000 if is_single else dice.choice([1, 2, 5, 1000, 1000, 1000]),
            window=dice.choice([2, 4, 4, 32]),
            retries=dice.choice([3, 20, 20, 20]),
            meta_retention=dice.choice([HOUR, 2 * DAY]),
            stream=stream,
            shared_spool=shared_spool,
            shared_tree=stream and (shared_spool or dice.random() < 0.3),
        )

    def __str__(self):
        settings = list(vars(self).items())[2:]
        shown = (name if value is True else f"{name}={value}" for name, value in settings if value)
        return ", ".join([self.sort, self.store, *shown])

    @property
    def has_one_publisher(self):
        """Two can take the lease of a store that neither renames nor has conditional writes."""
        return self.store in ("unconditional uploads", "unconditional put")

    def settings(self, spool, tree, state, target):
        names = ("drained", "batch_size", "retries", "meta_retention")
        own = {name: getattr(self, name) for name in names}
        return {
            "timezone": ZONE,
            "state": state,
            "spool": {"path": spool} | ({} if self.keep is None else {"keep": self.keep}),
            "targets": {target: {"url": URL, "lease": LEASE, "staging_grace": GRACE, **own}},
            "stream": {"path": tree, "gtcs_per_file": 10, "files_per_dir": 4} if self.stream else {},
            "generate": {"max_events": 6, "max_age": 10},
            "service": {"watch": False},
        }
