"""Which reports are old enough to be archived, by the store or by an operator."""

from mefpub.backend import PermanentError, TooLargeError
from mefpub.formats.days import LONGEST_DAY
from mefpub.formats.names import MefName, ReportName
from mefpub.storage.target import Target


def is_old(target: Target, report: ReportName) -> bool:
    """Whether the report's day ended more than `meta_retention` ago, so that no pass needs it."""
    return target.clock.time() - report.epoch - LONGEST_DAY > target.settings.meta_retention


def is_archived(target: Target, name: str, error: PermanentError) -> bool:
    """Whether the store refuses to read an old closed report. Stores have no common code for that."""
    report = ReportName.parse(name)
    return bool(report and report.closed and is_old(target, report) and not isinstance(error, TooLargeError))


def is_before_start(name: str, start_gtc: int | None) -> bool:
    """Whether a MEF lies wholly below `start_gtc`, so that no report need list it any more."""
    return bool(start_gtc and (mef := MefName.parse(name)) and mef.gtcs.max_gtc < start_gtc)
