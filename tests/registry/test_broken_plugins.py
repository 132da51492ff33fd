"""A broken plugin is named with its cause, and every other backend keeps working."""

import subprocess
import sys
import textwrap

import pytest

from mefpub.registry.catalogue import list_backends
from mefpub.registry.plugins import installed

HEAD = """
from mefpub.backend import *
mefpub_api_version = 1

class Tape(Backend):
    name = "tape"
    schemes = ("tape",)
    visibility = Visibility.PUT
    mtime_semantics = MtimeSemantics(
        field="mtime", clock=MtimeClock.SERVER, stamped_at=StampedAt.UPLOAD_END, resolution=1,
        kept_by_rename=False,
    )
    def connect(self): ...

@hookimpl
def mefpub_backends():
    return [Tape]
"""
BUILT_IN = ["azure", "ftp", "ftps", "gcs", "local", "s3", "sftp", "generic"]


def hook(name, body, arguments=""):
    return f"@hookimpl\ndef {name}({arguments}):\n    {body}\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution whose module is `HEAD` and then `change`."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def add(change="", name="acme", entry_point=None):
        modules.append(module := f"mefpub_{name}")
        (site / f"{module}.py").write_text(HEAD + textwrap.dedent(change))
        (info := site / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[mefpub]\n{entry_point or f'{name} = {module}'}\n")
        installed.cache_clear()

    yield add
    installed.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


def names(document):
    return [backend["name"] for backend in document["backends"]]


BROKEN = {
    "import": ("import no_such_library", "cannot be loaded: ModuleNotFoundError: No module named 'no_such"),
    "syntax": ("def (", "cannot be loaded: SyntaxError"),
    "exit": ("raise SystemExit('needs a licence')", "cannot be loaded: SystemExit: needs a licence"),
    "hook name": (hook("mefpub_findings", "pass"), "no hook mefpub_findings; did you mean 'mefpub_finding'"),
    "argument": (hook("mefpub_finding", "pass", "findin"), "no argument 'findin'; did you mean 'finding'"),
    "decorator": ("def mefpub_finding(finding): pass", "mefpub_finding lacks the decorator @hookimpl"),
    "async": ("@hookimpl\nasync def mefpub_finding(finding): pass", "must be a plain function"),
    "raises": (hook("mefpub_backends", "1 / 0"), "mefpub_backends failed: ZeroDivisionError"),
    "raises late": (hook("mefpub_backends", "yield Tape; raise SystemExit"), "failed: SystemExit"),
    "no return": (hook("mefpub_backends", "pass"), "must return a list, not NoneType"),
    "no list": (hook("mefpub_backends", "return Tape"), "must return a list, not type"),
    "rubbish": (hook("mefpub_backends", "return [7]"), "subclasses of Backend, not an instance of int"),
    "visibility": ("del Tape.visibility", "Tape must declare visibility"),
    "visibility as text": ("Tape.visibility = 'put'", "Tape must declare visibility"),
    "semantics": ("del Tape.mtime_semantics", "Tape must declare mtime_semantics"),
    "name": ("del Tape.name", "Tape must declare name"),
    "schemes": ("Tape.schemes = 'tape'", "Tape must declare schemes, a tuple"),
    "options": ("Tape.Options = dict", "Tape must declare Options, a dataclass"),
    "connect": ("del Tape.connect", "Tape must declare connect()"),
    "taken name": ("Tape.name = 'local'", "the backend name 'local' is taken"),
    "other version": ("mefpub_api_version = 2", "written for API version 2, and this mefpub has version 1"),
    "no version": ("del mefpub_api_version", "add `mefpub_api_version = 1`"),
}


@pytest.mark.parametrize(("change", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_named_and_disabled(install, cli, local_store, change, cause):
    install(change)
    listed = cli("backends", "--json")
    [problem] = listed.json["problems"]
    assert (listed.code, names(listed.json), problem["plugin"]) == (0, BUILT_IN, "acme")
    assert cause in problem["cause"]
    line = f"plugin acme: {problem['cause']}"
    assert listed.err == f"warning: {line}\n"
    assert f"not in use: {line}" in cli("backends").out
    unknown = cli("audit", "tape://robot/mef")
    assert unknown.code == 2
    assert "no backend serves the scheme 'tape'" in unknown.err and line in unknown.err
    local_store.put("cmr_1681430400_14Apr2023", b"1,10,3,mef_1681538286_1_10.xml.gz\n")
    assert cli("audit", local_store.url, "--json").json["files"] == 1


def test_a_valid_plugin_is_listed(install, cli):
    install(
        "@hookimpl(optionalhook=True)\ndef mefpub_of_the_future(): pass\n"
        "Tape.requires = {'no_such.library': 'mefpub-tape[robot]'}"
    )
    listed = cli("backends", "--json")
    assert (listed.err, listed.json["problems"]) == ("", [])
    assert listed.json["backends"][-2]["schemes"] == ["tape"]
    assert "tape: to use it, run: pip install 'mefpub-tape[robot]'" in cli("backends").out
    assert "pip install 'mefpub-tape[robot]'" in cli("audit", "tape://robot/mef").err


@pytest.mark.parametrize("scheme", ["tape", "sftp"])
@pytest.mark.parametrize("order", [("acme", "zenith"), ("zenith", "acme")])
def test_of_two_plugins_the_first_by_name_keeps_a_scheme(install, order, scheme):
    jump = "@hookimpl({}=True)\ndef mefpub_backends(): return [Tape]"
    for name in order:
        hook = jump.format("trylast" if name == "zenith" else "tryfirst")
        install(f"Tape.name, Tape.schemes = '{name}', ('{scheme}',)\n{hook}", name)
    assert [str(problem) for problem in list_backends().problems] == [
        f"plugin zenith: the scheme '{scheme}' is taken by the acme backend; choose another"
    ]


@pytest.mark.parametrize("name", ["tape", "sftp"])
def test_a_plugin_wins_a_scheme_over_a_shipped_backend(install, cli, name):
    install(f"Tape.name, Tape.schemes = '{name}', ('tape', 'sftp')")
    listed = cli("backends", "--json").json
    assert listed["problems"] == []
    assert sorted(names(listed)) == sorted({*BUILT_IN} - {"sftp"} | {name})
    assert installed().backend_for("sftp").__name__ == "Tape"


def test_an_entry_point_with_a_built_in_name_does_not_replace_it(install):
    install(entry_point="local = mefpub_acme")
    assert {"local", "tape"} <= {backend.name for backend in list_backends().backends}


def test_unreadable_entry_points_leave_the_built_in_backends(install, cli):
    install(entry_point="no equals sign")
    listed = cli("backends", "--json").json
    assert names(listed) == BUILT_IN
    assert "entry points cannot be read" in listed["problems"][0]["cause"]


def test_the_generic_backend_does_not_step_in_for_a_broken_plugin(install, cli):
    install("Tape.schemes = ('memory',); del Tape.visibility")
    error = cli("audit", "memory://mef").err.splitlines()[-1]
    assert "no backend serves the scheme 'memory'; not in use: plugin acme" in error


def test_a_failing_claim_is_logged_and_passed_over(install, cli):
    install("Tape.claims = classmethod(lambda cls, scheme: 1 / 0)")
    shown = cli("audit", "memory://mef").err
    assert "the tape backend: claims() failed: ZeroDivisionError" in shown
    assert "options.visibility" in shown


@pytest.mark.parametrize(
    ("offered", "cause"),
    [
        ("[Csv]", "must give instances of EventFormat, not the class Csv"),
        ("[EventFormat()]", "EventFormat must declare name"),
        ("[Csv(), Csv()]", "the EventFormat name 'csv' is taken"),
    ],
)
def test_a_bad_event_format_does_not_cost_the_plugin_its_backend(install, offered, cause):
    install("class Csv(EventFormat): name = 'csv'\n" + hook("mefpub_event_formats", f"return {offered}"))
    found = list_backends()
    assert cause in found.problems[0].cause
    assert "tape" in [backend.name for backend in found.backends]


def test_listing_the_backends_imports_no_storage_library():
    code = (
        "import sys; from mefpub.registry.catalogue import list_backends; list_backends();"
        "print(*{'fsspec', 'paramiko', 's3fs', 'gcsfs', 'botocore', 'asyncio', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_gcs_is_listed_without_its_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "gcs: to use it, run: pip install 'mefpub[gcs]'" in cli("backends").out
    refused = cli("audit", "gs://bucket/mef")
    assert refused.code == 2 and "pip install 'mefpub[gcs]'" in refused.err
