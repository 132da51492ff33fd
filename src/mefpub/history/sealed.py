"""The digests that a ledger has lost and a day's seal still has."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from mefpub.errors import DamagedFileError
from mefpub.formats.names import SEAL_PREFIX
from mefpub.seal.document import read_seal
from mefpub.seal.files import SealFiles, read_file
from mefpub.storage.decisions import Delivery
from mefpub.storage.target import Target


def from_seals(target: Target, deliveries: Mapping[str, Delivery]) -> dict[str, Delivery]:
    """Those that a seal states, with its digests. Judging the seals is left to `verify`."""
    fs, found = target.control.filesystem, {}
    seals = SealFiles(fs.scan(prefixes=(SEAL_PREFIX,)) if deliveries else ()).last
    for day in seals.keys() & {each.day for each in deliveries.values()}:
        with suppress(DamagedFileError):
            for mef in read_seal(seals[day], read_file(fs, str(seals[day]))).mefs:
                if mef.sha256 and (known := deliveries.get(mef.name)):
                    found[mef.name] = replace(
                        known,
                        path=mef.file,
                        sha256=mef.plain_sha256,
                        sent_size=mef.size,
                        sent_sha256=mef.sha256,
                    )
    return found
