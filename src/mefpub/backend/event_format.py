"""What a plugin gives to count events in another kind of MEF."""

from collections.abc import Iterable
from typing import ClassVar


class EventFormat:
    """One way to count the events in a MEF. An instance is shared by threads, so it keeps no state."""

    name: ClassVar[str]
    """The value of `format` under `[events]` that selects it."""

    def recognises(self, head: bytes) -> bool:
        """Whether content that begins with `head` is in this format. `format = "auto"` asks."""
        return False

    def count(self, chunks: Iterable[bytes], element: str) -> int:
        """The number of events in the decompressed content, which comes cut at arbitrary places.

        `element` is the setting of that name. Raise `DamagedFileError` with the cause for bad content.
        """
        raise NotImplementedError
