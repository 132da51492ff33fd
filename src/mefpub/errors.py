"""The errors that the API raises. Each message names the thing, the cause and what to do next."""

from typing import ClassVar


class MefpubError(Exception):
    """The base of every error that mefpub raises on purpose."""

    exit_code: ClassVar[int] = 1


class ConfigError(MefpubError):
    """Wrong usage or configuration. Running again unchanged fails again."""

    exit_code = 2


class UnsetError(ConfigError):
    """The engine has no spool, tree or target for this work. A command for a whole site passes it over."""


class TargetError(MefpubError):
    """A target is unreachable, missing or not trusted. Running again is safe."""


class StateError(MefpubError):
    """The spool, the state directory or another local folder cannot be used. Running again is safe."""


class DamagedFileError(MefpubError):
    """A file's content is not what its kind requires, or is past a limit."""

    exit_code = 3


class BusyError(MefpubError):
    """Another publisher is using the target or the state directory."""

    exit_code = 4
