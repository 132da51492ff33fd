"""Publishes a spool to its targets, side by side."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from mefpub.config.settings import Config
from mefpub.errors import BusyError, ConfigError
from mefpub.events.counter import EventCounter
from mefpub.formats.findings import Finding
from mefpub.ledger.owner import require_own_state
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.backlog import send_files
from mefpub.publish.due import due_files
from mefpub.publish.prefetch import Prefetch
from mefpub.publish.progress import Progress
from mefpub.publish.repeats import without_repeats
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary, TargetResult
from mefpub.spool.folder import (
    other_names,
    require_folder,
)
from mefpub.spool.retention import remove_delivered
from mefpub.spool.scanner import Scanner
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


Answer = TypeVar("Answer")


@dataclass(frozen=True)
class PublishResult:
    targets: tuple[TargetResult, ...]
    removed: int = 0
    """Spool files that `spool.keep` let go."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for result in self.targets for finding in result.findings)

    @property
    def finished(self) -> bool:
        return not any(result.error for result in self.targets)


def publish_spool(
    config: Config,
    targets: Sequence[Target] | None = None,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> PublishResult:
    """Deliver every pending MEF to each target, by default the configured ones, and report it there.

    A target that fails has its `error` in the result, and stops no other. `progress` is called, from
    any thread, with a target's name, the files dealt with and their total.
    """
    return publish_for(config, config, targets, dry_run=dry_run, progress=progress)


def publish_for(
    owner: Config,
    config: Config,
    targets: Sequence[Target] | None,
    *,
    dry_run: bool,
    progress: Progress | None,
) -> PublishResult:
    """`owner` is the engine that has the state. Its spool is another if `--spool` names one for this run."""
    spool = require_folder(config.require_spool())
    state = StateFolder.of(config)
    if log.isEnabledFor(logging.INFO):
        _log_ignored(spool)
    with ExitStack() as stack:
        if targets is None:
            targets = [stack.enter_context(target) for target in configured_targets(config)]
        if not targets:
            raise ConfigError("no target is given")
        counter = EventCounter(config.events, targets[0].plugins)
        scanner = stack.enter_context(closing(Scanner(counter, shared=len(targets) > 1)))
        require_own_state(owner)
        if dry_run:
            from mefpub.publish.dry_run import preview_publish

            results = side_by_side(partial(preview_publish, config, scanner), targets)
            return PublishResult(tuple(results), remove_delivered(config, targets, dry_run=True))
        stack.enter_context(state.as_publisher(shared=True))
        require_own_state(owner, claim=True)
        keep = partial(remove_delivered, config, targets, said={})
        removed = keep() if config.spool.keep is not None and state.is_full() else 0
        try:
            results = _run_passes(config, targets, scanner, progress)
        except Exception:
            # The cause may be a full disk, which only this ends.
            keep()
            raise
        return PublishResult(tuple(results), removed + keep())


def _run_passes(
    config: Config, targets: Sequence[Target], scanner: Scanner, progress: Progress | None
) -> list[TargetResult]:
    """One pass on each target, but for those that an earlier run is still at."""
    spool, state = config.require_spool(), StateFolder.of(config)
    locks: dict[Target, ExitStack] = {}
    results: dict[Target, TargetResult] = {}

    def run_pass(target: Target) -> TargetResult:
        with locks[target], Session(target, state, config) as session:
            for attempt in session.attempts():
                with attempt:
                    resync.purge(session, resync.if_needed(session))
                    ledger, summary = session.ledger, session.summary
                    due = due_files(config, summary, finished=ledger.finished, seen=early.files())
                    files = without_repeats(config, ledger, summary, due)
                    send_files(session, scanner, spool, files, progress=progress)
                    resync.purge(session, resync.if_due(session))
        return session.result

    with ExitStack() as stack:
        for target in targets:
            try:
                locks[target] = stack.enter_context(state.reserve(target))
            except BusyError as error:
                results[target] = TargetResult(target=target.name, error=error)
        if free := list(locks):
            look_at = partial(due_files, config, PassSummary(free[0]))
            early = stack.enter_context(closing(Prefetch(spool, state.ledger(free[0]), look_at, scanner)))
            results.update(zip(free, side_by_side(run_pass, free), strict=True))
    return [results[target] for target in targets]


def _log_ignored(spool: Path) -> None:
    names = other_names(spool)
    if example := next(names, None):
        count = 1 + sum(1 for _ in names)
        log.info("%s: files ignored, since not named mef_*.gz: %d, such as %s", spool, count, example)


def side_by_side(work: Callable[[Target], Answer], targets: Sequence[Target]) -> list[Answer]:
    """Run `work` for each target in a thread of its own, so that a slow target delays no other."""
    if len(targets) == 1:
        return [work(targets[0])]
    answers: dict[int, Answer] = {}
    errors: list[BaseException] = []

    def run(at: int) -> None:
        try:
            answers[at] = work(targets[at])
        except BaseException as error:
            errors.append(error)

    # Daemons, so that an interrupt ends the process at once: the protocol is safe at any point.
    threads = [threading.Thread(target=run, args=(at,), daemon=True) for at in range(len(targets))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [answers[at] for at in range(len(targets))]
