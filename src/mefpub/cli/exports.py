"""The files that a command writes beside what it prints."""

import os
from collections.abc import Iterator, Mapping, Sequence

from mefpub.errors import ConfigError, StateError
from mefpub.formats.names import MefName, MetaName, ReportName


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str] = ()) -> None:
    """`--csv cmr_*` must not overwrite the first report. `outputs` are by flag."""
    taken = set(map(os.path.realpath, inputs))
    for flag, path in outputs.items():
        if path is None:
            continue
        if not path:
            raise ConfigError(f"{flag} needs a file's name")
        real = os.path.realpath(path)
        name = os.path.basename(real)
        if real in taken or any(kind.parse(name) for kind in (ReportName, MetaName, MefName)):
            raise ConfigError(f"{path}: will not write over this file; give {flag} a name of its own")
        taken.add(real)


def write_output(path: str, text: str | Iterator[str], what: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.writelines([text] if isinstance(text, str) else text)
    except OSError as error:
        raise StateError(f"{path}: cannot write {what} there: {error.strerror}") from None
