"""Where a target's MEFs are, for a command that only reads, and whether it can see them."""

from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import BinaryIO, cast

from mefpub.backend import FileInfo
from mefpub.storage.connection import RefusedError
from mefpub.storage.download import not_found
from mefpub.storage.layout import is_encrypted
from mefpub.storage.lease_record import read_lease
from mefpub.storage.placements import follow_layout, require_history_moved
from mefpub.storage.target import Target


class MefPlace:
    """Making it reads the lease, and has the target follow the layout that is recorded there."""

    def __init__(self, target: Target) -> None:
        found = read_lease(target)
        require_history_moved(target, found)
        self.target, self.lease = target, found.record if found else None
        follow_layout(target, self.lease)
        is_drained = bool(self.lease and self.lease.drained)
        if target.control is not target:
            target.treat_as_drained(is_drained)
        self.is_drained = is_drained or target.settings.drained
        self.elsewhere = self.lease.mefs_at if self.lease and target.control is target else None
        """The URL of the MEFs, if the target that was given is only their `control` place."""
        self.unseen = self.elsewhere and f"this is a `control` place, and its MEFs are at {self.elsewhere}"
        """Why an absent MEF means nothing. It is final once a listing has been read through `shown`."""

    def shown(self, listing: Iterable[FileInfo]) -> Iterator[FileInfo]:
        """The files of a listing that has not started yet, or none if the MEFs cannot be seen."""
        try:
            yield from (file for file in (() if self.unseen else listing) if not file.is_folder)
        except RefusedError:
            # A publisher takes such a target for a drop box too.
            if self.target.control is self.target:
                raise
            self.target.treat_as_drained(True)
            self.is_drained, self.unseen = True, "the account may not list the target"

    def open_plain(self, name: str) -> BinaryIO:
        """Raises `FileNotFoundError` also if the MEF is encrypted, or a drop box will not give it."""
        for path in filterfalse(is_encrypted, self.target.layout.mef_paths(name)):
            try:
                return cast(BinaryIO, self.target.filesystem.open(path))
            except FileNotFoundError:
                continue
            except RefusedError:
                if not self.target.is_drop_box:
                    raise
        raise not_found(name)
