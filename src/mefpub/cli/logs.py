"""Log lines on standard error, as text or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from mefpub.cli.output import printable
from mefpub.formats.engine_advice import for_engine
from mefpub.system.engine_scope import current_engine


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _message(record: logging.LogRecord) -> str:
    return for_engine(record.getMessage(), current_engine())


class _Text(logging.Formatter):
    stamped = False

    def format(self, record: logging.LogRecord) -> str:
        engine = f"{name}: " if (name := current_engine()) else ""
        line = f"{record.levelname.lower()}: {engine}{printable(_message(record))}"
        return f"{_time(record)} {line}" if self.stamped else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "message": _message(record)}
        if engine := current_engine():
            line["engine"] = engine
        return json.dumps({**line, "logger": record.name, **getattr(record, "fields", {})}, default=str)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream to keep lines above itself.
        try:
            sys.stderr.write(self.format(record) + "\n")
        except OSError:
            self.handleError(record)


def start_logging(*, verbose: bool, as_json: bool) -> None:
    """Show mefpub's own lines only: the libraries' may contain tracebacks, headers or credentials."""
    handler = _StandardError()
    handler.setFormatter(_Json() if as_json else _Text())
    logger = logging.getLogger("mefpub")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logging.lastResort = logging.NullHandler()


def log_as_a_service() -> None:
    """Put the time on text lines, and show what the service does even without --verbose."""
    for handler in logging.getLogger("mefpub").handlers:
        if isinstance(handler.formatter, _Text):
            handler.formatter.stamped = True
    for name in ("mefpub.service", "mefpub.publish.progress"):
        logging.getLogger(name).setLevel(logging.INFO)
