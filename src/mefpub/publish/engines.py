"""Runs a pass for each engine of a site, side by side, on shared connections and counting processes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from mefpub.config.settings import Config
from mefpub.errors import MefpubError
from mefpub.publish.progress import Progress
from mefpub.spool.scanner import counting_processes
from mefpub.storage.sharing import Sharing, sharing
from mefpub.system.engine_scope import working_for
from mefpub.system.processes import ProcessPool
from mefpub.system.threads import side_by_side

Answer = TypeVar("Answer")


def for_engines(
    configs: Sequence[Config], work: Callable[[Config, ProcessPool], Answer]
) -> list[Answer | MefpubError]:
    """One engine's error is its answer, and stops no other."""

    def run(config: Config) -> Answer | MefpubError:
        with working_for(config.engine_label):
            try:
                return work(config, processes)
            except MefpubError as error:
                return error

    with (
        closing(counting_processes()) as processes,
        closing(Sharing()) as shared,
        sharing(shared if len(configs) > 1 else None),
    ):
        return side_by_side(run, configs)


def engine_progress(progress: Progress | None, config: Config) -> Progress | None:
    """It tells the engines' targets apart, as in "east: billing"."""
    if progress is None or not (engine := config.engine_label):
        return progress
    return lambda target, done, total: progress(f"{engine}: {target}", done, total)
