"""Guessed handles, and batches that are staged while the one before is committed."""

import logging
import random
import threading
from contextlib import closing

import pytest

from mefpub.backend import Staged
from mefpub.config.load import load_config
from mefpub.events.counter import EventCounter
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.api import due_files, publish_spool, send_files
from mefpub.publish.session import Session
from mefpub.spool.scanner import Scanner
from samples import line, mef_name, write_config, write_mef
from servers import wait_until
from servers.openssh import OpenSsh
from servers.store import FolderStore

# The least that opens a further channel.
BATCH = 48


def leftovers(store):
    return [name for name in store.all_names() if "-stage-" in name]


def write_and_read(target, store, tag):
    """Files on both sides of a read's size and of the largest that is written by a guess."""
    sizes = [0, 1, 50, (2 << 20) + 1, 32767, 32768, 70_000, 2, 3]
    files = {f"mef_{tag}_{size}": random.Random(f"{tag} {size}").randbytes(size) for size in sizes}
    staged = target.uploads.stage([target.uploads.new("mef", name, data) for name, data in files.items()])
    assert [answer for answer in staged if not isinstance(answer, Staged)] == []
    assert target.uploads.commit(staged) == [None] * len(files)
    assert {name: store.get(name) for name in files} == files
    read = target.read(list(files), 1 << 24)
    assert {name: content.data for name, content in zip(files, read, strict=True)} == files


def open_second_channel(target, store):
    """Wait until a further channel works on a batch in the background."""
    started = target.uploads.stage_ahead(
        [target.uploads.new("mef", f"mef_{number}", b"x") for number in range(BATCH)]
    )
    wait_until(lambda: target.stat(["absent"]) and leftovers(store), "a further channel")
    target.uploads.cancel(started)
    assert leftovers(store) == []


@pytest.mark.parametrize("handles", ["newest", "oldest", "fresh"])
@pytest.mark.parametrize("first", ["write", "read"])
def test_a_wrong_guess_reaches_no_file_and_is_the_last(sftp_store, connect, caplog, handles, first):
    caplog.set_level(logging.INFO)
    server, target = sftp_store.server, connect(sftp_store)
    server.pass_for_openssh(handles)
    files = {f"mef_{number}": b"content %d" % number for number in range(5)}
    for name, data in files.items():
        sftp_store.put(name, data)
    target.read(list(files), 99)
    if first == "read":
        assert [content.data for content in target.read(list(files), 99)] == list(files.values())
    write_and_read(target, sftp_store, "a")
    strays = server.stray_requests
    assert bool(strays) == ("reuse_handles = false" in caplog.text) == (handles != "newest")
    target.close()
    write_and_read(target, sftp_store, "b")
    assert server.stray_requests == strays


def test_no_guess_is_made_if_the_option_says_so(sftp_store, connect):
    sftp_store.server.pass_for_openssh("fresh")
    write_and_read(connect(sftp_store, options={"reuse_handles": False}), sftp_store, "a")
    assert sftp_store.server.stray_requests == 0


def test_the_folder_is_synced_after_a_file_that_opened_on_its_second_try(sftp_store, connect):
    server, target = sftp_store.server, connect(sftp_store)
    server.pass_for_openssh("newest")
    target.uploads.stage([target.uploads.new("file", "warm", b"x")])
    syncs = server.requests["fsync"]
    server.fail("open", "failure", path="stage-mef", skip=1)
    staged = target.uploads.stage([target.uploads.new("mef", f"mef_{number}", b"x") for number in range(3)])
    assert all(isinstance(file, Staged) for file in staged)
    # Two files and the folder, and then the third file and the folder again.
    assert server.requests["fsync"] - syncs == 5


def test_a_file_that_does_not_open_gets_no_other_files_content(openssh_store, connect):
    target = connect(openssh_store)
    write_and_read(target, openssh_store, "a")
    with target.backend.open("mef_a_50") as kept_open:
        one, absent, other = target.read(["mef_a_1", "absent", "mef_a_2"], 99)
        assert (len(one.data), absent, len(other.data)) == (1, None, 2)
        assert kept_open.read() == openssh_store.get("mef_a_50")


def test_a_read_does_not_overtake_a_lone_staged_file_on_a_further_channel(sftp_store, connect):
    server, target = sftp_store.server, connect(sftp_store)
    server.pass_for_openssh()
    open_second_channel(target, sftp_store)
    server.fail("open", "late", path="stage-lease")
    server.history.clear()
    assert target.backend.abilities.ordered
    assert target.uploads.stage_ahead([target.uploads.new("lease", target.layout.lease, b"ours")])
    assert target.read(["one", "other"], 99) == [None, None]
    assert [(request, "stage-lease" in path) for request, path in server.history[:2]] == [
        ("open", True),
        ("write", True),
    ]


@pytest.fixture
def config(spool, tmp_path):
    """For a spool of three batches."""
    for number in range(3 * BATCH):
        write_mef(spool, number * 10, number * 10 + 9)
    settings = {"spool": {"path": spool}, "targets": {"billing": {"url": "/unused"}}}
    return load_config(write_config(tmp_path / "mefpub.toml", settings))


def assert_contains(store, spool, numbers, **others):
    names = [mef_name(number * 10, number * 10 + 9) for number in numbers]
    expected = {name: (spool / name).read_bytes() for name in names} | others
    assert {name: store.get(name) for name in store.names("mef_")} == expected
    report = b"".join(store.get(name) for name in store.names("cmr_") + store.names("rep_"))
    assert sorted(report.splitlines(True)) == sorted(line(n * 10, n * 10 + 9) for n in numbers)
    assert leftovers(store) == []


def test_files_that_start_and_are_then_held_back_leave_nothing(openssh_store, connect, config, spool):
    target = connect(openssh_store, batch_size=BATCH, duplicates="hold")
    open_second_channel(target, openssh_store)
    (spool / mef_name(500, 509)).write_bytes(b"damaged")
    write_mef(spool, 471, 475)
    conflict = mef_name(700, 709)

    def intrude(name, done, total):
        if done == BATCH:
            wait_until(lambda: leftovers(openssh_store), "the second batch")
            openssh_store.put(conflict, b"theirs")

    result = publish_spool(config, [target], progress=intrude)
    assert result.finished
    assert sorted(finding.kind for finding in result.findings) == ["conflict", "damaged", "held"]
    assert_contains(openssh_store, spool, set(range(3 * BATCH)) - {50, 70}, **{conflict: b"theirs"})


@pytest.mark.parametrize("when", ["at a write", "between batches"])
def test_a_cut_while_the_next_batch_is_under_way(sftp_store, connect, config, spool, when):
    server = sftp_store.server
    server.pass_for_openssh()
    target = connect(sftp_store, batch_size=BATCH, retries=2, drained=True)
    open_second_channel(target, sftp_store)
    if when == "at a write":
        server.fail("write", "hang up", path="stage-mef", skip=BATCH + 8)

    def cut(name, done, total):
        if when == "between batches" and done == BATCH:
            wait_until(lambda: leftovers(sftp_store), "the second batch")
            server.hang_up()

    result = publish_spool(config, [target], progress=cut)
    assert (result.finished, result.findings, server.connections > 1) == (True, (), True)
    assert_contains(sftp_store, spool, range(3 * BATCH))
    staged = [path for request, path in server.history if request == "open" and "stage-mef" in path]
    assert len(set(staged)) == len(staged)


def mefs_opened(server):
    return sum(request == "open" and "stage-mef" in path for request, path in server.history)


@pytest.mark.parametrize("request_name", ["open", "write"])
def test_the_next_batch_gives_way_when_the_disk_is_full(sftp_store, connect, config, spool, request_name):
    server = sftp_store.server
    server.pass_for_openssh()
    target = connect(sftp_store, batch_size=BATCH, drained=True)
    open_second_channel(target, sftp_store)
    left = []

    def look(name, done, total):
        if not done:
            server.fail(request_name, "failure", path="stage-file")
        # All but the witness.
        left.extend(each for each in leftovers(sftp_store) if done and sftp_store.get(each) != b"\n")

    result = publish_spool(config, [target], progress=look)
    assert (result.finished, result.findings, left) == (True, (), [])
    assert_contains(sftp_store, spool, range(3 * BATCH))


@pytest.mark.parametrize(("seconds", "starts"), [(0, True), (6, False)])
def test_the_next_batch_starts_only_on_a_fast_link(sftp_store, connect, config, monkeypatch, seconds, starts):
    server = sftp_store.server
    server.pass_for_openssh()
    target = connect(sftp_store, batch_size=BATCH)
    open_second_channel(target, sftp_store)
    before, now, opened = mefs_opened(server), [0], []
    monkeypatch.setattr(target.clock, "monotonic", lambda: now[0])

    def pass_time(name, done, total):
        now[0] += seconds
        opened.append(mefs_opened(server) - before)

    assert publish_spool(config, [target], progress=pass_time).finished
    assert (opened[1] > BATCH) == starts


def test_a_backlog_on_a_server_with_one_session(tmp_path, connect, config, spool):
    with OpenSsh(tmp_path / "sshd", "MaxSessions 1") as server:
        store = FolderStore(tmp_path / "in", server.url(tmp_path / "in"), server.options)
        assert publish_spool(config, [connect(store, batch_size=BATCH)]).finished
    assert_contains(store, spool, range(3 * BATCH))


def test_a_stop_between_batches_leaves_no_staged_file(openssh_store, connect, config, spool):
    target, stop = connect(openssh_store, batch_size=BATCH), threading.Event()
    open_second_channel(target, openssh_store)

    state = StateFolder.of(config)
    with closing(Scanner(EventCounter(config.events))) as scanner, Session(target, state, config) as session:
        for attempt in session.attempts():
            with attempt:
                resync.if_needed(session)
                files = due_files(config, session.summary)
                send_files(session, scanner, spool, files, progress=lambda *_: stop.set(), stop=stop)
                assert leftovers(openssh_store) == []
    assert session.result.error is None
    assert_contains(openssh_store, spool, range(BATCH))
