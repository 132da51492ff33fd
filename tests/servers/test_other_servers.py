"""The other servers listen on loopback alone, take a MEF, and keep their port and files over a restart."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from samples import write_config, write_mef


def listening_addresses(daemon):
    sockets = set()
    # ProFTPD hides its descriptors from a plain user. Its one port then finds its socket.
    with suppress(PermissionError):
        for descriptor in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                sockets.add(os.readlink(descriptor))
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    own = [row for row in rows if f"socket:[{row[9]}]" in sockets or row[1].endswith(f":{daemon.port:04X}")]
    return {row[1].partition(":")[0] for row in own if row[3] == "0A"}


@pytest.mark.parametrize(
    "server", ["proftpd", "dropbear", "asyncssh", "seaweedfs", "rclone_s3", "rclone_sftp"]
)
def test_a_server_is_on_loopback_and_comes_back_after_a_restart(request, server, cli, spool, tmp_path):
    store = request.getfixturevalue(f"{server}_store")
    for daemon in (store.server, getattr(store.server, "volumes", store.server)):
        assert listening_addresses(daemon) == {"0100007F"}
    write_config(tmp_path / "mefpub.toml", {"spool": {"path": spool}, "targets": {"it": store.settings()}})

    first = write_mef(spool, 1, 10)
    assert cli("publish").code == 0
    store.server.restart()
    second = write_mef(spool, 11, 20)
    assert cli("publish").code == 0

    assert {name: store.get(name) for name in store.names("mef_")} == {
        path.name: path.read_bytes() for path in (first, second)
    }
