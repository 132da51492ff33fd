"""All engines at a glance. The terminal and the page both show this."""

from collections import Counter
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
    """By the service's role. Without a service, each target's ledger says so."""
    service_notes: tuple[Note, ...] = ()
    """What only the running service knows."""

    @property
    def name(self) -> str | None:
        return self.config.engine_label

    def place(self, target: str) -> str:
        return f"{self.name}/{target}" if self.name else target

    @property
    def active_targets(self) -> list[TargetStatus]:
        return [each for each in self.status.targets if not (self.is_standby or each.standby)]

    def own_notes(self, shared: Sequence[Note]) -> list[Note]:
        failure = [Note("failing", self.error, Level.BAD)] if self.error else []
        own = [note for note in engine_notes(self.status) if note not in shared]
        return for_engine([*failure, *own, *self.service_notes], self.name)

    def notes_of(self, each: TargetStatus) -> list[Note]:
        return for_engine(list(target_notes(each, self.config.spool, self.patience)), self.name)

    def lacks_files(self, each: TargetStatus) -> bool:
        return (
            has_late_backlog(each, self.config.spool, self.patience)
            or has_late_done_files(each, self.patience)
            or each.stuck > 0
        )


def shared_notes(engines: Sequence[EngineView]) -> list[Note]:
    """A key that several engines use is named once."""
    notes = (note for engine in engines for note in engine_notes(engine.status) if note.kind == "key-expiry")
    return [note for note, count in Counter(notes).items() if count > 1]


def is_standby(engines: Sequence[EngineView]) -> bool:
    """For all that it has."""
    return bool(engines) and all(
        (engine.is_standby or engine.status.targets) and not engine.active_targets for engine in engines
    )


def verdict(engines: Sequence[EngineView], site_notes: Sequence[Note] = ()) -> str:
    """The worst that is so, and what another instance must be asked about."""
    if is_standby(engines):
        return "This is a standby. Another instance delivers, and has the verdict."
    others = [engine.name or "" for engine in engines if engine.is_standby]
    others += (
        engine.place(each.target) for engine in engines for each in engine.status.targets if each.standby
    )
    return _worst(engines, site_notes) + f" This is the standby for {listed(others)}." * bool(others)


def _worst(engines: Sequence[EngineView], site_notes: Sequence[Note]) -> str:
    targets = [(engine, each) for engine in engines for each in engine.active_targets]
    if failed := [engine.name or "the spool" for engine in engines if engine.error]:
        return f"Nothing is known to be delivered from {listed(failed)}."
    if any(engine.lacks_files(each) for engine, each in targets):
        behind = [e.place(t.target) for e, t in targets if e.lacks_files(t) or (t.error and t.overdue)]
        return f"Not everything is delivered to {listed(behind)}."
    if failing := [engine.place(each.target) for engine, each in targets if each.error]:
        return f"Publishing is failing on {listed(failing)}."
    if silent := [engine.name or "The engine" for engine in engines if _has_alarm(engine, "silence")]:
        return f"{listed(silent)} {'has' if len(silent) == 1 else 'have'} gone silent."
    if late := [_tree_of(engine) for engine in engines if engine.status.tree_overdue]:
        return f"Events wait too long in {listed(late)}."
    named = [name for engine in engines for name in _needing_attention(engine)]
    if named := list(dict.fromkeys([*named, *("the service" for _ in site_notes)])):
        verb = "needs" if len(named) == 1 else "need"
        return f"Everything in the spool is delivered, but {listed(named)} {verb} attention."
    rest = ""
    if waiting := sum(max((each.backlog for each in e.active_targets), default=0) for e in engines):
        why = "on the way" if any(each.overdue for _, each in targets) else "younger than spool.delay"
        rest = f", but for {counted(waiting, 'MEF')} {why}"
    gaps = " Some GTCs are missing, though." if any(each.gaps for _, each in targets) else ""
    if gtcs := sum(engine.status.tree_gtcs for engine in engines):
        verb = "is" if gtcs == 1 else "are"
        return (
            f"{counted(gtcs, 'GTC')} in the tree {verb} not in a MEF yet. The rest is delivered{rest}.{gaps}"
        )
    return f"Everything in the spool is delivered{rest}.{gaps}"


def _tree_of(engine: EngineView) -> str:
    return f"the tree of {engine.name}" if engine.name else "the tree"


def _has_alarm(engine: EngineView, kind: str) -> bool:
    return any(alarm.kind == kind for alarm in engine.status.alarms)


def _needing_attention(engine: EngineView) -> Iterator[str]:
    status = engine.status
    yield from (engine.place(each.target) for each in status.targets if each.findings)
    if status.tree_error or status.tree_findings:
        yield _tree_of(engine)
    if _has_alarm(engine, "disk-space"):
        yield "a disk"
    if _has_alarm(engine, "key-expiry"):
        yield "a key"
    if any(note.level for note in engine.service_notes):
        yield "the service"
