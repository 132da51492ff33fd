"""What an operator should look at."""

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
