"""Looks up and copies a target's MEFs by their names."""

import shutil
from collections.abc import Sequence
from typing import BinaryIO

from mefpub.errors import TargetError
from mefpub.storage.target import Target


def mef_sizes(target: Target, names: Sequence[str]) -> dict[str, int]:
    """Those of the MEFs that are there, looked up in one batch."""
    fs, paths = target.filesystem, [target.layout.mef_path(name) for name in names]
    found = zip(names, paths, fs.sizes(paths, on_error="return"), strict=True)
    # A folder has the size 0 too.
    return {name: size for name, path, size in found if isinstance(size, int) and (size or fs.isfile(path))}


def download(target: Target, name: str, sink: BinaryIO) -> bool:
    """Copy a MEF. False if it has gone. An `OSError` is the sink's."""
    try:
        with target.filesystem.open(target.layout.mef_path(name)) as source:
            shutil.copyfileobj(source, sink)
    except FileNotFoundError:
        return False
    except PermissionError as error:
        raise TargetError(str(error)) from None
    return True
