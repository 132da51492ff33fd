"""Tries the folder in which a target's consumer leaves its receipts. It writes nothing there."""

from contextlib import closing

from mefpub.check.verdict import Verdict, cause_of, failure
from mefpub.config.settings import Config
from mefpub.errors import DamagedFileError, MefpubError
from mefpub.formats.wording import counted
from mefpub.receipts.export import read_export
from mefpub.receipts.folder import ReceiptFolder, ack_row, is_export
from mefpub.storage.target import Target


def try_receipts(target: Target, config: Config | None) -> Verdict:
    """It lists the folder, and reads the newest CSV file as a poll would."""
    acks, exports = 0, {}
    try:
        with closing(ReceiptFolder(config or Config(), target)) as folder:
            for file in folder.scan():
                acks += ack_row(file.name) is not None
                if is_export(file):
                    exports[file.name] = file
            found = f"{counted(acks, '.ack or .nak file')} and {counted(len(exports), 'CSV file')}"
            if newest := max(exports.values(), key=lambda each: each.mtime_ns, default=None):
                try:
                    if (data := folder.read(newest)) is not None:
                        read_export(data, target.settings.receipts_csv)
                except DamagedFileError as error:
                    verdict = failure(f"{newest.name}: {error}")
                    # It may be half-written.
                    return verdict._replace(outcome="warning") if folder.is_fresh(newest) else verdict
    except MefpubError as error:
        cause = cause_of(error, target.name).removeprefix("receipts: ")
        return failure(cause, "correct receipts or receipts_options")
    return Verdict("ok", f"{folder.place.url} has {found}")
