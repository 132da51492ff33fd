"""`mefpub status`."""

import sys
import time
from collections.abc import Iterator, Sequence

import click

from mefpub.cli.engines import with_targets
from mefpub.cli.invocation import FINDINGS, Invocation, site_options, worst
from mefpub.cli.output import by_target, print_json, print_table, say
from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.formats.engine_advice import for_engine
from mefpub.ledger.owner import require_own_state
from mefpub.status.api import read_status
from mefpub.status.chart import Chart
from mefpub.status.notes import Note, engine_facts, receipts_text, target_facts
from mefpub.status.overview import EngineView, shared_notes, verdict
from mefpub.status.results import TargetStatus, is_behind
from mefpub.status.wording import ago, span
from mefpub.storage.open import configured_targets


@click.command()
@click.argument("target", required=False)
@site_options
def status(invocation: Invocation, target: str | None) -> int:
    """Say whether everything is delivered.

    It reads the spool and the ledgers and connects to nothing, so it also works beside a running
    publisher. It exits 1 if MEFs are due or the last pass failed, and 3 if something needs an operator.
    """
    chosen = with_targets(invocation, [target] if target else [])
    is_alone = len(invocation.engine_names) == 1 or not chosen[0][0].is_of_site
    engines, codes = [], []
    for config, names in chosen:
        try:
            engines.append(engine := _read(config, names))
            codes.append(1 if is_behind(engine.status) else FINDINGS if engine.status.findings else 0)
        except MefpubError as error:
            if is_alone:
                raise for_engine(error, config.engine_label) from None
            engines.append(EngineView(config, error=str(error)))
            codes.append(error.exit_code)
    if not invocation.as_json:
        _show(engines, time.time())
    elif is_alone:
        print_json(_document(engines[0]))
    else:
        print_json({"engines": list(map(_document, engines)), "delivered": not any(codes)})
    return worst(codes)


def _read(config: Config, names: Sequence[str]) -> EngineView:
    require_own_state(config)
    # An engine of a site may only generate, or only keep its tree.
    if config.is_of_site and config.stream.path and not (names or (config.targets and config.spool.path)):
        return EngineView(config, read_status(config, [])) if config.spool.path else EngineView(config)
    return EngineView(config, read_status(config, configured_targets(config, names)))


def _document(engine: EngineView) -> dict[str, object]:
    result, fields = engine.status, dict[str, object](error=engine.error)
    if not engine.error:
        # Beside a sole target's fields, `findings` has that target's too.
        findings = (*(result.targets[0].findings if len(result.targets) == 1 else ()), *result.alarms)
        own = {key: value for key, value in vars(result).items() if key not in ("targets", "alarms")}
        fields = {**by_target(result.targets), **own, "findings": findings, "delivered": result.delivered}
    return for_engine({"engine": engine.name, **fields} if engine.name else fields, engine.name)


def _show(engines: Sequence[EngineView], now: float) -> None:
    say(verdict(engines))
    targets = [(engine, each) for engine in engines for each in engine.status.targets]
    if rows := [_row(engine, each, now) for engine, each in targets]:
        if not any(each.receipts for _, each in targets):
            rows = [{key: cell for key, cell in row.items() if key != "Receipts"} for row in rows]
        say()
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    _paragraph([line for engine in engines for line in _facts(engine, now)])
    shared = shared_notes(engines)
    _paragraph([f"{note.kind}: {note.text}" for note in shared])
    for engine in engines:
        for notes in (engine.own_notes(shared), *map(engine.notes_of, engine.status.targets)):
            _paragraph([_line(engine, note) for note in notes])


def _paragraph(lines: Sequence[str]) -> None:
    for line in ["", *lines] if lines else ():
        say(line)


def _line(engine: EngineView, note: Note) -> str:
    return ": ".join(part for part in (note.kind, engine.name, note.text) if part)


def _facts(engine: EngineView, now: float) -> Iterator[str]:
    if facts := "; ".join(engine_facts(engine.status, now)):
        yield f"{engine.name or 'engine'}: {facts}"
    can_draw = sys.stdout.isatty() and (sys.stdout.encoding or "").lower().startswith("utf")
    for each in engine.status.targets:
        chart = Chart.of(each.last_day, now)
        day = f"{chart.as_text()} " * can_draw + f"{chart.total} in 24 h"
        yield f"{engine.place(each.target)}: {'; '.join([day, *target_facts(each)])}"


def _row(engine: EngineView, each: TargetStatus, now: float) -> dict[str, object]:
    return {
        **({"Engine": engine.name} if engine.name else {}),
        "Target": each.target,
        "Backlog": f"{each.backlog:,}",
        "Oldest": "-" if each.oldest_pending_age is None else span(each.oldest_pending_age),
        "Delivered": f"{each.files:,}",
        "Events": f"{each.events:,}",
        "Last GTC": "-" if each.last_gtc is None else each.last_gtc,
        "Gaps": f"{len(each.gaps):,}",
        "Stuck": f"{each.stuck:,}",
        "Receipts": receipts_text(each),
        "Last success": ago(each.last_success, now),
    }
