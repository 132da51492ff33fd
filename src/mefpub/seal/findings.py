"""The wording of the findings about seals, which a pass, `status` and `verify` share."""

from datetime import date

from mefpub.formats.findings import Finding, command
from mefpub.report.changes import Changes


def accept_day_text(day: date, target: str) -> str:
    return command("report", target, "--accept", day, "--reason", "WHY")


def key_finding(cause: str, target: str) -> Finding:
    message = (
        f"no day can be sealed: {cause}; MEFs are still delivered; once [seal] key works, the next pass or "
        f"{command('report', target)} seals the days that are due"
    )
    return Finding("seal-key", message, None, target)


def unsealed_finding(first: date, last: date, cause: str, target: str) -> Finding:
    days = f"{first} is" if first == last else f"the days from {first} to {last} are"
    message = f"{days} not sealed: {cause}; {command('report', target)} seals what it can"
    return Finding("unsealed", message, None, target)


def missing_finding(day: date, cause: str, file: str | None, target: str) -> Finding:
    return Finding("seal-missing", f"{cause}; {_put_back(day, target)}", file, target)


def invalid_finding(day: date, cause: object, file: str, target: str) -> Finding:
    return Finding("seal-invalid", f"{cause}; {_put_back(day, target)}", file, target)


def _put_back(day: date, target: str) -> str:
    return (
        "put the seal and its signature back from a backup; without one, check the day's report, and seal it "
        f"anew with {accept_day_text(day, target)}, which stays on record"
    )


def changed_finding(day: date, report: str, seal: str, changes: Changes | None, target: str) -> Finding:
    """Without `changes`, the report has been removed."""
    cause = f"it is not the report that {seal} states: {changes}"
    if changes is None:
        cause = f"it has been removed, though {seal} states it"
    late = f"if those MEFs came late, {command('report', target)} seals them; otherwise "
    message = (
        f"{cause}; {late if changes and changes.only_adds else ''}"
        f"run {command('report', target, '--restore', day)} to write it as it was sealed, or, if the "
        f"change is right, {accept_day_text(day, target)}"
    )
    return Finding("report-changed", message, report, target)
