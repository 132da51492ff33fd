"""Which engine a thread is working for, so that its log lines can name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ENGINE: ContextVar[str | None] = ContextVar("engine", default=None)


def current_engine() -> str | None:
    return _ENGINE.get()


@contextmanager
def working_for(engine: str | None) -> Iterator[None]:
    """A new thread does not inherit it: run that in `contextvars.copy_context()`."""
    before = _ENGINE.set(engine)
    try:
        yield
    finally:
        _ENGINE.reset(before)
