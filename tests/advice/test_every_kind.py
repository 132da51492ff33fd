"""A kind of finding in the source has a scene."""

import ast
import importlib
from operator import attrgetter
from pathlib import Path

import mefpub
from advice.rig import SCENES
from mefpub.ledger.rows import State

SOURCE = Path(mefpub.__file__).parent
STREAM_SCENES = [
    Path(__file__).parents[1] / name
    for name in ("stream/test_advice.py", "generate/test_reset.py", "generate/test_invalid_events.py")
]
STUCK = [State.IN_DOUBT, State.COMMITTING, State.HELD, State.CONFLICT, State.DAMAGED]
# The kinds that are neither written out nor a constant where a finding is made.
COMPUTED = {
    ("ledger/findings.py", "record.state.value"): [state.value for state in STUCK],
    # It speaks of a MEF that a pass has held, whose scene is here.
    ("generate/recut.py", "State.HELD.value"): [],
    ("report/index.py", "kind"): ["unreadable-file", "unreadable-line"],
    ("receipts/findings.py", "kind"): [
        "no-receipt",
        "rejected",
        "loaded-twice",
        "count-differs",
        "unknown-file",
    ],
    ("receipts/standing.py", "kind"): [],
    ("publish/summary.py", "kind"): [],
    ("statement/findings.py", "finding.kind"): [],
}


def kinds_in(module, text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("Finding", "summary.find")):
            kind = (
                node.args[0]
                if node.args
                else next(each.value for each in node.keywords if each.arg == "kind")
            )
            if isinstance(kind, ast.Constant):
                yield kind.value
            elif (module, ast.unparse(kind)) in COMPUTED:
                yield from COMPUTED[module, ast.unparse(kind)]
            else:
                dotted = module.removesuffix(".py").replace("/", ".")
                yield attrgetter(ast.unparse(kind))(importlib.import_module(f"mefpub.{dotted}"))


def kinds(*, of_stream):
    modules = {path.relative_to(SOURCE).as_posix(): path for path in SOURCE.rglob("*.py")}
    return {
        kind
        for module, path in modules.items()
        if module.startswith(("stream/", "generate/", "tree/")) == of_stream
        for kind in kinds_in(module, path.read_text())
    }


def test_the_scenes_are_of_exactly_the_kinds_in_the_source():
    assert {scene.kind for scene in SCENES} == kinds(of_stream=False)


def test_the_stream_commands_have_their_scenes_too():
    nodes = (node for path in STREAM_SCENES for node in ast.walk(ast.parse(path.read_text())))

    assert kinds(of_stream=True) <= {node.value for node in nodes if isinstance(node, ast.Constant)}
