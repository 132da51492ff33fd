"""The status as one HTML page that needs no other file."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from importlib import resources

import jinja2

from mefpub.formats.wording import counted
from mefpub.ledger.tally import Slot
from mefpub.status import wording
from mefpub.status.chart import SLOTS, Chart
from mefpub.status.notes import Level, Note, engine_facts, receipts_text, target_facts
from mefpub.status.overview import EngineView, is_standby, shared_notes, verdict
from mefpub.status.results import TargetStatus

_MOST_NOTES = 200


@dataclass(frozen=True)
class _Row:
    status: TargetStatus
    level: Level
    word: str
    chart: Chart


def status_page(
    engines: Sequence[EngineView], site_notes: Sequence[Note], now: float, zone: tzinfo | None
) -> str:
    shared = shared_notes(engines)
    notes: list[tuple[str | None, Note]] = [(None, note) for note in (*site_notes, *shared)]
    groups: list[tuple[EngineView, list[_Row]]] = []
    delivered: dict[str, list[Slot]] = {}
    for engine in engines:
        notes += ((engine.name, note) for note in engine.own_notes(shared))
        groups.append((engine, rows := []))
        for each in engine.status.targets:
            own = engine.notes_of(each)
            notes += ((engine.name, note) for note in own)
            rows.append(_row(engine, each, own, now))
            delivered.setdefault(each.target, []).extend(each.last_day)
    notes.sort(key=lambda pair: -pair[1].level)
    level = notes[0][1].level if notes else Level.GOOD
    return _template().render(
        verdict=verdict(engines, site_notes),
        level="standby" if is_standby(engines) and not level else level.name.lower(),
        groups=groups,
        charts={name: Chart.of(slots, now) for name, slots in delivered.items()},
        notes=notes[:_MOST_NOTES],
        more_notes=max(len(notes) - _MOST_NOTES, 0),
        attention=sum(note.level > Level.GOOD for _, note in notes),
        now=now,
        zone=zone or UTC,
    )


@cache
def content_policy() -> str:
    """The browser runs the page's own script and nothing else, and asks only the service."""
    style, script = (
        base64.b64encode(hashlib.sha256(_file(name).encode()).digest()).decode()
        for name in ("status.css", "refresh.js")
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _row(engine: EngineView, each: TargetStatus, notes: Sequence[Note], now: float) -> _Row:
    level = max((note.level for note in notes), default=Level.GOOD)
    if each.standby:
        word = "standby"
    elif each.error:
        word = "failing"
    elif engine.lacks_files(each):
        word = "stuck" if each.stuck else "behind"
    elif level:
        word = "attention"
    else:
        word = "sending" if each.backlog else "delivered"
    return _Row(each, level, word, Chart.of(each.last_day, now))


def _file(name: str) -> str:
    return (resources.files("mefpub.status") / "templates" / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        number="{:,}".format,
        counted=counted,
        span=wording.span,
        ago=wording.ago,
        moment=wording.moment,
        listed=wording.listed,
        time_of_day=lambda instant, zone: f"{datetime.fromtimestamp(instant, zone):%H:%M}",
        engine_facts=engine_facts,
        target_facts=target_facts,
        receipts=receipts_text,
    )
    shared = {"style": _file("status.css"), "script": _file("refresh.js"), "slots": SLOTS}
    return environment.from_string(_file("status.html"), shared)
