"""Accounts with few rights, on a MinIO that enforces their policies."""

import pytest

from mefpub.backend import AlreadyExistsError, NotFoundError, PermanentError, Staged
from samples import line, mef_name, write_mef
from servers.http_front import lose_reply
from servers.object_targets import configure, send, stage, target_on
from servers.s3_front import COMMITS, refusal

MEF = mef_name(1, 10)
ENCRYPTION = "x-amz-server-side-encryption"

both_ways = pytest.mark.parametrize(
    "way", [{"drained": True}, {"upload": "direct"}], ids=["staged", "direct"]
)


@both_ways
def test_an_account_that_may_only_put_delivers(cli, minio_server, minio_store, spool, tmp_path, way):
    minio_store.options |= minio_server.uploader(minio_store)
    (control := tmp_path / "control").mkdir()
    configure(tmp_path, spool, minio_store, control=control, done_file="{name}.done", **way)
    for low in (1, 11):
        write_mef(spool, low, low + 9)
        outcome = cli("publish")
        assert outcome.code == 0, outcome.out + outcome.err
    mefs = sorted(spool.glob("mef_*"))
    assert minio_store.all_names() == [path.name + end for path in mefs for end in ("", ".done")]
    assert [minio_store.get(path.name) for path in mefs] == [path.read_bytes() for path in mefs]
    assert b"".join(path.read_bytes() for path in control.glob("[cr][me][rp]_*")) == line(1, 10) + line(
        11, 20
    )


@both_ways
def test_its_commit_without_a_reply_is_in_doubt(
    cli, minio_server, minio_front, minio_store, spool, tmp_path, way
):
    minio_store.options |= minio_server.uploader(minio_store)
    (control := tmp_path / "control").mkdir()
    configure(tmp_path, spool, minio_store, control=control, **way)
    write_mef(spool, 1, 10)
    minio_front.on(COMMITS, lose_reply(lambda: minio_store.remove(MEF)), name=MEF)
    for outcome in (cli("publish"), cli("publish")):
        assert outcome.code == 3 and "in-doubt" in outcome.out + outcome.err
    assert minio_store.names() == []


def test_each_denial_is_permanent_and_names_its_right(minio_server, minio_store):
    with target_on(minio_store, options=minio_server.uploader(minio_store), drained=True) as target:
        backend, staged = target.backend, stage(target, mef_name(11, 20), once=True)
        assert send(target, MEF) is None
        assert isinstance(send(target, MEF), AlreadyExistsError)
        with pytest.raises(PermanentError, match="needs s3:ListBucket;"):
            list(backend.scan("", ("",), ()))
        with pytest.raises(PermanentError, match="needs s3:ListBucketMultipartUploads;"):
            backend.staged_uploads([MEF])
        for right, [answer] in [
            ("ListBucket", backend.stat([MEF])),
            ("GetObject", backend.read([MEF], 9)),
            ("DeleteObject", backend.remove([MEF])),
            ("ListMultipartUploadParts", backend.find_staged([staged])),
            ("AbortMultipartUpload", backend.discard([Staged(staged.name, staged.token)])),
        ]:
            assert isinstance(answer, PermanentError) and not isinstance(answer, NotFoundError)
            assert f"needs s3:{right};" in str(answer)


def test_a_policy_that_demands_encryption_is_named_as_a_possible_cause(minio_server, minio_store):
    keys = minio_server.uploader(minio_store, Condition={"StringEquals": {f"s3:{ENCRYPTION}": "aws:kms"}})
    with target_on(minio_store, options=keys) as target:
        for answer in (send(target, MEF), stage(target, MEF, once=True)):
            assert isinstance(answer, PermanentError)
            assert "is also denied if a policy demands an encryption" in str(answer)
            assert "set the option server_side_encryption, kms_key_id" in str(answer)


def test_the_option_that_the_denial_names_ends_it(s3_front, s3_store):
    def demand(request, forward):
        is_encrypted = request.headers.get(ENCRYPTION) == "aws:kms"
        return forward(request) if is_encrypted else refusal(403, "AccessDenied")

    s3_front.on("put", demand, times=None)
    with target_on(s3_store) as target:
        assert "kms_key_id" in str(send(target, MEF))
    with target_on(s3_store, options={"kms_key_id": "alias/cdr"}) as target:
        assert send(target, MEF) is None
