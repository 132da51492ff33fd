"""Checks of how files become visible, and of each of a backend's `Abilities`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn, cast

import pytest

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    Content,
    FileInfo,
    NotFoundError,
    Staged,
    StorageError,
    TransientError,
    Visibility,
)
from mefpub.testing.interference import Wire, copies_noted, cut_after, inode_pinned, with_midpoint
from mefpub.testing.lost_replies import LostReply
from mefpub.testing.trial import LARGE, MEF, META, REPORT, Client, Trial, mefs, noise, require

_WHOLE = (
    "A consumer would take the part for the whole. Declare Visibility.PUT only if the store shows nothing "
    "until an upload is complete, and abort an upload that fails; otherwise stage and truly rename."
)


def _require_whole_or_absent(client: Client, name: str, when: str) -> None:
    info = client.find(name)
    require(not info or info.size == LARGE, f"{info and info.size} of {LARGE} bytes show {when}. {_WHOLE}")


def _as_recorded(staged: Staged) -> Staged:
    """What the ledger keeps of a staged copy."""
    return Staged(staged.name, staged.token)


def _stage_for_real(trial: Trial, names: Sequence[str]) -> tuple[Client, list[Staged]]:
    client = trial.connect(drained=True)
    trial.needs(
        trial.visibility is Visibility.RENAME or client.backend.abilities.staged_uploads,
        "Visibility.RENAME or staged_uploads",
    )
    staged = client.all("stage", [client.upload(name, name.encode(), once=True) for name in names])
    require(
        all(file.token for file in staged),
        "stage() gave no token. With Visibility.RENAME, or staged_uploads and Upload.once, it must leave "
        "a copy on the store and name it.",
    )
    return client, staged


class CommitChecks:
    @pytest.mark.parametrize("once", [False, True])
    def test_a_file_shows_only_when_committed(self, trial: Trial, once: bool) -> None:
        ours, theirs = trial.connect(drained=once), trial.ours
        staged = ours.stage(MEF, b"content", once=once)
        require(
            not theirs.find(MEF) and not theirs.names("", ("mef_",)),
            "The file shows after stage(). Keep it under Upload.staging_name, or unsent, until commit().",
        )
        require(staged.token or staged.upload, "A Staged without a token must carry its Upload")
        ours.all("commit", [staged])
        require(theirs.content(MEF).data == b"content", "commit() must show the content that was staged")
        own = ours.target.layout.folder
        left = {*theirs.names(), *theirs.names(own)} - {MEF}
        require(not left, f"commit() must leave only the file, but left {sorted(left)}")

    @pytest.mark.parametrize("count", [1, 60])
    def test_staging_ahead(self, trial: Trial, count: int) -> None:
        ours = trial.ours
        uploads = [ours.upload(name, name.encode()) for name in mefs(count)]
        finish = ours.do("stage_ahead", uploads) if trial.visibility is Visibility.RENAME else None
        if finish is None:
            trial.skip("only for a backend that takes up stage_ahead()")
        require(
            ours.find(uploads[0].staging_name) or count > 1 or not ours.backend.abilities.ordered,
            "A later call did not find the lone file given to stage_ahead(). Do not declare ordered.",
        )
        ours.put(REPORT, b"written meanwhile")
        staged = ours.attempt(finish)
        require(
            isinstance(staged, list)
            and [getattr(file, "token", None) for file in staged] == [each.staging_name for each in uploads],
            "The function from stage_ahead() must give a Staged for each upload, in order",
        )
        require(
            not ours.names("", ("mef_",)), "A file shows after stage_ahead(). Keep it hidden until commit()."
        )
        ours.all("commit", cast(list[Staged], staged))
        require(
            all(ours.content(each.name).data == each.source for each in uploads),
            "commit() must show the content that was given to stage_ahead()",
        )

    def test_no_part_shows_during_an_upload(self, trial: Trial) -> None:
        theirs, source = trial.connect(), trial.file(noise(LARGE))
        trial.watch(
            lambda: trial.ours.put(MEF, source),
            lambda: _require_whole_or_absent(theirs, MEF, "during an upload"),
        )

    @pytest.mark.parametrize("method", ["commit", "move", "replace"])
    def test_a_rename_never_copies(self, trial: Trial, method: str) -> None:
        trial.needs(trial.visibility is Visibility.RENAME, "Visibility.RENAME")
        trial.needs(method != "replace" or trial.abilities.rename_replaces, "rename_replaces")
        ours = trial.ours
        staged = ours.stage(REPORT, noise(LARGE))
        if method == "replace":
            ours.put(REPORT, b"old")
        version = ours.content(REPORT).version if method == "replace" else None
        arguments = {"commit": ([staged],), "move": (staged.token, REPORT), "replace": (staged, version)}
        wire, backend = Wire(LARGE // 2, lambda sock: None), ours.backend
        with inode_pinned(backend.path(staged.token or ""), LARGE) as is_copy:
            with copies_noted(backend.fs) as copies, wire.tapped():
                ours.call(method, *arguments[method])
            is_new_file = is_copy(backend.path(REPORT))
        advice = (
            "so a consumer can see a part of the file. Override rename() with the one request by which the "
            "server renames."
        )
        require(not copies, f"{method}() reached the filesystem's {' and '.join(copies)}, {advice}")
        require(not wire.reached, f"{method}() sent the content over the network again, {advice}")
        require(not is_new_file, f"{method}() made a new file in place of the staged one, {advice}")

    def test_a_lost_reply_to_a_commit(self, trial: Trial) -> None:
        consumer = trial.ours

        def take() -> bool:
            if is_shown := isinstance(consumer.one("stat", MEF), FileInfo):
                consumer.call("remove", [MEF])
            return is_shown

        reply = LostReply(take)
        with reply.relaying():
            ours = trial.connect(drained=True)
            staged = ours.stage(MEF, b"content", once=True)
            # Some libraries repeat a request only on a connection that has been used before.
            ours.find(MEF)
            with reply.losing():
                answer = ours.one("commit", staged)
            is_sent_once = staged.token or ours.backend.abilities.put_once
            ours.target.close()
        if not reply.is_lost:
            trial.skip("the commit used neither a Python socket nor os.rename")
        is_denial = answer.refused if isinstance(answer, TransientError) else answer is not None
        require(
            not is_denial or isinstance(answer, NotFoundError),
            f"A consumer took the file and the reply was lost, yet commit() answered {answer!r}, which says "
            "that the file never showed. It would be sent again. Answer TransientError without refused.",
        )
        if trial.connect().find(MEF):
            require(
                not is_sent_once,
                "A consumer took the file and the reply was lost, and commit() delivered it again. Turn the "
                "retries of the library and of its HTTP stack off"
                + ("." if staged.token else ", or declare put_once=False."),
            )
            trial.skip("the put was repeated, so a drained target has the finding repeated-put")

    def test_no_part_shows_after_a_lost_connection(self, trial: Trial) -> None:
        wire, upload = cut_after(LARGE // 2), trial.ours.upload(MEF, trial.file(noise(LARGE)))
        with wire.tapped():
            error = trial.ours.send(upload)
            trial.ours.target.close()
        if not wire.reached:
            trial.skip("the backend used no Python socket")
        require(error, "The connection broke midway, yet the upload passed for done. Check every reply.")
        _require_whole_or_absent(trial.connect(), MEF, "after the connection broke")

    def test_no_part_shows_after_the_source_fails(self, trial: Trial) -> None:
        def bad_disk() -> NoReturn:
            raise OSError("the spool's disk failed")

        upload = trial.ours.upload(MEF, trial.file(noise(LARGE)))
        trial.ours.send(with_midpoint(upload, bad_disk))
        _require_whole_or_absent(trial.connect(), MEF, "after reading the source failed")

    def test_a_source_that_ends_early_is_refused(self, trial: Trial) -> None:
        upload = trial.ours.upload(MEF, trial.file(noise(1000)))
        error = trial.ours.send(replace(upload, size=2000))
        require(
            error and not trial.connect().find(MEF),
            "A source with 1000 of its 2000 bytes was published. Compare what is sent with Upload.size.",
        )

    @pytest.mark.parametrize("once", [False, True])
    def test_a_commit_never_overwrites(self, trial: Trial, once: bool) -> None:
        ours = trial.connect(drained=once)
        late = ours.stage(MEF, b"the second", once=once)
        trial.ours.put(MEF, b"the first")
        [answer] = ours.batch("commit", [late])
        require(
            ours.content(MEF).data == b"the first",
            "commit() overwrote a file. Use the store's create-only request, or look first.",
        )
        require(
            isinstance(answer, AlreadyExistsError),
            f"commit() onto a taken name answered {answer!r}; make classify() return AlreadyExistsError",
        )

    def test_another_process_can_finish_a_staged_copy(self, trial: Trial) -> None:
        first, staged = _stage_for_real(trial, [MEF])
        first.target.close()
        successor, recorded = trial.connect(drained=True), [_as_recorded(staged[0])]
        advice = "After a crash only Staged.name and Staged.token are known, so they must be enough."
        require(
            successor.all("find_staged", recorded) == [True], f"find_staged() misses a staged copy. {advice}"
        )
        answer = successor.one("commit", recorded[0])
        require(
            answer is None and successor.find(MEF), f"A new instance's commit() gave {answer!r}. {advice}"
        )
        require(successor.content(MEF).data == MEF.encode(), f"commit() showed other content. {advice}")
        require(
            successor.all("find_staged", recorded) == [False], "find_staged() must be False after commit()"
        )

    def test_a_staged_copy_is_delivered_once(self, trial: Trial) -> None:
        ours, staged = _stage_for_real(trial, [MEF])
        ours.all("commit", staged)
        trial.ours.all("remove", [MEF])
        ours.batch("commit", staged)
        require(
            not trial.ours.find(MEF),
            "A second commit() delivered the file again after a consumer took it. A commit must use the "
            "staged copy up, and never fall back on Staged.upload.",
        )

    def test_a_discarded_copy_cannot_be_committed(self, trial: Trial) -> None:
        ours, staged = _stage_for_real(trial, mefs(2))
        trial.connect(drained=True).all("discard", [_as_recorded(staged[0])])
        found = ours.all("find_staged", staged)
        require(found == [False, True], f"After discard() of the first copy, find_staged() gave {found}")
        gone, kept = ours.batch("commit", staged)
        require(
            isinstance(gone, NotFoundError) and kept is None and ours.names("", ("mef_",)) == mefs(2)[1:],
            f"commit() of a discarded and a staged copy gave {[gone, kept]}. It must answer NotFoundError "
            "for the first alone: that is how a paused publisher is stopped.",
        )

    def test_exclusive_create(self, trial: Trial) -> None:
        trial.needs(trial.abilities.exclusive_create, "exclusive_create")
        ours, theirs = trial.ours, trial.connect()
        late = ours.stage(META, b"the second")
        theirs.put(META, b"the first")

        def absent(*arguments: object, **options: object) -> NoReturn:
            raise FileNotFoundError

        # As if the other file had arrived just after the backend looked.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ours.backend, "stat", lambda names: [NotFoundError("absent") for _ in names])
            patch.setattr(ours.backend, "info", absent)
            patch.setattr(ours.backend.fs, "info", absent)
            [answer] = ours.batch("commit", [late])
        require(
            isinstance(answer, StorageError) and theirs.content(META).data == b"the first",
            "A file that arrived just after commit() looked was overwritten. Have the store itself refuse "
            "when rename() gets overwrite=False, or declare exclusive_create=False.",
        )

    def test_atomic_rename(self, trial: Trial) -> None:
        trial.needs(trial.abilities.atomic_rename, "atomic_rename")
        ours, staged = _stage_for_real(trial, mefs(20))
        theirs, waiting = trial.ours, list(staged)

        def look() -> None:
            while waiting and theirs.find(waiting[0].name):
                require(
                    theirs.all("find_staged", [waiting.pop(0)]) == [False],
                    "A file and its staged copy were there together, so a crash could deliver it twice. "
                    "Rename in one step, or declare atomic_rename=False.",
                )

        trial.watch(lambda: ours.all("commit", staged), look)

    def test_replace(self, trial: Trial) -> None:
        renames = trial.visibility is Visibility.RENAME
        trial.needs(not renames or trial.abilities.rename_replaces, "rename_replaces or Visibility.PUT")
        advice = (
            "When rename() gets overwrite=True, have the store replace the file in that one request, "
            "or declare rename_replaces=False."
            if renames
            else "Replace it with one put."
        )
        ours, theirs = trial.ours, trial.connect()
        versions = [bytes([letter]) * 5000 for letter in b"abcd"]
        ours.put(REPORT, versions[0])

        def work() -> None:
            for data in versions[1:]:
                answer = ours.call("replace", ours.stage(REPORT, data), ours.content(REPORT).version)
                require(
                    answer is None or answer == ours.content(REPORT).version,
                    f"replace() of an existing file gave {answer!r}, not None or its new version. {advice}",
                )

        def look() -> None:
            [seen] = theirs.batch("read", [REPORT], LARGE)
            torn = isinstance(seen, Content) and seen.data not in versions
            require(
                not torn and not isinstance(seen, NotFoundError),
                f"During replace() the file was absent or partial. {advice}",
            )

        trial.watch(work, look)
        require(theirs.content(REPORT).data == versions[-1], f"replace() left the old content. {advice}")

    def test_conditional_replace(self, trial: Trial) -> None:
        trial.needs(trial.abilities.conditional_replace, "conditional_replace")
        ours, theirs, advice = trial.ours, trial.connect(), "or declare conditional_replace=False."
        ours.put(REPORT, b"first")
        version = ours.content(REPORT).version
        require(version, f"read() gave no Content.version. Give one, {advice}")
        theirs.do("replace", theirs.stage(REPORT, b"other"), version)
        answer = ours.call("replace", ours.stage(REPORT, b"stale"), version)
        require(
            isinstance(answer, ChangedError) and ours.content(REPORT).data == b"other",
            f"replace() of an old version gave {answer!r}. Raise ChangedError and keep the file, {advice}",
        )

    def test_staged_uploads(self, trial: Trial) -> None:
        trial.needs(trial.abilities.staged_uploads, "staged_uploads")
        names = mefs(2)
        _, staged = _stage_for_real(trial, names)
        successor = trial.connect(drained=True)
        found = successor.do("staged_uploads", names)
        require(
            sorted(file.name for file in found) == names,
            f"staged_uploads() gave {found} for two unfinished uploads by another instance. List them, or "
            "declare staged_uploads=False.",
        )
        successor.all("discard", found)
        require(
            not any(successor.all("find_staged", staged)) and not successor.do("staged_uploads", names),
            "discard() must abort the uploads that staged_uploads() lists",
        )
