"""`mefpub demo`: the whole job on made-up transactions, from a lost MEF to the statement."""

import gzip
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import click

from mefpub.audit.api import audit_target
from mefpub.audit.results import Audit
from mefpub.cli.exports import write_output
from mefpub.cli.invocation import Invocation, site_options
from mefpub.cli.output import print_json, say
from mefpub.config.load import load_config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.wording import counted
from mefpub.generate.api import generate_mefs
from mefpub.publish.api import publish_spool
from mefpub.receipts.api import take_receipts
from mefpub.recover.api import recover_target
from mefpub.statement.api import make_statement
from mefpub.statement.html_export import statement_html
from mefpub.statement.wording import label
from mefpub.storage.open import configured_targets
from mefpub.stream.archive import archive_stream
from mefpub.stream.write import write_stream
from mefpub.system.disk import disk_errors

_TRANSACTIONS = 6000
_CONFIG = """\
[spool]
path = "spool"

[targets.billing]
url = "billing"

[stream]
path = "stream_events"
archive = "archive"
gtcs_per_file = 1000
files_per_dir = 3

[generate]
max_events = 1000
"""


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@site_options
def demo(invocation: Invocation, folder: Path | None) -> int:
    """Run the whole job on made-up data.

    It stores transactions, makes MEFs, loses one, publishes the rest, finds the gap and repairs it. Then
    it takes in billing's receipts and makes the statement. DIR must be new or empty, and keeps the files.
    Without it, a temporary directory is used.
    """

    def step(command: str, outcome: str) -> None:
        if not invocation.as_json:
            say(f"{command:<16}{outcome}")

    with ExitStack() as stack:
        place = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mefpub-demo-")))
        with disk_errors(place):
            if place.exists() and (not place.is_dir() or any(place.iterdir())):
                raise ConfigError(f"{place}: the demo needs a new or empty directory")
            for name in ("spool", "billing", "archive"):
                (place / name).mkdir(parents=True)
        zone = invocation.config.timezone
        (place / "mefpub.toml").write_text((f'timezone = "{zone.key}"\n\n' if zone else "") + _CONFIG)
        document = _run(place, step)
    if invocation.as_json:
        print_json({"folder": folder, **document})
    elif folder:
        say()
        say(f"The files are in {folder}, with the page statement.html.")
        say("Go there and try `mefpub statement`, `mefpub status` or `mefpub trace 2500`.")
    return 0


def _run(folder: Path, step: Callable[[str, str], None]) -> dict[str, object]:
    config = load_config(folder / "mefpub.toml")
    write_stream(config, io.BytesIO(b"".join(map(_transaction, range(1, _TRANSACTIONS + 1)))))
    events = sum(len(_events(gtc)) for gtc in range(1, _TRANSACTIONS + 1))
    step("stream write", f"stored {_TRANSACTIONS:,} transactions with {events:,} events")
    archive_stream(config)
    step("stream archive", f"copied {counted(len([*folder.glob('archive/*/sef_*')]), 'SEF')} to the archive")
    mefs = generate_mefs(config, flush=True).mefs
    step("generate", f"made {counted(len(mefs), 'MEF')}")
    lost = mefs[2].mef
    (config.require_spool() / lost.text).unlink()
    step("(a mishap)", f"{lost} is deleted before it is sent")

    [target] = configured_targets(config)
    with target:
        [result] = publish_spool(config, [target]).targets
        if result.error:
            raise result.error
        step("publish", f"delivered {counted(result.published, 'MEF')}, listed in {result.reports[0]}")
        before = audit_target(target)
        step("audit", _summary(before))
        recovery = recover_target(config, target, apply=True)
        rebuilt = ", ".join(f"{done.gtcs} from the SEFs" for done in recovery.done)
        step("recover --apply", f"rebuilt GTCs {rebuilt}")
        after = audit_target(target)
        step("audit", _summary(after))
        loaded = _load(folder / "billing", folder / "loaded.csv")
        step("(billing)", f"loads {counted(loaded, 'MEF')}, and lists them in loaded.csv")
        receipts = take_receipts(config, target, [folder / "loaded.csv"])
        step("receipts", f"took in {counted(receipts.new, 'receipt')}")
        statement = make_statement(config, [target], first_day=after.days[0].day)
    [total] = statement.totals
    verdict = label(total).text.lower()
    step("statement", f"{total.events:,} events delivered, {total.loaded_events:,} loaded: {verdict}")
    write_output(str(folder / "statement.html"), statement_html(statement), "the statement")
    if [gap.gtcs for gap in before.gaps] != [lost.gtcs] or after.findings or after.events != events:
        raise MefpubError("the demo did not end with every event on the target once")
    if statement.verdict != "agreed" or total.loaded_events != events:
        raise MefpubError("the demo did not end with every event loaded once")
    return {"lost": lost, "before": before, "recovery": recovery, "after": after, "statement": statement}


def _load(incoming: Path, export: Path) -> int:
    """Play the consumer, which counts for itself."""
    rows = [
        f"{path.name},{gzip.decompress(path.read_bytes()).count(b'</MtxEventRecordData>')},loaded\n"
        for path in sorted(incoming.glob("mef_*"))
    ]
    export.write_text("".join(["file,events,status\n", *rows]))
    return len(rows)


def _summary(audit: Audit) -> str:
    gaps = ", ".join(f"gap at GTCs {gap.gtcs}" for gap in audit.gaps) or "no gap"
    overlaps = counted(len(audit.overlaps), "overlap") if audit.overlaps else "no overlap"
    return f"{counted(audit.files, 'MEF')}, {counted(audit.events, 'event')}: {gaps}, {overlaps}"


def _events(gtc: int) -> list[str]:
    """None, one or two, as in a real engine."""
    return [
        f"<MtxEventRecordData><Id>{gtc}.{n}</Id><Amount>{gtc * 37 % 500}</Amount></MtxEventRecordData>"
        for n in range(gtc % 3)
    ]


def _transaction(gtc: int) -> bytes:
    return json.dumps({"gtc": gtc, "time": int(time.time()), "events": _events(gtc)}).encode() + b"\n"
