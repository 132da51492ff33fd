"""Finds and reads the MEFs, reports and meta files of a target, in bounded memory."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from mefpub.backend import FileInfo
from mefpub.formats.groups import in_batches
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import MEF_PREFIX, REPORT_PREFIXES, ReportName
from mefpub.formats.packed import Packed
from mefpub.storage.layout import Layout

if TYPE_CHECKING:
    from mefpub.storage.filesystem import TargetFileSystem

MAKE_READABLE = "make it readable: restore it if the store has archived it, or correct its permissions"
FIX_LIST = f"{MAKE_READABLE}; move it away if it is no list of MEFs"
_GROUP_FILES = 5000
_GROUP_BYTES = 16 * 1024 * 1024


def parse_report(layout: Layout, name: str) -> ReportName | None:
    """The report that a file is, or was until an interrupted replacement moved it aside."""
    return ReportName.parse(layout.moved_from(name) or name)


def scan_mefs(fs: "TargetFileSystem", layout: Layout, *, brief: bool) -> Iterator[FileInfo]:
    """Each file that is named like a MEF, perhaps twice, under its name. `stat_mefs` gives its path."""
    for file in scan_with_folders(fs, layout, (MEF_PREFIX,), (MEF_PREFIX,) if brief else ()):
        if name := layout.mef_name(file.name):
            yield file if name == file.name else replace(file, name=name)


def scan_with_folders(
    fs: "TargetFileSystem", layout: Layout, prefixes: tuple[str, ...], brief: tuple[str, ...]
) -> Iterator[FileInfo]:
    """`scan` of the top, and then the MEFs of every dated folder."""
    if not layout.has_folders:
        yield from fs.scan(prefixes=prefixes, brief=brief)
        return
    waiting = {"": prefixes}
    while waiting:
        folder, wanted = waiting.popitem()
        for file in fs.scan(folder, brief=brief):
            if file.is_folder and layout.has_mefs(file.name):
                waiting[file.name] = (MEF_PREFIX,)
            elif posixpath.basename(file.name).startswith(wanted):
                yield file


def find_reports(fs: "TargetFileSystem", layout: Layout) -> list[tuple[ReportName, FileInfo]]:
    """Every file that has report lines, by day. A day may have several."""
    files = [*fs.scan(prefixes=REPORT_PREFIXES if layout.folder else (*REPORT_PREFIXES, layout.stem))]
    if layout.folder:
        files += fs.scan(layout.folder, prefixes=(layout.stem,))
    named = {file.name: (parse_report(layout, file.name), file) for file in files if not file.is_folder}
    return sorted(((name, file) for name, file in named.values() if name), key=lambda pair: pair[0])


def read_files(
    fs: "TargetFileSystem", files: Iterable[FileInfo]
) -> Iterator[tuple[FileInfo, bytes | Exception]]:
    """Each report or meta file with its content, or with its error from `cat`."""
    for group in in_batches(files, _GROUP_FILES, _GROUP_BYTES):
        answers = fs.cat([file.name for file in group], on_error="return", limit=MAX_LIST_BYTES, expand=False)
        yield from ((file, answers.pop(file.name)) for file in group)


def read_lists(
    fs: "TargetFileSystem", files: Iterable[FileInfo]
) -> Iterator[tuple[FileInfo, bytes | Packed | Exception]]:
    """The same for a caller that only goes through the lines, and so can take a large report packed."""
    for group in in_batches(files, _GROUP_FILES, _GROUP_BYTES):
        answers = fs.read_lists([file.name for file in group])
        yield from ((file, answers[file.name]) for file in group)
