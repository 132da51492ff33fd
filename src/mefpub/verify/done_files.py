"""Finds and reads the done files of a target's MEFs."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from mefpub.formats.findings import Finding, command
from mefpub.formats.groups import in_groups
from mefpub.formats.placement import NAME_FIELD
from mefpub.storage.layout import Layout
from mefpub.storage.target import Target
from mefpub.verify.inventory import Inventory
from mefpub.verify.mefs import name_at

_LONGEST = 1024


def done_paths(layout: Layout, mef_path: str) -> list[str]:
    """By each pattern that the target has had, the current one first."""
    folder, file = posixpath.split(mef_path)
    patterns = dict.fromkeys(each.done_file for each in reversed(layout.placements) if each.done_file)
    return [posixpath.join(folder, pattern.replace(NAME_FIELD, file)) for pattern in patterns]


def read_done_files(target: Target, mef_paths: Sequence[str]) -> dict[str, tuple[str, bytes | Exception]]:
    """For each MEF that has a done file, that file's path, and its content or its error from `cat`."""
    owners = {done: path for path in mef_paths for done in reversed(done_paths(target.layout, path))}
    if not owners:
        return {}
    answers = target.filesystem.cat(list(owners), on_error="return", limit=_LONGEST, expand=False)
    return {
        path: (done, answers[done])
        for done, path in owners.items()
        if not isinstance(answers[done], FileNotFoundError)
    }


def confirms(content: bytes | Exception, mef_path: str, digest: bytes) -> bool:
    """Whether it is a line that `sha256sum -c` would accept for this file."""
    line = f"(?i:{digest.hex()}) [ *]{re.escape(posixpath.basename(mef_path))}\r?\n?"
    return isinstance(content, bytes) and re.fullmatch(line.encode(), content) is not None


def missing_done_files(target: Target, inventory: Inventory) -> Iterator[Finding]:
    """For a target that keeps its files. A report lists no MEF before its done file has shown."""
    layout = target.layout
    if not layout.current.done_file:
        return
    # The lease's time is early by this much, so that a publisher errs towards writing a done file.
    since = layout.done_since + target.settings.max_clock_skew
    due = inventory.reported_paths(int(since * 10**9))
    unlisted = (path for path in due if not any(map(inventory.has_file, done_paths(layout, path))))
    for paths in in_groups(unlisted):
        # The listing has only names that begin like a MEF's, and may be older than the report.
        there = read_done_files(target, paths)
        lacking = [path for path in paths if path not in there]
        for path in (file.name for file in target.stat(lacking) if file):
            message = (
                f"its done file {layout.done_path(path)} is missing; set drained = true if a consumer takes "
                f"done files away, or else {write_text(path, target.name)}"
            )
            yield Finding("done-missing", message, name_at(path), target.name)


def write_text(mef_path: str, target: str) -> str:
    return f"run {command('recover', target, '--done', name_at(mef_path))}"
