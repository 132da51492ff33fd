"""Python runs this at its start, in each process of a test run on a full host. See `disks.py`."""

import os
from contextlib import suppress

# The servers' own Pythons have no mefpub, and an earlier release has no `Space`.
with suppress(ImportError):
    from mefpub.backend import Space

    _as_measured, _HOST_BLOCKS = Space.from_statvfs, int(os.environ["TEST_HOST_DISK_BLOCKS"])

    def _half_full_on_the_host(fields):
        size, fragment, blocks = fields[:3]
        half = blocks // 2
        return _as_measured(
            (size, fragment, blocks, half, half, 0, 0, 0) if blocks == _HOST_BLOCKS else fields
        )

    Space.from_statvfs = _half_full_on_the_host
