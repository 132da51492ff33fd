"""Runs a command that only reads on each target in turn, and prints what came of it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from mefpub.cli.invocation import FINDINGS, Invocation, worst
from mefpub.cli.output import print_json, say
from mefpub.errors import MefpubError
from mefpub.formats.findings import Finding
from mefpub.storage.target import Target

log = logging.getLogger(__name__)


class _HasFindings(Protocol):
    @property
    def findings(self) -> tuple[Finding, ...]: ...


Result = TypeVar("Result", bound=_HasFindings)


@dataclass(frozen=True)
class Failure:
    target: str
    error: MefpubError


def on_each(targets: Iterable[Target], action: Callable[[Target], Result]) -> list[Result | Failure]:
    """One target's failure is logged, and stops no other."""
    outcomes: list[Result | Failure] = []
    for target in targets:
        try:
            with target:
                outcomes.append(action(target))
        except MefpubError as error:
            log.error("%s", error)
            outcomes.append(Failure(target.name, error))
    return outcomes


def conclude(
    invocation: Invocation, outcomes: Sequence[Result | Failure], show: Callable[[Result], None]
) -> int:
    """Print the outcomes, and give the exit code."""
    results = [each for each in outcomes if not isinstance(each, Failure)]
    if invocation.as_json:
        print_json(outcomes[0] if len(outcomes) == 1 else {"targets": outcomes})
    else:
        for number, result in enumerate(results):
            if number:
                say()
            show(result)
    errors = [each.error.exit_code for each in outcomes if isinstance(each, Failure)]
    return worst([*errors, *(FINDINGS for result in results if result.findings)])
