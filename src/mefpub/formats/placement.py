"""Where a MEF lies on a target, under which name, and with which done file."""

import functools
import re
from dataclasses import dataclass
from datetime import datetime

from mefpub.formats.days import zone_named
from mefpub.formats.names import MefName

ENCRYPTED_SUFFIX = ".gpg"
NAME_FIELD = "{name}"
# None of these depends on the locale. Each has the text that it can stand for.
DATE_FIELDS = {
    **dict.fromkeys(("%Y", "%G"), "[0-9]{4}"),
    **dict.fromkeys(("%y", "%m", "%d", "%H", "%M", "%V"), "[0-9]{2}"),
    "%j": "[0-9]{3}",
    "%F": "[0-9-]{10}",
}
# 30 December 9999. A name's time may have 20 digits, and no calendar goes that far.
_LATEST = 253402128000


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The settings under which MEFs were delivered for a time. The lease records each one."""

    folders: str | None = None
    zone: str | None = None
    """In which `folders` is filled in."""
    encrypted: bool = False
    done_file: str | None = None
    direct: bool = False
    signed_only: bool = False
    """With `encrypted`: the files are OpenPGP messages that anybody can read."""

    def __post_init__(self) -> None:
        if any(part in ("", "..") for part in (self.folders or ".").split("/")) or "/" in (
            self.done_file or ""
        ):
            raise ValueError("leads out of the target")

    def path(self, name: str) -> str:
        file = name + ENCRYPTED_SUFFIX if self.encrypted else name
        if self.folders and self.zone and (mef := MefName.parse(name)):
            return f"{_folder(self.folders, self.zone, mef.time)}/{file}"
        return file

    def has_folder(self, path: str) -> bool:
        """Whether MEFs can lie in that folder, or below it."""
        return bool(self.folders and _folder_pattern(self.folders).fullmatch(path))


@functools.lru_cache(maxsize=1024)
def _folder(pattern: str, zone: str, time: int) -> str:
    return datetime.fromtimestamp(min(time, _LATEST), zone_named(zone)).strftime(pattern)


@functools.cache
def _folder_pattern(pattern: str) -> re.Pattern[str]:
    parts = [
        re.sub("%.|.", lambda match: DATE_FIELDS.get(match[0]) or re.escape(match[0]), part)
        for part in pattern.split("/")
    ]
    return re.compile("|".join("/".join(parts[: depth + 1]) for depth in range(len(parts))))
