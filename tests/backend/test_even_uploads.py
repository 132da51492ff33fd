"""Under a `bandwidth`, each piece leaves before the next is waited for."""

import random
import time

import pytest

from clocks import FakeClock
from mefpub import open_target
from mefpub.testing.interference import Wire
from samples import mef_name

RATE = 100_000
PIECE = 2**18
UNLIMITED = 2**40


@pytest.mark.parametrize(
    ("kind", "method", "sizes"),
    [
        ("openssh", "stage", [5 * PIECE]),
        ("openssh", "stage", [PIECE // 4] * 20),
        ("openssh", "write_directly", [5 * PIECE]),
        ("proftpd", "stage", [5 * PIECE]),
        ("ftp", "stage", [5 * PIECE]),
        ("minio", "write_directly", [5 * PIECE]),
        ("gcs", "write_directly", [5 * PIECE]),
        ("azure", "write_directly", [5 * PIECE]),
    ],
)
def test_pieces_do_not_pile_up(request, kind, method, sizes):
    if kind == "ftp":
        store = request.getfixturevalue("start_ftp")("vsftpd")
    else:
        store = request.getfixturevalue(f"{kind}_store")
    wire, clock, waiting = Wire(UNLIMITED, lambda sock: None), FakeClock(time.time()), []
    sleep, began = clock.sleep, clock.monotonic()

    def note_what_waits(seconds):
        paid_for = (clock.monotonic() - began) * RATE
        waiting.append(paid_for - (UNLIMITED - wire.allowed))
        sleep(seconds)

    clock.sleep = note_what_waits
    with open_target(clock=clock, timezone="UTC", bandwidth=RATE, **store.settings()) as target:
        backend = target.backend
        uploads = [
            target.uploads.new("mef", mef_name(n, n), random.Random(n).randbytes(size))
            for n, size in enumerate(sizes, 1)
        ]
        with wire.tapped():
            answers = getattr(backend, method)(uploads)

    assert not any(isinstance(answer, Exception) for answer in answers)
    assert len(waiting) >= 5 and max(waiting) <= 2 * PIECE
