"""`mefpub backends`."""

import shlex

import click

from mefpub.cli.invocation import Invocation, site_options
from mefpub.cli.output import print_json, print_table, say
from mefpub.registry.catalogue import BackendInfo, list_backends

HEADINGS = ("Backend", "Schemes", "Visible by", "Mtime", "Clock", "Stamped at", "Resolution", "Rename keeps")


def row(backend: BackendInfo) -> tuple[str, ...]:
    mtime = backend.mtime
    return (
        backend.name,
        ", ".join(backend.schemes) or "any other",
        backend.visibility.value if backend.visibility else "as set",
        mtime.field,
        mtime.clock.value,
        mtime.stamped_at.value,
        f"{mtime.resolution:g} s" if mtime.resolution >= 1 else f"{mtime.resolution * 1000:g} ms",
        "yes" if mtime.kept_by_rename else "no",
    )


@click.command()
@site_options
def backends(invocation: Invocation) -> int:
    """List the installed backends, and any broken plugin."""
    found = list_backends()
    if invocation.as_json:
        print_json(found)
        return 0
    print_table(HEADINGS, map(row, found.backends))
    for backend in found.backends:
        if backend.install:
            say(f"{backend.name}: to use it, run: pip install {shlex.join(backend.install)}")
    for problem in found.problems:
        say(f"not in use: {problem}")
    return 0
