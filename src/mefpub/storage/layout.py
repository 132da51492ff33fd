"""Every path on a target. None of mefpub's own names ends in `.gz` or `.txt`."""

import os
import posixpath
from dataclasses import dataclass
from typing import Literal

from mefpub.formats.names import MEF_PREFIX

StagedKind = Literal["mef", "lease", "file", "check"]
"""What a staged copy is for, which decides when a new owner of the lease removes it."""

_TOKEN_BYTES = 12


def unique() -> str:
    return os.urandom(_TOKEN_BYTES).hex()


@dataclass(frozen=True)
class Layout:
    prefix: str
    """The setting `staging_prefix`."""

    def mef_path(self, name: str) -> str:
        return name

    def mef_name(self, path: str) -> str | None:
        """The name that a file has in meta files and reports, if it lies where a MEF would."""
        return path if path.startswith(MEF_PREFIX) else None

    @property
    def folder(self) -> str:
        """Where mefpub's own files lie: "" for the target itself."""
        return posixpath.dirname(self.prefix)

    @property
    def stem(self) -> str:
        """How the name of each of them begins."""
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

    def staging(self, kind: StagedKind) -> str:
        """A hidden name that is never used again."""
        return f"{self.prefix}-stage-{kind}-{unique()}"

    def another_staging(self, name: str) -> str:
        """A new hidden name of the same kind as `name`."""
        return f"{name.rpartition('-')[0]}-{unique()}"

    def staged_kind(self, name: str) -> str | None:
        """The kind, if `name` is a staging name."""
        kind, _, token = name.removeprefix(f"{self.prefix}-stage-").partition("-")
        return kind if name.startswith(f"{self.prefix}-stage-") and len(token) == 2 * _TOKEN_BYTES else None

    def aside(self, final: str) -> str:
        """Where a report, the lease or the journal waits while its successor takes its name."""
        return f"{self.prefix}-aside-{unique()}-{final.removeprefix(f'{self.prefix}-')}"

    def moved_from(self, name: str) -> str | None:
        """The name that a file had, if `name` is one that was moved aside."""
        if not name.startswith(f"{self.prefix}-aside-"):
            return None
        final = name.removeprefix(f"{self.prefix}-aside-").partition("-")[2]
        return f"{self.prefix}-{final}" if final in ("lease", "journal") else final
