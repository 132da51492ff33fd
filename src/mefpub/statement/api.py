"""Makes the statement of a period, for every engine and target. It writes nothing, and needs no ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from mefpub.audit.empty_target import require_mounted
from mefpub.audit.period import Day, Period, period_of
from mefpub.config.settings import Config
from mefpub.errors import ConfigError, MefpubError
from mefpub.formats.days import day_of, zone_named
from mefpub.formats.engine_advice import for_engine
from mefpub.statement.account import Account, read_account
from mefpub.statement.across import Comparison
from mefpub.statement.findings import unavailable_finding
from mefpub.statement.months import check_days, month_period
from mefpub.statement.parser import ReportParser
from mefpub.statement.results import (
    SiteTotals,
    Statement,
    StatementFinding,
    TargetStatement,
    added_up,
    worst_verdict,
)
from mefpub.storage.lease_record import read_lease, require_engine
from mefpub.storage.open import configured_targets
from mefpub.storage.target import Target
from mefpub.system.clock import machine_zone

_Part = tuple[TargetStatement, list[StatementFinding]]


@dataclass(frozen=True)
class _Source:
    config: Config
    target: Target
    engine: str | None
    zone: ZoneInfo | None = None
    """Of its reports' days, which no `--tz` can change."""
    error: MefpubError | None = None


def make_statement(
    config: Config,
    targets: Sequence[Target] | None = None,
    *,
    month: str | None = None,
    first_day: Day = None,
    last_day: Day = None,
) -> Statement:
    """Hold what was delivered against what was loaded, and each target against the others of its engine.

    The period is a `month` such as "2026-11", or the days given, or else this month. Without `targets` it is
    for all the targets of all the engines. One that cannot be read has an `error`, and stops no other.
    """
    with ExitStack() as stack:
        if targets is None:
            places = [
                (engine, stack.enter_context(target))
                for engine in config.each_engine()
                for target in configured_targets(engine)
            ]
        else:
            places = [(config, target) for target in targets]
        return statement_of(places, month, first_day, last_day)


def statement_of(
    places: Sequence[tuple[Config, Target]], month: str | None, first: Day, last: Day
) -> Statement:
    """Each target comes with its engine's settings."""
    check_days(month, first, last)
    if not places:
        raise ConfigError("no target is given; name at least one")
    sources = [_source(config, target) for config, target in places]
    zone = next((each.zone for each in sources if each.zone), None) or machine_zone()
    clock = sources[0].target.clock
    made_at = datetime.fromtimestamp(clock.time() // 1, zone)
    today = day_of(made_at.timestamp(), zone)
    is_month = (first, last) == (None, None)
    period = month_period(month, today) if is_month else period_of(first, last, lambda: zone, clock)

    engines: dict[str | None, list[_Source]] = defaultdict(list)
    for source in sources:
        engines[source.engine].append(source)
    parts = [part for own in engines.values() for part in _of_engine(own, period, zone)]
    targets = tuple(statement for statement, _ in parts)
    return Statement(
        verdict=worst_verdict(each.verdict for each in targets),
        first_day=period.first,
        last_day=period.last,
        timezone=zone.key,
        made_at=made_at,
        is_period_over=period.last is not None and period.last < today,
        totals=tuple(_site_totals(targets)),
        targets=targets,
        findings=tuple(finding for _, findings in parts for finding in findings),
    )


def _source(config: Config, target: Target) -> _Source:
    try:
        found = read_lease(target)
        lease = found.record if found else None
        if config.engine and target.has_settings:
            require_engine(target, lease, config.engine)
        zone = zone_named(lease.zone) if lease else target.timezone
        return _Source(config, target, (lease.engine if lease else None) or config.engine, zone)
    except MefpubError as error:
        return _Source(config, target, config.engine, target.timezone, error)


def _of_engine(sources: Sequence[_Source], period: Period, zone: ZoneInfo) -> Iterator[_Part]:
    parser = ReportParser()
    read = [source.error or _account(source, period, zone, parser) for source in sources]
    sides = [each.side for each in read if isinstance(each, Account)]
    Comparison(sides)
    base = next((side for side in sides if not side.error), None)
    for source, account in zip(sources, read, strict=True):
        if isinstance(account, MefpubError):
            statement, findings = _failed(source, account)
        elif account.side.error:
            statement, findings = _failed(source, account.side.error)
        else:
            findings = account.findings()
            statement = account.statement(source.engine, None if account.side is base else base, findings)
        if source.engine:
            _name_engine(findings, source)
        source.target.plugins.announce(findings)
        yield statement, findings


def _account(source: _Source, period: Period, zone: ZoneInfo, parser: ReportParser) -> Account | MefpubError:
    try:
        account = read_account(source.target, period, source.zone or zone, parser)
        if not (account.side.reports.has_report() or account.own_findings):
            require_mounted(source.config, source.target)
    except MefpubError as error:
        return error
    return account


def _failed(source: _Source, error: MefpubError) -> _Part:
    error, name = for_engine(error, source.config.engine_label), source.target.name
    statement = TargetStatement(
        engine=source.engine, target=name, verdict="incomplete", error=error, differences=1
    )
    return statement, [unavailable_finding(error, name)]


def _name_engine(findings: list[StatementFinding], source: _Source) -> None:
    """In place, and with each shared message still shared, since there may be one for every MEF."""
    reworded = lru_cache(maxsize=16)(lambda message: for_engine(message, source.config.engine_label))
    for at, each in enumerate(findings):
        findings[at] = replace(each, engine=source.engine, message=reworded(each.message))


def _site_totals(targets: Iterable[TargetStatement]) -> Iterator[SiteTotals]:
    by_name = defaultdict(list)
    for each in targets:
        by_name[each.target].append(each)
    for name, own in by_name.items():
        takes, verdict = any(each.takes_receipts for each in own), worst_verdict(each.verdict for each in own)
        yield SiteTotals(target=name, takes_receipts=takes, verdict=verdict, **added_up(own))
