"""Finds a GTC reset: event files that have other events under GTCs which are already in MEFs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import MefpubError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.billed import BilledMefs
from mefpub.generate.consumption import Consumption, Verdict, file_key
from mefpub.generate.fingerprints import BLOCK, Comparison, Fingerprint, compare, fingerprint, overlapping
from mefpub.registry.plugins import Registry
from mefpub.system.clock import Clock
from mefpub.tree.listing import Listing, span
from mefpub.tree.reader import Reader, all_but, pieces_of, touches
from mefpub.tree.record_layout import layouts_of
from mefpub.tree.store import Source, stream_path

RESET = "gtc-reset"
_ADVICE = (
    "They are kept, and nothing is generated or expired meanwhile. To begin a new sequence, stop the writer, "
    "copy the configuration to next.toml, give the copy a new `engine` name and new folders for the tree, "
    "the archive, the spool, the state and each target, and run `mefpub stream new-sequence next.toml`. "
    "Only if the engine gave out no GTC twice, and these events were billed, run "
    "`mefpub stream same-sequence` instead"
)


def side_tree(root: Path) -> Path:
    """Where `stream write` stores its input from the first other event under a stored GTC on."""
    return root / ".mefpub-new-sequence"


def side_finding(root: Path) -> Finding:
    message = f"holds other events under GTCs that the tree has, and all that was written since. {_ADVICE}"
    return Finding(RESET, message, str(side_tree(root)))


def side_findings(root: Path) -> list[Finding]:
    return [side_finding(root)] if side_tree(root).is_dir() else []


@dataclass
class Judgement:
    verdicts: dict[Source, Verdict] = field(default_factory=dict)
    differences: list[Comparison] = field(default_factory=list)
    """The comparisons of this call that found other events."""
    adopted: list[Fingerprint] = field(default_factory=list)
    """Of files whose GTCs had none."""
    failures: list[MefpubError] = field(default_factory=list)
    """Why something could not be compared."""

    def files(self, verdict: Verdict) -> list[Source]:
        return [source for source, given in self.verdicts.items() if given == verdict]

    def shortfall(self, listing: Listing, billed: Sequence[GtcRange]) -> GtcRange | None:
        """The billed GTCs above the tree's end, if nothing shows that the tree has the billed events."""
        if not (billed and self.files("unknown")) or self.files("same"):
            return None
        end, last = max((gtcs.max_gtc for gtcs in listing.known()), default=-1), billed[-1].max_gtc
        return GtcRange(end + 1, last) if 0 <= end < last else None

    def findings(self, listing: Listing, billed: Sequence[GtcRange]) -> list[Finding]:
        if others := self.files("other"):
            gtcs = span(source.file.gtcs for source in others)
            message = (
                f"the files with the GTCs {gtcs} hold other events than were billed under them. {_ADVICE}"
            )
            return [Finding(RESET, message, str(others[0]))]
        if lacking := self.shortfall(listing, billed):
            message = (
                f"the tree ends below the billed GTCs {lacking}. If it only lags, this ends when those are "
                f"written. Its events cannot be compared with the billed ones, and may be others. {_ADVICE}"
            )
            return [Finding(RESET, message, str(self.files("unknown")[0]))]
        return []


def own_gtcs(state: Consumption) -> list[GtcRange]:
    """The consumed GTCs, less those that a peer billed: this tree may well lag behind those."""
    billed = GtcSet(state.billed)
    return [part for gtcs in state.consumed for part in billed.missing(gtcs)]


def without_copies(local: Sequence[Source], archived: Sequence[Source]) -> list[Source]:
    """The archive's files, less those that were verified against a local file when they were archived."""
    copied = {source.file.name for source in local if source.file.state == "archived"}
    return [source for source in archived if source.file.name not in copied]


def judge(
    config: Config,
    state: Consumption,
    sources: Sequence[Source],
    plugins: Registry | None,
    clock: Clock,
    *,
    budget: int | None = None,
) -> Judgement:
    """A verdict on each closed file with consumed GTCs. Only files that the state does not know are read.

    With a `budget` in bytes, the files in the middle may be left for a later call.
    """
    judgement, consumed, new = Judgement(), GtcSet(state.consumed), []
    for source in sources:
        if verdict := state.verdicts.get(file_key(source.file)):
            judgement.verdicts[source] = verdict
        elif source.file.state != "writing" and touches(consumed, source.file.gtcs):
            new.append(source)
    # The tree and the archive may each hold another sequence.
    for is_local in (True, False):
        files = [source for source in new if bool(source.tree.root) == is_local]
        files.sort(key=lambda source: source.file.gtcs)
        known = [source for source in files if any(overlapping(state.fingerprints, source.file.gtcs))]
        for chain in _chains(known if budget is None else _ends(known, budget)):
            wanted = overlapping(state.fingerprints, span(source.file.gtcs for source in chain))
            with Reader(layouts_of(config, plugins)) as reader:
                found = compare(state.fingerprints, reader.read(chain, all_but(each.gtcs for each in wanted)))
            _note(judgement, chain, found, reader)
        if unrecorded := set(files).difference(known):
            _judge_by_mefs(config, judgement, unrecorded, consumed, plugins, clock)
    return judgement


def _judge_by_mefs(
    config: Config,
    judgement: Judgement,
    sources: set[Source],
    consumed: GtcSet,
    plugins: Registry | None,
    clock: Clock,
) -> None:
    # A MEF's range may begin in files that told nothing by themselves.
    tree = next(iter(sources)).tree
    files = [*sources, *(source for source in judgement.files("unknown") if source.tree is tree)]
    files.sort(key=lambda source: (-source.file.mtime, source.file.path))
    with Reader(layouts_of(config, plugins)) as reader:
        mefs = BilledMefs(config, files, reader, plugins, clock)
        found = mefs.compare()
        judgement.failures += mefs.failures
        for source in sources:
            gtcs = source.file.gtcs
            if run := next(reader.read([source], [*all_but([gtcs]), *consumed.missing(gtcs)]), ()):
                judgement.adopted.append(fingerprint(run[:BLOCK]))
    _note(judgement, list(dict.fromkeys(piece.source for piece in pieces_of(files, ()))), found, reader)


def _note(judgement: Judgement, sources: Sequence[Source], found: Comparison, reader: Reader) -> None:
    """`sources` are the files that were compared together, in GTC order."""
    unread = [StateError(str(finding)) for finding in reader.findings if finding.kind == "unreadable-file"]
    judgement.failures += [*reader.failures, *unread]
    began = None
    for source in sources:
        file = source.file
        if touches(found.other, file.gtcs):
            # A file that is older than the first that differs may be left from the old sequence.
            began = file.mtime if began is None else began
            judgement.verdicts[source] = "other" if file.mtime >= began else "unknown"
        elif not (reader.failures or unread):
            judgement.verdicts[source] = "same" if touches(found.same, file.gtcs) else "unknown"
    if found.other:
        judgement.differences.append(found)


def _ends(sources: Sequence[Source], budget: int) -> Sequence[Source]:
    for count in range(1, len(sources) // 2 + 1):
        budget -= sources[count - 1].file.size + sources[-count].file.size
        if budget < 0:
            return [*sources[:count], *sources[-count:]]
    return sources


def _chains(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Files that follow each other. One that overlaps another stands alone."""
    chain: list[Source] = []
    highest = -1
    for at, source in enumerate(sources):
        gtcs = source.file.gtcs
        is_alone = gtcs.min_gtc <= highest or any(
            gtcs.overlaps(s.file.gtcs) for s in sources[at + 1 : at + 2]
        )
        highest = max(highest, gtcs.max_gtc)
        if chain and is_alone:
            yield chain
            chain = []
        if is_alone:
            yield [source]
        else:
            chain.append(source)
    if chain:
        yield chain


def reset_findings(
    config: Config,
    states: Sequence[Consumption],
    listing: Listing,
    sources: Sequence[Source],
    plugins: Registry | None,
    clock: Clock,
) -> list[Finding]:
    """For a command that only looks."""
    findings = side_findings(stream_path(config))
    for state in states:
        findings += judge(config, state, sources, plugins, clock).findings(listing, own_gtcs(state))
    return findings
