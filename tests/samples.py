"""Files for the tests to work on."""

import gzip
import json
import os

EXAMPLE_ZONE = "America/Los_Angeles"
EXAMPLE_TIME = 1681538341
EXAMPLE_META_NAME = "lst_1_6183_1681538341.txt"
EXAMPLE_META = b"""\
1,1033,1000,mef_1681538286_1_1033.xml.gz
1034,2033,1000,mef_1681538286_1034_2033.xml.gz
2037,4533,1000,mef_1681538286_2037_4533.xml.gz
999,5033,1000,mef_1681538286_999_5033.xml.gz
5034,6051,586,mef_1681538286_5034_6051.xml.gz
6052,6183,80,mef_1681538286_6052_6183.xml.gz
"""
EXAMPLE_REPORT_NAME = "cmr_1681455600_14Apr2023"
EXAMPLE_REPORT = b"""\
1,1033,1000,mef_1681538286_1_1033.xml.gz
999,5033,1000,mef_1681538286_999_5033.xml.gz
1034,2033,1000,mef_1681538286_1034_2033.xml.gz
2037,4533,1000,mef_1681538286_2037_4533.xml.gz
5034,6051,586,mef_1681538286_5034_6051.xml.gz
6052,6183,80,mef_1681538286_6052_6183.xml.gz
"""


def mef_name(low, high, time=1681538286):
    return f"mef_{time}_{low}_{high}.xml.gz"


def mef_bytes(events, salt=""):
    body = "".join(f"<MtxEventRecordData><id>{salt}{n}</id></MtxEventRecordData>\n" for n in range(events))
    return gzip.compress(f"<events>\n{body}</events>\n".encode(), mtime=0)


def line(low, high, events=3, time=1681538286):
    return f"{low},{high},{events},{mef_name(low, high, time)}\n".encode()


def write_mef(folder, low, high, events=3, *, time=1681538286, mtime=None):
    path = folder / mef_name(low, high, time)
    # A running service must not see a new one half-written, or with another mtime.
    draft = path if os.path.lexists(path) else folder / f".{path.name}"
    draft.write_bytes(mef_bytes(events, salt=f"{low}-"))
    if mtime is not None:
        os.utime(draft, (mtime, mtime))
    return draft.rename(path)


def write_config(path, settings):
    """Write nested dicts as TOML."""

    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(each)}" for key, each in item.items()) + "}"
        if isinstance(item, list | tuple):
            return "[" + ", ".join(map(value, item)) + "]"
        return json.dumps(os.fspath(item) if isinstance(item, os.PathLike) else item)

    path.write_text("".join(f"{key} = {value(item)}\n" for key, item in settings.items()))
    return path
