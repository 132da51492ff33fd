"""Keeps the digests of the latest proved deliveries on a target, so that another ledger can trim by them."""

import json
import logging
from typing import TYPE_CHECKING

from mefpub.errors import DamagedFileError
from mefpub.ledger.trims import latest_proved
from mefpub.storage.small_files import WriteRefusedError, replace_file, replaces_in_one_step
from mefpub.storage.target import Target

if TYPE_CHECKING:
    from mefpub.publish.session import Session

log = logging.getLogger(__name__)

FORMAT = 1
# Two hours of an engine that closes a MEF every 30 seconds.
_LATEST = 256
_LIMIT = 1024 * 1024


def read_digests(target: Target) -> dict[str, bytes]:
    """Empty if the file is missing or unreadable, which can only hold a MEF back."""
    try:
        return _decode(target.control.filesystem.cat(target.layout.digests, limit=_LIMIT, expand=False))
    except (FileNotFoundError, PermissionError, DamagedFileError):
        return {}


def write_digests(session: "Session") -> None:
    """Where a MEF stays readable on the target, it is its own proof."""
    settings, place = session.target.settings, session.lease.target
    if settings.overlaps != "trim" or not (settings.drained or settings.encrypts):
        return
    fs, path = place.writable_filesystem, session.target.layout.digests
    found = fs.cat([path], on_error="return", limit=_LIMIT, expand=False)[path]
    earlier = _decode(found) if isinstance(found, bytes) else {}
    digests = dict(sorted((earlier | latest_proved(session.ledger, _LATEST)).items())[-_LATEST:])
    if digests == earlier:
        return
    table = {"format": FORMAT, "sha256": {name: digest.hex() for name, digest in digests.items()}}
    data = json.dumps(table).encode() + b"\n"
    try:
        if isinstance(found, bytes | FileNotFoundError) and replaces_in_one_step(place):
            fs.replace(path, data, session.lease.check)
        else:
            write_anew(session, path, data)
    except WriteRefusedError as error:
        log.warning("%s; a standby will hold a MEF that overlaps the latest ones", error)


def write_anew(session: "Session", path: str, data: bytes) -> None:
    """For a file that may be missing for a moment, and so need never be moved aside."""
    place = session.lease.target

    def look() -> None:
        # In this order, so that a process that is paused here removes no successor's first file.
        [earlier] = place.stat([path])
        session.lease.check()
        place.remove([path] if earlier else [])

    replace_file(place, "file", path, data, look)


def _decode(data: bytes) -> dict[str, bytes]:
    try:
        table = json.loads(data)
        digests = table["sha256"] if table["format"] == FORMAT else {}
        return {name: bytes.fromhex(digest) for name, digest in digests.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
