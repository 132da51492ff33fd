"""Holds the MEFs on a target against its seals, by their SHA-256 alone, so that it needs no counting rule."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date

from mefpub.audit.files import Unparsed, read_unparsed
from mefpub.audit.findings import damaged_finding, resend_text
from mefpub.audit.period import ALL_DAYS
from mefpub.formats.findings import Finding, command
from mefpub.formats.groups import in_groups
from mefpub.formats.names import MEF_PREFIX, MefName
from mefpub.formats.ranges import GtcRange
from mefpub.formats.wording import counted
from mefpub.report.files import MAKE_READABLE, find_reports
from mefpub.report.summaries import Lines, lines_in
from mefpub.seal.digests import hash_files
from mefpub.seal.document import SealedMef, gtcs_of
from mefpub.storage.mef_place import MefPlace
from mefpub.storage.target import Target
from mefpub.verify.contents import Contents
from mefpub.verify.in_flight import LeaseWatch
from mefpub.verify.inventory import Inventory
from mefpub.verify.mefs import name_at


class SealedMefs:
    def __init__(self, place: MefPlace, mefs: Target | None, inventory: Inventory) -> None:
        """`mefs` is where they are, if not on the target of `place`."""
        self._place, self._target, self._inventory = place, place.target, inventory
        self._store, self._lease = mefs or place.target, LeaseWatch(place)
        self._folders = {""}
        self.sealed = self.matching = self.absent = self.without_digest = self._denied = self._unexcused = 0

    @property
    def unchecked(self) -> str | None:
        if self._store is self._target and self._place.unseen and self.absent:
            advice = "; give --mefs with that place or its copy" if self._place.elsewhere else ""
            return f"{counted(self.absent, 'MEF')}, since {self._place.unseen}{advice}"
        return f"the account may not read {counted(self._denied, 'MEF')}" if self._denied else None

    def list_mefs(self) -> None:
        if self._store is self._target:
            Contents(self._place, self._inventory).list_mefs()

    def compare(
        self, *, is_drained: bool, total: int, progress: Callable[[int, int], None] | None
    ) -> Iterator[Finding]:
        """`is_drained` is the word of the seals or the configuration, since anybody can write a lease."""
        for group in in_groups(self._inventory.sealed()):
            yield from self._compare(group, is_drained=is_drained or self._place.is_drained)
            self.sealed += len(group)
            if progress:
                progress(self.sealed, max(total, self.sealed))
        if self._unexcused and not is_drained:
            yield self._on_the_word_of_the_lease()

    def _on_the_word_of_the_lease(self) -> Finding:
        if self._store is self._target and self._place.elsewhere:
            cause = f"they are at {self._place.elsewhere}; give --mefs with that place or its copy"
        else:
            cause = "a consumer takes them; if so, the next seal says it too, so verify again after that"
        absent = counted(self._unexcused, "sealed MEF")
        message = f"it lacks {absent}, and only the lease, which is not signed, says that {cause}"
        return Finding("missing", message, None, self._target.name)

    def _compare(self, group: Sequence[SealedMef], *, is_drained: bool) -> Iterator[Finding]:
        target, by_path = self._target, {mef.file: mef for mef in group}
        self._folders.update(map(posixpath.dirname, by_path))
        there = [file for file in self._store.stat(list(by_path)) if file and not file.is_folder]
        self.without_digest += sum(mef.sha256 is None for mef in group)
        gone = by_path.keys() - {file.name for file in there}
        for file, digest in hash_files(self._store, (file for file in there if by_path[file.name].sha256)):
            mef = by_path[file.name]
            if digest == mef.sha256:
                self.matching += 1
            elif isinstance(digest, str):
                cause = "its SHA-256 is not that of the file that was sealed"
                yield damaged_finding(mef.name, cause, target.name, drained=is_drained)
            elif isinstance(digest, FileNotFoundError):
                gone.add(file.name)
            elif target.is_drop_box:
                self._denied += 1
            else:
                yield Finding(
                    "unreadable-file", f"cannot be read: {digest}; {MAKE_READABLE}", mef.name, target.name
                )
        may_be_absent = is_drained or (self._store is target and self._place.unseen)
        excused = target.settings.excused
        for mef in map(by_path.__getitem__, sorted(gone)):
            if (is_excused := excused.covers(gtcs_of(mef.name))) or may_be_absent:
                self.absent += 1
                self._unexcused += not is_excused
                continue
            message = (
                f"it is sealed, but {mef.file} is not there; if this is a copy of a `control` place, give "
                f"--mefs; otherwise put it back, or, {resend_text(mef.name, target.name)}"
            )
            yield Finding("missing", message, mef.name, target.name)

    def unlisted(self, span: GtcRange, sealed_days: Collection[date]) -> Iterator[Finding]:
        """MEFs that were put there, or whose day was removed with its report and seal."""
        target, inventory = self._target, self._inventory
        if self._store is not target or self._place.lease is None:
            # No lease says where MEFs lie, so they are looked for beside the sealed ones.
            for folder in sorted(self._folders):
                files = self._store.filesystem.scan(folder, prefixes=(MEF_PREFIX,))
                inventory.add_mefs((name_at(f.name), f) for f in files if MefName.parse(name_at(f.name)))

        def add(reports: Iterator[Unparsed]) -> None:
            for report in reports:
                for part in lines_in(report.content) if isinstance(report.content, bytes) else ():
                    if isinstance(part, Lines):
                        inventory.add_names(report.name, part.names)

        listed = find_reports(target.control.filesystem, target.layout)
        read_unparsed(target, add, [pair for pair in listed if pair[0].day not in sealed_days], ALL_DAYS)
        busy_since = self._lease.busy_since()
        for name, mtime_ns in inventory.unknown_mefs():
            is_inside = span.min_gtc <= span.max_gtc and gtcs_of(name).overlaps(span)
            if is_inside and not (busy_since is not None and mtime_ns >= busy_since * 1e9):
                message = (
                    "no seal has it, and no report of an unsealed day; if it was delivered, "
                    f"{command('report', target.name)} lists and seals it, or says what is needed; if not, "
                    "move it out of the target"
                )
                yield Finding("orphan", message, name, target.name)
