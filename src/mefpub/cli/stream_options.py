"""What the stream commands and `generate` share: the range of GTCs, and the way to show a result."""

import logging
from collections.abc import Iterable, Sequence

import click

from mefpub.cli.invocation import FINDINGS, Invocation
from mefpub.cli.output import print_findings, print_json, say
from mefpub.errors import ConfigError
from mefpub.formats.findings import Finding
from mefpub.formats.ranges import MAX_GTC, GtcRange

log = logging.getLogger(__name__)

GTC = click.IntRange(0, MAX_GTC)
from_option = click.option("--from", "low", type=GTC, metavar="GTC", help="The first GTC.")
to_option = click.option("--to", "high", type=GTC, metavar="GTC", help="The last GTC.")


def gtc_range(low: int | None, high: int | None) -> GtcRange:
    gtcs = GtcRange(low or 0, MAX_GTC if high is None else high)
    if gtcs.min_gtc > gtcs.max_gtc:
        raise ConfigError(f"--from {low} is above --to {high}")
    return gtcs


def conclude(
    invocation: Invocation,
    document: object,
    lines: Iterable[str],
    findings: Sequence[Finding],
    unreachable: Sequence[str] = (),
) -> int:
    """Print the document as JSON, or else the lines and the findings, and give the exit code."""
    if invocation.as_json:
        print_json(document)
    else:
        for line in lines:
            say(line)
        print_findings(findings)
    for cause in unreachable:
        log.error("%s", cause)
    return 1 if unreachable else FINDINGS if findings else 0
