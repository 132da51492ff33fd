"""The hooks that a plugin may implement. It names its module in the entry-point group `mefpub`."""

from collections.abc import Iterable, Sequence
from datetime import date

import pluggy

from mefpub.backend.base import Backend
from mefpub.backend.event_format import EventFormat
from mefpub.backend.record_layout import RecordLayout
from mefpub.formats.findings import Finding
from mefpub.formats.lines import Entry

hookspec = pluggy.HookspecMarker("mefpub")
hookimpl = pluggy.HookimplMarker("mefpub")


@hookspec
def mefpub_backends() -> Iterable[type[Backend]]:
    """The plugin's backends, as classes."""
    raise NotImplementedError


@hookspec
def mefpub_event_formats() -> Iterable[EventFormat]:
    """The plugin's ways to count events, as instances."""
    raise NotImplementedError


@hookspec
def mefpub_record_layouts() -> Iterable[RecordLayout]:
    """The plugin's layouts for event files, as instances."""
    raise NotImplementedError


@hookspec
def mefpub_batch_published(target: str, meta_file: str, entries: Sequence[Entry]) -> None:
    """The MEFs in `entries`, which `meta_file` names, are now on the target and in its report."""


@hookspec
def mefpub_day_closed(target: str, day: date, report: str) -> None:
    """The day's report now has the name `report`, which begins with `cmr_`."""


@hookspec
def mefpub_finding(finding: Finding) -> None:
    """A command found something to look at. It is told again by each run that still finds it."""
