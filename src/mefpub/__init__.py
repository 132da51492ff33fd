"""Deliver MEFs exactly once, and prove that no transaction is missing or doubled.

The public API is the names in `__all__` here, in `mefpub.backend` and in `mefpub.testing`.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mefpub.audit.auditing import audit_files as audit_files, audit_target as audit_target
    from mefpub.audit.learn import learn_counting_rule as learn_counting_rule
    from mefpub.audit.page import audit_html as audit_html
    from mefpub.audit.recovering import Recovery as Recovery, recover_target as recover_target
    from mefpub.audit.results import Audit as Audit
    from mefpub.audit.sheet import audit_csv as audit_csv
    from mefpub.audit.tracing import Trace as Trace, trace_gtc as trace_gtc
    from mefpub.audit.verifying import Verification as Verification, verify_target as verify_target
    from mefpub.backend.catalogue import list_backends as list_backends
    from mefpub.config.load import load_config as load_config, make_config as make_config
    from mefpub.config.settings import Config as Config, EventSettings as EventSettings
    from mefpub.errors import (
        BusyError as BusyError,
        ConfigError as ConfigError,
        DamagedFileError as DamagedFileError,
        MefpubError as MefpubError,
        StateError as StateError,
        TargetError as TargetError,
    )
    from mefpub.formats.findings import Finding as Finding
    from mefpub.formats.ranges import GtcRange as GtcRange
    from mefpub.publish.counting import count_events as count_events
    from mefpub.publish.deciding import settle_files as settle_files
    from mefpub.publish.publishing import PublishResult as PublishResult, publish_spool as publish_spool
    from mefpub.publish.upkeep import purge_target as purge_target, reconcile_target as reconcile_target
    from mefpub.report.tally import TargetResult as TargetResult
    from mefpub.service.checking import check_target as check_target
    from mefpub.service.running import run_service as run_service
    from mefpub.service.status import Status as Status, read_status as read_status
    from mefpub.stream.archiving import archive_stream as archive_stream
    from mefpub.stream.checking import check_stream as check_stream, list_stream as list_stream
    from mefpub.stream.expiring import expire_stream as expire_stream
    from mefpub.stream.filling import fill_stream as fill_stream
    from mefpub.stream.generating import generate_mefs as generate_mefs
    from mefpub.stream.reading import read_stream as read_stream
    from mefpub.stream.recutting import recut_mefs as recut_mefs
    from mefpub.stream.writing import write_stream as write_stream
    from mefpub.target.connection import Target as Target
    from mefpub.target.opening import configured_targets as configured_targets, open_target as open_target

# Each name is imported when it is first used, so that a command pays only for its own.
_HOMES = {
    "audit.auditing": "audit_files audit_target",
    "audit.learn": "learn_counting_rule",
    "audit.page": "audit_html",
    "audit.recovering": "Recovery recover_target",
    "audit.results": "Audit",
    "audit.sheet": "audit_csv",
    "audit.tracing": "Trace trace_gtc",
    "audit.verifying": "Verification verify_target",
    "backend.catalogue": "list_backends",
    "config.load": "load_config make_config",
    "config.settings": "Config EventSettings",
    "errors": "BusyError ConfigError DamagedFileError MefpubError StateError TargetError",
    "formats.findings": "Finding",
    "formats.ranges": "GtcRange",
    "publish.counting": "count_events",
    "publish.deciding": "settle_files",
    "publish.publishing": "PublishResult publish_spool",
    "publish.upkeep": "purge_target reconcile_target",
    "report.tally": "TargetResult",
    "service.checking": "check_target",
    "service.running": "run_service",
    "service.status": "Status read_status",
    "stream.archiving": "archive_stream",
    "stream.checking": "check_stream list_stream",
    "stream.expiring": "expire_stream",
    "stream.filling": "fill_stream",
    "stream.generating": "generate_mefs",
    "stream.reading": "read_stream",
    "stream.recutting": "recut_mefs",
    "stream.writing": "write_stream",
    "target.connection": "Target",
    "target.opening": "configured_targets open_target",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

logging.getLogger(__name__).addHandler(logging.NullHandler())

if not TYPE_CHECKING:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
