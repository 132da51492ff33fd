"""Where a rename counts as one step, and what a failed one proves."""

import pytest

from mefpub.backend import PermanentError, TransientError
from samples import mef_name
from servers.object_targets import stage

MEF = mef_name(1, 10)


@pytest.mark.parametrize(
    ("kind", "is_atomic"), [("openssh", True), ("proftpd", True), ("rclone_sftp", False), ("sftp", False)]
)
def test_an_offer_of_posix_rename_is_not_enough(request, connect, kind, is_atomic):
    abilities = connect(request.getfixturevalue(f"{kind}_store"), drained=True).backend.abilities
    assert (abilities.rename_replaces, abilities.atomic_rename) == (True, is_atomic)


@pytest.mark.parametrize(
    ("change", "is_atomic"),
    [
        (lambda quirks: None, True),
        (lambda quirks: setattr(quirks, "banner", "SSH-2.0-OpenSSH_for_Windows_8.1"), False),
        (lambda quirks: quirks.extensions.remove("fstatvfs@openssh.com"), False),
        (lambda quirks: quirks.extensions.add("vendor-id"), False),
        (lambda quirks: setattr(quirks, "file_system_id", 0), False),
        (lambda quirks: quirks.unsupported.add("statvfs"), False),
    ],
    ids=["itself", "Windows", "a smaller subsystem", "a larger subsystem", "FUSE", "no statvfs"],
)
def test_what_only_looks_like_openssh_on_a_disk(connect, sftp_store, change, is_atomic):
    sftp_store.server.pass_for_openssh()
    change(sftp_store.server.quirks)
    assert connect(sftp_store, drained=True).backend.abilities.atomic_rename == is_atomic


def test_a_target_that_is_not_drained_asks_nothing_about_its_file_system(connect, sftp_store):
    sftp_store.server.pass_for_openssh()
    connect(sftp_store).files()
    assert sftp_store.server.requests["statvfs"] == 0


@pytest.mark.parametrize("effect", ["failure", "denied"])
@pytest.mark.parametrize("is_known", [False, True])
def test_a_staged_copy_that_remains_proves_something_only_on_a_known_server(
    connect, sftp_store, effect, is_known
):
    if is_known:
        sftp_store.server.pass_for_openssh()
    target = connect(sftp_store, drained=True)
    sftp_store.server.fail("posix-rename", effect)
    [error] = target.uploads.commit([stage(target, MEF)])
    assert isinstance(error, PermanentError | TransientError)
    assert (isinstance(error, PermanentError) or error.refused) == is_known


@pytest.mark.parametrize("step", ["open", "write", "fsync", "close"])
def test_a_full_disk_fails_the_staging_for_good_and_keeps_the_connection(connect, sftp_store, step):
    target = connect(sftp_store, retries=3)
    sftp_store.server.fail(step, "failure", path="stage-mef")
    error = stage(target, MEF)
    assert isinstance(error, PermanentError) and "disk and quota" in str(error)
    assert sftp_store.all_names() == []
    assert target.uploads.commit([stage(target, MEF)]) == [None]
    assert sftp_store.server.connections == 1
