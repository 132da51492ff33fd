"""The steps that find out what an account may do. They write two files at most until one was deleted."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mefpub.backend import (
    AlreadyExistsError,
    Content,
    FileInfo,
    NotFoundError,
    PermanentError,
    Staged,
    StorageError,
    TransientError,
)
from mefpub.check.probes import CONTENT, Probes
from mefpub.check.verdict import DeniedError, Verdict, cause_of
from mefpub.errors import ConfigError, TargetError
from mefpub.formats.names import REPORT_PREFIXES, ReportName
from mefpub.formats.placement import Placement
from mefpub.formats.wording import counted
from mefpub.storage.attempts import with_attempts
from mefpub.storage.connection import RefusedError
from mefpub.storage.target import Target
from mefpub.system.clock import machine_zone

_DAY = 24 * 3600
_OTHER_PREFIXES = ("_mefpub", "tmp-mefpub")
# For a consumer that is told of each close.
_COLLECTING_SECONDS = 0.25
_ANY_MODE = 0o640
_COLLECTED = Verdict("skipped", "the file was collected")


class Account:
    """A step raises `DeniedError` for a missing right. Later steps go on with what does work."""

    def __init__(self, target: Target, probes: Probes) -> None:
        self._target, self._probes = target, probes
        self.reports: dict[ReportName, int] = {}
        """Each with its size."""
        self.is_collected = False
        """A file vanished as soon as it was closed."""
        self._file = ""
        self._seen: FileInfo | StorageError | None = None
        self._name_error: str | None = None
        self._mode_error: str | None = None
        self._folder_error: str | None = None
        self._may_delete = False
        self._staged: Staged | None = None

    def login(self) -> Verdict:
        target = self._target
        try:
            if not target.renames:
                # An object store hears of us only with the first request.
                target.files(prefixes=(target.layout.stem,))
        except RefusedError as error:
            # A wrong key looks the same as a policy that allows only uploads.
            try:
                self.write()
            except DeniedError as other:
                raise TargetError(f"{error}, and {cause_of(other, target.name)}") from None
        except TargetError as error:
            # Only a store that has let us in says so. The listing then fails with it.
            if str(error) != str(target.connection.missing()):
                raise
            return Verdict("ok", target.url)
        return Verdict("ok", f"{target.url}, with the {target.backend.name} backend")

    def listing(self) -> Verdict:
        target, probes = self._target, self._probes
        try:
            files = target.files(prefixes=(*REPORT_PREFIXES, target.layout.stem))
            if target.layout.folder:
                files += target.files(target.layout.folder, prefixes=(target.layout.stem,))
        except RefusedError as error:
            raise DeniedError(str(error)) from None
        self.reports = {name: file.size for file in files if (name := ReportName.parse(file.name))}
        # A day is longer than any check and any zone offset, so these are from a check that was killed.
        stale = target.clock.time() - _DAY
        probes.names += [file.name for file in files if probes.is_probe(file.name) and 0 < file.mtime < stale]
        return Verdict("ok", counted(len(self.reports), "report"))

    def look(self) -> Verdict:
        answer = self._probes.look(self._mef_name())
        if isinstance(answer, StorageError) and not isinstance(answer, NotFoundError):
            # As it is with `control`, so that the later steps show what would work then.
            self._target.treat_as_drained(True)
            raise self._failure("look for a file", answer)
        return Verdict("ok", "it may ask whether a file is there")

    def write(self) -> Verdict:
        if not self._file:
            self._enter_todays_folder()
            try:
                self._write_under_any_name()
            except TargetError as error:
                if not self._probes.folder:
                    raise
                # An account that may not look learns only now that the folder is missing.
                self._probes.folder, self._folder_error = "", cause_of(error, self._target.name)
                self._write_under_any_name()
        return Verdict("ok", "a test file was written")

    def dated_folder(self) -> Verdict:
        if self._folder_error:
            raise DeniedError(f"{self._target.name}: {self._folder_error}")
        stays = ", which stays" if self._target.renames else ""
        return Verdict("ok", f"today's MEFs go to {self._probes.folder}/{stays}")

    def names(self) -> Verdict:
        own, other = self._target.layout.prefix, self._probes.prefix
        if self._name_error:
            raise DeniedError(
                f"{self._target.name}: it takes {other}-* files, but not {own}-* ({self._name_error}); "
                f'set staging_prefix = "{other}"'
            )
        return Verdict("ok", f"it takes {own}-* files")

    def kept(self) -> Verdict:
        if self.is_collected:
            raise DeniedError(f"{self._target.name}: a file that was just written is gone")
        if isinstance(self._seen, FileInfo) and self._seen.size != len(CONTENT):
            detail = f"the server has {self._seen.size} of a file's {len(CONTENT)} bytes"
            return Verdict("failed", detail, "turn off whatever changes files there, such as a text mode")
        return Verdict("ok", "a file is still there after its close")

    def read(self) -> Verdict:
        if self.is_collected:
            return _COLLECTED
        [answer] = self._target.connection.batch([self._file], lambda b, names: b.read(names, 1 << 16))
        if not isinstance(answer, Content):
            raise self._failure("read a file", answer)
        if answer.data != CONTENT:
            hint = "turn off whatever changes files on the server, such as a text mode"
            return Verdict("failed", "a file came back with other content", hint)
        return Verdict("ok", "the file came back unchanged")

    def delete(self) -> Verdict:
        if self.is_collected:
            return _COLLECTED
        error = self._probes.delete(self._file)
        if isinstance(error, NotFoundError) and not isinstance(self._seen, FileInfo):
            self.is_collected = True
            return _COLLECTED
        if error and not isinstance(error, NotFoundError):
            raise self._failure("delete a file", error)
        self._may_delete = True
        return Verdict("ok", "the file was deleted")

    def rename(self) -> Verdict:
        target, probes = self._target, self._probes
        if not target.renames:
            return Verdict("ok", "not needed: an upload shows nothing until it is whole")
        if self.is_collected:
            raise DeniedError(f"{target.name}: a file is collected before it can be renamed")
        if target.settings.upload == "direct" and not self._may_delete:
            return Verdict("skipped", "not needed, and its file would stay")
        is_repeat = self._staged is not None
        staged = self._staged = self._staged or self._stage()
        [error] = target.uploads.commit([staged])
        if is_repeat and isinstance(error, NotFoundError | AlreadyExistsError):
            # The attempt whose reply was lost has worked.
            error = None
        if isinstance(error, TransientError) and not is_repeat:
            raise error
        if error:
            # A server whose rename may copy has no failure that proves that nothing was done.
            is_denied = isinstance(error, PermanentError) or target.answers_at_once()
            message = str(target.connection.failure("rename a file", error))
            if is_denied and not isinstance(probes.look(staged.name), FileInfo):
                probes.forget(staged.name)
            raise DeniedError(message) if is_denied else TargetError(message)
        if not is_repeat:
            if isinstance(probes.look(staged.token or ""), FileInfo):
                return Verdict("failed", "the old name stays after a rename", "use a server that renames")
            probes.forget(staged.token)
        return Verdict("ok", "a hidden file got its final name")

    def mode(self) -> Verdict:
        target, probes = self._target, self._probes
        if self._mode_error:
            raise DeniedError(f"{target.name}: {self._mode_error}")
        if (mode := target.settings.file_mode) is not None:
            return Verdict("ok", f"a file got the mode {mode:04o}")
        if not target.backend.applies_file_mode:
            return Verdict("ok", "not needed: files have no modes here")
        if not self._may_delete:
            return Verdict("skipped", "not needed, and its file would stay")
        with target.clone() as other:
            other.connection.location = replace(other.connection.location, file_mode=_ANY_MODE)
            try:
                other.connection.close()
                error = probes.write_directly(probes.hidden_name(), CONTENT, other)
            except ConfigError as unsupported:
                error = PermanentError(str(unsupported))
        return Verdict("ok", f"it {'may not' if error else 'may'} set a mode, as `file_mode` would")

    def any_folder(self) -> Verdict:
        probes = self._probes
        if not self._target.renames:
            return Verdict("ok", "not needed: a folder is only a part of a name here")
        probes.forget(name := probes.hidden_name())
        try:
            self._make_folder(name)
        except DeniedError:
            return Verdict("ok", "it may not make a folder, as `folders` would")
        probes.folders.append(name)
        if not isinstance(probes.look(name), FileInfo):
            return Verdict("skipped", "not needed, and the result cannot be seen")
        return Verdict("ok", "it may make a folder, as `folders` would")

    def _enter_todays_folder(self) -> None:
        """It is not removed again, since a publisher may be about to use it."""
        target = self._target
        if not target.settings.folders:
            return
        placement = Placement(folders=target.settings.folders, zone=(target.timezone or machine_zone()).key)
        parts = placement.path(self._mef_name()).split("/")[:-1]
        try:
            for depth in range(len(parts) if target.renames else 0):
                self._with_or_without_mode(partial(self._make_folder, "/".join(parts[: depth + 1])))
            self._probes.folder = "/".join(parts)
        except DeniedError as error:
            self._folder_error = cause_of(error, target.name)

    def _mef_name(self) -> str:
        return f"mef_{int(self._target.clock.time())}_0_0.xml.gz"

    def _write_under_any_name(self) -> None:
        probes, own, errors = self._probes, self._target.layout.prefix, []
        for prefix in dict.fromkeys((own, *_OTHER_PREFIXES)):
            probes.prefix = prefix
            try:
                self._with_or_without_mode(lambda: with_attempts(self._target, self._write_first))
            except TargetError as error:
                errors.append(error)
            else:
                if errors and not self.is_collected:
                    self._name_error = cause_of(errors[0], self._target.name)
                return
        probes.prefix = own
        raise errors[0]

    def _write_first(self) -> None:
        target, probes = self._target, self._probes
        is_staged = target.renames and (target.settings.upload == "staged" or target.control is target)
        if is_staged:
            probes.make_own_folder()
        name = probes.hidden_name() if is_staged and not probes.folder else probes.final_name()
        if error := probes.write_directly(name, CONTENT):
            if isinstance(error, TransientError):
                raise TransientError(f"cannot write a file: {error}")
            # With a mode, the server may have made the file before it refused.
            probes.forget(name if target.connection.location.file_mode is None else None)
            raise self._failure("write a file", error)
        target.clock.sleep(_COLLECTING_SECONDS)
        self._seen = probes.look(name)
        if isinstance(self._seen, NotFoundError):
            # Only another name tells a server that hides dot files from one that collects all files.
            if target.renames and (probes.delete(name) is None or probes.stem.startswith(".")):
                raise DeniedError(f"{target.name}: such a file cannot be found once it is written")
            self.is_collected = True
        self._file = name

    def _stage(self) -> Staged:
        try:
            self._probes.make_own_folder()
            return self._probes.stage(self._probes.final_name(), CONTENT)
        except TargetError as error:
            raise DeniedError(str(error)) if isinstance(error.__cause__, PermanentError) else error from None

    def _make_folder(self, name: str) -> None:
        try:
            self._target.make_folder(name)
        except TargetError as error:
            raise DeniedError(str(error)) if isinstance(error.__cause__, PermanentError) else error from None

    def _with_or_without_mode(self, action: Callable[[], None]) -> None:
        """If it works only without `file_mode`, all that follows goes without."""
        connection, usual = self._target.connection, self._target.connection.location
        try:
            action()
        except TargetError as error:
            if usual.file_mode is None:
                raise
            connection.location = replace(usual, file_mode=None)
            connection.close()
            try:
                action()
            except TargetError:
                connection.location = usual
                connection.close()
                raise
            self._mode_error = cause_of(error, self._target.name)

    def _failure(self, doing: str, error: StorageError) -> TargetError:
        failure = self._target.connection.failure(doing, error)
        return DeniedError(str(failure)) if isinstance(error, PermanentError) else failure
