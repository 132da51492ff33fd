"""`check` finds what only a real upload would: a limit on size, a part that shows, a missing header."""

from fsspec.implementations.local import LocalFileSystem

from mefpub import check_target, make_config, open_target
from mefpub.backend import Backend, PermanentError, Visibility, hookimpl
from mefpub_local.supplied import SuppliedBackend
from samples import mef_name
from servers import wait_until
from servers.webdav import RcloneWebDav


class OnDisk(Backend):
    name, schemes = "trial", ("trial",)
    visibility, mtime_semantics = Visibility.RENAME, SuppliedBackend.mtime_semantics

    def connect(self):
        return LocalFileSystem(skip_instance_cache=True)


class TakesTwoMegabytes(OnDisk):
    def write(self, upload, path):
        if upload.size > 2_000_000:
            raise PermanentError("too large")
        super().write(upload, path)


def failures(backend, url, config=None):
    class Plugin:
        @hookimpl
        def mefpub_backends(self):
            return [backend]

    with open_target(url, plugins=[Plugin()], timezone="UTC") as target:
        return {c.name: c.detail for c in check_target(target, config=config).checks if c.outcome == "failed"}


def test_the_large_file_has_the_size_of_the_spools_mefs(local_store, spool):
    url, config = f"trial://{local_store.folder}", make_config({"spool": {"path": spool}})
    assert failures(TakesTwoMegabytes, url, config) == {}
    (spool / mef_name(1, 9)).write_bytes(bytes(3_000_000))
    assert failures(TakesTwoMegabytes, url, config) == {"large file": "cannot write a file: too large"}
    assert local_store.all_names() == []


def test_a_policy_that_demands_a_header_is_named(minio_server, minio_store):
    objects = f"arn:aws:s3:::{minio_store.bucket}*"
    without = {"Null": {"s3:x-amz-server-side-encryption": ["true"]}}
    minio_store.options |= minio_server.account(
        {"Effect": "Allow", "Action": ["s3:*"], "Resource": [objects]},
        {"Effect": "Deny", "Action": ["s3:PutObject"], "Resource": [objects], "Condition": without},
    )
    with open_target(timezone="UTC", **minio_store.settings()) as target:
        result = check_target(target)
    assert "server_side_encryption" in str(result.error) and not result.settings


def test_a_key_that_cannot_be_used_fails(local_store, tmp_path):
    (tmp_path / "key.asc").write_text("no key")
    with open_target(local_store.url, timezone="UTC", encrypt_to=[tmp_path / "key.asc"]) as target:
        [finding] = check_target(target).findings
    assert finding.message.startswith(f"keys: {tmp_path / 'key.asc'}")


def test_a_put_to_a_real_webdav_server_shows_a_part(local_store, tmp_path):
    with RcloneWebDav(tmp_path / "server", tmp_path) as server:
        options = {"visibility": "put", "storage": {"base_url": server.endpoint}}
        with open_target("webdav://target", options=options, timezone="UTC") as target:
            found = {check.name: check for check in check_target(target).checks}
    assert found["cut-off"].outcome == "failed", found


def test_a_store_that_writes_an_object_in_place_fails(rclone_s3_store, monkeypatch):
    store = rclone_s3_store
    pauses = []

    def shows_half():
        listing = store.client.list_objects_v2(Bucket=store.bucket)
        return any(2**17 < item["Size"] <= 2**19 for item in listing.get("Contents", ()))

    def pause(seconds):
        """The one midway lasts until the server has written what it was sent."""
        if seconds == 0.1 and not pauses:
            pauses.append(wait_until(shows_half, "the first half"))

    with open_target(timezone="UTC", **store.settings()) as target:
        monkeypatch.setattr(target.clock, "sleep", pause)
        [finding] = check_target(target).findings
    assert finding.message.startswith("cut-off: a file shows while it is being uploaded")
    assert store.all_names() == []
