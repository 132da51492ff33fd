import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from distributed import Client

from mefpub import TargetError, open_target, verify_target
from samples import line, mef_bytes, mef_name
from servers import free_port, wait_for_port, wait_until

REPORT = "cmr_1681516800_15Apr2023"
FILES = 96

# Each worker stops at its third read, so that one is certain to die with a batch in hand.
STALL = """
import itertools, os, time
from mefpub.storage.filesystem import TargetFileSystem

def dask_setup(worker):
    cat, calls = TargetFileSystem.cat, itertools.count(1)

    def stalling(self, paths, **options):
        if next(calls) == 3:
            open(f"stalled-{os.getpid()}", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.02)
        return cat(self, paths, **options)

    TargetFileSystem.cat = stalling
"""


@contextmanager
def dask(folder, *arguments):
    with open(folder / "dask.log", "ab") as log:
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        process = subprocess.Popen(
            [*command, "--dashboard-address", "127.0.0.1:0"], cwd=folder, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("scheduler"), free_port()
    with dask(folder, "scheduler", "--port", str(port)):
        wait_for_port(port)
        yield f"tcp://127.0.0.1:{port}"


def worker(folder, scheduler, *more):
    return dask(folder, "worker", scheduler, "--no-nanny", "--nthreads", "1", "--local-directory", ".", *more)


def fill(store, files):
    store.put(REPORT, b"".join(line(n, n) for n in range(files)))
    for n in range(files):
        store.put(mef_name(n, n), mef_bytes(4 if n == 1 else 3))


def test_a_cluster_without_workers_is_explained(local_store, scheduler):
    fill(local_store, 1)
    with open_target(local_store.url, timeout="2s") as target, pytest.raises(TargetError, match="no workers"):
        verify_target(target, deep=True, scheduler=scheduler)


def test_the_count_is_whole_though_a_worker_is_killed_midway(local_store, scheduler, tmp_path):
    fill(local_store, FILES)
    (tmp_path / "stall.py").write_text(STALL)
    preload = ("--preload", "stall.py")
    with worker(tmp_path, scheduler, *preload) as doomed, worker(tmp_path, scheduler, *preload):
        with Client(scheduler, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        command = [
            sys.executable,
            "-m",
            "mefpub",
            "verify",
            local_store.url,
            "--deep",
            "--scheduler",
            scheduler,
        ]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as verify:
            try:
                wait_until(
                    lambda: len(list(tmp_path.glob("stalled-*"))) == 2, "both workers to be in a batch"
                )
                doomed.kill()
                doomed.wait()
                (tmp_path / "go").touch()
                out, _ = verify.communicate(timeout=120)
            finally:
                verify.kill()

    assert verify.returncode == 3
    assert f"1 finding\ncounted {3 * FILES + 1} events in {FILES} MEFs\ncount-mismatch" in out


def test_workers_log_in_themselves_and_no_secret_is_shown(sftp_store, scheduler, tmp_path):
    fill(sftp_store, 3)
    server = sftp_store.server
    server.quirks.logins = ("password",)
    url = sftp_store.url.replace("@", f":{quote(server.password)}@", 1)
    with (
        Client(scheduler, set_as_default=False) as client,
        worker(tmp_path, scheduler),
        open_target(url, options=sftp_store.options) as target,
    ):
        assert verify_target(target, deep=True, scheduler=scheduler).events == 10
        assert server.connections > 1

        server.password = "changed"
        with pytest.raises(TargetError, match="on a Dask worker") as refused:
            verify_target(target, deep=True, scheduler=scheduler)
        history = client.run_on_scheduler(lambda dask_scheduler: str(list(dask_scheduler.transition_log)))
        shown = f"{history}{client.get_scheduler_logs()}{(tmp_path / 'dask.log').read_text()}{refused.value}"

    assert "mefpub-verify-" in shown
    assert "sesame" not in shown


def test_a_run_that_loses_its_scheduler_ends_cleanly_and_is_resumed(cli, local_store, tmp_path):
    fill(local_store, FILES)
    (tmp_path / "stall.py").write_text(STALL)
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    arguments = ["verify", local_store.url, "--deep", "--checkpoint", "progress", "--json"]
    command = [sys.executable, "-m", "mefpub", *arguments, "--scheduler", address]
    with (
        dask(tmp_path, "scheduler", "--port", str(port)) as doomed,
        worker(tmp_path, address, "--preload", "stall.py"),
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as verify,
    ):
        try:
            wait_until(lambda: list(tmp_path.glob("stalled-*")), "the worker to be in a batch")
            doomed.kill()
            errors = verify.communicate(timeout=40)[1].decode().splitlines()
        finally:
            verify.kill()

    assert verify.returncode == 1
    assert [text.startswith("error: ") and address in text for text in errors] == [True]
    result = cli(*arguments).json
    assert (result["events"], result["resumed"] > 0) == (3 * FILES + 1, True)


def test_an_unreachable_scheduler_is_explained(local_store):
    address = f"tcp://127.0.0.1:{free_port()}"
    with open_target(local_store.url, timeout="1s") as target, pytest.raises(TargetError, match="be reached"):
        verify_target(target, deep=True, scheduler=address)


def test_without_dask_it_says_what_to_install(cli, local_store, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = cli("verify", local_store.url, "--deep", "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    assert outcome.code == 2
    assert "mefpub[dask]" in outcome.err
