"""The suite also fails a backend that works past its filesystem: the built-in ones, each with a fault."""

import os
import shutil

import pytest

from mefpub.backend import Abilities, PermanentError, Staged, TransientError, Upload
from mefpub.testing import BackendConformance, Place
from mefpub.testing.trial import Trial
from mefpub_generic.backend import GenericBackend
from mefpub_local.backend import LocalBackend
from mefpub_s3.backend import S3Backend
from mefpub_sftp.backend import SftpBackend


@pytest.fixture
def check(tmp_path):
    def run(name, store, *, url=None, options=None, **arguments):
        trial = Trial(Place(url or store.url, options or store.options), tmp_path, name)
        try:
            getattr(BackendConformance(), f"test_{name}")(trial, **arguments)
        finally:
            trial.close()

    return run


def fails(advice):
    """A skip is caught too, and then does not match."""
    return pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match=advice)


def copy_and_remove(source, destination, *more):
    shutil.copy2(source, destination)
    os.unlink(source)


def test_a_local_rename_that_copies(check, local_store, monkeypatch):
    monkeypatch.setattr(LocalBackend, "_rename", lambda self, *names: copy_and_remove(*map(self.path, names)))
    with fails(r"commit\(\) made a new file"):
        check("a_rename_never_copies", local_store, method="commit")


def test_an_sftp_rename_that_uploads_again(check, openssh_store, monkeypatch):
    def move(self, source, destination):
        data = self.read([source], 2**30)[0].data
        self.stage([Upload(destination, data, len(data), destination)])
        self.remove([source])

    monkeypatch.setattr(SftpBackend, "move", move)
    with fails(r"move\(\) sent the content over the network again"):
        check("a_rename_never_copies", openssh_store, method="move")


def test_an_sftp_server_whose_rename_copies(check, sftp_store, monkeypatch):
    monkeypatch.setattr("servers.sftp_subsystem.Subsystem.do_posix_rename", staticmethod(copy_and_remove))
    with fails(r"replace\(\) made a new file"):
        check("a_rename_never_copies", sftp_store, method="replace")


@pytest.mark.parametrize("claim", [PermanentError("denied"), TransientError("not sent", refused=True)])
def test_an_sftp_commit_that_takes_a_lost_reply_for_a_no(check, openssh_store, monkeypatch, claim):
    commit = SftpBackend.commit
    monkeypatch.setattr(SftpBackend, "commit", lambda self, files: [e and claim for e in commit(self, files)])
    with fails("says that the file never showed"):
        check("a_lost_reply_to_a_commit", openssh_store)


def test_an_s3_commit_that_falls_back_on_a_put(check, s3_store, monkeypatch):
    commit = S3Backend.commit

    def insisting(self, files):
        failed = [file for file, error in zip(files, commit(self, files), strict=True) if error]
        commit(self, [Staged(file.name, None, file.upload) for file in failed])
        return [None] * len(files)

    monkeypatch.setattr(S3Backend, "commit", insisting)
    with fails("delivered it again"):
        check("a_lost_reply_to_a_commit", s3_store)


@pytest.mark.parametrize(
    ("put_once", "outcome"), [(False, "has the finding repeated-put"), (True, "or declare put_once=False")]
)
def test_s3fs_repeats_a_put(check, s3_store, monkeypatch, put_once, outcome):
    if put_once:
        monkeypatch.setattr(
            GenericBackend, "start", lambda self: setattr(self, "abilities", Abilities(put_once=True))
        )
    storage = {"endpoint_url": s3_store.endpoint, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
    options = {"visibility": "put", "storage": storage}
    with fails(outcome):
        check("a_lost_reply_to_a_commit", s3_store, url=s3_store.url.replace("s3", "s3a", 1), options=options)
