"""What S3 and GCS share: how a caller's filesystem is used, and how an upload is read."""

import io
import random

import pytest
from gcsfs.core import GCSFileSystem
from s3fs import S3FileSystem

from mefpub import make_config, open_target, publish_spool
from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    PermanentError,
    Staged,
    TransientError,
    Upload,
)
from samples import line, mef_name, write_mef
from servers.http_front import lose_reply
from servers.object_targets import reported, send, stage, target_on

MEF = mef_name(1, 10)
REPORT = "rep_1681455600_14Apr2023"
WRITES = "put begin part complete insert delete"


@pytest.fixture(params=["s3", "gcs"])
def front(request):
    return request.getfixturevalue(f"{request.param}_front")


def stock_class(front):
    return S3FileSystem if front.store.url.startswith("s3") else GCSFileSystem


def subclass(front, **methods):
    return type("Own", (stock_class(front),), {"__module__": __name__, **methods})


def target_through(kind, front, **settings):
    login = {"token": "anon"} if issubclass(kind, GCSFileSystem) else {}
    filesystem = kind(endpoint_url=front.endpoint, skip_instance_cache=True, **login)
    return open_target(f"{front.store.bucket}/mef", filesystem=filesystem, **settings)


def refusing(front, level):
    """Methods that refuse every write, at one of the levels at which a subclass can."""

    def refuse(self, *arguments, **keywords):
        raise PermissionError("this filesystem is read-only")

    async def refuse_later(self, *arguments, **keywords):
        refuse(self)

    request = "_call_s3" if stock_class(front) is S3FileSystem else "_call"

    async def only_read(self, method, *arguments, **keywords):
        if not method.lower().startswith(("get", "list", "head")):
            refuse(self)
        return await getattr(stock_class(front), request)(self, method, *arguments, **keywords)

    return {
        "methods": dict.fromkeys(("pipe_file", "put_file", "rm_file"), refuse),
        "coroutines": dict.fromkeys(("_pipe_file", "_put_file", "_rm_file"), refuse_later),
        "requests": {request: only_read},
    }[level]


@pytest.mark.parametrize("level", ["methods", "coroutines", "requests"])
def test_a_subclass_that_refuses_every_write_gets_nothing_written(front, spool, level):
    write_mef(spool, 1, 10)
    front.store.put("notes", b"")
    with target_through(subclass(front, **refusing(front, level)), front, drained=True) as target:
        [result] = publish_spool(make_config({"spool": {"path": spool}}), [target]).targets
        assert "read-only" in str(result.error)
        for answer in (send(target, MEF, once=True), *target.backend.remove(["notes"])):
            assert isinstance(answer, PermanentError) and "read-only" in str(answer)
    assert (front.seen(WRITES), front.store.names()) == ([], ["notes"])


@pytest.mark.parametrize("drained", [False, True])
def test_a_subclass_carries_every_request_of_a_pass(front, spool, drained):
    name, calls = "_call_s3" if stock_class(front) is S3FileSystem else "_call", []

    async def counted(self, *arguments, **keywords):
        calls.append(arguments)
        return await getattr(stock_class(front), name)(self, *arguments, **keywords)

    write_mef(spool, 1, 10)
    with target_through(subclass(front, **{name: counted}), front, drained=drained) as target:
        [result] = publish_spool(make_config({"spool": {"path": spool}}), [target]).targets
    assert (result.error, result.published, reported(front.store)) == (None, 1, line(1, 10))
    assert [finding.kind for finding in result.findings] == (["repeated-put"] if drained else [])
    assert len(calls) == len(front.requests)


def test_a_subclass_keeps_the_conditions(front):
    with target_through(subclass(front), front) as target:
        assert send(target, REPORT, b"first") is None
        assert isinstance(send(target, REPORT, b"other"), AlreadyExistsError)
        version = target.backend.read([REPORT], 9)[0].version
        target.backend.replace(stage(target, REPORT, b"second"), version)
        with pytest.raises(ChangedError):
            target.backend.replace(stage(target, REPORT, b"stale"), version)
    assert front.store.get(REPORT) == b"second"


def test_a_subclass_is_not_bypassed_for_an_upload_that_was_left(s3_front, s3_store):
    with target_on(s3_store) as target:
        staged = stage(target, MEF, once=True)
    with target_through(subclass(s3_front), s3_front) as target:
        assert type(*target.backend.commit([staged])) is PermanentError
    assert s3_front.seen("complete put") == []


def test_the_stock_class_commits_once_and_shows_what_was_written(front):
    front.store.put("notes", b"")
    with target_through(stock_class(front), front) as target:
        filesystem, folder = target.backend.fs, target.backend.root
        assert len(filesystem.ls(folder)) == 1
        front.on(WRITES, lose_reply())
        assert not send(target, MEF).refused
        assert (target.backend.abilities.put_once, len(front.seen(WRITES))) == (True, 1)
    assert len(filesystem.ls(folder)) == 2


def test_a_setting_with_a_line_break_is_not_sent(s3_front, s3_store):
    settings = {"s3_additional_kwargs": {"Tagging": "kind=mef\n"}, "skip_instance_cache": True}
    filesystem = S3FileSystem(key="key", secret="secret", endpoint_url=s3_front.endpoint, **settings)
    with open_target(f"{s3_store.bucket}/mef", filesystem=filesystem) as target:
        assert "line break" in str(send(target, MEF))
    assert not s3_front.seen("put")


def test_the_stock_class_brings_its_keys_region_and_settings(s3_front, s3_store):
    filesystem = S3FileSystem(
        key="own-key",
        secret="secret",
        endpoint_url=s3_front.endpoint,
        client_kwargs={"region_name": "eu-west-2"},
        s3_additional_kwargs={"ServerSideEncryption": "AES256"},
        skip_instance_cache=True,
    )
    with open_target(f"{s3_store.bucket}/mef", filesystem=filesystem) as target:
        assert (target.backend.name, send(target, MEF)) == ("s3", None)
    signature = s3_front.seen("put")[0].headers["authorization"]
    assert "Credential=own-key/" in signature and "/eu-west-2/s3/" in signature
    assert s3_store.head(MEF)["ServerSideEncryption"] == "AES256"


def test_the_retries_of_a_callers_filesystem_end_with_the_timeout(front):
    front.on("", front.stall, times=None)
    with target_through(stock_class(front), front, timeout=0.5) as target:
        [answer] = target.backend.read([MEF], 9)
    assert isinstance(answer, TransientError) and "timed out" in str(answer)
    assert len(front.requests) <= 1


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("size", [10, 2**20 + 1])
def test_each_byte_is_read_once_through_open_and_in_pieces(front, size, once):
    data, reads = random.Random(size).randbytes(size), []

    class Source(io.BytesIO):
        def read(self, most):
            reads.append(super().read(most))
            return reads[-1]

    class Watched(Upload):
        def open(self):
            return Source(data)

    with target_on(front.store) as target:
        [staged] = target.backend.stage(
            [Watched(f"dt=2023-04-15/{MEF}", data, size, ".mefpub-stage-mef-0123456789ab", once)]
        )
        assert isinstance(staged, Staged) and target.backend.commit([staged]) == [None]
    assert b"".join(reads) == data == front.store.get(staged.name)
    assert max(map(len, reads)) <= 2**18
