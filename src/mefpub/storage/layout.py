"""Every path on a target. None of mefpub's own names ends in `.gz` or `.txt`."""

import os
import posixpath
from dataclasses import dataclass
from typing import Literal

from mefpub.formats.names import MEF_PREFIX
from mefpub.formats.placement import ENCRYPTED_SUFFIX, NAME_FIELD, Placement

StagedKind = Literal["mef", "lease", "file", "check"]
"""What a staged copy is for, which decides when a new owner of the lease removes it."""

_TOKEN_BYTES = 12
_PLAIN = Placement()


def is_encrypted(mef_path: str) -> bool:
    return mef_path.endswith(ENCRYPTED_SUFFIX)


def unique() -> str:
    return os.urandom(_TOKEN_BYTES).hex()


@dataclass(frozen=True)
class Layout:
    prefix: str
    """The setting `staging_prefix`."""
    placements: tuple[Placement, ...] = ()
    """Those that the target has had, the current one last. Any MEF may also lie at the top, plain."""
    done_since: int = 0
    """MEFs whose meta files are older than this may have been delivered without a done file."""

    @property
    def current(self) -> Placement:
        return self.placements[-1] if self.placements else _PLAIN

    @property
    def has_folders(self) -> bool:
        return any(placement.folders for placement in self.placements)

    def mef_path(self, name: str) -> str:
        """Where a MEF is delivered now."""
        return self.placements[-1].path(name) if self.placements else name

    def mef_paths(self, name: str) -> list[str]:
        """Where a MEF may lie, the current place first."""
        return list(dict.fromkeys([*(each.path(name) for each in reversed(self.placements)), name]))

    def mef_name(self, path: str) -> str | None:
        """The name that a file has in meta files and reports, if it lies where a MEF would."""
        if not self.placements:
            return path if path.startswith(MEF_PREFIX) else None
        name = path.rpartition("/")[2].removesuffix(ENCRYPTED_SUFFIX)
        is_mef = name.startswith(MEF_PREFIX) and name.endswith(".gz")
        return name if is_mef and (path == self.mef_path(name) or path in self.mef_paths(name)) else None

    def has_mefs(self, folder: str) -> bool:
        return any(placement.has_folder(folder) for placement in self.placements)

    def done_path(self, mef_path: str) -> str | None:
        if not (pattern := self.current.done_file):
            return None
        folder, slash, name = mef_path.rpartition("/")
        return folder + slash + pattern.replace(NAME_FIELD, name)

    def all_paths(self, name: str) -> list[str]:
        """Where a MEF or its done file may have been on its way to, under any placement."""
        places = [(each.path(name).rpartition("/"), each.done_file) for each in self.placements]
        done = [at + slash + done.replace(NAME_FIELD, file) for (at, slash, file), done in places if done]
        return [*self.mef_paths(name), *dict.fromkeys(done)]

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
    def receipts(self) -> str:
        """The folder in which the consumer's answers are kept."""
        return f"{self.prefix}-receipts"

    @property
    def witness(self) -> str:
        """What a witness is staged for. No file ever gets this name."""
        return f"{self.prefix}-witness"

    @property
    def digests(self) -> str:
        """The digests of the latest proved deliveries, by which another ledger can trim."""
        return f"{self.prefix}-digests"

    def trim(self, mef: str) -> str:
        """The record of what was dropped from a MEF."""
        return f"{self.prefix}-trim-{mef}.json"

    def trimmed_mef(self, path: str) -> str | None:
        """The MEF, if `path` is such a record."""
        mef = path.removeprefix(f"{self.prefix}-trim-").removesuffix(".json")
        return mef if path == self.trim(mef) else None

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
