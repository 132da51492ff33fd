"""Instances with their own tree, spool and state, and what their consumer gets."""

import gzip
import io
import json
import re

from mefpub import generate_mefs, make_config, write_stream
from mefpub.formats.names import MefName


def pod(tmp_path, name, stores, **generate):
    (tmp_path / name).mkdir()
    return {
        "spool": {"path": tmp_path / name / "spool"},
        "targets": {f"t{at}": store.settings(lease="2s", drained=True) for at, store in enumerate(stores)},
        "stream": {"path": tmp_path / name / "tree", "gtcs_per_file": 10, "files_per_dir": 2},
        "generate": {"max_age": 0, **generate},
    }


def transact(settings, gtcs, *, copies=1, salt=""):
    event = f"<MtxEventRecordData>{{}}</MtxEventRecordData>{salt}".format
    lines = "".join(json.dumps({"gtc": n, "time": 1, "events": [event(n)] * copies}) + "\n" for n in gtcs)
    write_stream(make_config(settings), io.BytesIO(lines.encode()))


def generate(settings, gtcs, **more):
    """Returns the path of the one MEF that they make."""
    transact(settings, gtcs, **more)
    [entry] = generate_mefs(make_config(settings)).mefs
    return settings["spool"]["path"] / entry.mef.text


def events_in(mefs):
    texts = (gzip.decompress(data).decode() for data in mefs)
    return sorted(int(gtc) for text in texts for gtc in re.findall(r"Data>(\d+)<", text))


def billed(store):
    return events_in(map(store.get, store.names("mef_")))


def ranges(store):
    return [str(mef.gtcs) for mef in sorted(map(MefName.parse, store.names("mef_")))]


def consume(store):
    taken = billed(store)
    for name in store.names("mef_"):
        store.remove(name)
    return taken
