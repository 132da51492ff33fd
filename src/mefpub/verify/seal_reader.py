"""Reads a target's seals into the inventory, and holds each sealed day's report against its last seal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

from mefpub.audit.files import ListFile
from mefpub.errors import DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.groups import in_batches
from mefpub.formats.names import REPORT_PREFIXES, SEAL_PREFIX, ReportName
from mefpub.report.changes import Changes, counts_of
from mefpub.seal.document import MAX_SEAL_BYTES, FileDigest, Seal, gtcs_of, read_seal, sha256
from mefpub.seal.files import SealFiles, content_of
from mefpub.seal.findings import changed_finding, invalid_finding
from mefpub.seal.names import SealName
from mefpub.storage.target import Target
from mefpub.verify.chain import Chain, Link, Period
from mefpub.verify.inventory import Inventory

if TYPE_CHECKING:
    from mefpub.verify.seals import Signatures

_FETCH_DAYS, _FETCH_BYTES = 500, 16 * 1024 * 1024

Contents = Mapping[str, bytes | Exception]


class _Day(NamedTuple):
    seals: list[SealName]
    files: list[str]
    size: int


class SealReader:
    """Without `signatures`, seals are trusted, and what `start_gtc` excuses may have been archived."""

    def __init__(
        self,
        target: Target,
        inventory: Inventory,
        signatures: "Signatures | None",
        period: Period | None = None,
    ) -> None:
        self._target, self._inventory, self._signatures = target, inventory, signatures
        self._fs, self._period = target.control.filesystem, period or Period()
        self._listing = {f.name: f for f in self._fs.scan(prefixes=(SEAL_PREFIX, *REPORT_PREFIXES))}
        self.files = SealFiles(self._listing.values())
        self.reports: dict[date, list[ReportName]] = defaultdict(list)
        for name, file in self._listing.items():
            if (report := ReportName.parse(name)) and not file.is_folder:
                self.reports[report.day].append(report)
        self.links: dict[SealName, Link] = {}
        self._invalid: dict[SealName, Finding] = {}

    def read(self) -> Iterator[Finding]:
        for _, findings in self.days():
            yield from findings
        yield from self.chain_findings()

    def days(self) -> Iterator[tuple[list[Seal], list[Finding]]]:
        """Each day's valid seals, with the findings about its report."""
        for days in in_batches(self._days(), _FETCH_DAYS, _FETCH_BYTES):
            names = [name for day in days for name in day.files]
            contents = self._fs.cat(names, on_error="return", limit=MAX_SEAL_BYTES, expand=False)
            for day in days:
                seals: list[Seal] = []
                for name in day.seals:
                    if seal := self._read_seal(name, contents, seals[-1] if seals else None):
                        seals.append(seal)
                # An earlier seal says nothing of what the report has gained since.
                is_stated = seals and seals[-1].name == day.seals[-1] and seals[-1].name.day in self._period
                yield seals, list(self._compare(seals[-1], contents)) if is_stated else []

    def chain_findings(self) -> Iterator[Finding]:
        period = self._period
        if self._signatures is None and self._target.settings.start_gtc and self.files.seals:
            period = Period(min(self.files.seals).day)
        return Chain(self.links, self._invalid, period, self._target.name).findings()

    def _days(self) -> Iterator[_Day]:
        by_day: dict[date, list[SealName]] = defaultdict(list)
        for name in sorted(self.files.seals):
            by_day[name.day].append(name)
        for day, seals in by_day.items():
            files = [*map(str, seals), *(map(str, self.reports.get(day, ())) if day in self._period else ())]
            if self._signatures:
                files += [name.signature for name in seals if name in self.files.signatures]
            yield _Day(seals, files, sum(self._listing[name].size for name in files))

    def _read_seal(self, name: SealName, contents: Contents, earlier: Seal | None) -> Seal | None:
        target = self._target.name
        try:
            data = content_of(contents[str(name)])
            if name not in self.files.signatures:
                raise DamagedFileError("its signature is missing")
            signatures = self._signatures
            if signatures and (finding := signatures.check(name, data, content_of(contents[name.signature]))):
                self._invalid[name] = finding
                return None
            seal = read_seal(name, data)
            if earlier and not seal.amendment:
                _require_all_of(earlier, seal)
        except DamagedFileError as error:
            self._invalid[name] = invalid_finding(name.day, error, str(name), target)
            return None
        self.links[name] = Link(sha256(data), seal.serial, seal.previous, seal.first_day, seal.is_accepted)
        if name.day in self._period:
            self._inventory.add_seal(seal)
        else:
            self._inventory.add_names(str(name), seal.counts)
        return seal

    def _compare(self, seal: Seal, contents: Contents) -> Iterator[Finding]:
        target, day = self._target, seal.name.day
        files = {name: contents[name] for name in map(str, self.reports.get(day, ()))}
        found = [FileDigest(sha256(data), name) for name, data in files.items() if isinstance(data, bytes)]
        if len(found) < len(files):
            # Without signatures, this is a part of `verify`, which has said so already.
            for name, error in files.items() if self._signatures else ():
                if isinstance(error, Exception):
                    yield from ListFile.parse(name, error).findings(target.name)
            return
        if found == ([seal.report] if seal.report else []):
            return
        excused = target.settings.excused
        if not (files or self._signatures) and all(excused.covers(gtcs_of(mef.name)) for mef in seal.mefs):
            return
        changes = Changes.between(
            seal.counts, counts_of(*(ListFile.parse(*each).columns for each in files.items()))
        )
        other = next((each for each in found if each != seal.report), seal.report)
        assert other
        yield changed_finding(day, other.file, str(seal.name), changes if files else None, target.name)


def _require_all_of(earlier: Seal, seal: Seal) -> None:
    """A publisher builds on the day's last seal, and cannot check one of a former key."""
    changes = Changes.between(earlier.counts, seal.counts)
    if changes.removed or changes.recounted:
        raise DamagedFileError(f"it contradicts {earlier.name}: {changes}")
