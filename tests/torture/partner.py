"""The settings that partners ask for, in the combinations that the run uses."""

import copy
from dataclasses import dataclass

from servers.store import FolderStore

# Of the sample MEFs, in UTC.
_FOLDER = "dt=2023-04-15"
FILE_MODE = 0o640


@dataclass(frozen=True)
class Partner:
    """Each has dated folders, done files, signed and encrypted MEFs, and a file mode where that can be."""

    waits: bool = False
    """Its consumer takes a MEF only with its done file. Any other takes whatever shows."""
    control: bool = False
    direct: bool = False

    def settings(self, folder, gpg, *, has_modes):
        (folder / "billing.pub.asc").write_bytes(gpg.public(gpg.new_pair("billing")))
        (folder / "mefpub.key.asc").write_bytes(gpg.private(gpg.new_key("mefpub")))
        return {
            "folders": "dt=%Y-%m-%d",
            "done_file": "{name}.done",
            "encrypt_to": [str(folder / "billing.pub.asc")],
            "sign_with": str(folder / "mefpub.key.asc"),
            "upload": "direct" if self.direct else "staged",
            **({"file_mode": f"{FILE_MODE:04o}"} if has_modes else {}),
            **({"control": str(folder / "control")} if self.control else {}),
        }


TAKES_ALL = Partner()
WAITS = Partner(waits=True, control=True)
DIRECT = Partner(waits=True, control=True, direct=True)


def inbox_of(store, partner):
    """The store, as seen from the folder in which MEFs show."""
    if partner is None:
        return store
    if isinstance(store, FolderStore):
        return FolderStore(store.folder / _FOLDER)
    inbox = copy.copy(store)
    inbox.prefix += f"{_FOLDER}/"
    return inbox
