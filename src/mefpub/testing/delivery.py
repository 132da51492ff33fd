"""Checks of what the settings `upload = "direct"` and `file_mode` ask of a backend."""

import os
import stat
from dataclasses import replace

import pytest

from mefpub.backend import AlreadyExistsError, PermanentError, Staged, TransientError, Visibility
from mefpub.testing.interference import cut_after, umask
from mefpub.testing.trial import LARGE, MEF, REPORT, Trial, mefs, noise, require


def _refuses_modes(answer: object) -> bool:
    return isinstance(answer, PermanentError) and "file_mode" in str(answer)


class DeliveryChecks:
    def test_direct_uploads(self, trial: Trial) -> None:
        ours, theirs = trial.connect(drained=True), trial.ours
        files = {**{name: name.encode() for name in mefs(3)}, MEF: noise(300_000)}
        ours.all("write_directly", [ours.upload(MEF, trial.file(files[MEF]))])
        ours.all("write_directly", [ours.upload(name, data) for name, data in files.items() if name != MEF])
        names = sorted({*theirs.names(), *theirs.names(ours.target.layout.folder)})
        require(names == sorted(files), f"write_directly() must leave only its files, but left {names}")
        require(
            all(theirs.content(name).data == data for name, data in files.items()),
            "write_directly() must show each upload's content under its own name",
        )
        answer = ours.one("write_directly", ours.upload(MEF, b"the second"))
        require(
            not isinstance(answer, AlreadyExistsError) or theirs.content(MEF).data == files[MEF],
            "write_directly() answered AlreadyExistsError, and changed the file all the same",
        )

    @pytest.mark.parametrize("fault", ["short source", "lost connection"])
    def test_a_failed_direct_upload_admits_what_it_wrote(self, trial: Trial, fault: str) -> None:
        ours = trial.connect(drained=True)
        upload = ours.upload(MEF, trial.file(noise(LARGE)))
        if fault == "short source":
            answer = ours.one("write_directly", replace(upload, size=LARGE + 1000))
        else:
            wire = cut_after(LARGE // 2)
            with wire.tapped():
                answer = ours.one("write_directly", upload)
                ours.target.close()
            if not wire.reached:
                trial.skip("the backend used no Python socket")
        require(answer, f"After a {fault}, write_directly() answered success. Check every size and reply.")
        require(
            (isinstance(answer, TransientError) and not answer.refused) or not trial.connect().find(MEF),
            f"write_directly() answered {answer!r}, which says that nothing was written, yet the file shows. "
            "It would be sent again. After the first byte, answer TransientError without refused.",
        )

    @pytest.mark.parametrize("mode", ["0640", "0666"])
    def test_file_modes(self, trial: Trial, mode: str) -> None:
        trial.needs(trial.ours.backend.applies_file_mode, "applies_file_mode")
        ours, wanted = trial.connect(file_mode=mode), int(mode, 8)

        def require_mode(name: str, expected: int | None, when: str) -> None:
            if trial.place.get_mode:
                found = trial.place.get_mode(name)
            elif os.path.exists(path := ours.backend.path(name)):
                found = os.stat(path).st_mode
            else:
                trial.skip("the Place has no get_mode")
            require(
                stat.S_IMODE(found) & ~stat.S_ISGID == expected,
                f"With file_mode {mode}, {name} has the mode {stat.S_IMODE(found):04o} {when}. Set "
                "Location.file_mode and folder_mode past any umask, or declare applies_file_mode = False.",
            )

        with umask(0o077):
            staged = ours.one("stage", ours.upload(MEF, b"content"))
            if not trial.place.get_mode and not os.path.exists(ours.backend.root) and _refuses_modes(staged):
                # A server without modes must not deliver a file that the consumer may be unable to read.
                direct = ours.one("write_directly", ours.upload(REPORT, b"content"))
                require(
                    _refuses_modes(direct), f"stage() refuses file_mode, yet write_directly() gave {direct!r}"
                )
                require(
                    not ours.find(MEF) and not ours.find(REPORT), "file_mode was refused, yet a file shows"
                )
                return
            require(isinstance(staged, Staged), f"With file_mode {mode}, stage() gave {staged!r}")
            if trial.visibility is Visibility.RENAME:
                require_mode(staged.token or "", wanted, "before commit()")
                ours.do("make_folder", "dt=2023-04-14")
                require_mode("dt=2023-04-14", ours.backend.location.folder_mode, "after make_folder()")
            ours.all("commit", [staged])
            require_mode(MEF, wanted, "after commit()")
            ours.all("write_directly", [ours.upload(REPORT, b"content")])
            require_mode(REPORT, wanted, "after write_directly()")
