"""Decides which meta files may go."""

from collections.abc import Collection, Iterable

from mefpub.backend import FileInfo
from mefpub.config.settings import TargetSettings
from mefpub.formats.names import MefName, MetaName
from mefpub.report.index import Survey


def is_expired(meta: str, now: float, settings: TargetSettings) -> bool:
    name = MetaName.parse(meta)
    return name is not None and now - name.time > settings.meta_retention


def plan_purge(survey: Survey, now: float) -> list[list[str]]:
    """The meta files to remove, given that the reports have every line that is due."""
    settings = survey.target.settings
    expired = {file.name: file for file in survey.meta_files() if is_expired(file.name, now, settings)}
    if not expired:
        return []
    unlisted = [(meta, MefName.parse(mef)) for meta, mef in survey.unlisted() if meta in expired]
    if unlisted:
        covered = settings.excused
        for listing in survey.listings():
            if name := MefName.parse(listing.mef):
                covered.add(name.gtcs)
        for meta, name in unlisted:
            if not (name and covered.covers(name.gtcs)):
                expired.pop(meta, None)
    return purge_rounds(expired.values(), survey.siblings())


def purge_rounds(free: Iterable[FileInfo], siblings: Collection[frozenset[str]]) -> list[list[str]]:
    """Rounds of removals, each to be finished before the next.

    Meta files that name the same MEF go together, the older first. An older one left behind, even by
    a crash, would become the newest and put the MEF on a second day's report.
    """
    going = {file.name: file.mtime_ns for file in free}
    while staying := [group for group in siblings if going.keys() & group and not going.keys() >= group]:
        for name in set().union(*staying):
            going.pop(name, None)
    shared = going.keys() & set().union(*siblings)
    rounds = [sorted(going.keys() - shared), *([name] for name in sorted(shared, key=going.__getitem__))]
    return [names for names in rounds if names]
