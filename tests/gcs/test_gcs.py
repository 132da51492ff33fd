"""The GCS backend, against the emulator and a front that misbehaves."""

import base64
import gzip
import hashlib
import io
import json
import random
import subprocess
import sys

import pytest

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
from samples import line, mef_name, write_mef
from servers import free_port
from servers.gcs_front import GcsFront, refusal, refuse
from servers.http_front import Front, Response, cut_reply, lose_reply, lose_request, self_signed
from servers.object_targets import configure, download, reported, send, stage, target_on

MEF, SECOND = mef_name(1, 10), mef_name(11, 20)
LINES = line(1, 10) + line(11, 20)
REPORT = "rep_1681455600_14Apr2023"


@pytest.fixture
def target(gcs_store):
    with target_on(gcs_store) as target:
        yield target


@pytest.fixture
def publish(cli, gcs_store, spool, tmp_path):
    write_mef(spool, 1, 10)
    write_mef(spool, 11, 20)

    def run(**settings):
        configure(tmp_path, spool, gcs_store, **settings)
        return cli("publish")

    return run


def test_a_commit_is_one_create_only_post_with_a_checksum_and_no_encoding(target, gcs_front, gcs_store):
    assert send(target, MEF) is None
    [post] = gcs_front.requests
    assert (post.method, post.query["ifGenerationMatch"]) == ("POST", "0")
    assert base64.b64encode(hashlib.md5(b"content").digest()) in post.body
    assert "contentEncoding" not in {**gcs_store.resource(MEF), **post.query}
    assert "content-encoding" not in post.headers


def test_each_reply_to_a_commit_is_sorted_and_none_is_retried(target, gcs_front):
    target.files()
    for reply, kind, refused in [
        (refusal(412, reason="conditionNotMet"), AlreadyExistsError, None),
        (refusal(412, reason="orgPolicyConstraintFailed"), PermanentError, None),
        (refusal(403, reason="forbidden"), PermanentError, None),
        (Response(307, headers={"location": f"{gcs_front.endpoint}/elsewhere"}), PermanentError, None),
        (refusal(401), TransientError, True),
        (refusal(409), TransientError, True),
        (refusal(429), TransientError, True),
        (refusal(408), TransientError, False),
        (refusal(503), TransientError, False),
        (Response(200, b"<html>Welcome</html>"), TransientError, False),
        (Response(200, b"{}"), TransientError, False),
        (None, TransientError, False),
    ]:
        gcs_front.requests.clear()
        gcs_front.on("insert", lambda request, forward, reply=reply: reply)
        answer = send(target, MEF)
        assert isinstance(answer, kind) and getattr(answer, "refused", None) == refused, reply
        assert isinstance(answer, AlreadyExistsError) == (kind is AlreadyExistsError)
        assert len(gcs_front.requests) == 1


def test_a_refused_connection_did_nothing(gcs_store):
    with target_on(gcs_store, options={"endpoint_url": f"http://127.0.0.1:{free_port()}"}) as target:
        assert send(target, MEF).refused


def test_a_stalled_server_fails_a_batch_without_trying_each_file(gcs_front, gcs_store):
    gcs_front.on("insert", gcs_front.stall, times=None)
    with target_on(gcs_store, options={"concurrency": 1}, timeout=0.5) as target:
        answers = target.uploads.commit([stage(target, mef_name(n, n)) for n in range(20)])
    assert "timed out" in str(answers[0])
    assert [answer.refused for answer in answers] == [False] + [True] * 19


def test_the_store_refuses_a_body_that_was_damaged_on_the_way(target, gcs_front, gcs_store):
    def damage(request, forward):
        request.body = request.body.replace(b"\r\ncontent\r\n", b"\r\nCONTENT\r\n")
        return forward(request)

    gcs_front.on("insert", damage)
    assert send(target, MEF).refused
    assert gcs_store.names() == []


def test_a_download_that_breaks_off_is_never_taken_for_whole(target, gcs_front, gcs_store):
    gcs_store.put(MEF, b"0123456789")
    gcs_front.on("get", cut_reply)
    assert target.read_one(MEF, 100).data == b"0123456789"
    gcs_front.on("get", cut_reply)
    assert download(target, MEF) == b"0123456789"


def test_gcsfs_repeats_no_request_and_logs_nothing(gcs_front, gcs_store, caplog):
    for fault in (refuse(503), refuse(429), lose_request, gcs_front.stall):
        gcs_front.requests.clear()
        gcs_front.on("", fault, times=3)
        with target_on(gcs_store, timeout=1) as target:
            backend = target.backend
            answers = [*backend.stat([MEF]), *backend.read([MEF], 9), *backend.remove([MEF])]
        assert all(isinstance(answer, TransientError) for answer in answers)
        assert len(gcs_front.requests) == 3
    assert not [record for record in caplog.records if record.name.startswith("gcsfs")]


def test_a_large_file_is_read_in_ranges_of_one_generation(target, gcs_front, gcs_store):
    data = random.Random(1).randbytes(2**23 + 5)
    gcs_store.put(MEF, data)
    assert download(target, MEF) == data
    assert len(gcs_front.requests) == 2
    with target.backend.open(MEF) as file:
        gcs_store.resource(MEF)["generation"] = "7"
        with pytest.raises(TransientError, match="changed while it was read"):
            file.read()


def test_an_empty_file_is_read_with_its_generation(target, gcs_store):
    gcs_store.put(REPORT, b"")
    content = target.read_one(REPORT, 9)
    assert (content.data, content.version) == (b"", gcs_store.resource(REPORT)["generation"])


def test_a_source_that_shrinks_on_its_way_is_not_shown(target, gcs_store):
    class Shrinking(Upload):
        def open(self):
            return io.BytesIO(self.source[:-1])

    [answer] = target.backend.commit([Staged(MEF, None, Shrinking(MEF, bytes(2**20), 2**20, ""))])
    assert isinstance(answer, PermanentError) and "no longer" in str(answer)
    assert gcs_store.names() == []


def test_files_that_another_tool_gave_an_encoding_read_as_meant(target, gcs_store):
    zipped = gzip.compress(b"text")
    for name in (MEF, REPORT):
        gcs_store.put(name, zipped)
        gcs_store.resource(name)["contentEncoding"] = "gzip"
    assert [content.data for content in target.read([MEF, REPORT], 100)] == [zipped, b"text"]


def test_the_mtime_is_the_creation_time(target, gcs_store):
    gcs_store.put(MEF, b"x", 1681538341.75)
    gcs_store.resource(MEF)["updated"] = "2024-01-01T00:00:00.000Z"
    assert [info.mtime_ns for info in target.files() + target.stat([MEF])] == [1681538341_750_000_000] * 2


def test_a_write_that_comes_too_soon_waits_and_keeps_its_condition(target, gcs_front, gcs_store):
    send(target, REPORT, b"first")
    version = target.read_one(REPORT, 100).version
    too_fast = refuse(429, headers={"retry-after": "0"})
    gcs_front.on("insert", too_fast, times=2)
    target.backend.replace(stage(target, REPORT, b"second"), version)
    gcs_front.on("insert", too_fast)
    with pytest.raises(ChangedError):
        target.backend.replace(stage(target, REPORT, b"stale"), version)
    gcs_front.on("insert", too_fast, times=None)
    with pytest.raises(TransientError):
        target.backend.replace(stage(target, REPORT, b"never"), None)
    assert gcs_store.get(REPORT) == b"second"


def test_a_missing_bucket_is_no_absent_file(gcs_store):
    with target_on(gcs_store, url="gs://never-made/mef") as target:
        backend, many = target.backend, [mef_name(n, n) for n in range(20)]
        for answer in (*backend.stat([MEF]), *backend.stat(many), *backend.read([MEF], 9), send(target, MEF)):
            assert not isinstance(answer, NotFoundError)
            assert "the bucket never-made does not exist" in str(answer)


def test_a_404_that_names_no_object_is_checked(target, gcs_front, gcs_store):
    gcs_store.put(MEF, b"x")
    gcs_front.on("get", lambda request, forward: Response(404, b"Not Found"), times=None)
    listed, absent = target.backend.read([MEF, REPORT], 9)
    assert isinstance(listed, TransientError) and isinstance(absent, NotFoundError)


def test_folder_markers_are_not_files(target, gcs_store):
    for name in ("", "sef_1/", "sef_1/a"):
        gcs_store.put(name, b"")
    assert [(info.name, info.is_folder) for info in target.files()] == [("sef_1", True)]
    assert [info.name for info in target.files("sef_1")] == ["sef_1/a"]


def test_stat_agrees_with_scan_and_new_names_cost_one_request(target, gcs_front, gcs_store):
    gcs_front.page_size, chance = 20, random.Random(3)
    names = [mef_name(n, n) for n in range(200)]
    for name in chance.sample(names, 150):
        gcs_store.put(name, name.encode())
    listed = {info.name: info for info in target.files()}
    assert len(listed) == 150
    for wanted in (names, *(chance.choices(names, k=k) for k in (1, 15, 60))):
        assert target.stat(wanted) == [listed.get(name) for name in wanted]
    gcs_front.requests.clear()
    assert target.stat([mef_name(n, n, time=1681538287) for n in range(1000)]) == [None] * 1000
    assert len(gcs_front.requests) == 1


def test_a_token_and_the_object_settings_are_sent(gcs_front, gcs_store):
    options = {"anonymous": False, "token": "ya29.hunter2\n", "project": "payer", "requester_pays": True}
    with target_on(
        gcs_store, options={**options, "kms_key_name": "k/1", "storage_class": "NEARLINE"}
    ) as target:
        assert send(target, MEF) is None
        assert "hunter2" not in repr(target.backend.options)
    [post] = gcs_front.requests
    assert post.headers["authorization"] == "Bearer ya29.hunter2"
    assert (post.query["userProject"], post.query["kmsKeyName"]) == ("payer", "k/1")
    assert b'"storageClass": "NEARLINE"' in post.body


@pytest.mark.parametrize("by_option", [True, False])
def test_a_service_account_logs_in_again_after_a_401(gcs_front, gcs_store, tmp_path, monkeypatch, by_option):
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()
    )
    with Front(gcs_front.endpoint) as login:

        def issue(request, forward):
            answer = {"access_token": f"token-{len(login.requests)}", "expires_in": 3600}
            return Response(200, json.dumps(answer).encode())

        login.on("", issue, times=None)
        account = {"type": "service_account", "client_email": "mefpub@example.net", "project_id": "billing"}
        path = tmp_path / "key.json"
        path.write_text(json.dumps({**account, "private_key": key.decode(), "token_uri": login.endpoint}))
        if not by_option:
            monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        gcs_front.on("list", refuse(401))
        with target_on(
            gcs_store, options={"anonymous": False, "credentials_file": path if by_option else None}
        ) as target:
            assert target.files() == []
    assert [request.headers["authorization"] for request in gcs_front.requests] == [
        "Bearer token-1",
        "Bearer token-2",
    ]


def test_bad_credentials_never_fall_back_on_none(gcs_front, gcs_store, tmp_path, monkeypatch):
    (tmp_path / "key.json").write_text("hunter2")
    gcs_store.options["anonymous"] = False
    with pytest.raises(ConfigError, match=r"key\.json cannot be read as a Google credentials file$"):
        target_on(gcs_store, options={"credentials_file": tmp_path / "key.json"}).files()
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(TargetError, match="no usable Google credentials"):
        target_on(gcs_store).files()
    assert gcs_front.requests == []


def test_tls_is_verified_also_through_a_proxy(gcs_front, tmp_path, monkeypatch):
    context, bundle = self_signed(tmp_path)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with GcsFront(gcs_front.emulator, context) as front, Front(front.endpoint) as proxy:
        with target_on(front.store) as target, pytest.raises(TargetError, match=r"not trusted.*ca_bundle"):
            target.files()
        monkeypatch.setenv("https_proxy", proxy.endpoint)
        with target_on(front.store, options={"ca_bundle": bundle}) as target:
            assert send(target, MEF) is None
    assert [request.method for request in proxy.requests] == ["CONNECT"]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("gs:///mef", {}, "gs://BUCKET/PREFIX"),
        ("gs://cdr/a//b", {}, "write it out plainly"),
        ("gs://cdr", {"endpoint_url": "127.0.0.1:4443"}, "endpoint_url must look like"),
        ("gs://cdr", {"token": "anon"}, "OAuth access token"),
        ("gs://cdr", {"token": "hunter2", "anonymous": True}, "keep one"),
    ],
)
def test_bad_settings_are_refused_before_connecting(url, options, message):
    with pytest.raises(ConfigError, match=message):
        open_target(url, options=options)


def test_without_the_extra_it_is_listed_and_says_what_to_install(gcs_store, tmp_path):
    def run(*arguments):
        program = "import sys; sys.modules['gcsfs'] = None; from mefpub.cli.main import main; main()"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "gcs" in [backend["name"] for backend in json.loads(run("backends", "--json").stdout)["backends"]]
    outcome = run("audit", gcs_store.url)
    assert outcome.returncode == 2 and "mefpub[gcs]" in outcome.stderr


@pytest.mark.parametrize("fault", [lose_reply(), lose_request, refuse(503)], ids=["reply", "request", "503"])
def test_publish_resolves_a_failed_commit(publish, gcs_front, gcs_store, fault):
    gcs_front.on("insert", fault, name=MEF)
    assert publish().code == 0
    assert (gcs_store.names("mef_"), reported(gcs_store)) == (sorted([MEF, SECOND]), LINES)


def test_publish_keeps_to_one_write_a_second_to_a_name(publish, gcs_front, gcs_store):
    gcs_front.seconds_between_writes = 1
    outcome = publish(retries=0)
    assert outcome.code == 0, outcome.err
    assert reported(gcs_store) == LINES
