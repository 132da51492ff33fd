"""The backend against servers that are limited, broken or stalled."""

import random
import socket
import threading

import paramiko
import pytest

from mefpub.backend import AlreadyExistsError, PermanentError, Staged, TransientError
from mefpub.errors import TargetError
from servers import wait_until
from servers.openssh import OpenSsh
from servers.relay import Relay
from servers.store import FolderStore


def sample(count, size):
    return {f"mef_{number}": random.Random(number).randbytes(size) for number in range(count)}


def stage(target, files):
    return target.uploads.stage([target.uploads.new("mef", name, data) for name, data in files.items()])


def deliver(target, store, files):
    staged = stage(target, files)
    assert [answer for answer in staged if not isinstance(answer, Staged)] == []
    assert target.uploads.commit(staged) == [None] * len(files)
    assert {name: store.get(name) for name in store.all_names()} == files
    assert [content.data for content in target.read(list(files), 1 << 24)] == list(files.values())


@pytest.fixture
def server(sftp_store):
    return sftp_store.server


@pytest.fixture
def target(sftp_store, connect):
    return connect(sftp_store)


def test_nothing_is_sent_that_was_not_advertised(sftp_store, server, target):
    server.quirks.extensions = set()
    server.quirks.unknown_request_voids_upload = True
    deliver(target, sftp_store, sample(2, 100_000))
    assert not server.requests.keys() & {"fsync", "setstat", "fsetstat", "posix-rename", "limits"}
    assert server.largest_write == 32768
    assert not target.backend.abilities.rename_replaces


def test_files_and_their_folder_are_synced(server, target):
    staged = stage(target, sample(3, 10))
    assert server.requests["fsync"] == 3 + 1
    target.uploads.commit(staged)
    assert server.requests["fsync"] == 3 + 1 + 1


def test_an_advertised_sync_that_voids_the_upload_is_dropped(sftp_store, server, connect):
    server.quirks.unsupported = {"fsync"}
    server.quirks.unknown_request_voids_upload = True
    deliver(connect(sftp_store, retries=1), sftp_store, sample(1, 10))
    assert server.requests["fsync"] == 1


def test_an_advertised_posix_rename_that_is_refused_is_dropped(sftp_store, server, connect):
    server.quirks.unsupported = {"posix-rename"}
    target = connect(sftp_store, drained=True)
    staged = stage(target, sample(1, 10))
    assert target.uploads.commit(staged)[0].refused
    target.close()
    assert not target.backend.abilities.atomic_rename
    assert target.uploads.commit(staged) == [None]


@pytest.mark.parametrize(("limits", "largest"), [((70000, 65536, 65536, 0), 65536), ((9216, 0, 0, 0), 8192)])
def test_the_advertised_write_size_is_used(sftp_store, server, target, limits, largest):
    server.quirks.limits = limits
    deliver(target, sftp_store, sample(1, 200_000))
    assert server.largest_write == largest


@pytest.mark.parametrize(
    "quirks",
    [
        {"channels": 1},
        {"open_files": 1},
        {"open_files": 5},
        {"channels": 1, "open_files": 1, "one_write_at_a_time": True, "visible_at_close": True},
        {"largest_write": 16384},
        {"largest_read": 10_000},
    ],
    ids=str,
)
def test_it_falls_back_by_itself(sftp_store, server, target, quirks):
    vars(server.quirks).update(quirks)
    deliver(target, sftp_store, sample(50, 10) | sample(3, 100_000))
    assert server.connections == 1


def test_a_fallback_outlives_the_connection(sftp_store, server, target):
    server.quirks.open_files = 1
    stage(target, sample(10, 10))
    target.close()
    server.requests.clear()
    stage(target, sample(10, 10))
    assert server.requests["open"] == 10 + 1


def test_a_server_that_hangs_up_on_a_second_channel(sftp_store, server, connect):
    server.quirks.channels = 1
    server.quirks.hangs_up_on_extra_channel = True
    deliver(connect(sftp_store, retries=1), sftp_store, sample(100, 10))
    assert server.connections == 2


def test_options_force_the_same_fallbacks(sftp_store, server, connect):
    vars(server.quirks).update(
        channels=1, hangs_up_on_extra_channel=True, open_files=1, one_write_at_a_time=True
    )
    options = {"channels": 1, "open_files": 1, "pipeline": False, "write_size": "4KiB"}
    target = connect(sftp_store, drained=True, options=options | {"fsync": False, "posix_rename": False})
    deliver(target, sftp_store, sample(50, 10) | sample(2, 10_000))
    assert (server.requests["open"], server.largest_write) == (2 * 50, 4096)
    assert not server.requests.keys() & {"fsync", "posix-rename"}


def test_only_a_large_batch_opens_more_channels(server, target):
    stage(target, sample(20, 10))
    assert server.channels == 1
    stage(target, sample(100, 10))
    wait_until(lambda: server.channels == 3, "two more channels")


def test_one_unreadable_file_slows_no_other(sftp_store, server, target):
    files = sample(5, 10)
    for name, data in files.items():
        sftp_store.put(name, data)
    server.fail("open", "denied", path="mef_2", times=99)
    answers = target.read(list(files), 10)
    assert [isinstance(answer, PermanentError) for answer in answers] == [False, False, True, False, False]
    assert target.backend.client.server.options.open_files is None


@pytest.mark.parametrize(("request_name", "skip"), [("write", 0), ("write", 1), ("fsync", 0), ("close", 0)])
def test_every_status_is_checked(sftp_store, server, connect, request_name, skip):
    server.fail(request_name, "failure after acting", path="stage-mef", skip=skip)
    target = connect(sftp_store, options={"write_size": 512})
    bad, good = stage(target, sample(2, 1000))
    assert isinstance(bad, PermanentError)
    assert "disk and quota" in str(bad)
    assert sftp_store.all_names() == [good.token]


def test_a_full_disk_shows_at_close(sftp_store, server, target):
    server.quirks.full_at_close = server.quirks.visible_at_close = True
    [answer] = stage(target, sample(1, 100_000))
    assert "failed to close" in str(answer)
    assert sftp_store.all_names() == []
    assert target.backend.client.server.options.pipeline


def test_lost_bytes_are_noticed(server, target):
    server.quirks.largest_write = 100
    assert "has 100 of 1000 bytes" in str(stage(target, sample(1, 1000))[0])


@pytest.mark.parametrize("drained", [False, True])
def test_a_plain_rename_that_overwrites_is_not_given_the_chance(sftp_store, server, connect, drained):
    server.quirks.rename, server.quirks.extensions = "overwrites", set()
    sftp_store.put("mef_0", b"theirs")
    target = connect(sftp_store, drained=drained)
    assert isinstance(target.uploads.commit(stage(target, sample(1, 10)))[0], AlreadyExistsError)
    assert sftp_store.get("mef_0") == b"theirs"
    assert not target.backend.abilities.exclusive_create


@pytest.mark.parametrize(
    ("request_name", "effect", "refused", "renamed"),
    [
        ("lstat", "hang up", True, False),
        ("lstat", "failure", True, False),
        ("rename", "hang up", False, False),
        ("rename", "failure", True, False),
        ("rename", "lose reply", False, True),
        ("rename", "failure after acting", False, True),
        ("rename", "garbage", False, False),
        ("fsync", "hang up", False, True),
    ],
)
def test_a_failed_commit_says_whether_its_fate_is_known(
    sftp_store, server, target, request_name, effect, refused, renamed
):
    staged = stage(target, sample(1, 10))
    server.fail(request_name, effect)
    [answer] = target.uploads.commit(staged)
    assert (type(answer), answer.refused, bool(sftp_store.names())) == (TransientError, refused, renamed)
    assert server.requests["rename"] == (request_name != "lstat")


def test_a_connection_that_died_while_idle_leaves_no_doubt(sftp_store, server, connect):
    target = connect(sftp_store, retries=1)
    threads = set(threading.enumerate())
    staged = stage(target, sample(1, 10))
    threads = set(threading.enumerate()) - threads
    server.hang_up()
    wait_until(lambda: not any(thread.is_alive() for thread in threads), "the connection's threads to end")
    assert target.uploads.commit(staged)[0].refused
    assert target.uploads.find(staged) == [True]


@pytest.mark.parametrize("effect", ["failure", "denied", "garbage", "hang up"])
def test_unknown_is_not_absent(server, target, effect):
    server.fail("stat", effect, path="mef_0")
    with pytest.raises(TargetError, match="cannot look for mef_0"):
        target.stat(["mef_0"])


@pytest.mark.parametrize("effect", ["failure", "garbage", "hang up"])
def test_a_broken_listing_is_not_a_short_one(sftp_store, server, target, effect):
    for name in sample(150, 0):
        sftp_store.put(name, b"")
    server.fail("readdir", effect, skip=1)
    with pytest.raises(TargetError, match="cannot list"):
        target.files()


def test_a_listing_without_attributes(sftp_store, server, target):
    server.quirks.bare_listing = True
    sftp_store.put("mef_0", b"abc", mtime=1000)
    assert [(info.name, info.size, info.mtime) for info in target.files()] == [("mef_0", 3, 1000)]


@pytest.mark.parametrize(
    ("phase", "words"),
    [
        ("banner", "the SSH handshake"),
        ("login", "the login"),
        ("channel", "the start of SFTP"),
        ("subsystem", "the start of SFTP"),
        ("version", "the start of SFTP"),
    ],
)
def test_a_stall_in_connecting_ends(sftp_store, server, connect, capfd, caplog, phase, words):
    server.quirks.stall = phase

    def reaches_the_stall():
        with pytest.raises(TargetError, match=r"no answer from the server for 0\.4 s") as caught:
            connect(sftp_store, timeout=0.4).files()
        return words in str(caught.value)

    # On a busy machine an earlier phase may run out first.
    wait_until(reaches_the_stall, f"a stall during {words}", 20)
    assert (capfd.readouterr().err, caplog.records) == ("", [])


def impatient(target):
    """Shorten the deadline once connected, so that a slow login cannot use it up."""
    connection = target.backend.client._scheduler._connection
    connection.timeout = connection._wire._timeout = connection._transport.clear_to_send_timeout = 0.4
    return connection


@pytest.mark.parametrize("request_name", ["open", "write", "close"])
def test_a_stall_in_a_transfer_ends(server, target, request_name):
    impatient(target)
    server.fail(request_name, "stall")
    [answer] = target.backend.stage([target.uploads.new("mef", "mef_0", bytes(5 << 20))])
    assert "no answer from the server" in str(answer)


def test_a_stall_in_a_key_exchange_ends(sftp_store, server, connect):
    with Relay(server.port, 0) as relay:
        target = connect(sftp_store, url=server.url(sftp_store.folder, relay.port))
        transport = impatient(target)._transport
        relay.frozen = True
        transport._send_kex_init()
        assert "no answer from the server" in str(target.backend.stat(["mef_0"])[0])


def test_a_peer_that_stops_reading_ends_a_write():
    from mefpub_sftp.ssh.wire import Wire

    ours, theirs = socket.socketpair()
    with ours, theirs:
        wire = Wire(ours, 0.1)
        wire.settimeout(0.02)
        with pytest.raises(EOFError):
            wire.send(bytes(16 << 20))
        assert isinstance(wire.failure, TimeoutError)


def test_a_login_script_that_prints_is_named(server, target):
    server.quirks.greeting = b"Welcome!\x1b[0m\n"
    with pytest.raises(TargetError, match=r"sent 'Welcome! \[0m.*login scripts"):
        target.files()


def test_openssh_with_one_session_few_requests_and_frequent_new_keys(tmp_path, connect):
    restricted = "internal-sftp -P posix-rename,fsync"
    with OpenSsh(tmp_path / "sshd", "MaxSessions 1", "RekeyLimit 1M", sftp=restricted) as server:
        store = FolderStore(tmp_path / "in", server.url(tmp_path / "in"), server.options)
        target = connect(store, drained=True)
        deliver(target, store, sample(3, 3 << 20))
        assert not target.backend.abilities.atomic_rename


def test_openssh_without_sftp(tmp_path, connect):
    with OpenSsh(tmp_path / "sshd", sftp=None) as server, pytest.raises(TargetError, match="not offer SFTP"):
        connect(server, url=server.url(tmp_path)).files()


def test_new_keys_at_our_own_request(openssh_store, connect, monkeypatch):
    monkeypatch.setattr(paramiko.packet.Packetizer, "REKEY_BYTES", 1 << 20)
    target = connect(openssh_store)
    transport = target.backend.client._scheduler._connection._transport
    deliver(target, openssh_store, sample(3, 3 << 20))
    assert transport.session_id != transport.H
