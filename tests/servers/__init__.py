"""The loopback servers that the tests and the benchmark start, and a view of each one's files."""

import os
import random
import shutil
import socket
import time

import pytest

# Below those that the system gives to clients and to listeners on port 0.
_PORTS = range(12_000, 32_000)
# A UDP socket on the same number keeps other test processes from choosing it.
_claims = []
_MOST_CLAIMS = 40


def require_program(name, hint):
    """The path of a server's program. Without it the test is skipped, except in CI, where it fails."""
    path = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if path is None:
        message = f"{name} is not on PATH; install {hint}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    return path


def free_port():
    """A port that nothing else takes while its server starts or restarts."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.pop(0).close()
        return port


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def wait_for_port(port):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(answers, f"a server on port {port}")
