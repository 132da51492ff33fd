"""What a backend's author tells the suite."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Place:
    """An empty target that one test may fill."""

    url: str = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _: KW_ONLY
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Other settings of a `[targets.NAME]` table, such as `staging_prefix`."""
    plugins: Sequence[object] = ()
    """Objects with hook implementations, for a backend that is not installed."""
    skew: float = 0.0
    """Seconds by which the store's clock may differ from this machine's."""
    missing_url: str | None = field(default=None, repr=False)
    """A directory or bucket that does not exist. For a store that renames, the suite makes one up."""
    wrong_login: "Place | None" = None
    """The same target with credentials that the store refuses. Its `url` and `options` are used."""
    reserved_characters: str = ""
    """Characters that a name cannot contain on this store. Odd names that have one are skipped."""
    set_mtime: Callable[[str, float], object] | None = None
    """Gives the named file another mtime, as an operator would."""
    outage: Callable[[], AbstractContextManager[object]] | None = None
    """Makes the store unreachable for a `with` block. By default Python's sockets fail."""
    get_mode: Callable[[str], int] | None = None
    """Gives the mode of the named file or folder, where the store's paths are not this machine's."""
