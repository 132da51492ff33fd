"""Takes the API's numbers as text too, as the command line does."""

from contextlib import suppress

from mefpub.errors import ConfigError


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, str):
        with suppress(ValueError):
            value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise ConfigError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ConfigError(f"{name} must be {least} or more")
    return value
