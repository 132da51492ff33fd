"""Sorts the JSON API's error replies by what they say about the request's fate."""

import json
from collections.abc import Mapping

from mefpub.backend import PermanentError, StorageError, TransientError


class NoAnswerError(TransientError):
    """The server could not be reached, or its reply did not arrive whole."""


class TooFastError(TransientError):
    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message, refused=True)
        self.wait = wait


class MissingError(PermanentError):
    """A 404, which may be about the object or the bucket."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.is_about_the_object = message.startswith("No such object")


class NoBucketError(PermanentError):
    """Not a `NotFoundError`, so that it cannot pass for an absent file."""


class ConditionError(PermanentError):
    """`ifGenerationMatch` did not hold."""


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> StorageError:
    """Anything but a plain `TransientError` asserts that the store did nothing."""
    words, reason = _details(body)
    text = f"{words.rstrip('.')} ({status})" if words else f"the server answered {status}"
    if status == 404:
        return MissingError(text)
    # An organisation's policy can also answer 412, and then the name is not taken.
    if status == 412 and reason in ("conditionNotMet", "") and "violates" not in words:
        return ConditionError(text)
    if status == 429 or (status == 403 and reason in ("rateLimitExceeded", "userRateLimitExceeded")):
        wait = headers.get("Retry-After", "")
        return TooFastError(text, float(wait) if wait.isdecimal() else None)
    if status == 401:
        # The next connection reads the credentials anew, and they may have been rotated by then.
        return TransientError(f"the Google credentials are missing, expired or revoked: {text}", refused=True)
    if status == 409 or (status == 400 and "match calculated" in words):
        return TransientError(text, refused=True)
    if status in (301, 302, 307, 308):
        return PermanentError(f"{text}; redirects are not followed, so correct endpoint_url")
    if 400 <= status < 500 and status not in (408, 499):
        return PermanentError(text)
    return TransientError(text)


def _details(body: bytes) -> tuple[str, str]:
    """The message, fit for one line of a log, and the reason. A download's error is plain text."""
    try:
        error = json.loads(body)["error"]
        words, reason = str(error["message"]), str((error.get("errors") or [{}])[0].get("reason", ""))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        words, reason = "" if body.lstrip().startswith(b"<") else body.decode(errors="replace"), ""
    return " ".join("".join(c if c.isprintable() else " " for c in words[:400]).split()), reason
