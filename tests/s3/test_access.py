"""Credentials, regions, encryption, TLS, proxies and what is imported."""

import base64
import json
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pytest

from mefpub.backend import PermanentError
from mefpub.errors import ConfigError, TargetError
from mefpub.storage.open import open_target
from mefpub_s3.client import address
from samples import mef_name
from servers import require_program
from servers.http_front import Front, Response, self_signed
from servers.object_targets import send, target_on
from servers.s3_front import S3Front, refuse

MEF = mef_name(1, 10)


@pytest.fixture
def aws(tmp_path, monkeypatch):
    """Writes ~/.aws/config, and takes the keys out of the environment."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "no-boto"))
    return (tmp_path / "config").write_text


def signer(request):
    key, _, region, *_ = request.headers["authorization"].partition("Credential=")[2].split("/")
    return key, region


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = secret\n"


def test_the_signature_is_the_one_that_botocore_makes(s3_front, s3_store):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    options = {
        "access_key_id": "a",
        "secret_access_key": "b\n",
        "session_token": "c/+=",
        "region": "eu-west-3",
    }
    with target_on(s3_store, options=options) as target:
        assert send(target, "a b+é~*.gz", once=True) is None
    auth = S3SigV4Auth(Credentials("a", "b", "c/+="), "s3", "eu-west-3")
    assert len(s3_front.requests) == 3
    for request in s3_front.requests:
        unsigned = ("authorization", "accept-encoding", "user-agent")
        headers = {name: value for name, value in request.headers.items() if name not in unsigned}
        theirs = AWSRequest(request.method, s3_front.endpoint + request.target, headers)
        theirs.context["timestamp"] = headers["x-amz-date"]
        signature = auth.signature(auth.string_to_sign(theirs, auth.canonical_request(theirs)), theirs)
        assert request.headers["authorization"].endswith(signature)
        assert headers["x-amz-security-token"] == "c/+="


def test_a_profile_gives_keys_region_and_endpoint(aws, s3_front, s3_store):
    aws(f"[profile lake]\n{keys('lake-key')}region = eu-north-1\nendpoint_url = {s3_front.endpoint}\n")
    with open_target(s3_store.url, options={"profile": "lake"}) as target:
        assert send(target, MEF) is None
    assert signer(s3_front.requests[0]) == ("lake-key", "eu-north-1")


def test_no_credentials_and_no_such_profile_are_named(aws, s3_front, s3_store):
    with pytest.raises(TargetError, match="no AWS credentials were found"):
        target_on(s3_store).files()
    with pytest.raises(ConfigError, match=r"profile \(typo\) could not be found"):
        target_on(s3_store, options={"profile": "typo"}).files()
    with target_on(s3_store, options={"anonymous": True}) as target:
        target.files()
    [request] = s3_front.requests
    assert "authorization" not in request.headers


def test_keys_that_were_rotated_in_their_file_are_read_again(aws, s3_front, s3_store):
    aws(f"[default]\n{keys('old')}")
    with target_on(s3_store) as target:
        target.files()
        aws(f"[default]\n{keys('new')}")
        s3_front.accept_only("new")
        assert target.files() == []
    assert [signer(request)[0] for request in s3_front.requests] == ["old", "old", "new"]


def test_keys_that_are_about_to_expire_are_renewed(aws, s3_front, s3_store, tmp_path):
    def issue(name, minutes):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        answer = {"Version": 1, "AccessKeyId": name, "SecretAccessKey": "secret", "Expiration": expiry}
        (tmp_path / "keys.json").write_text(json.dumps(answer))

    aws(f"[default]\ncredential_process = cat {tmp_path / 'keys.json'}\n")
    issue("first", 5)
    with target_on(s3_store) as target:
        target.files()
        issue("second", 60)
        target.files()
    assert [signer(request)[0] for request in s3_front.requests] == ["first", "second"]


def test_a_role_that_cannot_be_assumed_is_not_the_stores_answer(aws, s3_front, s3_store, monkeypatch):
    role = "role_arn = arn:aws:iam::123456789012:role/lake\nsource_profile = own\nregion = eu-west-1\n"
    aws(f"[default]\n{role}[profile own]\n{keys('own')}")
    denial = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    with Front(s3_front.endpoint) as sts:
        sts.on("", lambda request, forward: Response(403, denial), times=None)
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts.endpoint)
        with target_on(s3_store) as target:
            for answer in (*target.backend.stat([MEF]), send(target, MEF)):
                assert answer.refused and "cannot get AWS credentials" in str(answer)
    assert s3_front.requests == []


def test_a_wrong_secret_is_named_and_not_shown(minio_store):
    options = {"access_key_id": "testing", "secret_access_key": "hunter2"}
    with target_on(minio_store, options=options) as target:
        with pytest.raises(TargetError, match="secret key does not belong") as caught:
            target.files()
        assert "hunter2" not in str(caught.value) + repr(target.backend.options)


def test_the_buckets_region_is_found_unless_one_is_set(s3_front, s3_store):
    s3_front.live_in("ap-south-1")
    with target_on(s3_store) as target:
        assert send(target, MEF) is None
        target.close()
        assert len(target.files()) == 1
    assert [signer(request)[1] for request in s3_front.requests] == ["us-east-1", "ap-south-1", "ap-south-1"]
    with target_on(s3_store, options={"region": "eu-west-1"}) as target:
        assert "in the region ap-south-1; correct the region option" in str(send(target, MEF))


def test_a_read_follows_the_bucket_to_its_region(s3_front, s3_store):
    s3_front.live_in("ap-south-1")
    with target_on(s3_store, retries=0) as target:
        assert target.files() == []


@pytest.mark.parametrize(
    ("endpoint", "bucket", "style", "expected"),
    [
        ("https://s3.eu-west-1.amazonaws.com", "cdr", "auto", ("https://cdr.s3.eu-west-1.amazonaws.com", "")),
        ("https://s3.amazonaws.com", "cdr.v2", "auto", ("https://s3.amazonaws.com", "/cdr.v2")),
        ("https://s3.amazonaws.com", "cdr", "path", ("https://s3.amazonaws.com", "/cdr")),
        ("https://example.net:443/s3/", "cdr", "auto", ("https://example.net", "/s3/cdr")),
        ("http://example.net:9000", "cdr", "virtual", ("http://cdr.example.net:9000", "")),
    ],
)
def test_addressing(endpoint, bucket, style, expected):
    assert address(endpoint, bucket, style) == expected


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"server_side_encryption": "AES256"}, {"ServerSideEncryption": "AES256"}),
        ({"kms_key_id": "alias/cdr"}, {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/cdr"}),
        ({"storage_class": "STANDARD_IA"}, {"StorageClass": "STANDARD_IA"}),
    ],
)
def test_new_objects_get_their_settings(s3_store, options, expected, once):
    with target_on(s3_store, options=options) as target:
        assert send(target, MEF, once=once) is None
    assert expected.items() <= s3_store.head(MEF).items()


def test_owner_payer_and_acl_are_sent(s3_front, s3_store):
    options = {"expected_bucket_owner": "123456789012", "requester_pays": True, "acl": "private"}
    with target_on(s3_store, options=options) as target:
        send(target, MEF)
        target.files()
        target.backend.read([MEF], 9)
        target.backend.remove([MEF])
    assert [request.operation for request in s3_front.requests] == ["put", "list", "get", "delete"]
    assert s3_front.requests[0].headers["x-amz-acl"] == "private"
    for request in s3_front.requests:
        assert request.headers["x-amz-expected-bucket-owner"] == "123456789012"
        assert request.headers["x-amz-request-payer"] == "requester"


def test_tls_is_verified(s3_store, tmp_path, monkeypatch):
    context, bundle = self_signed(tmp_path)
    with S3Front(s3_store, context):
        with pytest.raises(TargetError, match=r"is not trusted.*ca_bundle"):
            target_on(s3_store).files()
        with pytest.raises(ConfigError, match="cannot read the CA bundle"):
            target_on(s3_store, options={"ca_bundle": tmp_path / "absent"}).files()
        with target_on(s3_store, options={"ca_bundle": bundle}) as target:
            assert send(target, MEF, bytes(2**20)) is None
        monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
        with target_on(s3_store) as target:
            assert target.read_one(MEF, 2**20).data == bytes(2**20)


def plain_authority(folder, address):
    """A server's TLS context, and its authority as `openssl req -x509` makes one: with no key usage."""
    openssl = require_program("openssl", "Debian's openssl")
    (folder / "server.ext").write_text(f"subjectAltName = IP:{address}")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"req {key} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile server.ext -out server.pem",
    ):
        subprocess.run([openssl, *command.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context, folder / "ca.pem"


def test_a_plain_authority_is_trusted_although_python_is_strict(s3_store, tmp_path, monkeypatch):
    def as_from_python_3_13(*arguments, default=ssl.create_default_context, **keywords):
        context = default(*arguments, **keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    context, bundle = plain_authority(tmp_path, "127.0.0.1")
    with S3Front(s3_store, context) as front, target_on(s3_store, options={"ca_bundle": bundle}) as target:
        with pytest.raises(OSError, match="key usage"):
            strict = ssl.create_default_context(cafile=bundle)
            HTTPSConnection(front.endpoint.removeprefix("https://"), context=strict).connect()
        assert (send(target, MEF), len(target.files())) == (None, 1)


@pytest.mark.parametrize("problem", ["IP address mismatch", "unable to get local issuer"])
def test_nothing_is_sent_to_a_server_with_another_name_or_authority(s3_store, tmp_path, problem):
    context, bundle = plain_authority(tmp_path, "127.0.0.2" if "mismatch" in problem else "127.0.0.1")
    if "issuer" in problem:
        _, bundle = self_signed(tmp_path)
    with S3Front(s3_store, context) as front, target_on(s3_store, options={"ca_bundle": bundle}) as target:
        for answer in (send(target, MEF), *target.backend.stat([MEF])):
            assert isinstance(answer, PermanentError) and f"is not trusted ({problem}" in str(answer)
    assert front.requests == []


def test_the_authorities_may_be_a_folder(s3_store, tmp_path):
    context, bundle = self_signed(tmp_path)
    (tmp_path / "certs").mkdir()
    (tmp_path / "certs" / "0123abcd.0").symlink_to(bundle)
    with S3Front(s3_store, context), target_on(s3_store, options={"ca_bundle": tmp_path / "certs"}) as target:
        assert (send(target, MEF), len(target.files())) == (None, 1)


def test_keys_in_the_environment_may_end_in_a_newline(minio_store, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing\n")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing-secret\n")
    with target_on(minio_store) as target:
        assert (send(target, MEF), len(target.files())) == (None, 1)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_the_environments_proxy_is_used(s3_store, tmp_path, monkeypatch, scheme, proxy_scheme):
    context, bundle = self_signed(tmp_path)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    tls = {"http": None, "https": context}
    with S3Front(s3_store, tls[scheme]) as front, Front(front.endpoint, tls[proxy_scheme]) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", proxy.endpoint.replace("//", "//me:p%40ss@"))
        with target_on(s3_store, options={"ca_bundle": bundle}) as target:
            assert (send(target, MEF), len(target.files())) == (None, 1)
            target.close()
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            assert (send(target, "other"), len(target.files())) == (None, 2)
    assert [r.method for r in proxy.requests] == (["CONNECT"] * 2 if scheme == "https" else ["PUT", "GET"])
    for request in proxy.requests:
        assert request.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_the_backends_filesystem_neither_caches_nor_retries(s3_front, s3_store):
    s3_store.put("a", b"")
    with target_on(s3_store) as target:
        backend = target.backend
        assert len(backend.fs.ls(backend.root)) == 1
        s3_store.put("b", b"")
        assert len(backend.fs.ls(backend.root)) == 2
        s3_front.on("put", refuse(503, "SlowDown"))
        with pytest.raises(OSError):
            backend.fs.pipe_file(backend.path(MEF), b"x")
    assert len(s3_front.seen("put")) == 1


def test_s3fs_is_imported_when_the_target_is_used(s3_store):
    program = (
        "import sys; from mefpub import open_target\n"
        f"target = open_target({s3_store.url!r}, options={s3_store.options!r})\n"
        "heavy = {'ssl', 's3fs', 'botocore', 'aiohttp', 'urllib3', 'gcsfs'}\n"
        "before = heavy & sys.modules.keys(); target.files()\n"
        "print(before, heavy - sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() {'gcsfs'}\n"


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3:///mef", {}, "no valid bucket"),
        ("s3://key:hunter2@cdr/mef", {}, "go in the options"),
        ("s3://cdr/a/../b", {}, "write it out plainly"),
        ("s3://cdr--use1-az4--x-s3", {}, "directory bucket"),
        ("s3://cdr", {"endpoint_url": "127.0.0.1:9000"}, "endpoint_url must look like"),
        ("s3://cdr", {"endpoint_url": "http://me:hunter2@127.0.0.1"}, "no login"),
        ("s3://cdr", {"secret_access_key": "hunter2"}, "set both or neither"),
        ("s3://cdr", {"server_side_encryption": "AES256", "kms_key_id": "k"}, "aws:kms"),
        ("s3://cdr", {"kms_key_id": "k\r\nx: y"}, "plain ASCII"),
        ("s3://cdr", {"concurrency": 0}, "between 1 and"),
        ("s3://cdr", {"part_size": "1MB"}, "5MiB"),
    ],
)
def test_bad_settings_are_refused_before_connecting(url, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        open_target(url, options=options)
    assert "hunter2" not in str(caught.value)
