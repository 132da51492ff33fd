"""Stages each batch, which may start while the one before it is being committed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mefpub.backend import PermanentError, Staged, StorageError, Upload
from mefpub.ledger.rows import Record, State
from mefpub.publish.outgoing import make_folders, stage_files
from mefpub.publish.session import Session
from mefpub.spool.folder import SpoolFile
from mefpub.storage.small_files import stage_file
from mefpub.storage.uploads import EarlyStaging

if TYPE_CHECKING:
    from mefpub.pgp.encryptor import Ciphertext, Encryptor

# A larger batch gains little by starting early.
_AHEAD_BYTES = 128 * 1024 * 1024
# A commit's requests queue behind the next batch on the link, and the lease is not renewed meanwhile. So
# that batch must be able to arrive within this time, and within this share of the lease.
_AHEAD_SECONDS = 5.0
_AHEAD_SHARE_OF_LEASE = 0.1


@dataclass(frozen=True)
class Start:
    """A moment before a batch's staged copies were made."""

    time: float
    target_time: float | None
    """None if a missing copy will prove nothing."""
    monotonic: float
    witness: str | None


class Stager:
    """For the batches of one pass, in turn."""

    def __init__(self, session: Session, encryptor: "Encryptor | None") -> None:
        self._session = session
        self._target = session.target
        self._encryptor = encryptor
        self._ciphertexts: dict[str, Ciphertext] = {}
        self._sources: dict[str, SpoolFile] = {}
        """The file from which each MEF was last staged."""
        self._ahead: tuple[EarlyStaging, Start, list[str]] | None = None
        self._following: Sequence[SpoolFile] = ()
        self._was_declined = self._target.layout.current.direct
        self._witness: Staged | None = None
        self._may_look: bool | None = None
        self._first: tuple[dict[str, Staged | StorageError], Start] | None = None
        self._may_start_following = False
        self._is_due = False
        """What is ahead is for the next call of `stage`."""

    def measure(self, files: Sequence[SpoolFile]) -> float:
        """Stage the first files of a batch before the others. Returns the seconds that this took."""
        if self._encryptor:
            self._encryptor.results(files)
        self._first = _, start = self.stage(files)
        return self._target.clock.monotonic() - start.monotonic

    def start(self, files: Sequence[SpoolFile]) -> None:
        """Send files that are likely to be wanted. They stay hidden, so a wrong guess only costs time."""
        files = [file for file in files if file.name not in self._first[0]] if self._first else files
        if files and not self._was_declined and sum(file.size for file in files) <= _AHEAD_BYTES:
            start = self._now(files)
            uploads = self._uploads(files, {})
            early = self._target.uploads.stage_next_batch(list(uploads.values()))
            self._ahead = (early, start, list(uploads)) if early else None
            self._was_declined = not early

    def next_batch(self, following: Sequence[SpoolFile]) -> None:
        """Go on to the batch that was started early, if one was. `following` may start once it is staged."""
        self._following, self._is_due = following, True
        if self._encryptor:
            self._encryptor.start(following)

    def stage(self, wanted: Sequence[SpoolFile]) -> tuple[dict[str, Staged | StorageError], Start]:
        """The answers for `wanted`, and for any other file of this batch that was started."""
        target, start = self._target, self._now(wanted)
        answers: dict[str, Staged | StorageError] = {}
        if self._is_due and self._ahead:
            (early, start, names), self._ahead = self._ahead, None
            for name, answer in zip(names, target.uploads.stage(early.uploads, early), strict=True):
                # The disk may have had no room for it beside the batch before.
                if not isinstance(answer, PermanentError):
                    answers[name] = answer
        if self._first:
            (first, start), self._first = self._first, None
            answers |= first
        # One that started early is the original, and may have been trimmed since.
        outdated = [answers.pop(f.name) for f in wanted if f.name in answers and self._sources[f.name] != f]
        if outdated:
            target.uploads.discard([each for each in outdated if isinstance(each, Staged)])
        rest = self._uploads([file for file in wanted if file.name not in answers], answers)
        answers.update(zip(rest, stage_files(target, list(rest.values())), strict=True))
        if self._is_due:
            self._is_due = False
            sent = sum(file.size for file in wanted if isinstance(answers[file.name], Staged))
            self._may_start_following = self._would_arrive_soon(
                sent, target.clock.monotonic() - start.monotonic
            )
            # Done files would queue behind it, and the link would then idle during the commits.
            if not target.layout.current.done_file:
                self.start_following()
        return answers, start

    def start_following(self) -> None:
        if self._may_start_following:
            self._may_start_following = False
            self.start(self._following)

    def describe(self, record: Record, staged: Staged) -> None:
        """Note in a record where its staged copy is to show, and as which bytes."""
        record.path = staged.name
        if sent := self._ciphertexts.get(record.name):
            record.sent_size, record.sent_digest = sent.size, sent.digest
        elif record.dropped is None:
            record.sent_size = record.sent_digest = None

    def end_batch(self, files: Sequence[SpoolFile]) -> None:
        """Ciphertext is kept until its MEF is delivered, so that a retry sends the same bytes."""
        for file in files:
            self._sources.pop(file.name, None)
        if self._encryptor:
            states = self._session.ledger.states([file.name for file in files])
            self._encryptor.remove(name for name, state in states.items() if state == State.DELIVERED)
            for file in files:
                self._ciphertexts.pop(file.name, None)

    def cancel(self) -> None:
        ahead, first, self._ahead, self._first = self._ahead, self._first, None, None
        self._target.uploads.abandon(
            [each for each in first[0].values() if isinstance(each, Staged)] if first else []
        )
        self._target.uploads.cancel(ahead[0] if ahead else None)

    def check_witness(self, token: str) -> bool:
        """Whether it is still there. If not, later copies get a new one."""
        [is_there] = self._target.uploads.find([Staged(self._target.layout.witness, token)])
        if not is_there and self._witness and self._witness.token == token:
            self._witness = None
            self.cancel()
        return bool(is_there)

    def finish(self) -> None:
        """After the last report. The witness stays for as long as a commit has not ended."""
        self.cancel()
        ledger = self._session.ledger
        if self._witness and not ledger.open_commits():
            self._target.uploads.abandon([self._witness])
        if self._encryptor:
            unsent = ledger.unreported(State.PENDING, State.RESEND, State.COMMITTING, State.IN_DOUBT)
            # A MEF that could not be staged has no record yet.
            self._encryptor.remove_all_but(
                {*(record.name for record in unsent), *self._session.summary.failures}
            )

    def _would_arrive_soon(self, sent: int, seconds: float) -> bool:
        if not self._target.renames:
            # Each request to an object store has a connection of its own.
            return sent > 0
        allowed = min(_AHEAD_SECONDS, self._target.settings.lease * _AHEAD_SHARE_OF_LEASE)
        return sent > 0 and sum(file.size for file in self._following) * seconds <= sent * allowed

    def _now(self, files: Sequence[SpoolFile]) -> Start:
        """For copies of these files. On a drained target, a witness is staged before the first of them."""
        target = self._target
        is_staged = bool(files) and not target.layout.current.direct
        if is_staged and target.control is not target:
            make_folders(target, [target.layout.prefix], self._session.folders)
        is_witnessed = is_staged and target.settings.drained
        if is_witnessed and self._may_look is None:
            self._may_look = not target.is_drop_box or target.allows_looks()
        # A witness that cannot be looked for proves nothing, and the account may be unable to remove it.
        if is_witnessed and self._witness is None and self._may_look:
            self._witness = stage_file(
                target, target.uploads.new("mef", target.layout.witness, b"\n", once=True)
            )
        witness = self._witness.token if self._witness else None
        now = None if is_witnessed and not self._witness else self._session.lease.calendar.now
        return Start(target.clock.time(), now, target.clock.monotonic(), witness)

    def _uploads(
        self, files: Sequence[SpoolFile], answers: dict[str, Staged | StorageError]
    ) -> dict[str, Upload]:
        """By the MEF's name. A file that cannot be encrypted has no upload, and its error in `answers`."""
        target, uploads = self._target, {}
        for file, source in zip(
            files, self._encryptor.results(files) if self._encryptor else files, strict=True
        ):
            self._sources[file.name] = file
            if isinstance(source, str):
                answers[file.name] = PermanentError(f"cannot be encrypted: {source}")
                continue
            if not isinstance(source, SpoolFile):
                self._ciphertexts[file.name] = source
            path, once = target.layout.mef_path(file.name), target.settings.drained
            uploads[file.name] = target.uploads.new("mef", path, source.path, source.size, once=once)
        return uploads
