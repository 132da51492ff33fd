"""What a store may do that mefpub cannot prevent."""

from mefpub.backend import Visibility
from mefpub.formats.findings import Finding
from mefpub.storage.target import Target

_REPEATED_PUT = (
    "its library may send a MEF again when a reply is lost, and the consumer may have taken the first by "
    "then; use a backend that writes once (see `mefpub backends`), or set put_once = true for this target "
    "if its library never repeats a write or its consumer drops a name that it has had"
)


def risk_findings(target: Target) -> list[Finding]:
    backend, settings = target.backend, target.settings
    is_unstaged = backend.visibility is Visibility.PUT and (
        target.layout.current.direct or not backend.abilities.staged_uploads
    )
    puts_once = backend.abilities.put_once if settings.put_once is None else settings.put_once
    if settings.drained and is_unstaged and not puts_once:
        return [Finding("repeated-put", _REPEATED_PUT, None, target.name)]
    return []
