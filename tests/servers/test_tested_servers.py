"""Each field in the list of tested servers is true."""

import re
import signal
import subprocess
import sys

import pytest

from manual import ROOT
from mefpub.testing import BackendConformance
from mefpub.testing.interference import Wire
from samples import mef_name
from servers import wait_until
from servers.drained import DrainedTarget
from servers.object_targets import send, target_on
from servers.tested import TESTED
from torture.sites import SERVERS

ADDRESS_AND_LOGIN = {"endpoint_url", "connection_string", "password", "key_file", "known_hosts", "ssh_config"}
TORTURE = "torture/test_torture.py"


def for_each(servers):
    return pytest.mark.parametrize("server", servers, ids=lambda server: server.name)


def configuration(daemon):
    """Its command line, and the files that this names."""
    arguments = [str(each) for each in daemon.command()]
    return " ".join([*arguments, *(path.read_text() for path in daemon.home.glob("*.conf"))])


@for_each(TESTED)
def test_the_settings_and_what_a_kill_leaves(server, request, cli, spool):
    store = server.store(request)
    assert {key: store.options[key] for key in store.options.keys() - ADDRESS_AND_LOGIN} == server.options
    for setting in server.settings:
        daemon = getattr(store, "server", None) or request.getfixturevalue(server.name)
        assert setting in configuration(daemon)

    target = DrainedTarget(cli, spool, store, 3)
    first, *others = target.lines
    command = [sys.executable, "-P", ROOT / "tests/servers/killed_publisher.py", "publish"]
    assert subprocess.run(command, timeout=120, check=False).returncode == -signal.SIGKILL
    assert target.consumer.take() == [first]

    assert target.publish() == (others if server.in_doubt else [])


@for_each([server for server in TESTED if server.shows_parts])
def test_a_crash_of_the_server_leaves_a_part_of_a_mef(server, request):
    store, name, size = server.store(request), mef_name(1, 1), 4 << 20
    path = store.server.home / "data" / store.bucket / store.prefix / name

    def crash(connection):
        if store.server.process.poll() is None:
            wait_until(lambda: path.exists() and path.stat().st_size, "the start of the MEF")
            store.server.stop()

    with target_on(store, retries=0) as target, Wire(size // 2, crash).tapped():
        assert send(target, name, bytes(size)) is not None
    store.server.start()

    assert 0 < len(store.get(name)) < size


def test_each_server_is_in_the_conformance_suite_and_the_torture_run():
    assert {server.name for server in TESTED} == set(SERVERS) - {"local"}
    files = {TORTURE, *(server.suite.partition("::")[0] for server in TESTED)}
    # The plan has each test that would run, with its fixtures.
    command = [sys.executable, "-m", "pytest", "--setup-plan", "-p", "no:cacheprovider"]
    plan = subprocess.check_output([*command, *(f"tests/{file}" for file in files)], cwd=ROOT, text=True)
    checks = {name for name in dir(BackendConformance) if name.startswith("test_")}

    for server in TESTED:
        planned = re.findall(rf"{server.suite}::(\w+)\b.*[\[ ]{server.fixture}[\]_-]", plan)
        assert set(planned) == checks - set(server.left_out), server.name
        assert re.search(rf"{TORTURE}::test_no_kind_of_fault\w+\[{server.name}\]", plan), server.name
