"""The generic backend on real FTP and WebDAV servers says what is wrong, and what is unsafe."""

import random

import fsspec
import pytest
from webdav4.fsspec import WebdavFileSystem

from mefpub import check_target, open_target
from mefpub.errors import TargetError
from samples import mef_name
from servers.ftp_certificates import Certificates
from servers.ftp_daemons import PASSWORD
from servers.webdav import RcloneWebDav

MEF = mef_name(1, 10)


def on_ftp(store, **storage):
    options = {"visibility": "rename", "mtime_field": "modify", "storage": {"password": PASSWORD, **storage}}
    return open_target(store.url.replace("ftps:", "ftp:"), options=options, retries=0)


def warnings(target):
    checks = check_target(target).checks
    return [f"{c.detail}; {c.hint}" for c in checks if (c.name[:7], c.outcome) == ("backend", "warning")]


def test_a_large_mef_reaches_proftpd(start_ftp):
    store, data = start_ftp("proftpd"), random.Random(1).randbytes(3_000_000)
    uploads = on_ftp(store).uploads
    assert uploads.commit(uploads.stage([uploads.new("mef", MEF, data)])) == [None]
    assert store.get(MEF) == data


def test_hidden_dot_files_are_named_and_do_not_pile_up(start_ftp):
    store = start_ftp("vsftpd")
    failure = str(check_target(on_ftp(store)).error)
    assert 'staging_prefix = "_mefpub"' in failure and "does not exist" not in failure
    assert store.all_names() == []


def test_an_unchecked_certificate_is_a_warning(start_ftp, tmp_path):
    store = start_ftp("pyftpdlib", tls=Certificates(tmp_path / "other", "DNS:other.example"))
    [warning] = warnings(on_ftp(store, tls=True))
    assert "accepts any TLS certificate" in warning and "use the ftps backend" in warning


def test_a_folder_that_cannot_be_listed_is_not_missing(start_ftp, ftp_certificates):
    store = start_ftp("proftpd", tls=ftp_certificates)
    with pytest.raises(TargetError, match=r"incoming exists, but .*; use the ftps backend"):
        on_ftp(store, tls=True).files()
    store.folder.rmdir()
    with pytest.raises(TargetError, match="does not exist"):
        on_ftp(store, tls=True).files()


@pytest.fixture
def on_webdav(local_store, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.get_filesystem_class.__globals__["_registry"], "webdav", WebdavFileSystem)
    with RcloneWebDav(tmp_path / "server", tmp_path) as server:

        def connect(visibility, **storage):
            options = {"visibility": visibility, "storage": {"base_url": server.endpoint, **storage}}
            return open_target("webdav://target", options=options, retries=0)

        yield connect


def test_a_webdav_rename_that_copies_does_not_lead_to_put(on_webdav):
    failure = str(check_target(on_webdav("rename")).error)
    assert "copies and deletes" in failure and "put" not in failure


def test_put_on_a_file_server_and_an_unchecked_certificate_are_warnings(on_webdav):
    unchecked, partial = warnings(on_webdav("put", verify=False))
    assert "remove verify = false" in unchecked
    assert "a crash leaves a part of a MEF under its name" in partial
