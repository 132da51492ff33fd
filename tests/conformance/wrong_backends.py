"""Backends with one fault each, and the check and the advice that must catch it."""

import errno
import os
import shutil
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from mefpub.backend import (
    Abilities,
    Backend,
    Content,
    FileInfo,
    MtimeClock,
    MtimeSemantics,
    NotFoundError,
    PermanentError,
    Staged,
    StampedAt,
    TransientError,
    Visibility,
)

DOWN = set()
NOTICED = threading.Event()
SEMANTICS = MtimeSemantics(
    field="mtime",
    clock=MtimeClock.SERVER,
    stamped_at=StampedAt.LAST_WRITE,
    resolution=0.02,
    kept_by_rename=True,
)


class Flaky(LocalFileSystem):
    def info(self, path, **options):
        if DOWN:
            raise OSError(errno.EIO, "no answer")
        return super().info(path, **options)


class Locked(LocalFileSystem):
    def ls(self, path, **options):
        raise PermissionError("401 Unauthorized")


class Honest(Backend):
    name = "trial"
    schemes = ("trial",)
    visibility = Visibility.RENAME
    mtime_semantics = SEMANTICS

    def connect(self):
        return (Locked if self.location.password else Flaky)(skip_instance_cache=True)


class HonestPut(Honest):
    visibility = Visibility.PUT
    mtime_semantics = replace(SEMANTICS, kept_by_rename=False)

    def write(self, upload, path):
        unseen = Path(self.root).parent / upload.staging_name
        with upload.open() as source:
            unseen.write_bytes(source.read())
        unseen.rename(path)


WRONG = []


def caught_by(check, advice, **arguments):
    def note(backend):
        WRONG.append(pytest.param(backend, check, arguments, advice, id=backend.__name__))
        return backend

    return note


@caught_by("mtime_field", "no time under 'LastModified', the MtimeSemantics.field")
class FieldThatIsNotThere(Honest):
    mtime_semantics = replace(SEMANTICS, field="LastModified")


@caught_by("mtime_follows_an_operator", "MtimeSemantics.field must be the exact time")
class CreationTime(Honest):
    mtime_semantics = replace(SEMANTICS, field="created")


@caught_by("mtime_field", r"\+7200 s off.*its zone")
class LocalTimeAsUtc(Honest):
    def mtime(self, info):
        return info["mtime"] + 7200.2


@caught_by("mtime_ignores_the_zone_of_this_host", "Read the store's time as UTC")
class ParsesInTheLocalZone(Honest):
    def mtime(self, info):
        return datetime.fromtimestamp(info["mtime"], UTC).replace(tzinfo=None).timestamp()


@caught_by("mtime_clock", "or declare MtimeClock.HOST")
class StampsWithOurClock(Honest):
    def write(self, upload, path):
        super().write(upload, path)
        os.utime(path, (time.time(), time.time()))


@caught_by("mtime_resolution", "Declare a coarser MtimeSemantics.resolution")
class CoarserThanDeclared(Honest):
    def mtime(self, info):
        return info["mtime"] // 60 * 60 - 1


@caught_by("mtime_resolution", "Truncate, never round")
class RoundsUp(Honest):
    def mtime(self, info):
        return info["mtime"] // 60 * 60 + 61


@caught_by("mtime_stamped_at", "Declare StampedAt.UPLOAD_START")
class StampedAtTheStart(Honest):
    def write(self, upload, path):
        began = time.time()
        super().write(upload, path)
        os.utime(path, (began - 0.1, began - 0.1))


@caught_by("mtime_kept_by_rename", "Declare kept_by_rename=False")
class RenameTouches(Honest):
    def rename(self, source, destination, *, overwrite):
        super().rename(source, destination, overwrite=overwrite)
        os.utime(destination)


@caught_by("mtime_of_the_source_is_not_carried_over", "Do not preserve times")
class PreservesTimes(Honest):
    def write(self, upload, path):
        shutil.copy2(upload.source, path)


@caught_by("no_part_shows_after_the_source_fails", "Declare Visibility.PUT only if")
class PutThatWritesInPlace(HonestPut):
    def write(self, upload, path):
        with upload.open() as source, open(path, "wb") as sink:
            shutil.copyfileobj(source, sink)


def linger():
    """Prolong a bad moment until the suite has seen it, so that no test depends on luck."""
    NOTICED.wait(20)


@caught_by("no_part_shows_during_an_upload", "stage and truly rename")
class RenameThatCopies(Honest):
    def rename(self, source, destination, *, overwrite):
        Path(destination).write_bytes(b"the first piece")
        linger()
        os.replace(source, destination)


@caught_by("a_rename_never_copies", r"commit\(\) reached the filesystem's copy\(\)", method="commit")
@caught_by("a_rename_never_copies", r"move\(\) reached.*Override rename", method="move")
@caught_by("a_rename_never_copies", r"replace\(\) reached.*Override rename", method="replace")
class MvThatFallsBackOnCopying(Honest):
    abilities = Abilities(rename_replaces=True)

    def rename(self, source, destination, *, overwrite):
        AbstractFileSystem.mv(self.fs, source, destination)


@caught_by("a_rename_never_copies", r"reached the filesystem's open\(\)", method="commit")
class RenameThatUploadsAgain(Honest):
    def rename(self, source, destination, *, overwrite):
        with self.fs.open(destination, "wb") as sink:
            sink.write(self.fs.cat_file(source))
        self.fs.rm_file(source)


@caught_by("a_lost_reply_to_a_commit", "says that the file never showed")
class TakesSilenceForRefusal(Honest):
    def rename(self, source, destination, *, overwrite):
        os.rename(source, destination)

    def classify(self, error):
        failure = super().classify(error)
        return TransientError(str(failure), refused=True) if type(failure) is TransientError else failure


@caught_by("a_lost_reply_to_a_commit", "delivered it again.*or declare put_once=False")
class RepeatsAPut(HonestPut):
    abilities = Abilities(put_once=True)

    def write(self, upload, path):
        try:
            super().write(upload, path)
        except OSError:
            super().write(upload, path)


@caught_by("a_file_shows_only_when_committed", "Keep it under Upload.staging_name", once=False)
class StagesUnderTheFinalName(Honest):
    def stage(self, uploads):
        return super().stage([replace(upload, staging_name=upload.name) for upload in uploads])


@caught_by("a_source_that_ends_early_is_refused", "Compare what is sent with Upload.size")
class TrustsTheSource(Honest):
    def stage(self, uploads):
        return super().stage([replace(upload, size=upload.source.stat().st_size) for upload in uploads])


@caught_by("a_commit_never_overwrites", "create-only request, or look first", once=False)
class Overwrites(Honest):
    def commit(self, staged):
        return self.each(staged, lambda file: self.replace(file, None))


@caught_by("exclusive_create", "or declare exclusive_create=False")
class OnlyLooksFirst(Honest):
    abilities = Abilities(exclusive_create=True)


@caught_by("atomic_rename", "or declare atomic_rename=False")
class LinksAndUnlinks(Honest):
    abilities = Abilities(atomic_rename=True)

    def rename(self, source, destination, *, overwrite):
        os.link(source, destination)
        if destination.endswith("_1_1.xml.gz"):
            linger()
        os.unlink(source)


@caught_by("replace", "absent or partial.*or declare rename_replaces=False")
class RemovesAndThenRenames(Honest):
    abilities = Abilities(rename_replaces=True)

    def replace(self, staged, version):
        self.remove([staged.name])
        linger()
        super().replace(staged, version)


@caught_by("replace", r"AlreadyExistsError.*When rename\(\) gets overwrite=True")
class NeverOverwrites(Honest):
    abilities = Abilities(rename_replaces=True)

    def rename(self, source, destination, *, overwrite):
        os.link(source, destination)
        os.unlink(source)


@caught_by("conditional_replace", "Raise ChangedError.*or declare conditional_replace=False")
class IgnoresTheVersion(HonestPut):
    abilities = Abilities(conditional_replace=True)

    def read(self, names, limit):
        return [Content(each.data, each.data.hex()) for each in super().read(names, limit)]


@caught_by("staged_uploads", "staged_uploads and Upload.once, it must leave a copy")
class CannotStageAPut(HonestPut):
    abilities = Abilities(staged_uploads=True)


@caught_by("another_process_can_finish_a_staged_copy", "Staged.name and Staged.token.*must be enough")
class NeedsItsOwnMemory(Honest):
    def commit(self, staged):
        return super().commit([replace(file, token=file.upload.staging_name) for file in staged])


@caught_by("a_staged_copy_is_delivered_once", "never fall back on Staged.upload")
class SendsAgain(Honest):
    def commit(self, staged):
        found = self.find_staged(staged)
        return super().commit(
            [f if there else Staged(f.name, None, f.upload) for f, there in zip(staged, found, strict=True)]
        )


@caught_by("a_discarded_copy_cannot_be_committed", r"After discard\(\)")
class DiscardsNothing(Honest):
    def discard(self, staged):
        return [None] * len(staged)


@caught_by("unreachable_is_not_absent", "must be a TransientError", method="stat")
class UsesExists(Honest):
    def info(self, path):
        if not self.fs.exists(path):
            raise FileNotFoundError(path)
        return super().info(path)


@caught_by("an_absent_file_is_not_found", r"teach classify\(\)|make classify\(\) return NotFoundError")
class AbsentIsUnknown(Honest):
    def classify(self, error):
        return TransientError(str(error))

    def commit(self, staged):
        return self.each(staged, lambda file: self.replace(file, None))


@caught_by("a_missing_target_is_noticed_and_not_made", "no method may create the target")
class MakesTheTarget(Honest):
    def start(self):
        os.makedirs(self.root, exist_ok=True)


@caught_by("changes_by_others_are_seen_at_once", "caches off")
class CachesListings(Honest):
    def scan(self, folder, prefixes, brief):
        return iter(vars(self).setdefault("listing", list(super().scan(folder, prefixes, brief))))


@caught_by("odd_names_are_taken_literally", "call nothing that expands", name="star*[ab]")
class ExpandsNames(Honest):
    def remove(self, names):
        return self.each(names, lambda name: self.fs.rm(self.fs.glob(self.path(name))))


@caught_by("odd_names_are_taken_literally", r"'a#b', scan\(\) gave \['a', .*Quote names", name="a#b")
class CutsAtTheFragment(Honest):
    def path(self, name):
        return super().path(name.partition("#")[0])


@caught_by(
    "a_wrong_login_is_permanent", r"Make classify\(\) return PermanentError for errors such as HTTP 401"
)
class WrongLoginIsUnknown(Honest):
    def classify(self, error):
        return TransientError(str(error))


@caught_by("a_wrong_login_is_permanent", "passed for a missing target")
class RefusalIsAbsence(Honest):
    def classify(self, error):
        return NotFoundError(str(error))


@caught_by("more_than_a_thousand_files", "read every page")
class ReadsOnePage(Honest):
    def scan(self, folder, prefixes, brief):
        return islice(super().scan(folder, prefixes, brief), 1000)


@caught_by("a_batch_is_answered_in_order", r"stat\(\) must answer for each item in the order given")
class AnswersAsTheyCome(Honest):
    def stat(self, names):
        return sorted(super().stat(names), key=lambda answer: isinstance(answer, NotFoundError))


@caught_by("read_keeps_to_its_limit", "must answer TooLargeError")
class ReadsWithoutLimit(Honest):
    def read(self, names, limit):
        return super().read(names, 10**6)


@caught_by("content_comes_back_unchanged", "Transfer in binary")
class TextMode(Honest):
    def read(self, names, limit):
        return [Content(each.data.replace(b"\r\n", b"\n")) for each in super().read(names, limit)]


@caught_by("folders", "with is_folder set")
class FoldersListAsFiles(Honest):
    def scan(self, folder, prefixes, brief):
        return (FileInfo(info.name) for info in super().scan(folder, prefixes, brief))


@caught_by("move_renames_and_never_overwrites", "must raise AlreadyExistsError")
class MoveOverwrites(Honest):
    def move(self, source, destination):
        self.rename(self.path(source), self.path(destination), overwrite=True)


@caught_by(
    "move_renames_and_never_overwrites", r"of a folder, left \['b', 'd', 'rdy_1', 'sef_1', 'rdy_1/c'\]"
)
class MovesOnlyFiles(Honest):
    def rename(self, source, destination, *, overwrite):
        os.mkdir(destination) if os.path.isdir(source) else os.rename(source, destination)


@caught_by("staging_ahead", "Do not declare ordered", count=1)
class StagesOnlyWhenAwaited(Honest):
    abilities = Abilities(ordered=True)

    def stage_ahead(self, uploads):
        return lambda: self.stage(uploads)


@caught_by("staging_ahead", "a Staged for each upload, in order", count=60)
class AnswersAheadAsTheyCome(Honest):
    def stage_ahead(self, uploads):
        return lambda: self.stage(uploads)[::-1]


@caught_by("the_target_works_as_an_fsspec_filesystem", r"ls\('sef_1', False\) gave.*must set is_folder")
class FolderAsFile(Honest):
    def stat(self, names):
        return [replace(i, is_folder=False) if isinstance(i, FileInfo) else i for i in super().stat(names)]


@caught_by("direct_uploads", "must leave only its files")
class StagesADirectUpload(Honest):
    def write_directly(self, uploads):
        self.stage(uploads)
        return super().write_directly(uploads)


@caught_by("a_failed_direct_upload_admits_what_it_wrote", "nothing was written", fault="short source")
class DeniesWhatItWrote(Honest):
    def write_directly(self, uploads):
        self.write(uploads[0], self.path(uploads[0].name))
        return [PermanentError("the source is short")]


@caught_by("file_modes", "has the mode 0600 before commit", mode="0640")
class LeavesTheModeToTheUmask(Honest):
    applies_file_mode = True

    def write(self, upload, path):
        os.close(os.open(path, os.O_CREAT, self.location.file_mode))
        super().write(upload, path)
