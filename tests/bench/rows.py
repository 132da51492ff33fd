"""The benchmark's rows. Each is a generator that sets up, and yields two functions: ours and the peer."""

import filecmp
import hashlib
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import material, reconciling, years
from bench.encrypted import encrypted_delivery
from bench.engines import many_engines
from bench.large_report import large_report
from bench.material import LARGE, SMALL
from bench.measuring import Run, measure, require
from bench.sealing import sealing
from samples import write_config
from servers import require_program, wait_until
from servers.azurite import ACCOUNT, KEY, Azurite
from servers.ftp_daemons import PASSWORD, ProFtpdFtp
from servers.minio import MinioServer
from servers.openssh import OpenSsh
from servers.relay import relay_process

MEFPUB = Path(sysconfig.get_path("scripts"), "mefpub")
ROUND_TRIP = 0.020
DATED = "dt=%Y-%m-%d-%H"
ROWS = {}


@dataclass(frozen=True)
class Row:
    title: str
    peer: str
    must: float | None
    aim: float | None
    set_up: object


def row(key, title, peer, must, aim=None):
    def register(function):
        ROWS[key] = Row(title, peer, must, aim, contextmanager(function))

    return register


class Bench:
    """One row's scratch folder, and the factor on its sizes."""

    def __init__(self, folder, scale):
        self.folder = folder
        self.scale = scale
        self._numbers = itertools.count()

    def sized(self, count):
        return max(round(count * self.scale), 1)

    def fresh(self):
        """Nothing is deleted between runs: a file system is slow to reuse what was just freed."""
        folder = self.folder / f"run-{next(self._numbers)}"
        folder.mkdir()
        return folder

    def config(self, **settings):
        home = self.fresh()
        return write_config(home / "mefpub.toml", {"timezone": "UTC", "state": home / "state", **settings})

    @contextmanager
    def sftp(self):
        with OpenSsh(self.folder / "ssh") as server, relay_process(server.port, ROUND_TRIP) as port:
            yield Remote(server, port)


@dataclass(frozen=True)
class Remote:
    server: OpenSsh
    port: int

    def target(self, folder):
        return {"url": self.server.url(folder, self.port), "options": self.server.options}

    def rsync(self, *arguments):
        return measure([rsync(), "-a", "-e", shlex.join(self.server.ssh_command(self.port)), *arguments])


def rsync():
    return require_program("rsync", "Debian's rsync")


def mefpub(*arguments, **how):
    run = measure([MEFPUB, *arguments, "--json"], **how)
    return run, json.loads(run.output)


def publish(config, files, events):
    run, result = mefpub("publish", "-c", config)
    require(
        (result["published"], result["events"], result["reported"]) == (files, files * events, files), result
    )
    return run


def require_copies(spool, folder):
    names = os.listdir(spool)
    require(
        filecmp.cmpfiles(spool, folder, names, shallow=False)[0] == names, f"{folder} differs from the spool"
    )


def copying(bench, count, events, target_of, peer_command):
    spool = material.fill_spool(bench.folder / "spool", count, events)

    def ours():
        folder = bench.fresh()
        run = publish(bench.config(spool={"path": spool}, targets={"t": target_of(folder)}), count, events)
        require_copies(spool, folder)
        return run

    def peer():
        folder = bench.fresh()
        run = peer_command(spool, folder)
        require_copies(spool, folder)
        return run

    return ours, peer


def to_local_disk(bench, **settings):
    yield copying(
        bench,
        bench.sized(5000),
        SMALL,
        lambda folder: {"url": folder, **settings},
        lambda spool, folder: measure([rsync(), "-a", "--fsync", f"{spool}/", folder]),
    )


def over_sftp(bench, count, events, **settings):
    with bench.sftp() as remote:
        yield copying(
            bench,
            count,
            events,
            lambda folder: remote.target(folder) | settings,
            lambda spool, folder: remote.rsync("--fsync", f"{spool}/", f"127.0.0.1:{folder}/"),
        )


@row("local", "5,000 small MEFs to local disk", "rsync -a --fsync", 0.55, 0.3)
def local(bench):
    yield from to_local_disk(bench)


@row("local-drained", "The same, drained", "rsync -a --fsync", None)
def local_drained(bench):
    yield from to_local_disk(bench, drained=True)


@row("sftp-small", "5,000 small MEFs over SFTP", "rsync -a --fsync over ssh", 0.75, 0.5)
def sftp_small(bench):
    yield from over_sftp(bench, bench.sized(5000), SMALL)


@row("sftp-drained", "The same, drained", "rsync -a --fsync over ssh", None)
def sftp_drained(bench):
    yield from over_sftp(bench, bench.sized(5000), SMALL, drained=True)


@row("sftp-large", "24 large MEFs over SFTP", "rsync -a --fsync over ssh", 0.7, 0.55)
def sftp_large(bench):
    yield from over_sftp(bench, bench.sized(24), LARGE if bench.scale >= 0.1 else LARGE // 20)


@row("folders", "5,000 small MEFs over SFTP, in dated folders with done files", "rsync of that tree", 1.0)
def folders(bench):
    count = bench.sized(5000)
    spool, tree = material.fill_spool(bench.folder / "spool", count, SMALL), bench.folder / "tree"
    for mef in spool.iterdir():
        folder = tree / time.strftime(DATED, time.gmtime(int(mef.name.split("_")[1])))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(mef, folder)
        (folder / f"{mef.name}.done").write_text(
            f"{hashlib.sha256(mef.read_bytes()).hexdigest()}  {mef.name}\n"
        )

    def checked(copy, run):
        for folder in tree.iterdir():
            require_copies(folder, copy / folder.name)
        return run

    with bench.sftp() as remote:

        def ours():
            folder = bench.fresh()
            target = remote.target(folder) | {"folders": DATED, "done_file": "{name}.done"}
            return checked(
                folder, publish(bench.config(spool={"path": spool}, targets={"t": target}), count, SMALL)
            )

        def peer():
            folder = bench.fresh()
            return checked(folder, remote.rsync("--fsync", f"{tree}/", f"127.0.0.1:{folder}/"))

        yield ours, peer


@row("bandwidth", "2,000 small MEFs over SFTP at 2.5 MB/s", "rsync --bwlimit", 1.1)
def bandwidth(bench):
    with bench.sftp() as remote:
        yield copying(
            bench,
            bench.sized(2000),
            SMALL,
            lambda folder: remote.target(folder) | {"bandwidth": "2.5MB"},
            lambda spool, folder: remote.rsync(
                "--fsync", "--bwlimit=2.5MB", f"{spool}/", f"127.0.0.1:{folder}/"
            ),
        )


@row("encrypted", "5,000 small MEFs over SFTP, encrypted to Curve25519", "gpg --encrypt, then rsync", 0.7)
def encrypted(bench):
    yield from encrypted_delivery(bench, bench.sized(5000), SMALL, "ed25519", publish)


@row("encrypted-rsa", "The same, encrypted to RSA-3072", "gpg --encrypt, then rsync", 0.7)
def encrypted_rsa(bench):
    yield from encrypted_delivery(bench, bench.sized(5000), SMALL, "rsa3072", publish)


@row("s3", "10,000 small MEFs to S3", "rclone copy", 1.0, 0.6)
def s3(bench):
    yield from to_minio(bench, drained=False)


@row("s3-drained", "The same, drained", "rclone copy", 2.5, 1.5)
def s3_drained(bench):
    yield from to_minio(bench, drained=True)


def to_minio(bench, drained):
    count = bench.sized(10_000)
    spool = material.fill_spool(bench.folder / "spool", count, SMALL)
    names = sorted(os.listdir(spool))
    rclone = require_program("rclone", "conda-forge's rclone")
    minio = MinioServer(bench.folder / "minio", require_program("minio", "conda-forge's minio-server"))
    with minio, relay_process(minio.port, ROUND_TRIP) as port:
        os.environ.update(minio.environment)
        endpoint = f"http://127.0.0.1:{port}"

        def checked(store, run):
            require(store.names("mef_") == names, "the bucket lacks MEFs")
            require(
                all(store.get(name) == (spool / name).read_bytes() for name in names[::50]), "a MEF differs"
            )
            return run

        def ours():
            store = minio.store()
            target = {"url": store.url, "drained": drained, "options": {"endpoint_url": endpoint}}
            return checked(
                store, publish(bench.config(spool={"path": spool}, targets={"t": target}), count, SMALL)
            )

        def peer():
            store = minio.store()
            tuning = ("--transfers", 64, "--no-check-dest", "--s3-no-head", "--config", os.devnull)
            remote = ("--s3-provider", "Minio", "--s3-endpoint", endpoint, "--s3-env-auth")
            return checked(
                store, measure([rclone, "copy", *tuning, *remote, spool, f":s3:{store.bucket}/mef"])
            )

        yield ours, peer


@row("azure", "3,000 small MEFs to Azure", "rclone copy", 1.25)
def azure(bench):
    count = bench.sized(3000)
    spool = material.fill_spool(bench.folder / "spool", count, SMALL)
    names = sorted(os.listdir(spool))
    rclone = require_program("rclone", "conda-forge's rclone")

    def on_a_new_server(send):
        # Azurite slows down with every blob that it has, in any container.
        with Azurite(bench.fresh()) as server, relay_process(server.port, ROUND_TRIP) as port:
            endpoint = f"http://127.0.0.1:{port}"
            # Without its look-ups, rclone takes any prefix for a file.
            store = server.store(endpoint, prefix="")
            run = send(store, endpoint)
            require(store.names("mef_") == names, "the container lacks MEFs")
            require(all(store.get(n) == (spool / n).read_bytes() for n in names[::50]), "a MEF differs")
            return run

    def ours(store, endpoint):
        return publish(bench.config(spool={"path": spool}, targets={"t": store.settings()}), count, SMALL)

    def peer(store, endpoint):
        tuning = ("--transfers", 64, "--no-check-dest", "--azureblob-no-head-object", "--config", os.devnull)
        login = ("--azureblob-account", ACCOUNT, "--azureblob-key", KEY)
        remote = ("--azureblob-endpoint", f"{endpoint}/{ACCOUNT}", f":azureblob:{store.container}")
        return measure([rclone, "copy", *tuning, *login, spool, *remote])

    yield (lambda: on_a_new_server(ours)), (lambda: on_a_new_server(peer))


@row("ftp", "1,000 small MEFs over FTP", "rclone copy", 1.25)
def ftp(bench):
    """Both have eight connections. Only the control connections pass the relay."""
    rclone = require_program("rclone", "conda-forge's rclone")
    password = subprocess.check_output([rclone, "obscure", PASSWORD], text=True).strip()
    with ProFtpdFtp(bench.folder / "proftpd") as server, relay_process(server.port, ROUND_TRIP) as port:
        tuning = ("--transfers", 8, "--no-check-dest", "--config", os.devnull)
        remote = f":ftp,host=127.0.0.1,port={port},user={server.user},pass={password}:"
        yield copying(
            bench,
            bench.sized(1000),
            SMALL,
            lambda folder: {"url": server.url(folder, port), "options": server.options},
            lambda spool, folder: measure([rclone, "copy", *tuning, spool, f"{remote}{folder}"]),
        )


class Routine:
    """A publisher that has run before, and gets five new MEFs for each pass."""

    def __init__(self, bench, target, first, kept=0):
        self.spool = material.fill_spool(bench.fresh(), kept, 1)
        # The passes that are measured must not meet the full reconcile, however long the set-up takes.
        self.config = bench.config(
            spool={"path": self.spool}, targets={"t": {**target, "reconcile_every": "1d"}}
        )
        self.next = first
        mefpub("publish", "-c", self.config)

    def __call__(self):
        material.fill_spool(self.spool, 5, SMALL, self.next)
        self.next += 5
        return publish(self.config, 5, SMALL)


@row("routine", "5 new MEFs over SFTP, beside 100,000", "mefpub, on an empty target", 1.2, 1.0)
def routine(bench):
    mefs = bench.sized(100_000)
    full = material.fill_history(bench.fresh(), mefs, min(bench.sized(40_000), 40_000))
    with bench.sftp() as remote:
        yield Routine(bench, remote.target(full), mefs), Routine(bench, remote.target(bench.fresh()), mefs)


@row("kept", "5 new MEFs, in a spool that keeps 100,000", "mefpub, with an empty spool", 2)
def kept(bench):
    mefs = bench.sized(100_000)
    yield (
        Routine(bench, {"url": bench.fresh()}, mefs, kept=mefs),
        Routine(bench, {"url": bench.fresh()}, mefs),
    )


@row("reconcile", "A full reconcile of that target, with no ledger", "rsync of its meta files", 2.5, 1.0)
def reconcile(bench):
    metas = bench.sized(40_000)
    full = material.fill_history(bench.fresh(), bench.sized(100_000), metas)
    newest = max(full.glob("[cr][me][rp]_*"), key=lambda path: path.name[4:])
    whole = newest.read_bytes()
    with bench.sftp() as remote:
        config = bench.config(targets={"t": remote.target(full)})

        def ours():
            newest.write_bytes(whole[: whole.rindex(b"\n", 0, -1) + 1] if whole.count(b"\n") > 1 else b"")
            run, result = mefpub("report", "-c", config)
            require(
                result["reported"] == 1 and newest.read_bytes() == whole, "the missing line was not added"
            )
            return run

        def peer():
            folder = bench.fresh()
            run = remote.rsync("--include=lst_*", "--exclude=*", f"127.0.0.1:{full}/", folder)
            require(len(os.listdir(folder)) == metas, "meta files are missing")
            return run

        yield ours, peer


@row("first-pass", "A first pass on 500 days of 1,000 MEFs, with no ledger or cache", "sort -t, -n", None)
def first_pass(bench):
    yield reconciling.first_pass(bench, 500, mefpub)


@row("reconcile-again", "A repeated full reconcile of 500 days", "mefpub, with 10 days", 2.0)
def reconcile_again(bench):
    yield reconciling.repeated(bench, 500, mefpub)


@row("reconcile-kept", "The same of 100 days, on a target that keeps its MEFs", "mefpub, with 10 days", None)
def reconcile_kept(bench):
    yield reconciling.repeated(bench, 100, mefpub, kept=True)


@row("reconcile-delay", "The longest wait of a MEF while `run` reconciles 5 years", "one second", 1.0)
def reconcile_delay(bench):
    with reconciling.delays(bench, 5 * 365, mefpub, MEFPUB) as runs:
        yield runs


@row("large-report", "5,000 small MEFs into a day's report of a million lines", "sort -t, -n", None)
def into_a_large_report(bench):
    yield large_report(bench, publish)


@row("audit", "A first audit of a million report lines", "sort -t, -n", 3, 2)
def audit(bench):
    lines = bench.sized(1_000_000)
    folder = material.fill_history(bench.fresh(), lines, 0, with_mefs=False)

    def peer():
        run = measure(["sort", "-t,", "-n", *sorted(folder.iterdir())])
        require(run.output.count("\n") == lines, "lines are missing")
        return Run(run.seconds, run.cpu, run.megabytes)

    yield lambda: years.first_audit(bench, mefpub, folder, lines), peer


@row("audit-years", "A first audit of 500 days; 5 years with `--scale 3.65`", "cat | wc -l", None)
def audit_years(bench):
    yield years.whole(bench, mefpub, bench.sized(500))


@row("audit-day", "A first audit of one report with a million lines", "cat | wc -l", None)
def audit_day(bench):
    yield years.whole(bench, mefpub, 1, bench.sized(1_000_000))


@row("audit-yesterday", "A daily audit of yesterday, with 500 days", "the same with 10 days", 2)
def audit_yesterday(bench):
    yield years.last_day(bench, mefpub, bench.sized(500))


@row("audit-delay", "The longest wait of a MEF while `run` first audits 100 days", "one second", 1.0)
def audit_delay(bench):
    # The second day is old enough for a summary at any hour.
    with years.delays(bench, mefpub, MEFPUB, max(bench.sized(100), 2)) as pair:
        yield pair


def month_end(bench, with_receipts):
    mefs = bench.sized(300_000)
    # The lake is a minute behind, so no day's report is the same on both.
    folders = {
        "billing": material.fill_month(bench.fresh(), mefs, 0),
        "lake": material.fill_month(bench.fresh(), mefs, 60),
    }
    for name in with_receipts:
        material.fill_receipts(folders[name], mefs)
    config = bench.config(targets={name: {"url": folder} for name, folder in folders.items()})

    def ours():
        run, result = mefpub("statement", "-c", config, "--month", material.MONTH)
        billing = result["targets"][0]
        figures = (result["verdict"], billing["files"], billing["loaded_events"])
        require(figures == ("agreed", mefs, mefs * SMALL), figures)
        require(
            bench.scale > 1 or (run.megabytes or 0) <= 200, f"it took {run.megabytes} MB, and may take 200"
        )
        return run

    def peer():
        run = measure(
            ["sort", "-t,", "-n", *sorted(path for each in folders.values() for path in each.glob("cmr_*"))]
        )
        require(run.output.count("\n") >= 2 * mefs, "lines are missing")
        return Run(run.seconds, run.cpu, run.megabytes)

    return ours, peer


@row("statement", "A month's statement of 300,000 MEFs on two targets, one with receipts", "sort -t, -n", 8)
def statement(bench):
    yield month_end(bench, ["billing"])


@row("statement-both", "The same, with receipts on both", "sort -t, -n", 8)
def statement_both(bench):
    yield month_end(bench, ["billing", "lake"])


@row("seal", "A pass that seals a day of 10,000 small MEFs, and may read none", "sha256sum", None)
def seal(bench):
    yield sealing(bench, bench.sized(10_000), publish, mefpub)


def streaming(bench):
    count = bench.sized(1_000_000)
    source = material.write_transactions(bench.folder / "transactions.jsonl", count)

    def write():
        config = bench.config(spool={"path": bench.fresh()}, stream={"path": bench.fresh()})
        run, _ = mefpub("stream", "write", "-c", config, stdin=source)
        _, check = mefpub("stream", "check", "-c", config)
        require((check["min_gtc"], check["max_gtc"], check["gaps"]) == (1, count, []), check)
        return run, config

    def generate():
        run, result = mefpub("generate", "--flush", "-c", write()[1])
        require(sum(mef["events"] for mef in result["mefs"]) == count, "events are missing")
        return run

    def peer():
        with (bench.fresh() / "out.gz").open("wb") as sink:
            return measure(["gzip", "-6"], stdin=source, stdout=sink)

    return write, generate, peer


@row("stream-write", "stream write of a million transactions", "gzip -6", 1.0)
def stream_write(bench):
    write, _, peer = streaming(bench)
    yield (lambda: write()[0]), peer


@row("generate", "generate from them", "gzip -6", 1.0)
def generate(bench):
    yield streaming(bench)[1:]


@row("verify", "verify --deep of 24 large and 5,000 small MEFs", "zcat | grep -c", 1 / 3)
def verify(bench):
    large, small, events = bench.sized(24), bench.sized(5000), LARGE if bench.scale >= 0.1 else LARGE // 20
    spool = material.fill_spool(bench.folder / "spool", large, events)
    material.fill_spool(spool, small, SMALL, first=large * events // SMALL)
    total, folder = large * events + small * SMALL, bench.fresh()
    mefpub("publish", "--spool", spool, "--to", folder)

    def ours():
        run, result = mefpub("verify", "--deep", folder)
        require(result["events"] == total, result)
        return run

    def peer():
        script = "find . -name 'mef_*' | xargs zcat | grep -c '<MtxEventRecordData>'"
        run = measure(["sh", "-c", script], cwd=folder)
        require(int(run.output) == total, "wrong count")
        return run

    yield ours, peer


@row("latency", "From the spool to the report, by `run` over SFTP", "one second", 1.0, 10 * ROUND_TRIP)
def latency(bench):
    spool, folder, waiting = bench.fresh(), bench.fresh(), bench.fresh()
    indexes = itertools.count()

    def ours():
        index = next(indexes)
        name = material.mef_name(index, SMALL)
        material.fill_spool(waiting, 1, SMALL, index)
        time.sleep(0.5)
        started = time.perf_counter()
        shutil.move(waiting / name, spool)
        while not any(name in path.read_text() for path in folder.glob("rep_*")):
            require(time.perf_counter() < started + 60, f"{name} was not reported")
            time.sleep(0.002)
        return Run(time.perf_counter() - started)

    with bench.sftp() as remote:
        config = bench.config(spool={"path": spool}, targets={"t": remote.target(folder)})
        with subprocess.Popen([MEFPUB, "run", "-c", config], stderr=subprocess.DEVNULL) as service:
            try:
                wait_until((folder / ".mefpub-lease").exists, "the service")
                ours()
                yield ours, lambda: Run(1.0)
            finally:
                service.terminate()


@row(
    "engines",
    "The slowest of 20 engines with 3 targets each, by `run`; CPU is for 100 idle s",
    "one second",
    1.0,
)
def engines(bench):
    yield from many_engines(bench, 20, MEFPUB, ROUND_TRIP)
