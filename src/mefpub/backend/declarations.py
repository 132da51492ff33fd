"""What a backend says about its store. The core acts on it, and the conformance suite checks it."""

import enum
from dataclasses import dataclass


class Visibility(enum.Enum):
    """How a file comes to be seen whole or not at all."""

    RENAME = "rename"
    """It is written under a hidden name, and then renamed."""
    PUT = "put"
    """An upload shows nothing until it is complete."""


class MtimeClock(enum.Enum):
    """Whose clock stamps a file."""

    HOST = "host"
    """This machine's, or that of the file server behind a mount."""
    SERVER = "server"
    SERVICE = "service"


class StampedAt(enum.Enum):
    """Which moment of a write the mtime shows."""

    LAST_WRITE = "last write"
    UPLOAD_START = "upload start"
    UPLOAD_END = "upload end"


@dataclass(frozen=True, kw_only=True)
class MtimeSemantics:
    """What a modification time means on a store."""

    field: str
    """Where the time comes from. `Backend.mtime` reads this key of fsspec's `info` by default."""
    clock: MtimeClock
    stamped_at: StampedAt
    resolution: float
    """Seconds. An mtime may be this much earlier than the write, so that much is never skew."""
    kept_by_rename: bool
    """If false, the core reads a meta file's mtime again once the file has its final name."""
    redate: str = ""
    """How an operator moves a meta file to another day."""


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What a store can do beyond the least. Leaving an ability false is always safe."""

    exclusive_create: bool = False
    """The store itself refuses a commit onto a taken name. If false, the backend only looks first."""
    atomic_rename: bool = False
    """A commit's rename is one step, not a link and an unlink: a staged copy proves it did not happen."""
    rename_replaces: bool = False
    """A rename onto a taken name replaces that file in one step. If false, it is moved aside first."""
    conditional_replace: bool = False
    """`read` gives a version, and `replace` refuses when the file has another."""
    staged_uploads: bool = False
    """A put can wait unfinished and unseen, so that `Upload.once` gets a staged copy."""
    ordered: bool = False
    """A lone upload from memory given to `stage_ahead` exists before the store serves any later call."""
    put_once: bool = True
    """A put is sent once, as every write must be. Set it false if the library may repeat one unasked."""
    lingering_uploads: bool = False
    """A limit of `staged_uploads`: a crash of the store can leave the upload of a file that it has shown."""
