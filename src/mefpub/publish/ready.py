"""The MEFs of a batch that are staged and may be committed, and those that are not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mefpub.backend import PermanentError, Staged, StorageError
from mefpub.errors import MefpubError
from mefpub.ledger.rows import Record
from mefpub.publish.candidates import Candidate
from mefpub.publish.done_files import stage_done_files
from mefpub.publish.outgoing import remove_visible
from mefpub.publish.session import Session
from mefpub.publish.stage import Stager, Start


class Ready(NamedTuple):
    """A valid MEF that is staged, with its done file if the target has those."""

    record: Record
    staged: Staged
    done: Staged | None = None

    @property
    def copies(self) -> list[Staged]:
        return [self.staged, self.done] if self.done else [self.staged]


@dataclass
class Unsent:
    """The MEFs of a batch that are known not to have arrived, each with the cause."""

    transient: dict[str, MefpubError] = field(default_factory=dict)
    """Another try may work."""
    refused: dict[str, MefpubError] = field(default_factory=dict)
    """Another try may work only if the target has made room."""


def ready_files(
    session: Session,
    stager: Stager,
    valid: Sequence[Candidate],
    answers: dict[str, Staged | StorageError],
    unsent: Unsent,
) -> list[Ready]:
    """The valid files that are staged. The staged copies of all others are removed."""
    ready = []
    for candidate in valid:
        answer = answers.pop(candidate.file.name)
        if isinstance(answer, Staged):
            stager.describe(candidate.record, answer)
            ready.append(Ready(candidate.record, answer))
        else:
            _note_unstaged(session, candidate.record, answer, unsent)
    session.target.uploads.discard([answer for answer in answers.values() if isinstance(answer, Staged)])
    return ready


def with_done_files(session: Session, mefs: list[Ready], unsent: Unsent) -> list[Ready]:
    """A MEF whose done file cannot be staged is not sent either."""
    target, staged = session.target, {}
    if not (mefs and target.layout.current.done_file):
        return mefs
    # That of an earlier delivery would be there before its file.
    earlier = target.stat([target.layout.done_path(m.staged.name) or "" for m in mefs if m.record.forced])
    remove_visible(session, [info.name for info in earlier if info])
    waiting = mefs
    while waiting:
        failed = []
        for each, answer in zip(waiting, stage_done_files(session, [m.record for m in waiting]), strict=True):
            if isinstance(answer, Staged):
                staged[each.record.name] = answer
            else:
                failed.append((each, answer))
        # The MEFs may have filled the disk, so half of those that were refused make room for the others.
        refused = [each for each, error in failed if isinstance(error, PermanentError)]
        waiting = refused[: len(refused) // 2]
        again = {each.record.name for each in waiting}
        dropped = [(each, error) for each, error in failed if each.record.name not in again]
        target.uploads.discard([each.staged for each, _ in dropped])
        for each, error in dropped:
            _note_unstaged(session, each.record, error, unsent)
    return [each._replace(done=staged[each.record.name]) for each in mefs if each.record.name in staged]


def _note_unstaged(session: Session, record: Record, error: StorageError, unsent: Unsent) -> None:
    if isinstance(error, PermanentError):
        unsent.refused[record.name] = error
    else:
        session.summary.failures[record.name] = str(error)


def still_staged(
    session: Session, stager: Stager, start: Start, ready: list[Ready], unsent: Unsent
) -> list[Ready]:
    """After a failure the store may have forgotten its staged copies, whose commits would end in doubt."""
    if start.witness is None:
        return ready
    target, copies = session.target, [each.staged for each in ready]
    has_witness = stager.check_witness(start.witness)
    found = target.uploads.find(copies) if has_witness else [False] * len(copies)
    gone = [each for each, is_there in zip(ready, found, strict=True) if not is_there]
    target.uploads.discard([copy for each in gone for copy in each.copies])
    unsent.transient.update(
        (each.record.name, StorageError("the store has lost its staged copy")) for each in gone
    )
    return [each for each, is_there in zip(ready, found, strict=True) if is_there]
