"""Lists keys, and looks many of them up in few requests."""

import os.path
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from mefpub.backend import StorageError, TransientError, nanoseconds
from mefpub_s3.bucket import Bucket

_PAGE = 1000
# A page that settles fewer keys than this is mostly other keys, so the rest are split and sought apart.
_WORTHWHILE = 50


@dataclass(slots=True)
class Listed:
    key: str
    size: int
    modified: str
    etag: str

    @property
    def mtime_ns(self) -> int:
        """Whole seconds: some listings show milliseconds that a HEAD of the same object does not."""
        return nanoseconds(datetime.fromisoformat(self.modified).replace(microsecond=0))


@dataclass(frozen=True)
class Page:
    objects: list[Listed]
    folders: list[str]
    is_last: bool


Found = Listed | StorageError | None
Runner = Callable[[Sequence[list[str]], Callable[[list[str]], Page]], list[Page | StorageError]]


def pages(bucket: Bucket, prefix: str, more: Mapping[str, str]) -> Iterator[Page]:
    query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, **more}
    while True:
        document = bucket.document("GET", "", "s3:ListBucket", "ListBucketResult", query)
        decode = decoder(document)
        objects = [
            Listed(
                decode(item.findtext("Key", "")),
                int(item.findtext("Size", "")),
                item.findtext("LastModified", ""),
                item.findtext("ETag", ""),
            )
            for item in document.findall("Contents")
        ]
        folders = [decode(item.findtext("Prefix", "")) for item in document.findall("CommonPrefixes")]
        is_last = document.findtext("IsTruncated") != "true"
        yield Page(objects, folders, is_last)
        if is_last:
            return
        token = document.findtext("NextContinuationToken")
        if not token or token == query.get("continuation-token"):
            raise TransientError("the store cut a listing short and did not say how to go on")
        query["continuation-token"] = token


def decoder(document: Element) -> Callable[[str], str]:
    return unquote_plus if document.findtext("EncodingType") == "url" else str


def look_up(bucket: Bucket, keys: Sequence[str], run: Runner) -> dict[str, Found]:
    """Each key's entry, or None if it is absent.

    One page that begins just before the first key settles every key up to its end, and the next one
    leaps to the first key that is left. New MEFs sort after the old ones, so one page usually does it.
    """
    found: dict[str, Found] = {}
    groups = [sorted(set(keys))] if keys else []
    while groups:
        waiting: list[list[str]] = []
        for group, page in zip(groups, run(groups, lambda group: _first_page(bucket, group)), strict=True):
            if isinstance(page, StorageError):
                found.update(dict.fromkeys(group, page))
                continue
            present = {entry.key: entry for entry in page.objects}
            settled = group if page.is_last or len(group) == 1 else _up_to(group, page.objects[-1].key)
            found.update((key, present.get(key)) for key in settled)
            rest = group[len(settled) :]
            half = len(rest) // 2 if len(settled) < _WORTHWHILE else 0
            waiting += [part for part in (rest[:half], rest[half:]) if part]
        groups = waiting
    return found


def find(bucket: Bucket, key: str) -> Listed | None:
    return next((entry for entry in _first_page(bucket, [key]).objects if entry.key == key), None)


def _up_to(keys: list[str], last: str) -> list[str]:
    return [key for key in keys if key <= last]


def _first_page(bucket: Bucket, keys: list[str]) -> Page:
    if len(keys) == 1:
        # A key sorts before all others that begin with it.
        prefix, more = keys[0], {"max-keys": "1"}
    else:
        # MinIO takes a prefix or a start that ends in "/." for a path, and refuses it.
        prefix = os.path.commonprefix([keys[0], keys[-1]]).rstrip(". ")  # noqa: RUF071 (keys are no paths)
        more = {"max-keys": str(min(_PAGE, 2 * len(keys) + _WORTHWHILE))}
        if len(before := keys[0][:-1].rstrip(". ")) > len(prefix):
            more["start-after"] = before
    # In a versioned bucket, a stretch of deleted objects gives pages that are empty and not the last.
    return next(page for page in pages(bucket, prefix, more) if page.objects or page.is_last)
