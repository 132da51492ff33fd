"""The pages about backends and plugins say what the code does, and their code runs."""

import dataclasses
import gzip
import inspect
import json
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
import types

import pytest

import mefpub
import mefpub.backend
import mefpub.testing
from manual import ROOT, blocks
from mefpub.backend import hooks
from mefpub.cli.backends import HEADINGS, row
from mefpub.registry.catalogue import list_backends
from mefpub_ftps.options import FtpOptions
from mefpub_generic.backend import GenericOptions
from mefpub_local.backend import LocalOptions
from samples import mef_name

DOCS = ROOT / "docs"
TUTORIAL = (DOCS / "guide/write-a-backend.md").read_text()
REFERENCE = (DOCS / "reference/plugins.md").read_text()


def undocumented(names, page):
    code = " ".join(re.findall("`([^`\n]+)`", page))
    return [name for name in names if not re.search(rf"\b{name}\b", code)]


def declarations_table():
    abilities = [field.name for field in dataclasses.fields(mefpub.backend.Abilities)]
    columns = [(*HEADINGS, "To re-date", *(f"`{name}`" for name in abilities))] + [
        (*row(each), each.mtime.redate, *("yes" if getattr(each.abilities, a) else "no" for a in abilities))
        for each in list_backends().backends
    ]
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in zip(*columns, strict=True))
    return "".join(["\n", head, "|---" * len(columns) + "|\n", *body, "\n"])


def test_the_table_of_backends_is_current():
    page = DOCS / "reference/backends.md"
    before, table, after = re.fullmatch(
        "(.*<!-- Generated.*?-->\n)(.*)(<!-- End of.*)", page.read_text(), re.DOTALL
    ).groups()
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(before + (table := declarations_table()) + after)
    assert table == declarations_table(), "run this test with UPDATE_DOCS=1"


def test_every_option_and_json_field_is_documented(cli):
    [first, *_] = cli("backends", "--json").json["backends"]
    names = [*LocalOptions.__annotations__, *GenericOptions.__annotations__, *first, *first["mtime"]]
    assert undocumented(names, (DOCS / "reference/backends.md").read_text()) == []
    assert undocumented(FtpOptions.__annotations__, (DOCS / "reference/ftp.md").read_text()) == []


def test_the_example_of_a_generic_target_is_valid():
    [example] = blocks((DOCS / "reference/backends.md").read_text(), "toml")
    target = mefpub.open_target(**tomllib.loads(example)["targets"]["archive"])
    assert target.url == "webhdfs://archive.example.net:9870/incoming"


def test_the_reference_has_every_public_name():
    api = mefpub.backend
    names = [*api.__all__, *mefpub.testing.__all__]
    for name, hook in vars(hooks).items():
        if name.startswith("mefpub_"):
            assert f"`{name}({', '.join(inspect.signature(hook).parameters)})`" in REFERENCE
    for kind in [*(getattr(api, name) for name in api.__all__), mefpub.testing.Place]:
        if isinstance(kind, type) and kind not in (api.RecordLayout, api.Transaction):
            members = [*vars(kind), *inspect.get_annotations(kind)]
            names += [name for name in members if not name.startswith("_") and name != "exit_code"]
    assert undocumented(names, REFERENCE) == []


def test_the_plugin_in_the_reference_works(local_store, spool, tmp_path, monkeypatch):
    monkeypatch.setenv("BILLING_QUEUE", str(tmp_path / "queue"))
    plugin = types.ModuleType("billing")
    exec(blocks(REFERENCE, "python")[0], vars(plugin))
    (spool / mef_name(1, 10)).write_bytes(gzip.compress(b"{}\n" * 4))
    (spool / mef_name(11, 20)).write_bytes(b"not gzip")
    with mefpub.open_target(local_store.url, name="lake", plugins=[plugin]) as target:
        mefpub.publish_spool(mefpub.make_config({"spool": {"path": spool}}), [target])
    assert list(map(json.loads, (tmp_path / "queue").read_text().splitlines())) == [
        {"target": "lake", "events": 4},
        {"target": "lake", "alert": "damaged"},
    ]


@pytest.fixture
def shell(tmp_path):
    """A shell in the tutorial's project, whose package is laid out as pip would install it."""
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(text)
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())
    (info := tmp_path / "site" / "mefpub_sqlite-0.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['project']['name']}\nVersion: 0.1.0\n"
    )
    [(name, module)] = project["project"]["entry-points"]["mefpub"].items()
    (info / "entry_points.txt").write_text(f"[mefpub]\n{name} = {module}\n")
    for file in project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]:
        (info.parent / file).symlink_to(tmp_path / file)
    programs = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ["PATH"]]
    environment = os.environ | {
        "PATH": os.pathsep.join(programs),
        "PYTHONPATH": str(info.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
    }
    return lambda script: subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_the_tutorial_passes_the_suite(shell):
    done = shell("pytest -rs")
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 25


def test_the_tutorial_fails_as_it_says(shell, tmp_path):
    module = tmp_path / "mefpub_sqlite.py"
    module.write_text(module.read_text().replace("resolution=1,", "resolution=0.001,"))
    assert blocks(TUTORIAL, "text")[0].strip() in shell("pytest -k resolution").stdout


def test_the_tutorial_publishes(shell, tmp_path):
    done = shell(blocks(TUTORIAL, "sh")[-1])
    assert "1 gap, 0 overlaps" in done.stdout, done.stdout + done.stderr
    audit = json.loads(shell('mefpub audit "sqlite://$PWD/mefs.db" --json').stdout)
    assert audit["files"] == len(list((tmp_path / "demo" / "spool").glob("mef_*"))) > 0
    assert len(audit["gaps"]) == 1


def test_the_tutorial_quotes_the_example_plugin():
    example = ROOT / "plugins" / "example"
    *pieces, tests = blocks(TUTORIAL.partition("## A server that renames")[2], "python")
    assert len(pieces) == 5
    for piece in pieces:
        assert textwrap.indent(piece, "    ") in (example / "mefpub_webdav.py").read_text()
    assert tests in (example / "tests" / "test_webdav.py").read_text()
