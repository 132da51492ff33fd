"""Log lines on standard error, as text or JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from mefpub.cli.output import printable


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {printable(record.getMessage())}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname.lower(), "message": record.getMessage()})


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream to keep lines above itself.
        try:
            sys.stderr.write(self.format(record) + "\n")
        except OSError:
            self.handleError(record)


def start_logging(*, verbose: bool, as_json: bool) -> None:
    """Show mefpub's own lines only: the libraries' may hold tracebacks, headers or credentials."""
    handler = _StandardError()
    handler.setFormatter(_Json() if as_json else _Text())
    logger = logging.getLogger("mefpub")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logging.lastResort = logging.NullHandler()
