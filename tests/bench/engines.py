"""One service for many engines, each with three targets: SFTP, MinIO and local disk."""

import itertools
import os
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from bench import material
from bench.material import LARGE, SMALL
from bench.measuring import Run, require
from servers import require_program, wait_until
from servers.minio import MinioServer
from servers.relay import relay_process

# One round of lease renewals.
_IDLE_SECONDS = 20
_MOST_MEGABYTES = 300
_MOST_PER_CENT = 5
_MOST_LOGINS = 4


def many_engines(bench, count, program, round_trip):
    """A run's CPU seconds are those of 100 idle seconds, and so a percentage of one core."""
    names = [f"e{number}" for number in range(max(bench.sized(count), 2))]
    spools, billing, copy, waiting = (bench.fresh() for _ in range(4))
    for folder, name in itertools.product((spools, billing, copy), names):
        (folder / name).mkdir()
    # So that the counting processes start, and count towards the memory.
    for name in names[:2]:
        material.fill_spool(spools / name, 2, bench.sized(LARGE))
    indexes = itertools.count(2 * LARGE // SMALL)

    with ExitStack() as stack:
        minio = MinioServer(bench.folder / "minio", require_program("minio", "conda-forge's minio-server"))
        port = stack.enter_context(relay_process(stack.enter_context(minio).port, round_trip))
        os.environ.update(minio.environment)
        lake, remote = minio.store(), stack.enter_context(bench.sftp())
        targets = {
            "billing": {**remote.target(billing), "url": remote.target(billing)["url"] + "/{engine}"},
            "lake": {"url": lake.url + "/{engine}", "options": {"endpoint_url": f"http://127.0.0.1:{port}"}},
            "copy": {"url": f"{copy}/{{engine}}"},
        }
        config = bench.config(
            engines={name: {"spool": {"path": spools / name}} for name in names}, targets=targets
        )
        log = bench.folder / "log"
        service = stack.enter_context(
            subprocess.Popen([program, "run", "-c", config], stderr=stack.enter_context(log.open("w")))
        )
        stack.callback(service.terminate)

        def deliver(engine):
            """The log has a line for each target once its report is written."""
            index, line = next(indexes), f" {engine}: "
            material.fill_spool(waiting, 1, SMALL, index)
            name, start, started = material.mef_name(index, SMALL), log.stat().st_size, time.perf_counter()
            shutil.move(waiting / name, spools / engine)
            while not all(
                f"{line}{target}: published 1 MEF" in log.read_text()[start:] for target in targets
            ):
                require(time.perf_counter() < started + 60, f"{name} was not reported")
                time.sleep(0.005)
            seconds = time.perf_counter() - started
            for folder in (billing, copy):
                reports = (folder / engine).glob("rep_*")
                require(
                    any(name in path.read_text() for path in reports), f"{folder} has not reported {name}"
                )
            require(lake.get(f"{engine}/{name}") == (spools / engine / name).read_bytes(), f"{name} differs")
            return seconds

        def ours():
            seconds = max(deliver(engine) for engine in names)
            before, idle = _cpu_seconds(service.pid), max(_IDLE_SECONDS * min(bench.scale, 1), 0.1)
            time.sleep(idle)
            per_cent = (_cpu_seconds(service.pid) - before) * 100 / idle
            megabytes = sum(map(_peak_megabytes, _family(service.pid)))
            if bench.scale == 1:
                require(per_cent < _MOST_PER_CENT, f"it idles at {per_cent:.1f}% of a core")
                require(megabytes < _MOST_MEGABYTES, f"it takes {megabytes:.0f} MB")
            return Run(seconds, per_cent, megabytes)

        wait_until(lambda: log.read_text().count("the active instance") == len(names), "every engine")
        wait_until(lambda: log.read_text().count("published 2 MEFs") == 2 * len(targets), "the large MEFs")
        logins = remote.server.log.read_text().count("Accepted publickey")
        require(logins <= _MOST_LOGINS, f"it has logged in {logins} times")
        yield ours, lambda: Run(1.0)


def _family(pid):
    family = [pid]
    for member in family:
        for children in Path(f"/proc/{member}/task").glob("*/children"):
            with suppress(OSError):
                family += map(int, children.read_text().split())
    return family


def _cpu_seconds(pid):
    stats = (Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in _family(pid))
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
