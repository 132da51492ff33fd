"""One test's connections to the target. A call that goes wrong fails the test with what to fix."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import pytest

from mefpub.backend import Backend, Content, FileInfo, NotFoundError, Staged, StorageError, Upload
from mefpub.errors import MefpubError
from mefpub.storage.open import open_target
from mefpub.storage.target import Target
from mefpub.testing.place import Place

Answer = TypeVar("Answer")

MEF = "mef_1681538286_1_1033.xml.gz"
META = "lst_1_1033_1681538341.txt"
REPORT = "rep_1681455600_14Apr2023"
# Several pieces for any backend that copies in pieces, and no multiple of a likely piece.
LARGE = 3 * 2**20 + 17


def fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)


def require(condition: object, message: str) -> None:
    if not condition:
        fail(message)


def noise(size: int) -> bytes:
    """Bytes that no transport can compress."""
    return random.Random(size).randbytes(size)


def mefs(count: int) -> list[str]:
    return [f"mef_1681538286_{n}_{n}.xml.gz" for n in range(1, count + 1)]


def _one_for_each(method: str, items: Sequence[Any], answers: Any) -> list[Any]:
    require(
        isinstance(answers, list) and len(answers) == len(items),
        f"{method}() must return a list with one answer for each of its {len(items)} items, in order",
    )
    return list(answers)


class Client:
    """One instance of the backend, called as the core calls it but with no retries."""

    def __init__(self, target: Target) -> None:
        self.target = target
        try:
            self.backend: Backend = target.backend
        except MefpubError as error:
            fail(f"{error}. Fix connect(), or the Place that the test was given.")

    def attempt(self, action: Callable[[], Answer]) -> Answer | StorageError:
        try:
            return action()
        except Exception as error:
            failure = self.backend.classify(error)
            require(isinstance(failure, StorageError), f"classify() must return a StorageError for {error!r}")
            return failure

    def call(self, method: str, *arguments: Any) -> Any:
        """What the method returns, or its error as the backend sorts it."""
        return self.attempt(lambda: getattr(self.backend, method)(*arguments))

    def do(self, method: str, *arguments: Any) -> Any:
        answer = self.call(method, *arguments)
        require(not isinstance(answer, StorageError), f"{method}() must succeed here, but gave {answer!r}")
        return answer

    def batch(self, method: str, items: Sequence[Any], *more: Any) -> list[Any]:
        answers = self.call(method, items, *more)
        if isinstance(answers, StorageError):
            fail(f"{method}() raised {answers!r}; answer for each item instead, as each() does")
        return _one_for_each(method, items, answers)

    def one(self, method: str, item: Any, *more: Any) -> Any:
        """The answer for a batch of one, where failing the whole batch is as good."""
        answers = self.call(method, [item], *more)
        return answers if isinstance(answers, StorageError) else _one_for_each(method, [item], answers)[0]

    def all(self, method: str, items: Sequence[Any], *more: Any) -> list[Any]:
        """A batch in which every item has to succeed."""
        answers = self.batch(method, items, *more)
        for item, answer in zip(items, answers, strict=True):
            name = getattr(item, "name", item)
            require(
                not isinstance(answer, StorageError),
                f"{method}() must succeed for {name!r}, but answered {answer!r}",
            )
        return answers

    def upload(self, name: str, source: Path | bytes, *, once: bool = False) -> Upload:
        return self.target.uploads.new("mef" if name.startswith("mef_") else "file", name, source, once=once)

    def stage(self, name: str, source: Path | bytes, *, once: bool = False) -> Staged:
        staged: Staged = self.all("stage", [self.upload(name, source, once=once)])[0]
        return staged

    def send(self, upload: Upload) -> StorageError | None:
        """Stage and commit a file that may well fail."""
        answer = self.one("stage", upload)
        if not isinstance(answer, StorageError):
            answer = self.one("commit", answer)
        return answer if isinstance(answer, StorageError) else None

    def put(self, name: str, source: Path | bytes = b"content") -> None:
        self.all("commit", [self.stage(name, source)])

    def put_all(self, files: dict[str, bytes]) -> None:
        self.all("commit", self.all("stage", [self.upload(name, data) for name, data in files.items()]))

    def find(self, name: str) -> FileInfo | None:
        [answer] = self.batch("stat", [name])
        require(
            isinstance(answer, FileInfo | NotFoundError),
            f"stat() answered {answer!r} for {name!r}. It must give a FileInfo, or NotFoundError if the "
            "file is absent; teach classify() the store's error for that.",
        )
        return answer if isinstance(answer, FileInfo) else None

    def info(self, name: str) -> FileInfo:
        return self.find(name) or fail(f"stat() does not find {name!r}, which is there; turn any cache off")

    def mtime(self, name: str) -> float:
        return self.info(name).mtime_ns / 1e9

    def content(self, name: str) -> Content:
        content: Content = self.all("read", [name], 2 * LARGE)[0]
        return content

    def scan(
        self, folder: str = "", prefixes: tuple[str, ...] = ("",), brief: tuple[str, ...] = ()
    ) -> list[FileInfo]:
        listing = self.attempt(lambda: list(self.backend.scan(folder, prefixes, brief)))
        if isinstance(listing, StorageError):
            fail(f"scan({folder!r}) must succeed here, but raised {listing!r}")
        return sorted((i for i in listing if i.name != self.target.layout.folder), key=lambda info: info.name)

    def names(self, folder: str = "", prefixes: tuple[str, ...] = ("",)) -> list[str]:
        return [info.name for info in self.scan(folder, prefixes, prefixes)]


class Trial:
    """The target of one test. `ours` is a connected backend, and `connect` makes more."""

    def __init__(self, place: Place, folder: Path, test: str) -> None:
        self.place = place
        self.test = test
        self.folder = folder
        self._targets: list[Target] = []
        self.ours = self.connect()
        self.visibility = self.ours.backend.visibility
        self.abilities = self.ours.backend.abilities
        self.semantics = self.ours.backend.mtime_semantics
        if self.ours.target.layout.folder:
            self.ours.do("make_folder", self.ours.target.layout.folder)

    def close(self) -> None:
        for target in self._targets:
            target.close()

    def target(self, url: str | None = None, **settings: Any) -> Target:
        place = self.place
        settings = {"retries": 0, "timeout": 20, "options": place.options, **place.settings, **settings}
        try:
            target = open_target(url or place.url, plugins=place.plugins, timezone="UTC", **settings)
        except MefpubError as error:
            fail(f"{error}. Install the plugin, or fix the Place that the test was given.")
        self._targets.append(target)
        return target

    def connect(self, **settings: Any) -> Client:
        return Client(self.target(**settings))

    def file(self, data: bytes) -> Path:
        path = self.folder / f"source-{len(data)}"
        path.write_bytes(data)
        return path

    def skip(self, reason: str) -> NoReturn:
        """pytest's summary gives only a line of this package, so the reason names the test."""
        pytest.skip(f"{self.test}: {reason}")

    def needs(self, declared: object, what: str) -> None:
        if not declared:
            self.skip(f"only for a backend that declares {what}")

    @property
    def tick(self) -> float:
        """A wait after which the store must stamp a later mtime."""
        seconds = self.semantics.resolution + 2 * self.place.skew + 0.1
        if seconds > 130:
            self.skip("the mtimes are too coarse to wait for")
        return seconds

    def watch(self, work: Callable[[], object], look: Callable[[], None]) -> None:
        """Call `look` again and again while another thread does `work`, and once afterwards."""
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(work)
            while not done.done():
                look()
                time.sleep(0.001)
            done.result()
        look()
