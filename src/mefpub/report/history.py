"""Which reports are old enough to be archived, by the store or by an operator."""

from mefpub.formats.days import LONGEST_DAY
from mefpub.formats.names import MefName, ReportName


def oldest_needed(now: float, meta_retention: float) -> float:
    """A report whose day began before this instant ended more than `meta_retention` ago."""
    return now - LONGEST_DAY - meta_retention


def is_archived_report(name: str, error: Exception, needed_from: float) -> bool:
    """Whether the store refuses to read an old closed report. Stores have no common code for that."""
    report = ReportName.parse(name)
    return bool(
        report and report.closed and report.epoch < needed_from and isinstance(error, PermissionError)
    )


def is_before_start(name: str, start_gtc: int | None) -> bool:
    """Whether a MEF lies wholly below `start_gtc`, so that no report need list it any more."""
    return bool(start_gtc and (mef := MefName.parse(name)) and mef.gtcs.max_gtc < start_gtc)
