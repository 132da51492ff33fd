"""The ledger tells an empty mount point from a target that never got a MEF."""

from samples import write_config, write_mef


def test_an_empty_mount_point_is_not_called_sound(cli, tmp_path, spool, local_store):
    targets = {"lake": local_store.settings()}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": targets})
    write_mef(spool, 1, 10)
    assert [cli(command).code for command in ("audit", "publish", "audit")] == [0, 0, 0]
    local_store.folder.rename(local_store.folder.with_name("unmounted"))
    local_store.folder.mkdir()

    outcome = cli("audit")

    assert (outcome.code, "Is it mounted?" in outcome.err) == (1, True)
