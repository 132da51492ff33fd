"""Any other fsspec protocol as a target."""

import sys
import uuid
from datetime import UTC, datetime

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from mefpub.backend import NotFoundError
from mefpub.errors import ConfigError, TargetError
from mefpub.storage.open import open_target
from samples import mef_name

MEF = mef_name(1, 10)
PUT = {"visibility": "put"}
TIME = 1681538341


class Vault(fsspec.AbstractFileSystem):
    """A store with one file, that quotes its credentials in errors."""

    protocol = "vault"
    made = None

    def __init__(self, host, token="", password="", stamp=None, down=False, timeout=None, **rest):
        super().__init__()
        if token == "malformed-token":
            raise ValueError(f"bad token {token}")
        self.stamp, self.down, self.login = stamp, down, f"{password} {token}"
        Vault.made = {"host": host, "token": token, "password": password, "timeout": timeout}

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": fsspec.utils.infer_storage_options(url)["host"]}

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(path)["path"]

    def ls(self, path, detail=True):
        if self.down:
            raise OSError(f"refused {self.login} at https://vault.example/mef?signature=derived")
        return [{"name": f"{path}/{MEF}", "type": "file", "size": 1, "stamp": self.stamp}]


@pytest.fixture
def vault(monkeypatch):
    monkeypatch.setitem(fsspec.get_filesystem_class.__globals__["_registry"], "vault", Vault)

    def connect(field="stamp", **storage):
        options = {**PUT, "mtime_field": field, "storage": storage}
        return open_target("vault://mef:pass%2Fword@depot/mef", options=options, retries=0, timeout=7)

    return connect


def deliver(target):
    assert target.uploads.commit(target.uploads.stage([target.uploads.new("mef", MEF, b"content")])) == [None]


def test_visibility_has_no_default(cli):
    refused = cli("audit", "memory://mef")
    assert refused.code == 2
    assert "options.visibility: this setting is required" in refused.err


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sfpt://host/mef", "no backend serves the scheme 'sfpt'; did you mean 'sftp'"),
        ("ssh://host/mef", "trusts any host key; use the sftp backend"),
        ("abfs://container/mef", "abfs:// is not installed: Install adlfs"),
    ],
)
def test_a_scheme_that_cannot_be_served(url, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(ConfigError, match=message):
        open_target(url, options=PUT)


def test_the_host_is_part_of_the_path_where_the_filesystem_says_so():
    bucket = uuid.uuid4().hex
    deliver(open_target(f"memory://{bucket}/two%20words", options=PUT))
    assert MemoryFileSystem().cat_file(f"/{bucket}/two words/{MEF}") == b"content"


def test_a_rename_that_copies_is_refused():
    memory = MemoryFileSystem(global_store=False, skip_instance_cache=True)
    memory.mkdir("/mef")
    target = open_target("/mef", filesystem=memory, options={"visibility": "rename"})
    [answer] = target.uploads.commit(target.uploads.stage([target.uploads.new("mef", MEF, b"content")]))
    assert "MemoryFileSystem.mv copies and deletes" in str(answer)
    assert not memory.exists(f"/mef/{MEF}")


class Unregistered(LocalFileSystem):
    protocol = "unregistered"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("unregistered://"))


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_supplied_filesystem(tmp_path, wrapped):
    (folder := tmp_path / "in coming" / "mef").mkdir(parents=True)
    filesystem = DirFileSystem(str(tmp_path), LocalFileSystem()) if wrapped else Unregistered()
    path = "in coming/mef" if wrapped else str(folder)
    with open_target(path, filesystem=filesystem, options={"visibility": "rename"}) as target:
        deliver(target)
        assert [(info.name, info.mtime) for info in target.files()] == [
            (MEF, int((folder / MEF).stat().st_mtime))
        ]


def test_the_url_and_the_storage_options_reach_the_filesystem(vault):
    vault(token="t0ken", stamp=TIME).files()
    assert Vault.made == {"host": "depot", "token": "t0ken", "password": "pass/word", "timeout": 7}


@pytest.mark.parametrize(
    "stamp",
    [
        TIME + 0.9,
        TIME * 1000 + 900,
        datetime.fromtimestamp(TIME, UTC),
        "2023-04-15T05:59:01.900Z",
        "2023-04-14T22:59:01-07:00",
        "20230415055901",
        "Sat, 15 Apr 2023 05:59:01 GMT",
    ],
)
def test_the_forms_of_an_mtime(vault, stamp):
    assert vault(stamp=stamp).files()[0].mtime == TIME


@pytest.mark.parametrize(("field", "stamp"), [(None, TIME), ("typo", TIME), ("stamp", "Apr 14 22:59")])
def test_an_unknown_mtime_is_asked_for(vault, field, stamp):
    with pytest.raises(TargetError, match=r"set options\.mtime_field to .*: name, size, stamp, type"):
        vault(field, stamp=stamp).files()


@pytest.mark.parametrize(("storage", "kind"), [({"down": True}, TargetError), ({}, ConfigError)])
def test_secrets_stay_out_of_messages(vault, storage, kind):
    target = vault(token="g00d-token" if storage else "malformed-token", **storage)
    with pytest.raises(kind, match=r"\*\*\*") as raised:
        target.files()
    shown = f"{raised.value} {target!r} {target.settings!r}"
    assert not [secret for secret in ("-token", "pass/word", "pass%2Fword", "derived") if secret in shown]


def test_a_missing_bucket_is_told_from_an_empty_prefix(s3_store):
    options = {**PUT, "storage": s3_store.options}
    assert open_target(s3_store.url.replace("s3:", "s3a:"), options=options).files() == []
    with pytest.raises(TargetError, match="does not exist"):
        open_target("s3a://no-such-bucket/mef", options=options).files()


class OwnErrors(Unregistered):
    def mv(self, source, destination):
        raise RuntimeError("550")

    def rm_file(self, path):
        raise RuntimeError("550")


def test_absent_is_known_without_knowing_the_errors_of_the_library(tmp_path):
    target = open_target(tmp_path, filesystem=OwnErrors(), options={"visibility": "rename"}, retries=0)
    assert isinstance(target.backend.remove([MEF])[0], NotFoundError)
    with pytest.raises(NotFoundError):
        target.move(MEF, "other")
