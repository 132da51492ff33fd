"""Recounts on a Dask cluster, whose workers each reach the target themselves."""

import importlib.util
import os
from collections.abc import Generator, Iterable, Sequence
from itertools import islice
from typing import Any

from mefpub.audit.recounting import Job, Recount, recount
from mefpub.backend import FileInfo
from mefpub.config.settings import EventSettings
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.target.connection import Target


def require_dask() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise ConfigError("--scheduler needs Dask; install it with: pip install 'mefpub[dask]'")


class Cluster:
    """A connection to a scheduler. The target's `timeout` bounds each wait for it, or for a first worker."""

    def __init__(self, address: str, target: Target, rule: EventSettings) -> None:
        import distributed

        self._job = Job.of(target, rule)
        if self._job is None:
            raise ConfigError(
                f"{target.name}: a cluster cannot use this program's own filesystem or plugins; "
                "open the target by its URL"
            )
        self._target = target
        self._timeout = target.settings.timeout
        self._address = address.rpartition("@")[2]
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=self._timeout, set_as_default=False)
        except (ValueError, TypeError):
            raise ConfigError(f"{self._address!r} is no scheduler's address; write tcp://HOST:PORT") from None
        except Exception:
            raise self._failure("cannot be reached; check the address, and that it runs") from None

    def close(self) -> None:
        self._client.close()

    def threads(self) -> int:
        """How many batches the cluster works on at once."""
        try:
            self._client.wait_for_workers(1, timeout=self._timeout)
            return max(1, sum(self._client.nthreads().values()))
        except TimeoutError:
            raise self._failure("has no workers; start some with `dask worker`, and run again") from None
        except Exception:
            raise self._failure("was lost; run again to go on") from None

    def recount(self, batches: Iterable[Sequence[FileInfo]]) -> Generator[list[Recount], None, None]:
        """Each batch's counts, as they come. The scheduler gives a dead worker's batches to another."""
        waiting = iter(batches)
        running: set[Any] = set()
        while running := running | set(map(self._submit, islice(waiting, self._room(running)))):
            done = self._some_of(running)
            running -= done
            yield from map(self._result, done)

    def _room(self, running: set[Any]) -> int:
        return max(0, 2 * self.threads() - len(running))

    def _submit(self, batch: Sequence[FileInfo]) -> Any:
        # A key of our own, since Dask would derive one from the arguments.
        key = f"mefpub-verify-{os.urandom(16).hex()}"
        try:
            return self._client.submit(_Task(self._job, batch), key=key)
        except Exception:
            raise self._failure("was lost; run again to go on") from None

    def _some_of(self, running: set[Any]) -> set[Any]:
        try:
            return set(self._dask.wait(running, self._timeout, "FIRST_COMPLETED").done)
        except TimeoutError:
            return set()
        except Exception:
            raise self._failure("was lost; run again to go on") from None

    def _result(self, future: Any) -> list[Recount]:
        try:
            answer: list[Recount] | MefpubError = future.result()
        except Exception as error:
            raise self._failure(
                f"could not run a batch ({type(error).__name__}); "
                "check that each worker has this version of mefpub, and run again"
            ) from None
        if isinstance(answer, MefpubError):
            raise type(answer)(f"{answer} (on a Dask worker)")
        return answer

    def _failure(self, what: str) -> TargetError:
        return TargetError(f"{self._target.name}: the Dask scheduler at {self._address} {what}")


class _Task:
    """A callable and not a function with arguments, which Dask would search through and log."""

    def __init__(self, job: Job | None, batch: Sequence[FileInfo]) -> None:
        assert job
        self._job, self._batch = job, batch

    def __call__(self) -> list[Recount] | MefpubError:
        try:
            with self._job.open() as target:
                return recount(target, self._job.rule, self._batch)
        except MefpubError as error:
            return error.with_traceback(None)
