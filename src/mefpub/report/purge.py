"""Which meta files are purged: those older than `meta_retention` by the time in their name. No report is."""

from collections.abc import Collection, Iterable

from mefpub.backend import FileInfo
from mefpub.config.settings import TargetSettings
from mefpub.formats.calendar import Calendar
from mefpub.formats.names import MefName, MetaName
from mefpub.formats.ranges import GtcSet
from mefpub.report.index import Index

Expired = list[list[str]]
"""Rounds of removals, each to be finished before the next."""


def is_expired(meta: str, now: float, settings: TargetSettings) -> bool:
    name = MetaName.parse(meta)
    return name is not None and now - name.time > settings.meta_retention


def plan_purge(index: Index, calendar: Calendar, settings: TargetSettings) -> Expired:
    """The meta files to remove, given that the reports have every line that is due."""
    if not calendar.trusted:
        return []
    now = calendar.now
    expired = {file.name: file for file in index.meta_files() if is_expired(file.name, now, settings)}
    if not expired:
        return []
    unlisted = [(meta, MefName.parse(mef)) for meta, mef in index.unlisted() if meta in expired]
    if unlisted:
        covered = settings.excused
        asked = GtcSet(name.gtcs for _, name in unlisted if name)
        for gtcs in index.reported_gtcs():
            if asked.missing(gtcs) != [gtcs]:
                covered.add(gtcs)
        for meta, name in unlisted:
            if not (name and covered.covers(name.gtcs)):
                expired.pop(meta, None)
    return purge_rounds(expired.values(), index.siblings())


def purge_rounds(free: Iterable[FileInfo], siblings: Collection[frozenset[str]]) -> Expired:
    """Meta files that name the same MEF go together, the older first.

    An older one left behind, even by a crash, would become the newest and put the MEF on a second
    day's report.
    """
    going = {file.name: file.mtime_ns for file in free}
    while staying := [group for group in siblings if going.keys() & group and not going.keys() >= group]:
        for name in set().union(*staying):
            going.pop(name, None)
    shared = going.keys() & set().union(*siblings)
    oldest_first = sorted(shared, key=lambda name: (going[name], name))
    rounds = [sorted(going.keys() - shared), *([name] for name in oldest_first)]
    return [names for names in rounds if names]
