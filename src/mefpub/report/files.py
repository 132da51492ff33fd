"""Finds and reads the reports and meta files of a target, in bounded memory."""

from collections.abc import Iterable, Iterator

from mefpub.backend import Content, FileInfo, PermanentError
from mefpub.formats.groups import in_batches
from mefpub.formats.limits import MAX_LIST_BYTES
from mefpub.formats.names import REPORT_PREFIXES, ReportName
from mefpub.storage.target import Target

MAKE_READABLE = "make it readable: restore it if the store has archived it, or correct its permissions"
FIX_LIST = f"{MAKE_READABLE}; move it away if it is no list of MEFs"
_GROUP_FILES = 5000
_GROUP_BYTES = 16 * 1024 * 1024


def report_name(target: Target, name: str) -> ReportName | None:
    """The report that a file is, or was until an interrupted replacement moved it aside."""
    return ReportName.parse(target.own.moved_from(name) or name)


def list_reports(target: Target) -> list[tuple[ReportName, FileInfo]]:
    """Every file that holds report lines, by day. A day may have several."""
    own = target.own
    files = target.files(prefixes=REPORT_PREFIXES if own.folder else (*REPORT_PREFIXES, own.stem))
    if own.folder:
        files += target.files(own.folder, prefixes=(own.stem,))
    named = ((report_name(target, file.name), file) for file in files if not file.is_folder)
    return sorted(((name, file) for name, file in named if name), key=lambda pair: pair[0])


def read_lists(
    target: Target, files: Iterable[FileInfo]
) -> Iterator[tuple[FileInfo, Content | PermanentError | None]]:
    """Each file with its content, None if it has gone, or why the store will not give it."""
    for group in in_batches(files, _GROUP_FILES, _GROUP_BYTES):
        yield from zip(group, target.read([file.name for file in group], MAX_LIST_BYTES), strict=True)
