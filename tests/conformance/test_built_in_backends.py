"""Every backend in the wheel, tested by the public suite."""

import contextlib
import errno
import os
import re

import pytest
from fsspec.implementations.local import LocalFileSystem

from mefpub import open_target
from mefpub.testing import BackendConformance, Place
from servers.azurite import connection_string
from servers.rclone import RcloneS3, RcloneSftp
from servers.sftp_keys import write_key
from servers.tested import as_listed


def on_folder(store, **more):
    def set_mtime(name, time):
        os.utime(store.folder / name, (time, time))

    return Place(**{"url": store.url, "options": store.options, "set_mtime": set_mtime, **more})


def as_nobody(store):
    return Place(re.sub("//[^@/]*@|//", "//no-such-user@", store.url, count=1), store.options)


def with_wrong_keys(store):
    keys = {"access_key_id": "testing", "secret_access_key": "not-the-secret"}
    return Place(store.url, store.options | keys)


def mount_outage(folder):
    """What a soft NFS mount answers once its server is gone."""

    def failing(call):
        def guarded(path=".", *arguments, **options):
            if str(path).startswith(str(folder)):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return call(path, *arguments, **options)

        return guarded

    @contextlib.contextmanager
    def outage():
        with pytest.MonkeyPatch.context() as patch:
            for name in ("open", "stat", "scandir", "unlink", "remove"):
                patch.setattr(os, name, failing(getattr(os, name)))
            patch.setattr("builtins.open", failing(open))
            yield

    return outage


def on_bucket(store, **more):
    def set_mtime(name, time):
        store.put(name, store.get(name), mtime=time)

    return Place(
        store.url,
        store.options,
        missing_url=f"{store.url.partition('://')[0]}://no-such-bucket/mef",
        set_mtime=set_mtime if store.can_set_mtime else None,
        **more,
    )


class TestLocal(BackendConformance):
    @pytest.fixture
    def place(self, local_store):
        return on_folder(local_store, outage=mount_outage(local_store.folder))

    def test_a_lost_reply_to_a_commit(self, trial, monkeypatch):
        """Only a network file system loses replies, and NFS has no RENAME_NOREPLACE."""
        monkeypatch.setattr("mefpub_local.syscalls._RENAME_NOREPLACE", 1 << 20)
        super().test_a_lost_reply_to_a_commit(trial)


class TestLocalSubclass(BackendConformance):
    @pytest.fixture
    def place(self, local_store, monkeypatch):
        class Subclass(LocalFileSystem):
            cachable = False

        def opened(*arguments, **settings):
            return open_target(*arguments, filesystem=Subclass(), **settings)

        monkeypatch.setattr("mefpub.testing.trial.open_target", opened)
        return on_folder(local_store, outage=mount_outage(local_store.folder))


class TestSftp(BackendConformance):
    @pytest.fixture
    def place(self, sftp_store):
        return on_folder(sftp_store, wrong_login=as_nobody(sftp_store))


class TestOpenSsh(BackendConformance):
    @pytest.fixture
    def place(self, openssh_store):
        return on_folder(openssh_store, wrong_login=as_nobody(openssh_store))


class TestProFtpd(BackendConformance):
    @pytest.fixture
    def place(self, proftpd_store):
        return on_folder(proftpd_store, settings={"drained": True})

    test_more_than_a_thousand_files = None


class TestOpenSshDrained:
    """Only on a drained target does the SFTP backend declare `atomic_rename`."""

    trial = BackendConformance.trial

    @pytest.fixture
    def place(self, openssh_store):
        return on_folder(openssh_store, settings={"drained": True})

    def test_atomic_rename(self, trial):
        assert trial.abilities.atomic_rename
        BackendConformance().test_atomic_rename(trial)


class TestS3(BackendConformance):
    @pytest.fixture
    def place(self, s3_store):
        return on_bucket(s3_store)

    # MinIO puts the same code through this, with less work for the processor.
    test_more_than_a_thousand_files = None


class TestMinio(BackendConformance):
    @pytest.fixture
    def place(self, minio_store):
        return on_bucket(minio_store, wrong_login=with_wrong_keys(minio_store))


@as_listed
class TestSeaweedFs(BackendConformance):
    @pytest.fixture
    def place(self, seaweedfs_store):
        return on_bucket(seaweedfs_store, wrong_login=with_wrong_keys(seaweedfs_store))


@pytest.fixture(scope="module")
def rclone_s3_server(tmp_path_factory):
    with RcloneS3(tmp_path_factory.mktemp("rclone-s3")) as server:
        yield server


@as_listed
class TestRcloneS3(BackendConformance):
    @pytest.fixture
    def place(self, rclone_s3_server):
        store = rclone_s3_server.store()
        return on_bucket(store, wrong_login=with_wrong_keys(store))


@pytest.fixture(scope="module")
def rclone_sftp_server(minio_server, tmp_path_factory):
    with RcloneSftp(tmp_path_factory.mktemp("rclone-sftp"), minio_server.store()) as server:
        yield server


@as_listed
class TestRcloneSftp(BackendConformance):
    @pytest.fixture
    def place(self, rclone_sftp_server):
        server, folder = rclone_sftp_server, os.urandom(6).hex()
        # In a bucket, only this marker keeps an empty folder.
        server.bucket.put(f"{folder}/", b"")
        url, stranger = server.url(f"/{folder}"), server.home / "another_key"
        write_key(stranger)
        return Place(
            url, server.options, wrong_login=Place(url, server.options | {"key_file": str(stranger)})
        )


class TestGcs(BackendConformance):
    @pytest.fixture
    def place(self, gcs_store):
        return on_bucket(gcs_store)

    def test_more_than_a_thousand_files(self, trial, gcs_front, monkeypatch):
        # The emulator is slow, and the size of a page is its only limit, so both shrink to a tenth.
        gcs_front.page_size = 100
        monkeypatch.setattr("mefpub.testing.files._MANY", 103)
        super().test_more_than_a_thousand_files(trial)


class TestAzure(BackendConformance):
    @pytest.fixture
    def place(self, azure_front, azure_store):
        other_key = {"connection_string": connection_string(azure_front.endpoint, key="bm90LXRoZS1rZXk=")}
        return on_bucket(azure_store, wrong_login=Place(azure_store.url, other_key))

    # A page has 5,000 blobs, so tests/azure tries smaller ones.
    test_more_than_a_thousand_files = None


class TestGenericByRename(BackendConformance):
    @pytest.fixture
    def place(self, local_store):
        options = {"visibility": "rename", "mtime_resolution": "20ms", "rename_replaces": True}
        outage = mount_outage(local_store.folder)
        return on_folder(local_store, url=f"local://{local_store.folder}", options=options, outage=outage)
