"""What a plugin gives to replace the layout of records inside event files."""

from typing import ClassVar


class RecordLayout:
    """How transactions are laid out in an event file."""

    name: ClassVar[str]
