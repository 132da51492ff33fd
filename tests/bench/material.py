"""The benchmark's files: MEFs, a target with a history, reports and transactions."""

import gzip
import itertools
import json
import os
import random
import time
from datetime import UTC, datetime

from mefpub import open_target
from mefpub.formats.receipts import Answer, filing_day
from mefpub.receipts.store import write_answers

DAY = 86400
MONTH, MONTH_START = "2023-11", 1698796800
SMALL, LARGE = 200, 100_000
_FIELDS = (
    *("AggregationStatus", "ApplicationId", "BalanceTemplateId", "CatalogItemId", "CurrencyCode"),
    *("DeviceType", "GlCenter", "OfferVersion", "RatingGroup", "RoamingFlag", "ServiceTypeId"),
    *("TaxJurisdiction", "TimeZone", "UsageUnits", "WalletOwnerType", "ChargeImpactSource"),
    *("BillingCycleId", "NetworkElement", "ProductOfferId"),
)


def event(chance, number):
    """About 1 KB of XML, which gzip takes to about a tenth."""
    fields = "".join(f"<{name}>value-{chance.randrange(3)}</{name}>" for name in _FIELDS)
    return (
        f"<MtxEventRecordData><EventId>{number}</EventId><EventTime>{1681538286 + number // 50}</EventTime>"
        f"<SessionId>{chance.getrandbits(192):048x}</SessionId><WalletId>{chance.getrandbits(64):016x}</WalletId>"
        f"<Msisdn>{chance.randrange(10**11)}</Msisdn><Amount>{chance.randrange(10**6) / 100}</Amount>"
        f"<Imsi>{chance.randrange(10**15)}</Imsi>{fields}</MtxEventRecordData>"
    )


def mef_content(events, seed):
    chance = random.Random(seed)
    body = "\n".join(event(chance, number) for number in range(events))
    return gzip.compress(f'<?xml version="1.0" encoding="UTF-8"?>\n<events>\n{body}\n</events>\n'.encode(), 6)


def mef_name(index, events):
    return f"mef_{1681538286 + index}_{index * events + 1}_{(index + 1) * events}.xml.gz"


def report_line(index, events):
    return f"{index * events + 1},{(index + 1) * events},{events},{mef_name(index, events)}\n"


def fill_spool(folder, count, events, first=0):
    """Real copies of a few different contents, since making each anew would take minutes."""
    contents = [mef_content(events, seed) for seed in range(min(count, 50 if events <= SMALL else 2))]
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(first, first + count):
        (folder / mef_name(index, events)).write_bytes(contents[index % len(contents)])
    return folder


def report_name(instant, prefix="cmr"):
    midnight = instant // DAY * DAY
    return f"{prefix}_{midnight}_{datetime.fromtimestamp(midnight, UTC):%d%b%Y}"


def fill_history(folder, mefs, metas, *, with_mefs=True):
    """A target that gained a MEF every 30 seconds until a minute ago, and has the last `metas` meta files.

    The MEFs are empty, since nothing that is measured reads them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    now = int(time.time())
    reports = {}
    for index in range(mefs):
        made = now - 60 - (mefs - index) * 30
        line = report_line(index, SMALL)
        reports.setdefault(report_name(made, "rep" if made // DAY == now // DAY else "cmr"), []).append(line)
        if with_mefs:
            os.close(os.open(f"{folder}/{mef_name(index, SMALL)}", os.O_CREAT | os.O_WRONLY))
        if index >= mefs - metas:
            meta = folder / f"lst_{index * SMALL + 1}_{(index + 1) * SMALL}_{made}.txt"
            meta.write_text(line)
            os.utime(meta, (made, made))
    for name, lines in reports.items():
        (folder / name).write_text("".join(lines))
    return folder


def _month(mefs):
    """Each MEF's time, line and name, from a few hours' worth before the month to as many after it."""
    for index in range(-(mefs // 100), mefs + mefs // 100):
        made, low = MONTH_START + index * 30 * DAY // mefs, 10**10 + index * SMALL
        name = f"mef_{made}_{low}_{low + SMALL - 1}.xml.gz"
        yield made, f"{low},{low + SMALL - 1},{SMALL},{name}\n", name


def fill_month(folder, mefs, delay):
    """The reports of a target that gets each MEF `delay` seconds after it is made."""
    for name, own in itertools.groupby(_month(mefs), key=lambda mef: report_name(mef[0] + delay)):
        (folder / name).write_text("".join(line for _, line, _ in own))
    return folder


def fill_receipts(folder, mefs):
    """As they are stored when a consumer has answered every hour."""
    with open_target(folder) as target:
        for day, own in itertools.groupby(_month(mefs), key=lambda mef: filing_day(mef[0])):
            answers = {
                name: [Answer("loaded", 1, SMALL, time=(made // 3600 + 1) * 3600)] for made, _, name in own
            }
            write_answers(target, day, answers)


def write_transactions(path, count):
    chance = random.Random(0)
    # Far more than any compressor's window, so repeating them compresses no better.
    events = [json.dumps([event(chance, number)]) for number in range(min(count, 20_000))]
    with path.open("w") as file:
        for gtc in range(1, count + 1):
            file.write(
                f'{{"gtc": {gtc}, "time": {1537400637 + gtc // 50}, "events": {events[gtc % len(events)]}}}\n'
            )
    return path


def fill_days(folder, days, a_day=10_000, meta_days=14):
    """The closed reports of the `days` days up to yesterday, and a meta file for each MEF of the last few.

    Each file has the mtime that a publisher would have left. Returns the number of MEFs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    today = int(time.time()) // DAY
    for age in range(days, 0, -1):
        midnight, lines = (today - age) * DAY, []
        for index in range(a_day):
            made, low = midnight + index * DAY // a_day, ((days - age) * a_day + index) * SMALL + 1
            high = low + SMALL - 1
            lines.append(f"{low},{high},{SMALL},mef_{made}_{low}_{high}.xml.gz\n")
            if age <= meta_days:
                _write_dated(folder / f"lst_{low}_{high}_{made}.txt", lines[-1], made)
        _write_dated(folder / report_name(midnight), "".join(lines), midnight + DAY - 1)
    return days * a_day


def _write_dated(path, text, mtime):
    path.write_text(text)
    os.utime(path, (mtime, mtime))
