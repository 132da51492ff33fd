"""Makes a folder, with its mode, also for an account that may not look at it."""

import stat
from contextlib import suppress

from mefpub.backend import AlreadyExistsError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.modes import ModeError, mode_in, set_folder_mode
from mefpub_sftp.sftp.packets import Job


def make_folder(channel: Channel, path: str, mode: int | None) -> Job[bool]:
    """Whether it is new. One that exists is success."""
    name = packets.path(path)
    yield (made := channel.ask(packets.MKDIR, name + packets.with_mode(mode)))
    if made.ok and mode is None:
        return True
    yield (seen := channel.ask(packets.STAT, name))
    found = mode_in(seen)
    if made.ok and mode is not None:
        try:
            yield from set_folder_mode(channel, name, mode, found)
        except ModeError:
            yield channel.ask(packets.RMDIR, name)
            raise
        return True
    if seen.code == packets.PERMISSION_DENIED:
        # It may well exist. If not, the upload says so.
        return False
    if found is None:
        raise made.error()
    if found < 0 or not stat.S_ISDIR(found):
        raise AlreadyExistsError("a file has that name")
    # A lost connection may have come between making it and setting its mode.
    if mode is not None and stat.S_IMODE(found) | mode == mode:
        with suppress(ModeError):
            yield from set_folder_mode(channel, name, mode, found)
    return False
