"""What a path on the target is, worked out without mefpub's layout."""

import re
from functools import lru_cache

_PATH = re.compile(r"((?:[^/]+/)*(mef_\w+\.\w+\.gz)(?:\.gpg)?)(\.done|\.ok)?")
# The witness asks about each file after each write.
_remembered = lru_cache(4096)


@_remembered
def mef_at(path):
    """The MEF's name, if the path is that of a MEF."""
    match = _PATH.fullmatch(path)
    return match[2] if match and not match[3] else None


@_remembered
def announced_by(path):
    """The MEF's path, if the path is that of a done file."""
    match = _PATH.fullmatch(path)
    return match[1] if match and match[3] else None


@_remembered
def is_for_consumer(path):
    return _PATH.fullmatch(path) is not None
