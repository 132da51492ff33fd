"""A backend with only `connect` and its declarations gets every setting of a partner from the core."""

import hashlib
import shutil

import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from mefpub import ConfigError, make_config, open_target, publish_spool
from mefpub.backend import Backend, MtimeClock, MtimeSemantics, StampedAt, Visibility, hookimpl
from samples import line, mef_name, write_mef
from servers.gnupg import GnuPG


def semantics(field):
    return MtimeSemantics(
        field=field,
        clock=MtimeClock.SERVER,
        stamped_at=StampedAt.LAST_WRITE,
        resolution=1.0,
        kept_by_rename=False,
    )


class Renaming(Backend):
    name, schemes = "renaming", ("renaming",)
    visibility, mtime_semantics = Visibility.RENAME, semantics("mtime")

    def connect(self):
        return LocalFileSystem(skip_instance_cache=True)


class Putting(Backend):
    name, schemes = "putting", ("putting",)
    visibility, mtime_semantics = Visibility.PUT, semantics("created")

    def connect(self):
        return MemoryFileSystem(skip_instance_cache=True)


class Plugin:
    mefpub_api_version = 1

    @hookimpl
    def mefpub_backends(self):
        return [Renaming, Putting]


@pytest.fixture(scope="module")
def consumer(tmp_path_factory):
    key = tmp_path_factory.mktemp("key") / "billing.pub.asc"
    with GnuPG() as gpg:
        key.write_bytes(gpg.public(gpg.new_pair("billing")))
        yield gpg, key


@pytest.mark.parametrize("has_control", [False, True], ids=["", "control"])
@pytest.mark.parametrize("upload", ["staged", "direct"])
@pytest.mark.parametrize("backend", [Renaming, Putting])
def test_it_gets_them_all_at_once(spool, tmp_path, consumer, backend, upload, has_control):
    (gpg, key), fs = consumer, backend.connect(None)
    root, lists = f"{tmp_path}/target", f"{tmp_path}/control" if has_control else f"{tmp_path}/target"
    for folder in (root, lists):
        fs.makedirs(folder, exist_ok=True)
    settings = {"folders": "%Y/%m", "done_file": "{name}.done", "encrypt_to": [key], "bandwidth": "1MB"}
    settings |= {"control": f"{backend.name}://{lists}"} if has_control else {}
    config, mef = make_config({"spool": {"path": spool}}), write_mef(spool, 1, 9)

    for published in (1, 0):
        url = f"{backend.name}://{root}"
        with open_target(url, plugins=[Plugin()], timezone="UTC", upload=upload, **settings) as target:
            [result] = publish_spool(config, [target]).targets
        assert (result.error, result.published) == (None, published)
        shutil.rmtree(spool / ".mefpub")

    name = f"{mef_name(1, 9)}.gpg"
    path, message = f"{root}/2023/04/{name}", fs.cat_file(f"{root}/2023/04/{name}")
    assert [each for each in fs.find(root) if has_control or "/mef_" in each] == [path, f"{path}.done"]
    assert gpg.decrypt(message)[0] == mef.read_bytes()
    assert fs.cat_file(f"{path}.done") == f"{hashlib.sha256(message).hexdigest()}  {name}\n".encode()
    assert list(fs.cat(f"{lists}/rep_*").values()) == [line(1, 9)]


def test_it_refuses_a_file_mode_by_name(tmp_path):
    with pytest.raises(ConfigError, match="file_mode: the renaming backend"):
        open_target(f"renaming://{tmp_path}", plugins=[Plugin()], file_mode="0640")
