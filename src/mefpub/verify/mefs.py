"""Looks up and copies a target's MEFs by their names."""

import posixpath
import shutil
from collections.abc import Sequence
from typing import BinaryIO

from mefpub.errors import TargetError
from mefpub.formats.placement import ENCRYPTED_SUFFIX
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target


def name_at(path: str) -> str:
    """The name that meta files and reports give to the MEF at that path."""
    return posixpath.basename(path).removesuffix(ENCRYPTED_SUFFIX)


def find_mefs(target: Target, names: Sequence[str]) -> dict[str, FileInfo]:
    """Those of the MEFs that are there, each with its path, looked up in one batch."""
    found = zip(names, target.stat_mefs(names), strict=True)
    return {name: file for name, file in found if file and not file.is_folder}


def download(target: Target, path: str, sink: BinaryIO) -> bool:
    """Copy a MEF. False if it has gone, or a drop box will not give it. An `OSError` is the sink's."""
    try:
        with target.filesystem.open(path) as source:
            shutil.copyfileobj(source, sink)
    except FileNotFoundError:
        return False
    except PermissionError as error:
        if target.is_drop_box:
            return False
        raise TargetError(str(error)) from None
    return True
