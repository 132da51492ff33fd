"""Cuts a long sequence into groups, so that only one is in memory at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Item = TypeVar("Item")
File = TypeVar("File", bound=_Sized)


def in_groups(items: Iterable[Item], most: int = 2000) -> Iterator[list[Item]]:
    iterator = iter(items)
    while group := list(islice(iterator, most)):
        yield group


def in_batches(files: Iterable[File], most_files: int, most_bytes: int) -> Iterator[list[File]]:
    """A file that is larger than `most_bytes` comes alone."""
    batch: list[File] = []
    size = 0
    for file in files:
        if batch and (len(batch) == most_files or size + file.size > most_bytes):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
