"""The steps that send a file of a MEF's size: whole, and cut off in the middle."""

import io
import os
import pickle
import random
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from mefpub.backend import Backend, FileInfo, Location, ObjectStore, Staged, StorageError, Upload
from mefpub.check.probes import CONTENT, Probes
from mefpub.check.verdict import Verdict
from mefpub.errors import MefpubError
from mefpub.spool.folder import list_spool
from mefpub.storage.target import Target
from mefpub.system.processes import ProcessPool, WorkerError

# More than one piece for any library, and no multiple of a likely piece.
_SMALLEST = 2**20 + 17
_LARGEST = 16 * 2**20
_SAMPLE = 1000


def realistic_size(spool: Path | None) -> int:
    """That of a large MEF in the spool, within limits."""
    sizes = []
    with suppress(MefpubError, OSError):
        sizes = [file.size for file in islice(list_spool(spool), _SAMPLE)] if spool else []
    return min(max([_SMALLEST, *sizes]), _LARGEST)


class Transfers:
    def __init__(self, target: Target, probes: Probes, size: int) -> None:
        self._target, self._probes, self._size = target, probes, size

    def large_file(self) -> Verdict:
        target, probes, data = self._target, self._probes, _noise(self._size)
        name = probes.final_name()
        if target.settings.upload == "staged":
            probes.commit(probes.stage(name, data, once=target.settings.drained))
        elif error := probes.write_directly(name, data):
            raise target.connection.failure(f"write {len(data):,} bytes", error)
        [content], info = target.read([name], 2 * len(data)), probes.look(name)
        if getattr(content, "data", data) != data or (isinstance(info, FileInfo) and info.size != len(data)):
            hint = "look for a limit on the size of a file or of a write on the server"
            return Verdict("failed", f"a file of {len(data):,} bytes did not arrive unchanged", hint)
        return Verdict("ok", f"a file of {len(data):,} bytes was sent")

    def cut_off(self) -> Verdict:
        target, probes = self._target, self._probes
        if target.settings.upload == "direct" and target.renames:
            hint = "such a MEF is in doubt; a `done_file` tells the consumer when a file is whole"
            return Verdict("warning", "a part of a direct upload shows under the MEF's name", hint)
        upload = replace(probes.upload(probes.final_name(), _noise(_SMALLEST)), on_read=None)
        seen: list[FileInfo | StorageError] = []

        def look_midway() -> None:
            # A server may remove the part once the connection is gone. Only an object store can be asked
            # from inside an upload, and only it has the final name in use by now.
            if isinstance(backend, ObjectStore) and not seen:
                target.clock.sleep(0.1)
                with suppress(StorageError):
                    seen.extend(backend.stat([upload.name]))

        if target.renames or isinstance(target.backend, ObjectStore):
            with suppress(StorageError), target.connection.attempt() as backend:
                _send(backend, _broken(upload, look_midway))
            target.close()
        elif not self._kill_while_sending(upload):
            return Verdict("skipped", "this backend's upload cannot be cut off from outside")
        # The server needs a moment to notice that the connection is gone.
        target.clock.sleep(0.1)
        if isinstance(info := probes.look(upload.name), FileInfo) and info.size < upload.size:
            hint = "a consumer could take a part of a MEF; use a backend that renames on this server"
            return Verdict("failed", f"{info.size:,} bytes of an upload that was cut off show", hint)
        if any(isinstance(info, FileInfo) for info in seen):
            hint = "a consumer could take a part of a MEF; use a server that shows only whole objects"
            return Verdict("failed", "a file shows while it is being uploaded", hint)
        return Verdict("ok", "nothing of an upload that was cut off shows")

    def _kill_while_sending(self, upload: Upload) -> bool:
        """A plain put reads all of its source before it sends, so only a process's end cuts it off."""
        backend = self._target.backend
        if backend.borrowed:
            return False
        with closing(ProcessPool(1)) as pool:
            try:
                pool.call(_make_backend, type(backend), backend.location, backend.options)
            except (WorkerError, MefpubError, pickle.PicklingError, AttributeError, TypeError):
                return False
            try:
                pool.call(_send_until_killed, type(backend), backend.location, backend.options, upload)
            except WorkerError:
                return True
        return False


def _broken(upload: Upload, before_failing: Callable[[], None]) -> Upload:
    """The same upload, but its source fails in the second half."""

    class Source(io.BytesIO):
        def read(self, size: int | None = -1, /) -> bytes:
            data = super().read(size)
            if self.tell() > upload.size // 2:
                before_failing()
                raise OSError("cut off on purpose")
            return data

    class Broken(Upload):
        def open(self) -> BinaryIO:
            return Source(super().open().read())

    return Broken(upload.name, upload.source, upload.size, upload.staging_name)


def _noise(size: int) -> bytes:
    """Bytes that no transport can compress."""
    return CONTENT + random.randbytes(size - len(CONTENT))


def _send(backend: Backend, upload: Upload) -> None:
    if isinstance(staged := backend.stage([upload])[0], Staged):
        backend.commit([staged])


def _make_backend(kind: type[Backend], location: Location, options: Any) -> None:
    """In the child. It fails if the backend cannot be made there, which must not pass for the kill."""
    kind(location, options)


def _send_until_killed(kind: type[Backend], location: Location, options: Any, upload: Upload) -> None:
    """In the child, which ends once half of the upload has left it."""
    allowed = upload.size // 2

    def metered(send: Callable[..., int | None]) -> Callable[..., int | None]:
        def send_some(sock: socket.socket, data: Any, *flags: int) -> int | None:
            nonlocal allowed
            part = memoryview(data).cast("B")[:allowed]
            sent = send(sock, part, *flags)
            allowed -= len(part) if sent is None else sent
            if allowed <= 0:
                os._exit(1)
            return sent

        return send_some

    for owner, method in (socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"):
        setattr(owner, method, metered(getattr(owner, method)))
    with suppress(Exception):
        _send(kind(location, options), upload)
