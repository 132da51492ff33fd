"""The names of mefpub's own files on a target. None ends in `.gz` or `.txt`."""

import os
import posixpath
from dataclasses import dataclass

from mefpub.formats.names import MEF_PREFIX


def unique() -> str:
    return os.urandom(12).hex()


@dataclass(frozen=True)
class OwnNames:
    prefix: str

    @property
    def folder(self) -> str:
        """Where the files lie: "" for the target itself."""
        return posixpath.dirname(self.prefix)

    @property
    def stem(self) -> str:
        """How each file's own name begins."""
        return posixpath.basename(self.prefix) + "-"

    @property
    def lease(self) -> str:
        return f"{self.prefix}-lease"

    @property
    def journal(self) -> str:
        return f"{self.prefix}-journal"

    @property
    def witness(self) -> str:
        """What a witness is staged for. No file ever gets this name."""
        return f"{self.prefix}-witness"

    def staging(self, final: str) -> str:
        """A hidden name, never used again, for a file on its way to the name `final`."""
        # A witness looks like a staged MEF, so that whatever removes those removes it too.
        is_mef = final.startswith(MEF_PREFIX) or final == self.witness
        kind = "mef" if is_mef else "lease" if final == self.lease else "file"
        return f"{self.prefix}-stage-{kind}-{unique()}"

    def staged_kind(self, name: str) -> str | None:
        """`mef`, `lease` or `file` if `name` is a staging name."""
        kind, _, token = name.removeprefix(f"{self.prefix}-stage-").partition("-")
        return kind if name.startswith(f"{self.prefix}-stage-") and len(token) == 24 else None

    def aside(self, final: str) -> str:
        """Where a report, the lease or the journal waits while its successor takes its name."""
        return f"{self.prefix}-aside-{unique()}-{final.removeprefix(f'{self.prefix}-')}"

    def moved_from(self, name: str) -> str | None:
        """The name that a file had, if `name` is one that was moved aside."""
        if not name.startswith(f"{self.prefix}-aside-"):
            return None
        final = name.removeprefix(f"{self.prefix}-aside-").partition("-")[2]
        return f"{self.prefix}-{final}" if final in ("lease", "journal") else final
