"""Amounts as an operator reads them."""

from datetime import UTC, datetime, tzinfo


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def ago(instant: float | None, now: float) -> str:
    return "never" if instant is None else f"{span(now - instant)} ago"


def size(count: int) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= length:
            return f"{count / length:,.1f} {unit}"
    return f"{count} B"


def moment(instant: float, zone: tzinfo | None = None) -> str:
    return f"{datetime.fromtimestamp(instant, zone or UTC):%Y-%m-%d %H:%M:%S %Z}"


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
