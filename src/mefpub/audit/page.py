"""What the pages of the audit and the statement share: one file, with the verdict over everything first."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import resources
from typing import Literal

from mefpub.formats.wording import counted

Tone = Literal["bad", "open", "good"]


@dataclass(frozen=True)
class Label:
    tone: Tone
    text: str

    @property
    def rank(self) -> int:
        """The worst comes first."""
        return ("bad", "open", "good").index(self.tone)


@dataclass(frozen=True, kw_only=True)
class Summary:
    title: str
    subject: str | None
    """The target, if there is only one."""
    period: str
    zone: str
    made_at: datetime
    verdict: Label
    notes: Sequence[str]


def render(package: str, template: str, script: str | None = None, **values: object) -> str:
    """Fill in one of the `templates` of a package. `script` is the only one that the page may run."""
    import jinja2

    loaders = [jinja2.PackageLoader(each) for each in (package, "mefpub.audit")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    code = (resources.files(package) / "templates" / script).read_text("utf-8") if script else ""
    environment.filters.update(number="{:,}".format, signed=signed, shell=shlex.quote)
    environment.globals.update(
        counted=counted,
        script=code,
        script_hash=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    )
    return environment.get_template(template).render(values).lstrip()


def signed(number: int) -> str:
    return f"{number:+,}" if number else "0"
