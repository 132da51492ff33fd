"""All engines at a glance. The terminal and the page both show this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mefpub.config.settings import Config
from mefpub.formats.engine_advice import for_engine
from mefpub.formats.wording import counted
from mefpub.status.notes import (
    Level,
    Note,
    engine_notes,
    has_late_backlog,
    has_late_done_files,
    target_notes,
)
from mefpub.status.results import Status, TargetStatus
from mefpub.status.wording import listed

_UNSENT = ("committing", "future-file")
_NOTHING = Status(())


@dataclass(frozen=True)
class EngineView:
    config: Config
    status: Status = _NOTHING
    error: str | None = None
    """Why it has no status."""
    patience: float = 0.0
    """Seconds for which what is due counts as on its way. A busy service always has some."""
    is_standby: bool = False
    service_notes: tuple[Note, ...] = ()
    """What only the running service knows."""

    @property
    def name(self) -> str | None:
        return self.config.engine_label

    def place(self, target: str) -> str:
        return f"{self.name}/{target}" if self.name else target

    def own_notes(self) -> list[Note]:
        failure = [Note("failing", self.error, Level.BAD)] if self.error else []
        return for_engine([*failure, *engine_notes(self.status), *self.service_notes], self.name)

    def notes_of(self, each: TargetStatus) -> list[Note]:
        return for_engine(list(target_notes(each, self.config.spool, self.patience)), self.name)

    def lacks_files(self, each: TargetStatus) -> bool:
        return (
            has_late_backlog(each, self.config.spool, self.patience)
            or has_late_done_files(each, self.patience)
            or any((each.held, each.in_doubt, each.conflicts, each.damaged))
            or any(finding.kind in _UNSENT for finding in each.findings)
        )


def verdict(engines: Sequence[EngineView], site_notes: Sequence[Note] = ()) -> str:
    """One sentence, on the worst that is so."""
    targets = [(engine, each) for engine in engines for each in engine.status.targets]
    if failed := [engine.name or "the spool" for engine in engines if engine.error]:
        return f"Nothing is known to be delivered from {listed(failed)}."
    if behind := [engine.place(each.target) for engine, each in targets if engine.lacks_files(each)]:
        return f"Not everything is delivered to {listed(behind)}."
    if failing := [engine.place(each.target) for engine, each in targets if each.error]:
        return f"Publishing is failing on {listed(failing)}."
    if silent := [engine.name or "The engine" for engine in engines if _has_alarm(engine, "silence")]:
        return f"{listed(silent)} {'has' if len(silent) == 1 else 'have'} gone silent."
    named = [name for engine in engines for name in _needing_attention(engine)]
    if named := list(dict.fromkeys([*named, *("the service" for _ in site_notes)])):
        verb = "needs" if len(named) == 1 else "need"
        return f"Everything in the spool is delivered, but {listed(named)} {verb} attention."
    rest = ""
    if waiting := sum(max((each.backlog for each in e.status.targets), default=0) for e in engines):
        why = "on the way" if any(each.overdue for _, each in targets) else "younger than spool.delay"
        rest = f", but for {counted(waiting, 'MEF')} {why}"
    gaps = " Some GTCs are missing, though." if any(each.gaps for _, each in targets) else ""
    return f"Everything in the spool is delivered{rest}.{gaps}"


def _has_alarm(engine: EngineView, kind: str) -> bool:
    return any(alarm.kind == kind for alarm in engine.status.alarms)


def _needing_attention(engine: EngineView) -> Iterator[str]:
    status, of = engine.status, f" of {engine.name}" if engine.name else ""
    yield from (engine.place(each.target) for each in status.targets if each.findings)
    if status.tree_overdue or status.tree_error or status.tree_findings:
        yield f"the tree{of}"
    if _has_alarm(engine, "disk-space"):
        yield "a disk"
    if _has_alarm(engine, "key-expiry"):
        yield "a key"
    if any(note.level for note in engine.service_notes):
        yield "the service"
