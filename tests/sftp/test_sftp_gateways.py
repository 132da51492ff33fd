"""`mefpub publish` to a drained bucket behind something whose rename copies and then deletes."""

import os

import pytest

from samples import mef_name
from servers import require_program
from servers.drained import DrainedTarget
from servers.rclone import GatewayStore
from servers.rclone_mount import RcloneMount
from servers.s3_front import refusal

FIRST = mef_name(1, 1)


@pytest.fixture(params=["rclone serve sftp", "FUSE", "FUSE under OpenSSH"])
def gateway(request, minio_front, tmp_path):
    if request.param == "rclone serve sftp":
        yield request.getfixturevalue("rclone_sftp_store")
        return
    require_program("fusermount3", "fuse3")
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this user cannot mount with FUSE")
    with RcloneMount(tmp_path / "rclone", minio_front.store) as mount:
        store = GatewayStore(mount)
        if "OpenSSH" in request.param:
            server = request.getfixturevalue("openssh_server")
            store.url, store.options = server.url(mount.folder), server.options
        yield store


@pytest.mark.parametrize("is_taken", [False, True], ids=["left", "taken in between"])
def test_a_rename_whose_delete_fails_delivers_once(cli, spool, gateway, minio_front, is_taken):
    target = DrainedTarget(cli, spool, gateway, 1)

    def fail_once(request, forward):
        if FIRST not in gateway.names():
            return forward(request)
        minio_front.rules.clear()
        if is_taken:
            target.consumer.take()
        return refusal(403, "AccessDenied")

    minio_front.on("delete", fail_once, name=".mefpub-stage-mef", times=None)
    assert target.finish() == ([FIRST] if is_taken else [])
    assert minio_front.rules == []


def test_check_says_that_the_rename_is_not_atomic(cli, spool, gateway):
    DrainedTarget(cli, spool, gateway, 0)
    [staging] = [row for row in cli("check").out.splitlines() if "staging " in row]
    assert "warning" in staging and "in doubt" in staging
