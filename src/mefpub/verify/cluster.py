"""Recounts on a Dask cluster, whose workers each reach the target themselves."""

import importlib.util
import os
import queue
from collections.abc import Generator, Iterable, Sequence
from itertools import islice
from typing import Any

from mefpub.config.settings import EventSettings
from mefpub.errors import ConfigError, MefpubError, TargetError
from mefpub.storage.filesystem import FileInfo
from mefpub.storage.target import Target
from mefpub.verify.recount import Job, Recount, recount


def require_dask() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise ConfigError("--scheduler needs Dask; install it with: pip install 'mefpub[dask]'")


class Cluster:
    """A connection to a scheduler. The target's `timeout` bounds each wait for it, or for a first worker."""

    def __init__(self, address: str, target: Target, rule: EventSettings) -> None:
        from distributed import Client

        job = Job.of(target, rule)
        if job is None:
            raise ConfigError(
                f"{target.name}: a cluster cannot use this program's own filesystem or plugins; "
                "open the target by its URL"
            )
        self._job, self._timeout = job, target.settings.timeout
        self._address = address.rpartition("@")[2]
        connect: Any = Client
        try:
            self._client = connect(address, timeout=self._timeout, set_as_default=False)
        except (ValueError, TypeError):
            raise ConfigError(f"{self._address!r} is no scheduler's address; write tcp://HOST:PORT") from None
        except Exception:
            raise self._failure("cannot be reached; check the address, and that it runs") from None
        self.close = self._client.close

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
        futures = map(self._submit, batches)
        running: set[Any] = set()
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while True:
            # Asked each time round, to follow a cluster that grows and to notice one that has emptied.
            for future in islice(futures, max(0, 2 * self.threads() - len(running))):
                running.add(future)
                future.add_done_callback(finished.put)
            if not running:
                return
            try:
                future = finished.get(timeout=self._timeout)
            except queue.Empty:
                continue
            running.remove(future)
            yield self._result(future)

    def _submit(self, batch: Sequence[FileInfo]) -> Any:
        # A key of our own, since Dask would derive one from the arguments.
        key = f"mefpub-verify-{os.urandom(16).hex()}"
        try:
            return self._client.submit(_Task(self._job, batch), key=key)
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
        return TargetError(f"{self._job.name}: the Dask scheduler at {self._address} {what}")


class _Task:
    """A callable and not a function with arguments, which Dask would search through and log."""

    def __init__(self, job: Job, batch: Sequence[FileInfo]) -> None:
        self._job, self._batch = job, batch

    def __call__(self) -> list[Recount] | MefpubError:
        try:
            with self._job.open() as target:
                return recount(target, self._job.rule, self._batch)
        except MefpubError as error:
            return error.with_traceback(None)
        except Exception as error:
            # Dask would log its text, and a library's may contain a credential.
            return TargetError(f"{self._job.name}: {type(error).__name__} at or after {self._batch[0].name}")
