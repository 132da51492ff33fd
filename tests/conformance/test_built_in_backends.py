"""Every backend in the wheel, held to the public suite."""

import contextlib
import errno
import os

import pytest

from mefpub.testing import BackendConformance, Place


def on_folder(store, **more):
    def set_mtime(name, time):
        os.utime(store.folder / name, (time, time))

    return Place(**{"url": store.url, "options": store.options, "set_mtime": set_mtime, **more})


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


def on_bucket(store):
    def set_mtime(name, time):
        store.put(name, store.get(name), mtime=time)

    return Place(
        store.url,
        store.options,
        missing_url=f"{store.url.partition('://')[0]}://no-such-bucket/mef",
        set_mtime=set_mtime if store.can_set_mtime else None,
    )


class TestLocal(BackendConformance):
    @pytest.fixture
    def place(self, local_store):
        return on_folder(local_store, outage=mount_outage(local_store.folder))


class TestSftp(BackendConformance):
    @pytest.fixture
    def place(self, sftp_store):
        return on_folder(sftp_store)


class TestOpenSsh(BackendConformance):
    @pytest.fixture
    def place(self, openssh_store):
        return on_folder(openssh_store)


class TestS3(BackendConformance):
    @pytest.fixture
    def place(self, s3_store):
        return on_bucket(s3_store)


class TestMinio(BackendConformance):
    @pytest.fixture
    def place(self, minio_store):
        return on_bucket(minio_store)


class TestGcs(BackendConformance):
    @pytest.fixture
    def place(self, gcs_store):
        return on_bucket(gcs_store)


class TestGenericByRename(BackendConformance):
    @pytest.fixture
    def place(self, local_store):
        options = {"visibility": "rename", "mtime_resolution": "20ms", "rename_replaces": True}
        outage = mount_outage(local_store.folder)
        return on_folder(local_store, url=f"local://{local_store.folder}", options=options, outage=outage)
