"""The page about tested servers is generated from their list, whose fields other tests check."""

import json
import os
import re

from manual import ROOT
from servers.tested import TESTED

PAGE = ROOT / "docs/reference/servers.md"
HEADINGS = ("Server", "Protocol", "Version", "Settings", "After a kill", "Conformance suite", "Limits")


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def row(server):
    settings = [f"option `{key} = {json.dumps(value)}`" for key, value in server.options.items()]
    settings += [f"{listed(server.settings)} on the server"] if server.settings else []
    suite = ["passes"]
    suite += [f"not run: {listed(server.left_out)}"] if server.left_out else []
    limits = list(server.limits)
    if server.shows_parts:
        limits.append("**A part of a MEF shows** during its upload, and stays if the server crashes.")
    return (
        server.title,
        server.protocol,
        server.version(),
        ", ".join(settings) or "none",
        "in doubt" if server.in_doubt else "resolved",
        "; ".join(suite),
        " ".join(limits),
    )


def servers_table():
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (HEADINGS, *map(row, TESTED)))
    return "".join(["\n", head, "|---" * len(HEADINGS) + "|\n", *body, "\n"])


def without_versions(table):
    """A newer server must not fail the tests."""
    return re.sub(r"\| \d[\w.-]* \|", "| version |", table)


def test_the_table_of_servers_is_current():
    before, table, after = re.fullmatch(
        "(.*<!-- Generated.*?-->\n)(.*)(<!-- End of.*)", PAGE.read_text(), re.DOTALL
    ).groups()
    current = servers_table()
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(before + (table := current) + after)
    assert without_versions(table) == without_versions(current), "run this test with UPDATE_DOCS=1"
