"""`mefpub`, killed as its first MEF shows: the other commits of that window never reach the server.

A signal from outside would come after any number of them, since they are sent together.
"""

import os
import signal

from mefpub.cli.main import main
from mefpub.storage.uploads import Uploads

_commit = Uploads.commit


def _commit_one_mef_and_die(uploads, staged):
    if not (staged and staged[0].name.startswith("mef_")):
        return _commit(uploads, staged)
    _commit(uploads, staged[:1])
    return os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    Uploads.commit = _commit_one_mef_and_die
    main()
