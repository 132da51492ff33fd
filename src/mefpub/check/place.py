"""Runs the steps that a place needs, in order, and cleans up."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mefpub.check.probes import Probes
from mefpub.check.verdict import DeniedError, Verdict, cause_of
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.storage.attempts import with_attempts
from mefpub.storage.target import Target

_VITAL = ("login", "listing", "look", "folder", "write", "names", "mode", "rename")
"""If the store fails one of these, no MEF can be delivered."""
_MOST_NAMED = 4


class Step(NamedTuple):
    name: str
    run: Callable[[], Verdict]
    needs: tuple[str, ...]
    hint: str
    """For when the store answers with an error."""
    if_denied: str | None = None
    """What is given up, where the place can do without this right."""


class Place:
    """The target or its control place, and what the steps have found there."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.probes = Probes(target)
        self.verdicts: dict[str, Verdict] = {}
        self.denied: set[str] = set()
        self.error: MefpubError | None = None
        """Why no MEF could be delivered at all."""

    def run(self, steps: Iterable[Step]) -> None:
        try:
            for step in steps:
                unmet = next((name for name in step.needs if not self.works(name)), None)
                self.verdicts[step.name] = Verdict("skipped", f"needs {unmet}") if unmet else self._try(step)
        finally:
            if self.probes.names or self.works("write"):
                self.verdicts["remove"] = self._clean_up()

    def works(self, step: str) -> bool:
        is_done = step in self.verdicts and self.verdicts[step].outcome in ("ok", "warning")
        return is_done and step not in self.denied

    def _try(self, step: Step) -> Verdict:
        try:
            return with_attempts(self.target, step.run)
        except MefpubError as error:
            cause = cause_of(error, self.target.name)
            if isinstance(error, DeniedError):
                self.denied.add(step.name)
                if step.if_denied:
                    return Verdict("warning", cause, step.if_denied)
            if step.name in _VITAL and not self.error:
                is_plain = isinstance(error, TargetError)
                self.error = TargetError(f"{self.target.name}: {cause}") if is_plain else error
            hint = "correct the target's settings" if isinstance(error, ConfigError) else step.hint
            return Verdict("failed", cause, hint)

    def _clean_up(self) -> Verdict:
        stem = self.probes.stem
        try:
            left = self.probes.remove()
        except MefpubError as error:
            return Verdict("failed", cause_of(error, self.target.name), f"remove any {stem}* files by hand")
        if not left:
            return Verdict("ok", "nothing is left behind")
        names = ", ".join(left) if len(left) <= _MOST_NAMED else f"{len(left)} {stem}* files"
        is_explained = not self.works("delete") or all(name.endswith("/") for name in left)
        hint = "they can be deleted by whoever may"
        return Verdict("warning" if is_explained else "failed", f"left behind: {names}", hint)
