"""Packs an installation's folder so that it names no path, and unpacks it anywhere."""

import gzip
import hashlib
import os
import re
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).parent / "0f1241a"
HOUR, DAY = 3600, 86400
WRITTEN = 1681560000
"""When the release last ran in each fixture: noon on 15 April 2023, UTC."""


def _digest(path, length):
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:length]


def _names(folder):
    """What the release derives from paths. Its rules are spelled out here, so that a change to them shows."""
    target = str(folder / "target")
    return {
        "LEDGER": f"{re.sub('[^A-Za-z0-9]+', '-', target)[-40:].strip('-')}-{_digest(target, 12)}",
        "TARGET": _digest(target, 16),
        "SPOOL": _digest(folder / "spool", 16),
    }


def _rename(folder, new_names):
    for checkpoint in folder.glob("state/verify-*.sqlite"):
        with closing(sqlite3.connect(checkpoint)) as database:
            for old, new in new_names.items():
                database.execute("UPDATE counts SET place = ? WHERE place = ?", (new, old))
            database.commit()
    for path in list(folder.rglob("*")):
        for old, new in new_names.items():
            if old in path.name:
                path.rename(path.with_name(path.name.replace(old, new)))


def pack(folder, name):
    def anonymous(member):
        mtime = min(int(member.mtime), WRITTEN)
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=mtime, deep=False)

    _rename(folder, {derived: word for word, derived in _names(folder).items()})
    for path in folder.rglob("*"):
        assert not path.is_file() or os.fsencode(folder) not in path.read_bytes(), f"{path} names its folder"
    FIXTURES.mkdir(exist_ok=True)
    with (
        gzip.GzipFile(FIXTURES / f"{name}.tar.gz", "wb", mtime=0) as file,
        tarfile.open(fileobj=file, mode="w") as archive,
    ):
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def unpack(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        # Python 3.11 has no `filter` argument before its fourth patch release.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    _rename(folder, _names(folder))
