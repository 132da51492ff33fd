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

    def staging(self, final: str) -> str:
        """A hidden name, never used again, for a file on its way to the name `final`."""
        kind = "mef" if final.startswith(MEF_PREFIX) else "lease" if final == self.lease else "file"
        return f"{self.prefix}-stage-{kind}-{unique()}"

    def staged_kind(self, name: str) -> str | None:
        """`mef`, `lease` or `file` if `name` is a staging name."""
        kind, _, token = name.removeprefix(f"{self.prefix}-stage-").partition("-")
        return kind if name.startswith(f"{self.prefix}-stage-") and len(token) == 24 else None

    def aside(self, final: str) -> str:
        """Where a report or the lease waits while its successor takes its name."""
        return f"{self.prefix}-aside-{unique()}-{'lease' if final == self.lease else final}"

    def moved_from(self, name: str) -> str | None:
        """The name that a file had, if `name` is one that was moved aside."""
        if not name.startswith(f"{self.prefix}-aside-"):
            return None
        final = name.removeprefix(f"{self.prefix}-aside-").partition("-")[2]
        return self.lease if final == "lease" else final
