"""Deliver MEFs exactly once, and prove that no transaction is missing or doubled.

The public API is the names in `__all__` here, in `mefpub.backend` and in `mefpub.testing`.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mefpub.audit.api import audit_files as audit_files, audit_target as audit_target
    from mefpub.audit.csv_export import audit_csv as audit_csv
    from mefpub.audit.html_export import audit_html as audit_html
    from mefpub.audit.results import Audit as Audit
    from mefpub.check.api import check_target as check_target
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
    from mefpub.events.counter import count_events as count_events
    from mefpub.formats.findings import Finding as Finding
    from mefpub.formats.ranges import GtcRange as GtcRange
    from mefpub.generate.api import generate_mefs as generate_mefs
    from mefpub.generate.recut import recut_mefs as recut_mefs
    from mefpub.history.api import History as History, read_history as read_history
    from mefpub.overlaps.api import trimmed_mefs as trimmed_mefs
    from mefpub.publish.api import PublishResult as PublishResult, publish_spool as publish_spool
    from mefpub.publish.report_commands import (
        purge_target as purge_target,
        reconcile_target as reconcile_target,
    )
    from mefpub.publish.summary import TargetResult as TargetResult
    from mefpub.receipts.api import ReceiptResult as ReceiptResult, take_receipts as take_receipts
    from mefpub.recover.api import Recovery as Recovery, recover_target as recover_target
    from mefpub.recover.decisions import settle_files as settle_files
    from mefpub.recover.trace import Trace as Trace, trace_gtc as trace_gtc
    from mefpub.registry.catalogue import list_backends as list_backends
    from mefpub.resend.api import (
        cancel_resend as cancel_resend,
        resend_files as resend_files,
        resume_resend as resume_resend,
    )
    from mefpub.resend.results import Resend as Resend
    from mefpub.service.run import run_service as run_service
    from mefpub.statement.api import make_statement as make_statement
    from mefpub.statement.csv_export import statement_csv as statement_csv
    from mefpub.statement.html_export import statement_html as statement_html
    from mefpub.statement.results import Statement as Statement
    from mefpub.status.api import Status as Status, read_status as read_status
    from mefpub.storage.open import configured_targets as configured_targets, open_target as open_target
    from mefpub.storage.target import Target as Target
    from mefpub.stream.archive import archive_stream as archive_stream
    from mefpub.stream.check import check_stream as check_stream, list_stream as list_stream
    from mefpub.stream.expire import expire_stream as expire_stream
    from mefpub.stream.fill import fill_stream as fill_stream
    from mefpub.stream.read import read_stream as read_stream
    from mefpub.stream.write import write_stream as write_stream
    from mefpub.verify.api import Verification as Verification, verify_target as verify_target
    from mefpub.verify.learn import learn_counting_rule as learn_counting_rule
    from mefpub.verify.seals import SealVerification as SealVerification, verify_seals as verify_seals

# Each name is imported when it is first used, so that a command pays only for its own.
_HOMES = {
    "audit.api": "audit_files audit_target",
    "verify.learn": "learn_counting_rule",
    "audit.html_export": "audit_html",
    "recover.api": "Recovery recover_target",
    "audit.results": "Audit",
    "audit.csv_export": "audit_csv",
    "history.api": "History read_history",
    "resend.api": "cancel_resend resend_files resume_resend",
    "resend.results": "Resend",
    "recover.trace": "Trace trace_gtc",
    "verify.seals": "SealVerification verify_seals",
    "verify.api": "Verification verify_target",
    "registry.catalogue": "list_backends",
    "config.load": "load_config make_config",
    "config.settings": "Config EventSettings",
    "errors": "BusyError ConfigError DamagedFileError MefpubError StateError TargetError",
    "formats.findings": "Finding",
    "formats.ranges": "GtcRange",
    "events.counter": "count_events",
    "overlaps.api": "trimmed_mefs",
    "recover.decisions": "settle_files",
    "publish.api": "PublishResult publish_spool",
    "publish.report_commands": "purge_target reconcile_target",
    "publish.summary": "TargetResult",
    "receipts.api": "ReceiptResult take_receipts",
    "check.api": "check_target",
    "service.run": "run_service",
    "statement.api": "make_statement",
    "statement.csv_export": "statement_csv",
    "statement.html_export": "statement_html",
    "statement.results": "Statement",
    "status.api": "Status read_status",
    "stream.archive": "archive_stream",
    "stream.check": "check_stream list_stream",
    "stream.expire": "expire_stream",
    "stream.fill": "fill_stream",
    "generate.api": "generate_mefs",
    "stream.read": "read_stream",
    "generate.recut": "recut_mefs",
    "stream.write": "write_stream",
    "storage.target": "Target",
    "storage.open": "configured_targets open_target",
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
