"""Publishes a spool to its targets, side by side."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mefpub.config.settings import Config
from mefpub.errors import BusyError, ConfigError, MefpubError
from mefpub.events.counter import EventCounter
from mefpub.formats.engine_advice import for_engine
from mefpub.formats.findings import Finding
from mefpub.ledger.owner import claim_state, require_own_state
from mefpub.ledger.state import StateFolder
from mefpub.publish import resync
from mefpub.publish.backlog import send_files
from mefpub.publish.due import due_files, unfinished_due_files
from mefpub.publish.engines import engine_progress, for_engines
from mefpub.publish.prefetch import Prefetch
from mefpub.publish.progress import Progress
from mefpub.publish.pruning import prune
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
from mefpub.system.processes import ProcessPool
from mefpub.system.threads import side_by_side

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishResult:
    targets: tuple[TargetResult, ...]
    removed: int = 0
    """Spool files that `spool.keep` let go."""
    engines: "Mapping[str, PublishResult]" = field(default_factory=dict)
    """For a site, each engine's part of the above."""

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
    if config.engines and targets is None:
        return _publish_site(config, dry_run=dry_run, progress=progress)
    result = publish_for(config, config, targets, dry_run=dry_run, progress=progress)
    return for_engine(result, config.engine_label)


def _publish_site(site: Config, *, dry_run: bool, progress: Progress | None) -> PublishResult:
    def work(config: Config, processes: ProcessPool) -> PublishResult:
        own = engine_progress(progress, config)
        return publish_for(config, config, None, dry_run=dry_run, progress=own, processes=processes)

    configs, engines = [each for each in site.each_engine() if each.spool.path and each.targets], {}
    if not configs:
        raise ConfigError("no engine has both a spool and a target")
    for config, answer in zip(configs, for_engines(configs, work), strict=True):
        if isinstance(answer, MefpubError):
            answer = PublishResult(tuple(TargetResult(target=name, error=answer) for name in config.targets))
        engines[config.engine or ""] = for_engine(answer, config.engine)
    results = tuple(result for each in engines.values() for result in each.targets)
    return PublishResult(results, sum(each.removed for each in engines.values()), engines)


def publish_for(
    owner: Config,
    config: Config,
    targets: Sequence[Target] | None,
    *,
    dry_run: bool,
    progress: Progress | None,
    processes: ProcessPool | None = None,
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
        scanner = stack.enter_context(closing(Scanner(counter, len(targets), processes)))
        require_own_state(owner)
        if dry_run:
            from mefpub.publish.dry_run import preview_publish

            results = side_by_side(partial(preview_publish, config, scanner), targets)
            return PublishResult(tuple(results), remove_delivered(config, targets, dry_run=True))
        stack.enter_context(state.as_publisher(shared=True))
        claim_state(owner)
        keep = partial(remove_delivered, config, targets, said={})
        removed = keep() if config.spool.keep is not None and state.is_full() else 0
        try:
            results = _run_passes(owner, config, targets, scanner, progress)
        except Exception:
            # The cause may be a full disk, which only this ends.
            keep()
            raise
        return PublishResult(tuple(results), removed + keep())


def _run_passes(
    owner: Config, config: Config, targets: Sequence[Target], scanner: Scanner, progress: Progress | None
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
                    due = unfinished_due_files(session, config, early.files())
                    files = without_repeats(config, ledger, summary, due)
                    send_files(session, scanner, spool, files, progress=progress)
                    resync.purge(session, resync.if_due(session))
                    prune(session, owner.spool.path or spool)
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
