"""The Azure backend, against Azurite and a front that misbehaves."""

import io
import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from adlfs import AzureBlobFileSystem
from azure.core.exceptions import ClientAuthenticationError
from azure.storage.blob import generate_container_sas

from mefpub.backend import (
    AlreadyExistsError,
    ChangedError,
    NotFoundError,
    PermanentError,
    Staged,
    TransientError,
    Upload,
)
from mefpub.errors import ConfigError, TargetError
from mefpub.storage.open import open_target
from samples import mef_name
from servers import free_port
from servers.azure_front import refusal, refuse
from servers.azurite import ACCOUNT, KEY, connection_string
from servers.http_front import Response, cut_reply, lose_request
from servers.object_targets import NoPauses, download, send, stage, target_on

MEF = mef_name(1, 10)
REPORT = "rep_1681455600_14Apr2023"


@pytest.fixture
def target(azure_store):
    with target_on(azure_store) as target:
        yield target


def test_a_plain_commit_is_one_create_only_put(target, azure_front, azure_store):
    assert send(target, MEF) is None
    [put] = azure_front.requests
    assert (put.operation, put.headers["if-none-match"]) == ("put", "*")
    settings = azure_store.blob(MEF).get_blob_properties().content_settings
    assert (settings.content_type, settings.content_encoding) == ("application/gzip", None)


def test_a_staged_commit_is_create_only_and_asks_for_the_uncommitted_block(target, azure_front, azure_store):
    assert send(target, MEF, once=True) is None
    [commit] = azure_front.seen("commit")
    assert commit.headers["if-none-match"] == "*" and b"<Uncommitted>" in commit.body
    assert azure_store.blob(MEF).get_blob_properties().content_settings.content_type == "application/gzip"


@pytest.mark.parametrize("operation", ["put", "commit"])
def test_each_reply_to_a_commit_is_sorted_and_none_is_retried(target, azure_front, operation):
    target.files()
    for reply, kind, refused in [
        (refusal(409, "BlobAlreadyExists"), AlreadyExistsError, None),
        (refusal(412, "ConditionNotMet"), AlreadyExistsError, None),
        (refusal(412, "LeaseIdMissing"), PermanentError, None),
        (refusal(403, "AuthorizationPermissionMismatch"), PermanentError, None),
        (refusal(404), PermanentError, None),
        (Response(307, headers={"location": f"{azure_front.endpoint}/elsewhere"}), PermanentError, None),
        (refusal(429), TransientError, True),
        (refusal(408), TransientError, False),
        (refusal(500, "OperationTimedOut"), TransientError, False),
        (refusal(503, "ServerBusy"), TransientError, False),
        (Response(200, b"<html>Welcome</html>"), TransientError, False),
        (None, TransientError, False),
    ]:
        azure_front.requests.clear()
        azure_front.on(operation, lambda request, forward, reply=reply: reply)
        answer = send(target, MEF, once=operation == "commit")
        assert isinstance(answer, kind) and getattr(answer, "refused", None) == refused, reply
        assert isinstance(answer, AlreadyExistsError | NotFoundError) == (kind is AlreadyExistsError)
        assert len(azure_front.seen(operation)) == 1


def test_no_request_is_repeated(target, azure_front):
    for fault in (refuse(503, "ServerBusy"), lose_request):
        azure_front.requests.clear()
        azure_front.on("", fault, times=3)
        backend = target.backend
        answers = [*backend.stat([MEF]), *backend.read([MEF], 9), *backend.remove([MEF])]
        assert all(isinstance(answer, TransientError) for answer in answers)
        assert len(azure_front.requests) == 3


def test_a_commit_whose_look_fails_was_not_tried(target, azure_front):
    azure_front.on("blocks", lose_request)
    assert send(target, MEF, once=True).refused
    assert azure_front.seen("commit") == []


def test_a_stalled_server_times_out(azure_front, azure_store):
    azure_front.on("put", azure_front.stall, times=None)
    with target_on(azure_store, timeout=0.3) as target:
        for size in (10, 2**20):
            answer = send(target, MEF, bytes(size))
            assert "timed out" in str(answer) and not answer.refused


def test_a_body_that_was_damaged_on_the_way_is_refused(target, azure_front, azure_store):
    def damage(request, forward):
        request.body = request.body.upper()
        return forward(request)

    azure_front.on("put", damage)
    assert send(target, MEF).refused
    assert azure_store.names() == []


def test_a_source_that_shrinks_or_is_too_large_is_not_shown(target, azure_store):
    class Shrinking(Upload):
        def open(self):
            return io.BytesIO(self.source[:-1])

    for upload, words in (
        (Shrinking(MEF, bytes(2**20), 2**20, ""), "no longer"),
        (Upload(MEF, b"", 2**32, ""), "4,000 MiB"),
    ):
        [answer] = target.backend.commit([Staged(MEF, None, upload)])
        assert isinstance(answer, PermanentError) and words in str(answer)
    assert azure_store.names() == []


def test_a_download_is_whole_and_of_one_version(target, azure_front, azure_store):
    data = random.Random(1).randbytes(2**25 + 5)
    azure_store.put(MEF, data)
    assert download(target, MEF) == data
    with target.backend.open(MEF) as file:
        azure_store.put(MEF, data[::-1])
        with pytest.raises(TransientError, match="changed while it was read"):
            file.read()
    azure_store.put(REPORT, b"0123456789")
    azure_front.on("get", cut_reply)
    assert target.read_one(REPORT, 100).data == b"0123456789"


def test_every_page_is_listed_and_new_names_cost_one_request(target, azure_front, azure_store, monkeypatch):
    names = [mef_name(n, n) for n in range(30)]
    for name in names[::2]:
        azure_store.put(name, name.encode())
    listed = {info.name: info for info in target.files()}
    assert target.stat(names) == [listed.get(name) for name in names]
    azure_front.requests.clear()
    assert target.stat([mef_name(n, n, time=1681538287) for n in range(1000)]) == [None] * 1000
    assert len(azure_front.requests) == 1
    monkeypatch.setitem(target.backend._container.once, "results_per_page", 4)
    assert sorted(info.name for info in target.files()) == sorted(names[::2])
    assert len(azure_front.requests) == 5


def test_a_listing_that_is_cut_short_proves_no_name_absent(target, azure_front, azure_store):
    names = [mef_name(n, n) for n in range(20)]
    azure_store.put(names[7], b"x")
    first_page = (
        b'<EnumerationResults ContainerName="c"><Blobs/><NextMarker>m</NextMarker></EnumerationResults>'
    )
    for body in (first_page, b"<html>Welcome</html>"):
        azure_front.on("list", lambda *_, body=body: Response(200, body, {"content-type": "application/xml"}))
        assert [info.name for info in target.stat(names) if info] == [names[7]]


def test_a_page_from_another_server_is_no_empty_listing(target, azure_front):
    for kind in ("text/html", "application/xml"):
        azure_front.on("list", lambda *_, kind=kind: Response(200, b"<p>Hello</p>", {"content-type": kind}))
        with pytest.raises(TransientError):
            list(target.backend.scan("", ("",), ()))


def test_a_missing_container_is_no_absent_file(azure_store):
    with target_on(azure_store, url="az://never-made/mef") as target:
        backend = target.backend
        staged = backend.find_staged([Staged(MEF, "0" * 36)])
        for answer in (*backend.stat([MEF]), *backend.read([MEF], 9), *staged, send(target, MEF)):
            assert not isinstance(answer, NotFoundError)
            assert "the container never-made does not exist" in str(answer)


def test_a_signature_logs_in_and_is_never_shown(azure_front, azure_store, caplog):
    caplog.set_level("DEBUG")
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(ACCOUNT, azure_store.container, KEY, permission="rwdl", expiry=expiry)

    def opened(endpoint):
        text = f"BlobEndpoint={endpoint}/{ACCOUNT};SharedAccessSignature={signature}"
        return target_on(azure_store, options={"connection_string": text}, retries=0)

    with opened(azure_front.endpoint) as target:
        assert send(target, MEF, once=True) is None and download(target, MEF) == b"content"
        azure_front.on("put", lose_request)
        shown = [repr(target.backend.options), str(send(target, REPORT))]
    with opened(f"http://127.0.0.1:{free_port()}") as target:
        answer = send(target, MEF)
    assert answer.refused and "cannot reach 127.0.0.1" in str(answer)
    assert signature.rpartition("sig=")[2][:20] not in " ".join([*shown, str(answer), caplog.text])


def test_a_direct_upload_needs_only_the_right_to_write(azure_front, azure_store):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(ACCOUNT, azure_store.container, KEY, permission="w", expiry=expiry)
    text = f"BlobEndpoint={azure_front.endpoint}/{ACCOUNT};SharedAccessSignature={signature}"
    with target_on(azure_store, options={"connection_string": text}) as target:
        assert target.backend.write_directly([Upload(MEF, bytes(2**20), 2**20, "")]) == [None]
        [denied] = target.backend.read([MEF], 9)
    assert type(denied) is PermanentError and azure_store.get(MEF) == bytes(2**20)


class NoLogin:
    """In place of Azure's chain, which would ask a metadata service."""

    async def get_token(self, *scopes, **options):
        raise ClientAuthenticationError("hunter2")

    async def close(self):
        pass


@pytest.mark.parametrize(
    ("url", "options", "host"),
    [
        ("az://cdr/mef", {"account_name": "lake"}, "lake.blob.core.windows.net"),
        ("abfs://cdr@lake.dfs.core.windows.net/mef", {}, "lake.blob.core.windows.net"),
        ("abfs://cdr@lake.dfs.core.usgovcloudapi.net/mef", {}, "lake.blob.core.usgovcloudapi.net"),
    ],
)
def test_without_a_connection_string_the_usual_chain_is_set_up(url, options, host, monkeypatch):
    for module in ("azure.identity", "azure.identity.aio"):
        monkeypatch.setattr(f"{module}.DefaultAzureCredential", NoLogin)
    with open_target(url, options=options) as target:
        client = target.backend.fs.service_client
        assert (client.url, target.backend.root) == (f"https://{host}/", "cdr/mef")
        assert isinstance(client.credential, NoLogin)


def test_a_chain_without_a_login_is_a_clear_error():
    filesystem = AzureBlobFileSystem("lake", credential=NoLogin(), account_host=f"127.0.0.1:{free_port()}")
    with pytest.raises(TargetError, match="no Azure credential works") as failure:
        open_target("cdr/mef", filesystem=filesystem).files()
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("az:///mef", {}, "az://CONTAINER/PATH"),
        ("az://me:hunter2@cdr/mef", {}, "az://CONTAINER/PATH"),
        ("abfs://lake.dfs.core.windows.net/cdr", {}, "az://CONTAINER/PATH"),
        ("az://cdr", {"account_name": "example.net/hunter2"}, "account_name must be"),
        ("az://cdr", {"connection_string": "hunter2"}, "a valid connection_string"),
        ("az://cdr", {"connection_string": "AccountKey=hunter2"}, "a valid connection_string"),
        (
            "az://cdr",
            {"connection_string": connection_string("http://127.0.0.1:9"), "account_name": "other"},
            "not for the account other",
        ),
    ],
)
def test_bad_settings_are_refused_before_any_request(url, options, message):
    with pytest.raises(ConfigError, match=message) as failure:
        _ = open_target(url, options=options).backend
    assert "hunter2" not in str(failure.value)


def test_a_callers_filesystem_carries_the_requests_and_stays_open(azure_front, azure_store):
    filesystem = AzureBlobFileSystem(**azure_store.options, skip_instance_cache=True)
    with open_target(f"{azure_store.container}/mef", filesystem=filesystem, clock=NoPauses()) as target:
        azure_front.on("commit", lose_request)
        staged = stage(target, MEF, once=True)
        assert isinstance(*target.uploads.commit([staged]), TransientError)
        assert target.uploads.commit([staged]) == [None]
    assert filesystem.cat_file(f"{azure_store.container}/mef/{MEF}") == b"content"


def test_a_subclass_gets_every_write_with_its_condition(azure_store):
    calls = []

    class Noting(AzureBlobFileSystem):
        cachable = False

        def pipe_file(self, path, *more, **settings):
            calls.append("write")
            return super().pipe_file(path, *more, **settings)

        async def _rm_file(self, path):
            calls.append("remove")
            return await super()._rm_file(path)

    with open_target(f"{azure_store.container}/mef", filesystem=Noting(**azure_store.options)) as target:
        assert not target.backend.abilities.put_once
        assert send(target, REPORT, once=True) is None
        assert isinstance(send(target, REPORT), AlreadyExistsError)
        version = target.read_one(REPORT, 100).version
        target.backend.replace(stage(target, REPORT, b"second"), version)
        with pytest.raises(ChangedError):
            target.backend.replace(stage(target, REPORT, b"stale"), version)
        assert azure_store.get(REPORT) == b"second"
        target.remove([REPORT, MEF])
    assert (calls, azure_store.names()) == (["write"] * 4 + ["remove"] * 2, [])


def test_a_released_configuration_stays_on_the_generic_backend(azure_store):
    options = {"visibility": "put", "storage": azure_store.options}
    with open_target(f"abfs://{azure_store.container}/mef", options=options) as target:
        assert target.backend.name == "generic"
        assert send(target, MEF) is None
    assert azure_store.get(MEF) == b"content"


def test_without_the_extra_it_is_listed_and_says_what_to_install(tmp_path):
    def run(*arguments):
        program = "import sys; sys.modules['adlfs'] = None; from mefpub.cli.main import main; main()"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "azure" in [each["name"] for each in json.loads(run("backends", "--json").stdout)["backends"]]
    outcome = run("audit", "az://cdr/mef")
    assert outcome.returncode == 2 and "mefpub[azure]" in outcome.stderr
