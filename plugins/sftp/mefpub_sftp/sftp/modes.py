"""Sets modes past the server's umask. Some servers refuse and others only agree, so the result is read."""

import stat

from mefpub.backend import PermanentError
from mefpub_sftp.sftp import packets
from mefpub_sftp.sftp.channel import Channel
from mefpub_sftp.sftp.packets import Job, RefusedError, Reply

_ADVICE = "have its operator allow that, or remove file_mode"


class ModeError(PermanentError):
    """The server does not give a file or folder the mode that was asked for."""


def ask_to_set(channel: Channel, handle: bytes, mode: int) -> Reply:
    return channel.ask(packets.FSETSTAT, handle + packets.with_mode(mode))


def check_creation(opened: Reply, mode: int | None) -> None:
    """A server that allows no chmod refuses an opening that has a mode."""
    if mode is not None and opened.code == packets.PERMISSION_DENIED:
        raise RefusedError(
            f"the server refused to create the file, or to give it the file_mode {mode:04o}: {opened.text}; "
            f"{packets.SEE_CHECK}"
        )


def require_mode(mode: int, changed: Reply, found: int | None) -> None:
    """`found` is None if the account may not look. Only then does the server's word count."""
    if changed.lost:
        raise changed.error()
    if changed.ok if found is None else found >= 0 and stat.S_IMODE(found) == mode:
        return
    if not changed.ok:
        raise ModeError(f"the server refuses to set the mode {mode:04o} ({changed.text}); {_ADVICE}")
    given = "no mode" if found is None or found < 0 else f"{stat.S_IMODE(found):04o}"
    raise ModeError(f"the server does not set the mode {mode:04o}, and gives {given}; {_ADVICE}")


def mode_in(seen: Reply) -> int | None:
    if seen.lost:
        raise seen.error()
    return packets.read_attributes(seen.body)[0].mode if seen.kind == packets.ATTRS else None


def set_folder_mode(channel: Channel, name: bytes, mode: int, found: int | None) -> Job[None]:
    """With the setgid bit that it has inherited, by which its files get the consumer's group."""
    if found is not None and found >= 0:
        mode |= found & stat.S_ISGID
        if stat.S_IMODE(found) == mode:
            return
    yield (changed := channel.ask(packets.SETSTAT, name + packets.with_mode(mode)))
    yield (seen := channel.ask(packets.STAT, name))
    if (found := mode_in(seen)) is not None and (mode ^ found) & 0o7777 == stat.S_ISGID:
        raise ModeError(
            "setting a folder's mode costs its setgid bit; have the server's operator add the account to "
            f"the folder's group, or give it the umask {0o777 & ~mode:03o}"
        )
    require_mode(mode, changed, found)
