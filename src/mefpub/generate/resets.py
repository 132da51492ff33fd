"""Finds a GTC reset: event files that have other events under GTCs which are already in MEFs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from mefpub.errors import MefpubError, StateError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import GtcRange, GtcSet
from mefpub.generate.billed import BilledMefs
from mefpub.generate.consumption import Consumption, Verdict, file_key
from mefpub.generate.fingerprints import BLOCK, Comparison, Fingerprint, compare, fingerprint, overlapping
from mefpub.tree.files import EventFile, TreeListing
from mefpub.tree.reader import Reader, pieces_of
from mefpub.tree.runs import (
    all_but,
    highest,
    span,
    touches,
)
from mefpub.tree.store import EventStore

_RESET = "gtc-reset"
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


def side_store(store: EventStore) -> EventStore:
    config = store.config
    stream = replace(config.stream, path=side_tree(store.root), archive=None)
    return replace(
        store, config=replace(config, stream=stream, generate=replace(config.generate, enabled=False))
    )


def side_finding(root: Path) -> Finding:
    message = f"contains other events under GTCs that the tree has, and all that was written since. {_ADVICE}"
    return Finding(_RESET, message, str(side_tree(root)))


def side_findings(root: Path) -> list[Finding]:
    return [side_finding(root)] if side_tree(root).is_dir() else []


@dataclass(eq=False, repr=False)
class Judgement:
    verdicts: dict[EventFile, Verdict] = field(default_factory=dict)
    differences: list[Comparison] = field(default_factory=list)
    """The comparisons of this call that found other events."""
    adopted: list[Fingerprint] = field(default_factory=list)
    """Of files whose GTCs had none."""
    failures: list[MefpubError] = field(default_factory=list)
    """Why something could not be compared."""

    def files(self, verdict: Verdict) -> list[EventFile]:
        return [file for file, given in self.verdicts.items() if given == verdict]

    def shortfall(self, listing: TreeListing, billed: Sequence[GtcRange]) -> GtcRange | None:
        """The billed GTCs above the tree's end, if nothing shows that the tree has the billed events."""
        if not (billed and self.files("unknown")) or self.files("same"):
            return None
        end, last = highest(listing.known()), billed[-1].max_gtc
        return GtcRange(end + 1, last) if 0 <= end < last else None

    def findings(self, listing: TreeListing, billed: Sequence[GtcRange]) -> list[Finding]:
        if others := self.files("other"):
            gtcs = span(file.gtcs for file in others)
            message = (
                f"the files with the GTCs {gtcs} have other events than were billed under them. {_ADVICE}"
            )
            return [Finding(_RESET, message, str(others[0]))]
        if lacking := self.shortfall(listing, billed):
            message = (
                f"the tree ends below the billed GTCs {lacking}. If it only lags, this ends when those are "
                f"written. Its events cannot be compared with the billed ones, and may be others. {_ADVICE}"
            )
            return [Finding(_RESET, message, str(self.files("unknown")[0]))]
        return []


def own_gtcs(state: Consumption) -> list[GtcRange]:
    """The consumed GTCs, less those that a peer billed: this tree may well lag behind those."""
    billed = GtcSet(state.billed)
    return [part for gtcs in state.consumed for part in billed.missing(gtcs)]


def without_copies(local: Sequence[EventFile], archived: Sequence[EventFile]) -> list[EventFile]:
    """The archive's files, less those that were verified against a local file when they were archived."""
    copied = {file.name for file in local if file.state == "archived"}
    return [file for file in archived if file.name not in copied]


def judge(
    store: EventStore, state: Consumption, files: Sequence[EventFile], budget: float = inf
) -> Judgement:
    """A verdict on each file with consumed GTCs. Only files that the state does not know are read.

    With a `budget` in bytes, the files in the middle may be left for a later call.
    """
    judgement, consumed, new = Judgement(), GtcSet(state.consumed), []
    for file in files:
        if verdict := state.verdicts.get(file_key(file)):
            judgement.verdicts[file] = verdict
        elif touches(consumed, file.gtcs):
            new.append(file)
    # The tree and the archive may each have another sequence.
    for is_local in (True, False):
        group = [file for file in new if file.is_local == is_local]
        group.sort(key=lambda file: file.gtcs)
        known = [file for file in group if any(overlapping(state.fingerprints, file.gtcs))]
        for chain in _chains(_ends(known, budget)):
            wanted = overlapping(state.fingerprints, span(file.gtcs for file in chain))
            with store.reader() as reader:
                found = compare(state.fingerprints, reader.read(chain, all_but(each.gtcs for each in wanted)))
            _note(judgement, chain, found, reader)
        if unrecorded := set(group).difference(known):
            _judge_by_mefs(store, judgement, unrecorded, consumed)
    return judgement


def _judge_by_mefs(
    store: EventStore, judgement: Judgement, unrecorded: set[EventFile], consumed: GtcSet
) -> None:
    # A MEF's range may begin in files that told nothing by themselves.
    tree = next(iter(unrecorded)).tree
    files = [*unrecorded, *(file for file in judgement.files("unknown") if file.tree is tree)]
    files.sort(key=lambda file: (-file.mtime, file.path))
    with store.reader() as reader:
        mefs = BilledMefs(store, files, reader)
        found = mefs.compare()
        judgement.failures += mefs.failures
        for file in unrecorded:
            if run := next(reader.read([file], [*all_but([file.gtcs]), *consumed.missing(file.gtcs)]), ()):
                judgement.adopted.append(fingerprint(run[:BLOCK]))
    _note(judgement, list(dict.fromkeys(piece.file for piece in pieces_of(files, ()))), found, reader)


def _note(judgement: Judgement, files: Sequence[EventFile], found: Comparison, reader: Reader) -> None:
    """`files` are the files that were compared together, in GTC order."""
    unread = [StateError(str(finding)) for finding in reader.findings if finding.kind == "unreadable-file"]
    judgement.failures += [*reader.failures, *unread]
    began = None
    for file in files:
        if touches(found.other, file.gtcs):
            # A file that is older than the first that differs may be left from the old sequence.
            began = file.mtime if began is None else began
            judgement.verdicts[file] = "other" if file.mtime >= began else "unknown"
        elif not (reader.failures or unread):
            judgement.verdicts[file] = "same" if touches(found.same, file.gtcs) else "unknown"
    if found.other:
        judgement.differences.append(found)


def _ends(files: Sequence[EventFile], budget: float) -> Sequence[EventFile]:
    for count in range(1, len(files) // 2 + 1):
        budget -= files[count - 1].size + files[-count].size
        if budget < 0:
            return [*files[:count], *files[-count:]]
    return files


def _chains(files: Sequence[EventFile]) -> Iterator[list[EventFile]]:
    """Files that follow each other. One that overlaps another stands alone."""
    chain: list[EventFile] = []
    reached = -1
    for at, file in enumerate(files):
        if file.gtcs.min_gtc <= reached or any(file.gtcs.overlaps(f.gtcs) for f in files[at + 1 : at + 2]):
            yield from filter(None, (chain, [file]))
            chain = []
        else:
            chain.append(file)
        reached = max(reached, file.gtcs.max_gtc)
    if chain:
        yield chain
