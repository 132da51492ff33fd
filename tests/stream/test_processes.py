"""The real command, on real pipes, with real signals."""

import contextlib
import json
import subprocess
import sys
import threading

import pytest

from servers import wait_until
from stream_rig import ids, lines, paths, stored, through


@pytest.fixture
def start(engine):
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "mefpub", "stream", *arguments]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, cwd=engine.folder, stdin=pipe, stdout=pipe, bufsize=0))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdin.close()
        process.stdout.close()


def send(process, data):
    view = memoryview(data)
    with contextlib.suppress(BrokenPipeError):
        while view:
            view = view[process.stdin.write(view) :]


def next_ack(writer):
    return int(writer.stdout.readline().rpartition(b"-")[2])


def test_a_follower_sees_what_an_idle_writer_has_and_sigterm_ends_both(cli, engine, start):
    engine.set("stream", reorder_wait="0.2s")
    follower, writer = start("read", "--follow"), start("write")

    def followed(count):
        return [json.loads(follower.stdout.readline())["gtc"] for _ in range(count)]

    for gtcs in ([1, 2], [3], through(4, 35), [38], [36]):
        send(writer, lines(gtcs))
        assert followed(len(gtcs)) == gtcs
    assert paths(engine.tree)[-1] == "cur_events/mtx_1537400038_38_38.gz"
    second = cli("stream", "write", input=lines([37]))
    assert (second.code, "stream fill --log" in second.err) == (4, True)
    assert cli("stream", "fill", "--log", "-", input=lines(through(1, 99))).code == 0
    assert followed(1) == [37]
    send(writer, b'{"gtc": 39, "ti')
    for process in (writer, follower):
        process.terminate()
        assert process.wait() == 0
    assert stored(engine.tree) == through(1, 38)
    assert list((engine.tree / "cur_events").iterdir()) == []


def test_kill_9_loses_nothing_that_was_acknowledged(cli, engine, start):
    engine.set("stream", gtcs_per_file=7000, reorder_wait="0s")
    gtcs = through(1, 60_000)
    for goal in (1, 15_000, 29_000, 41_000):
        writer = start("write", "--ack")
        sender = threading.Thread(target=send, args=(writer, lines(gtcs[: goal + 15_000])))
        sender.start()
        while (acknowledged := next_ack(writer)) < goal:
            pass
        writer.kill()
        assert writer.wait() == -9
        sender.join()
        assert engine.write([]).findings == ()
        kept = stored(engine.tree)
        assert kept == gtcs[: len(kept)] and len(kept) >= acknowledged
    engine.write(gtcs)
    assert stored(engine.tree) == gtcs


def test_every_other_command_runs_beside_a_writer(cli, engine, start):
    engine.set("stream", retention="0s", reorder_wait="0s")
    engine.set("generate", max_age="0s")
    writer = start("write")
    wait_until((engine.tree / "cur_events").exists, "the tree")
    for low in range(1, 1500, 100):
        send(writer, lines(through(low, low + 99)))
        for command in (["stream", "archive"], ["generate"], ["stream", "expire"], ["stream", "fill"]):
            assert cli(*command).code in (0, 3)
    writer.stdin.close()
    assert writer.wait() == 0
    assert cli("generate").code == cli("stream", "check").code == 0
    assert engine.billed() == ids(through(1, 1500))


def test_a_closed_input_is_named(engine):
    command = ["sh", "-c", '"$0" -m mefpub stream write <&-', sys.executable]
    done = subprocess.run(command, cwd=engine.folder, capture_output=True, text=True)
    assert (done.returncode, "standard input is closed" in done.stderr) == (2, True)
