"""An audit as one HTML page that needs no other file."""

import base64
import hashlib
import shlex
from collections.abc import Iterable, Mapping
from importlib import resources

from mefpub.audit import charts, findings
from mefpub.audit.results import Audit

# A browser lays out only the first fold of each list. The rest of a longer list is in the CSV and JSON.
_FOLD = 100
_MOST_ROWS = 5000
_MOST_FILES = 20


def audit_html(audits: Iterable[Audit], failures: Mapping[str, str] | None = None) -> str:
    """One page for all the audits. `failures` gives the error of each target that has none."""
    import jinja2

    templates = resources.files("mefpub.audit") / "templates"
    page, style, script = (
        (templates / name).read_text("utf-8") for name in ("audit.html", "audit.css", "zoom.js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        number="{:,}".format, run=findings.run_text, loss=findings.loss_text, shell=shlex.quote
    )
    return environment.from_string(page).render(
        audits=list(audits),
        failures=failures or {},
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        charts=charts,
        period=findings.period_text,
        fold=_FOLD,
        most_rows=_MOST_ROWS,
        most_files=_MOST_FILES,
    )
