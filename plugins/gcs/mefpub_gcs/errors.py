"""Sorts the JSON API's error replies and its libraries' exceptions by a request's fate."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mefpub.backend import ChangedError, NoAnswerError, PermanentError, StorageError, TransientError

NOT_GCS = "the reply is cut short or is not GCS's; check endpoint_url"


class TooFastError(TransientError):
    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message, refused=True)
        self.wait = wait


class MissingError(PermanentError):
    """A 404, which may be about the object or the bucket."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.is_about_the_object = message.startswith("No such object")


class EmptyRangeError(PermanentError):
    """The object has no byte in the range that was asked for."""


def from_reply(status: int, headers: Mapping[str, str], body: bytes) -> StorageError:
    """Anything but a plain `TransientError` asserts that the store did nothing."""
    words, reason = _details(body)
    text = f"{words.rstrip('.')} ({status})" if words else f"the server answered {status}"
    if status == 404:
        return MissingError(text)
    # An organisation's policy can also answer 412, and then the name is not taken.
    if status == 412 and reason in ("conditionNotMet", "") and "violates" not in words:
        return ChangedError(text)
    if status == 416:
        return EmptyRangeError(text)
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
    if status == 501 or (400 <= status < 500 and status not in (408, 499)):
        return PermanentError(text)
    return TransientError(text)


@contextmanager
def translated(server: str) -> Iterator[None]:
    """Turns what aiohttp and gcsfs raise into a `StorageError`, since their text can contain secrets."""
    import aiohttp
    from gcsfs.retry import GenerationMismatchError, HttpError

    try:
        yield
    except aiohttp.ClientConnectorCertificateError:
        raise PermanentError(
            f"the certificate of {server} is not trusted; "
            "if a private authority signed it, set the ca_bundle option"
        ) from None
    except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
        raise NoAnswerError.from_aiohttp(error, server) from None
    except json.JSONDecodeError:
        raise TransientError(NOT_GCS) from None
    # The rest is how a caller's filesystem reports a reply.
    except HttpError as error:
        raise from_reply(error.code or 500, {}, str(error).encode()) from None
    except FileNotFoundError:
        raise MissingError("the server answered 404") from None
    except (FileExistsError, GenerationMismatchError):
        raise ChangedError("the server answered 412") from None
    except OSError as error:
        if str(error).startswith("Forbidden"):
            raise from_reply(403, {}, str(error).partition("\n")[2].encode()) from None
        raise


def _details(body: bytes) -> tuple[str, str]:
    """The message, fit for one line of a log, and the reason. A download's error is plain text."""
    try:
        error = json.loads(body)["error"]
        words, reason = str(error["message"]), str((error.get("errors") or [{}])[0].get("reason", ""))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        words, reason = "" if body.lstrip().startswith(b"<") else body.decode(errors="replace"), ""
    return " ".join("".join(c if c.isprintable() else " " for c in words[:400]).split()), reason
