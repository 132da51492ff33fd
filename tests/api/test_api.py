"""The released Python API. A line of `released.txt` may gain optional arguments, and is never removed."""

import ast
import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import mefpub
import mefpub.backend
import mefpub.testing
from samples import write_mef

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs/reference/api.md").read_text()


def parameters(function):
    def shown(parameter):
        has_default = parameter.default is not parameter.empty
        default = "..." if callable(parameter.default) else repr(parameter.default)
        bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        return ("*" if parameter.kind is parameter.KEYWORD_ONLY else "") + bare + f"={default}" * has_default

    return ", ".join(map(shown, inspect.signature(function).parameters.values()))


def dataclasses_in(hint, found):
    """Every dataclass that a value of this type can lead to."""
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in found:
        found.add(hint)
        for inner in typing.get_type_hints(hint).values():
            dataclasses_in(inner, found)
    for argument in typing.get_args(hint):
        dataclasses_in(argument, found)


def surface():
    lines, shapes = set(), set()
    for module in (mefpub, mefpub.backend, mefpub.testing):
        for name in module.__all__:
            value = getattr(module, name)
            is_function = inspect.isfunction(value)
            lines.add(f"{module.__name__}.{name}" + (f"({parameters(value)})" if is_function else ""))
            dataclasses_in(value.__annotations__["return"] if is_function else value, shapes)
    for base in (mefpub.backend.Backend, mefpub.backend.EventFormat, mefpub.backend.RecordLayout):
        methods = inspect.getmembers(base, inspect.isroutine)
        lines |= {f"{base.__name__}.{name}({parameters(each)})" for name, each in methods if name[0] != "_"}
    lines |= {f"{each.__name__}: {', '.join(f.name for f in dataclasses.fields(each))}" for each in shapes}
    return sorted(lines)


def test_the_public_names_and_signatures_are_the_released_ones():
    assert surface() == (HERE / "released.txt").read_text().splitlines()


def test_a_type_checker_sees_the_same_names():
    source = Path(mefpub.__file__)
    imports = [node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.ImportFrom)]

    assert sorted(name.asname for node in imports for name in node.names if name.asname) == mefpub.__all__
    assert source.with_name("py.typed").exists()


def test_the_manual_has_every_name():
    assert [name for name in mefpub.__all__ if not re.search(rf"`{name}\b", PAGE)] == []


@pytest.mark.parametrize(("number", "printed"), [(0, "2 [(11, 20)]\n"), (1, "6\n"), (2, "6\n")])
def test_the_manuals_examples_run_and_the_library_prints_nothing(tmp_path, spool, number, printed):
    (tmp_path / "billing").mkdir()
    write_mef(spool, 1, 10)
    write_mef(spool, 21, 30)
    (spool / "mef_1_31_40.xml.gz").write_bytes(b"damaged")
    example = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)[number]

    finished = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)

    assert (finished.stdout, finished.stderr) == (printed, "")


def test_errors_are_typed(tmp_path, spool):
    with pytest.raises(mefpub.ConfigError, match="did you mean 'drained'"):
        mefpub.open_target(tmp_path, draned=True)
    gone = mefpub.open_target(tmp_path / "gone")
    for function in (mefpub.audit_target, mefpub.reconcile_target, mefpub.purge_target, mefpub.verify_target):
        with pytest.raises(mefpub.TargetError, match="does not exist"):
            function(gone)

    result = mefpub.publish_spool(mefpub.make_config({"spool": {"path": spool}}), [gone])

    assert not result.finished
    assert isinstance(result.targets[0].error, mefpub.TargetError)


def test_a_routine_local_pass_imports_no_backends_library(tmp_path, spool, local_store):
    write_mef(spool, 1, 10)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mefpub",
        "publish",
        "--spool",
        spool,
        "--to",
        local_store.url,
    ]

    finished = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)

    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "sqlite3" in imported
    assert not imported & {"paramiko", "s3fs", "botocore", "aiohttp", "gcsfs", "rich", "jinja2"}
