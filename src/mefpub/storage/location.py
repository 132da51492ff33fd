"""Reads a target's URL or path."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mefpub.backend.files import Location
from mefpub.errors import ConfigError

_SCHEME = re.compile("([A-Za-z][A-Za-z0-9+.-]*)://")
_MISTYPED = re.compile("[A-Za-z][A-Za-z0-9+.-]+:/(?!/)")


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def locate(url: str, *, folder: Path, timeout: float = 60.0, drained: bool = False) -> Location:
    """A plain path is a `file` URL, and a relative one starts at `folder`."""
    match = _SCHEME.match(url)
    if not match:
        if not url or "\0" in url:
            raise ConfigError("a target needs a URL or a path")
        if mistyped := _MISTYPED.match(url):
            # Taken for a path, it would be quoted in messages with any password that it contains.
            raise ConfigError(f"a URL begins {mistyped[0]}/ with two slashes; for a path, put ./ in front")
        path = os.path.normpath(folder / os.path.expanduser(url))
        return Location(url=path, scheme="file", path=path, timeout=timeout, drained=drained)
    scheme = match[1].lower()
    # These messages quote nothing: a URL that does not parse may have its password anywhere.
    advice = "write / ? # and @ inside a password or path as %2F %3F %23 and %40"
    if "?" in url or "#" in url:
        raise ConfigError(f"the {scheme}:// URL has a query or fragment; use options instead, or {advice}")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ConfigError(f"the {scheme}:// URL has a malformed host or port; {advice}") from None
    address = parts.netloc.rpartition("@")[2]
    host = re.sub(r":[0-9]*$", "", address).strip("[]")
    path = parts.path.rstrip("/") or parts.path[:1]
    if scheme == "file" and address in ("", "localhost"):
        # One spelling for one folder, so that its settings and its ledger are found.
        return locate(unquote(path), folder=folder, timeout=timeout, drained=drained)
    login = f"{parts.username}@" if parts.username else ""
    return Location(
        url=f"{scheme}://{login}{address}{path}",
        scheme=scheme,
        host=host,
        port=port,
        user=unquote(parts.username) if parts.username else None,
        password=unquote(parts.password) if parts.password else None,
        path=unquote(path),
        timeout=timeout,
        drained=drained,
    )
