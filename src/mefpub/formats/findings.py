"""What an operator should look at."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a finished command wants looked at. Any finding makes the exit code 3.

    `kind` is a stable word for scripts, such as `damaged`, `conflict`, `held`, `in-doubt`,
    `unreadable-line`, `orphan`, `gap` or `overlap`. `message` gives the cause and the next step.
    """

    kind: str
    message: str
    file: str | None = None
    target: str | None = None

    def __str__(self) -> str:
        return ": ".join(part for part in (self.target, self.file, self.message) if part)


def command(*words: object) -> str:
    """A command line as a message advises it: in backticks, and quoted for a shell. None is left out."""
    return f"`mefpub {shlex.join(str(word) for word in words if word is not None)}`"
