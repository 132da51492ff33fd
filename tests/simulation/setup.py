"""What a seed chooses before its history begins."""

from dataclasses import dataclass, replace

from faults.lying import LYING
from faults.memory import KINDS
from faults.witness import ZONE
from faults.world import DAY, GRACE, HOUR, LEASE

URL, CONTROL, RECEIPTS = "simulated://target", "simulated://control", "simulated://receipts"
_FOLDERS = [None, "dt=%Y-%m-%d", "%Y/%H%M"]
_OVERLAPS = [None, None, "hold", "trim", "trim"]
_DONE_FILES = ["{name}.done", "{name}.ok"]


@dataclass(frozen=True)
class Partner:
    """How the consumer wants its files."""

    folders: str | None = None
    done_file: str | None = None
    encrypts: bool = False
    direct: bool = False
    control: str | None = None
    """The kind of store."""
    denies_looks: bool = False
    waits: bool = False
    """It takes a MEF only with its done file. Any other takes whatever shows."""

    @classmethod
    def choose(cls, dice, store, drained):
        done_file = dice.choice([None, *_DONE_FILES, *_DONE_FILES])
        control = dice.choice([None, None, None, "rename", "aside", "put"])
        return cls(
            folders=dice.choice(_FOLDERS),
            done_file=done_file,
            encrypts=dice.random() < 0.5,
            direct=drained and dice.random() < 0.2,
            control=control,
            # Nothing could make room there.
            denies_looks=bool(control) and drained and store != "full disk" and dice.random() < 0.4,
            waits=bool(done_file) and dice.random() < 0.5,
        )

    def changed(self, dice, drained):
        changes = [
            {"folders": dice.choice(_FOLDERS)},
            {"done_file": dice.choice(_DONE_FILES)},
            {"encrypts": True},
            {"direct": drained and not self.direct and dice.random() < 0.5},
        ]
        return replace(self, **dice.choice(changes))

    def settings(self):
        settings = {
            "folders": self.folders,
            "done_file": self.done_file,
            "encrypt_to": self.encrypts and ["/partner.asc"],
            "upload": self.direct and "direct",
            "control": self.control and CONTROL,
        }
        return {name: value for name, value in settings.items() if value}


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
    receipts: str | None
    """How the consumer answers."""
    keep_until_receipt: bool
    overlaps: str | None
    """The setting at first. With one, the engine fails over."""
    compares_ids: bool
    """Without ids, an overlap in which no events were equal stays a finding."""
    resends: bool
    """The consumer asks for some MEFs again."""
    large_reports: bool
    """Every report counts as large, so lines wait for its next upload."""
    partner: "Partner"

    @classmethod
    def choose(cls, sort, dice):
        store = dice.choice([*KINDS, *LYING])
        stream = dice.random() < {"cron": 0.08, "service": 0.6, "single fault": 0}[sort]
        shared_spool = dice.random() < 0.4
        is_single = sort == "single fault"
        drained = is_single or store == "full disk" or dice.random() < 0.8
        receipts = None if is_single else dice.choice([None, None, "acks", "one export", "exports with ids"])
        return cls(
            sort=sort,
            store=store,
            drained=drained,
            keep=dice.choice([None, "0s", "0s", "1h"]),
            batch_size=1000 if is_single else dice.choice([1, 2, 5, 1000, 1000, 1000]),
            window=dice.choice([2, 4, 4, 32]),
            retries=dice.choice([3, 20, 20, 20]),
            meta_retention=dice.choice([HOUR, 2 * DAY]),
            stream=stream,
            shared_spool=shared_spool,
            shared_tree=stream and (shared_spool or dice.random() < 0.3),
            receipts=receipts,
            keep_until_receipt=bool(receipts) and dice.random() < 0.4,
            overlaps=(overlaps := None if is_single or stream else dice.choice(_OVERLAPS)),
            resends=drained and not is_single and dice.random() < 0.3,
            partner=Partner.choose(dice, store, drained) if dice.random() < 0.75 else Partner(),
            compares_ids=bool(overlaps) and dice.random() < 0.7,
            large_reports=dice.random() < 0.5,
        )

    def __str__(self):
        settings = [*list(vars(self).items())[2:-1], *vars(self.partner).items()]
        shown = (name if value is True else f"{name}={value}" for name, value in settings if value)
        return ", ".join([self.sort, self.store, *shown])

    @property
    def has_one_publisher(self):
        """Two can take the lease of a store that neither renames nor has conditional writes."""
        return self.store in ("unconditional uploads", "unconditional put")

    @property
    def prunes(self):
        """Where meta files go soon, so do the ledger's rows."""
        return self.meta_retention < DAY

    def settings(self, spool, tree, state, target, partner, overlaps):
        names = ("drained", "batch_size", "retries", "meta_retention")
        own = {name: getattr(self, name) for name in names} | partner.settings()
        own |= {"overlaps": overlaps} if overlaps else {}
        if self.receipts:
            own |= {"receipts": RECEIPTS, "receipts_remove": True}
            own |= {"keep_until_receipt": self.keep_until_receipt}
        own |= {"ledger_retention": DAY} if self.prunes else {}
        return {
            "timezone": ZONE,
            "state": state,
            "spool": {"path": spool} | ({} if self.keep is None else {"keep": self.keep}),
            "targets": {target: {"url": URL, "lease": LEASE, "staging_grace": GRACE, **own}},
            "stream": {"path": tree, "gtcs_per_file": 10, "files_per_dir": 4} if self.stream else {},
            "events": {"id": "id"} if self.compares_ids else {},
            "generate": {"max_events": 6, "max_age": 10},
            "service": {"watch": False},
        }
