"""Joins the placements that a target's lease records with the one that its settings ask for."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from mefpub.backend import Content
from mefpub.errors import ConfigError
from mefpub.formats.days import zone_named
from mefpub.formats.findings import command
from mefpub.formats.limits import MAX_LEASE_BYTES
from mefpub.formats.placement import Placement
from mefpub.storage.lease_record import FoundLease, LeaseRecord
from mefpub.storage.target import Target
from mefpub.system.clock import machine_zone


def follow_layout(target: Target, record: LeaseRecord | None) -> None:
    """Go by the lease. The settings count only where it is lost."""
    if record:
        target.layout = replace(target.layout, placements=record.placements, done_since=record.done_since)
    else:
        zone = (target.timezone or machine_zone()) if target.settings.folders else zone_named("UTC")
        _use(target, None, _wanted(target, zone))


def choose_layout(target: Target, record: LeaseRecord | None, zone: ZoneInfo) -> None:
    """For a publisher: the settings decide from now on, and earlier MEFs are still found where they lie."""
    last = record.placements[-1] if record and record.placements else Placement()
    wanted = _wanted(target, zone) if target.has_settings else replace(last, zone=last.zone and zone.key)
    if record and record.mefs_at and target.control is target:
        raise ConfigError(
            f"{target.name}: this is the `control` place of {record.mefs_at}, and takes no MEFs; publish to "
            "that target. To end `control`, move these files there and run `mefpub report --adopt` on it"
        )
    if last.encrypted and not target.has_settings:
        raise ConfigError(f"{target.name}: its MEFs are encrypted; use the configuration that has its keys")
    if _is_secret(last) and not _is_secret(wanted):
        raise ConfigError(
            f"{target.name}: its MEFs are encrypted, and encrypt_to is not set here; set it, or allow "
            f"unencrypted MEFs with {command('report', '--adopt', target.name)}"
        )
    _use(target, record, wanted)


def adopt_layout(target: Target, record: LeaseRecord | None) -> None:
    """Like `follow_layout`, but an operator accepts that the settings no longer encrypt."""
    follow_layout(target, record)
    if record and target.has_settings and _is_secret(target.layout.current):
        _use(target, record, _wanted(target, zone_named(record.zone)))


def _is_secret(placement: Placement) -> bool:
    return placement.encrypted and not placement.signed_only


def require_history_moved(target: Target, lease: FoundLease | None) -> None:
    """A lease on the target, and none in its `control` place, shows that `control` was only just set."""
    if lease or target.control is target:
        return
    if isinstance(target.read([target.layout.lease], MAX_LEASE_BYTES)[0], Content):
        raise ConfigError(
            f"{target.name}: its lease and reports are still on the target; move {target.layout.prefix}-*, "
            f"lst_*, rep_* and cmr_* to {target.control.url} with their mtimes, or remove `control`"
        )


def _wanted(target: Target, zone: ZoneInfo) -> Placement:
    settings = target.settings
    return Placement(
        folders=settings.folders,
        zone=zone.key if settings.folders else None,
        encrypted=settings.encrypts,
        done_file=settings.done_file,
        direct=settings.upload == "direct",
        signed_only=settings.encrypts and not settings.encrypt_to,
    )


def _use(target: Target, record: LeaseRecord | None, wanted: Placement) -> None:
    recorded = record.placements if record else ()
    placements = (*(each for each in recorded if each != wanted), wanted)
    since = record.done_since if record else 0
    if not wanted.done_file:
        since = 0
    elif not (recorded and recorded[-1].done_file):
        since = int(target.clock.time() - target.settings.max_clock_skew)
    is_plain = placements == (Placement(),)
    target.layout = replace(target.layout, placements=() if is_plain else placements, done_since=since)
