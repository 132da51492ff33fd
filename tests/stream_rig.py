"""An engine's folders and settings for the stream tests, with views that do not go through mefpub."""

import gzip
import io
import json
import os
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

from mefpub import make_config, write_stream
from samples import write_config

DAY = 24 * 3600


def transaction(gtc, events=None):
    """By default a transaction has zero, one or two events, going by its GTC."""
    count = gtc % 3 if events is None else events
    texts = [f"<MtxEventRecordData><id>{gtc}.{n}</id></MtxEventRecordData>" for n in range(count)]
    return {"gtc": gtc, "time": 1537400000 + gtc % 1000, "events": texts}


def lines(gtcs, events=None):
    return "".join(json.dumps(transaction(gtc, events)) + "\n" for gtc in gtcs).encode()


def ids(gtcs, events=None):
    return [f"{gtc}.{n}" for gtc in gtcs for n in range(len(transaction(gtc, events)["events"]))]


def through(low, high):
    return list(range(low, high + 1))


def named_range(name):
    return tuple(map(int, re.search(r"_(\d+)_(\d+)(?:\.[a-z.]+)?$", str(name)).groups()))


def paths(folder):
    """Every file below a folder, except mefpub's own."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted((str(path) for path in found if ".mefpub" not in str(path)), key=named_range)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def gtcs_in(name, data):
    """The GTCs in an event file, whose name and content must both be right."""
    header, *records = map(json.loads, (gzip.decompress(data) if name.endswith(".gz") else data).splitlines())
    assert header == {"mefpub_sef": 1}
    assert [record["gtc"] for record in records] == through(*named_range(name))
    return [record["gtc"] for record in records]


def stored(folder):
    return [gtc for path in paths(folder) for gtc in gtcs_in(path, (folder / path).read_bytes())]


def ids_in(mef):
    return [node.text for node in ElementTree.fromstring(gzip.decompress(mef.read_bytes())).iter("id")]


def age(folder, seconds):
    for path in folder.rglob("*.gz"):
        os.utime(path, (path.stat().st_mtime - seconds,) * 2)


def plant(folder, *names):
    """Files whose content is opaque."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(f"<1,4,0,-6,5222,2>[{name}]".encode(), mtime=0))


class Engine:
    def __init__(self, folder, **stream):
        self.folder = folder
        self.tree, self.archive, self.spool = folder / "tree", folder / "archive", folder / "spool"
        self.archive.mkdir(parents=True, exist_ok=True)
        self.settings = {
            "spool": {"path": "spool"},
            "stream": {"path": "tree", "archive": "archive", "gtcs_per_file": 10, "files_per_dir": 3},
        }
        self.set("stream", **stream)

    def set(self, table, **values):
        merged = {**self.settings.get(table, {}), **values}
        self.settings[table] = {key: value for key, value in merged.items() if value is not None}
        write_config(self.folder / "mefpub.toml", self.settings)
        self.config = make_config(self.settings, folder=self.folder)

    def write(self, gtcs, events=None, **more):
        return write_stream(self.config, io.BytesIO(lines(gtcs, events)), **more)

    def mefs(self):
        return sorted(self.spool.glob("mef_*"), key=named_range)

    def mef_ranges(self):
        return list(map(named_range, self.mefs()))

    def billed(self):
        return [each for mef in self.mefs() for each in ids_in(mef)]


def commands(message):
    """The mefpub commands that a message advises, in its order."""
    return re.findall(r"`mefpub ([^`]+)`", message)


def run_advised(cli, command):
    """Run a command as a shell would, with its `<` or `>`."""
    words = shlex.split(command)
    sign, file = words[-2:] if len(words) > 2 and words[-2] in ("<", ">") else (None, None)
    given = Path(file).read_bytes() if sign == "<" else None
    outcome = cli(*(words[:-2] if sign else words), input=given)
    if sign == ">":
        Path(file).write_text(outcome.out)
    return outcome


def findings(cli, *command, **more):
    outcome = cli(*command, "--json", **more)
    assert outcome.code == (3 if outcome.json["findings"] else 0), outcome.err
    return outcome.json["findings"]


def kinds(cli, *command, **more):
    return [finding["kind"] for finding in findings(cli, *command, **more)]
