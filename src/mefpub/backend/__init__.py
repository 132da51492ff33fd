"""The plugin API. A plugin imports from this module and from no other part of mefpub."""

from mefpub.backend.base import API_VERSION, Backend
from mefpub.backend.body import Body
from mefpub.backend.declarations import Abilities, MtimeClock, MtimeSemantics, StampedAt, Visibility
from mefpub.backend.errors import (
    AlreadyExistsError,
    ChangedError,
    CutOffError,
    NotFoundError,
    PermanentError,
    StorageError,
    TooLargeError,
    TransientError,
)
from mefpub.backend.event_format import EventFormat
from mefpub.backend.files import Content, FileInfo, Location, Space, Staged, Upload, nanoseconds
from mefpub.backend.hooks import hookimpl
from mefpub.backend.object_store import NoAnswerError, NoBucketError, ObjectStore
from mefpub.backend.record_layout import RecordLayout, Transaction
from mefpub.config.schema import Duration, Size
from mefpub.errors import ConfigError, DamagedFileError
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry
from mefpub.formats.text import decode_text

__all__ = [
    "API_VERSION",
    "Abilities",
    "AlreadyExistsError",
    "Backend",
    "Body",
    "ChangedError",
    "ConfigError",
    "Content",
    "CutOffError",
    "DamagedFileError",
    "Duration",
    "Entry",
    "EventFormat",
    "FileInfo",
    "Finding",
    "Location",
    "MtimeClock",
    "MtimeSemantics",
    "NoAnswerError",
    "NoBucketError",
    "NotFoundError",
    "ObjectStore",
    "PermanentError",
    "RecordLayout",
    "Size",
    "Space",
    "Staged",
    "StampedAt",
    "StorageError",
    "TooLargeError",
    "Transaction",
    "TransientError",
    "Upload",
    "Visibility",
    "decode_text",
    "hookimpl",
    "nanoseconds",
]
