"""Checks the settings that say how a partner wants its files: modes, folders and done files."""

import re

from mefpub.formats.names import MEF_PREFIX, META_PREFIX, REPORT_PREFIXES
from mefpub.formats.placement import DATE_FIELDS, ENCRYPTED_SUFFIX, NAME_FIELD

_CHARACTERS = "letters, digits and . _ - = + , @"
_NAME = r"[\w.=+,@-]"
_LISTS = (META_PREFIX, *REPORT_PREFIXES)
# As a number a mode is octal in TOML's `0o640`, and `440` would be taken for decimal.
_UNMISTAKABLE_MODES = (0o600, 0o640, 0o644, 0o660, 0o664, 0o666)


def file_mode(value: object) -> int:
    if isinstance(value, int) and value in _UNMISTAKABLE_MODES:
        return value
    if not isinstance(value, str) or not (match := re.fullmatch("(?:0o?)?([0-7]{3})", value.strip())):
        raise ValueError('must be three octal digits in quotes, such as "0640"')
    if not (mode := int(match[1], 8)) & 0o400:
        raise ValueError("must let the owner read, since mefpub reads its own files back")
    return mode


def folders(value: object) -> str:
    pattern = value.strip().removeprefix("./").rstrip("/") if isinstance(value, str) else ""
    parts = pattern.split("/")
    if not pattern or len(pattern) > 200:
        raise ValueError('must be a pattern of up to 200 characters, such as "dt=%Y-%m-%d"')
    if not parts[0] or ".." in parts:
        raise ValueError("must not lead out of the target, so it cannot begin with / or contain ..")
    fields = " ".join(DATE_FIELDS)
    if not all(re.fullmatch(f"(?:{_NAME}|{'|'.join(DATE_FIELDS)})+", part, re.ASCII) for part in parts):
        raise ValueError(f"may have only {_CHARACTERS}, the fields {fields}, and one / between folders")
    if any(part.startswith((".", MEF_PREFIX, *_LISTS)) for part in parts):
        raise ValueError("must not name a hidden folder, or one like a MEF, a meta file or a report")
    return pattern


def done_file(value: object) -> str:
    pattern = value.strip() if isinstance(value, str) else ""
    if "/" in pattern:
        raise ValueError("must be a name without /, since a done file lies beside its MEF")
    if pattern == NAME_FIELD or not re.fullmatch(
        f"{_NAME}{{0,20}}{NAME_FIELD}{_NAME}{{0,20}}", pattern, re.ASCII
    ):
        raise ValueError(
            f'must be {NAME_FIELD} with up to 20 {_CHARACTERS} on each side, such as "{NAME_FIELD}.done"'
        )
    is_like_mef = pattern.startswith((NAME_FIELD, MEF_PREFIX)) and pattern.endswith(
        (".gz", ENCRYPTED_SUFFIX, NAME_FIELD)
    )
    if is_like_mef or pattern.startswith(_LISTS):
        raise ValueError("must not give the name of a MEF, a meta file or a report")
    return pattern
