"""One logged-in control connection, and the data connection of its current transfer."""

import ftplib
import socket
import ssl
import struct
from contextlib import suppress
from typing import BinaryIO

from mefpub.backend import ConfigError, Location, PermanentError, TransientError
from mefpub_ftps.errors import IncompleteUploadError, classify
from mefpub_ftps.options import FtpOptions

_PIECE = 256 * 1024
_IMPLICIT_TLS_PORT = 990
# A firewall may forget a control connection that is silent during a long transfer.
_KEEPALIVE_SECONDS = 60


def tls_context(options: FtpOptions) -> ssl.SSLContext:
    """It checks the certificate and its name.

    Not `create_default_context`: from Python 3.13 on, that refuses a CA made by plain `openssl req -x509`.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # So that the bundle may also be the server's own certificate, or an intermediate one.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if options.ca_bundle is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(options.ca_bundle)
    except OSError as error:
        cause = "it has no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"options.ca_bundle: cannot read {options.ca_bundle}: {cause}") from None
    return context


class Session(ftplib.FTP):
    """Always passive. ftplib connects to the control connection's peer, whatever address a reply names."""

    sock: socket.socket

    def __init__(self, location: Location, options: FtpOptions, tls: ssl.SSLContext | None) -> None:
        super().__init__(timeout=location.timeout)
        self.is_ready = False
        """Every reply has been read, so the next command may follow."""
        self._location, self._options, self._tls = location, options, tls
        self._data: socket.socket | None = None
        try:
            self._connect()
            self._log_in()
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        host, port = self._location.host, self._location.port
        is_implicit = self._options.implicit_tls or port == _IMPLICIT_TLS_PORT
        port = port or (_IMPLICIT_TLS_PORT if is_implicit else ftplib.FTP_PORT)
        self.sock = socket.create_connection((host, port), self.timeout)
        self.af = self.sock.family
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
        self._use(self._secured(self.sock) if is_implicit else self.sock)
        while self.getresp().startswith("1"):
            pass
        if self._tls and not is_implicit:
            try:
                self.voidcmd("AUTH TLS")
            except ftplib.error_perm as error:
                raise PermanentError(f"TLS is refused, so no password was sent: {classify(error)}") from None
            self._use(self._secured(self.sock))

    def _log_in(self) -> None:
        try:
            self.login(self._location.user or "", self._options.password or self._location.password or "")
        except ftplib.error_perm as error:
            if self._tls or not any(word in str(error) for word in ("SSL", "TLS", "encryption")):
                raise
            raise ftplib.error_perm(f"{str(error).rstrip('.')}; write ftps:// in the url") from None
        if self._tls:
            self.voidcmd("PBSZ 0")
            self.voidcmd("PROT P")
        self.voidcmd("TYPE I")

    def _use(self, control: socket.socket) -> None:
        if self.file:
            self.file.close()
        self.sock, self.file = control, control.makefile("r", encoding="utf-8", errors="replace")

    def _secured(self, plain: socket.socket) -> socket.socket:
        if self._tls is None:
            return plain
        # Servers demand that a data connection resume the control connection's TLS session.
        resumed = self.sock.session if isinstance(self.sock, ssl.SSLSocket) else None
        return self._tls.wrap_socket(plain, server_hostname=self._location.host, session=resumed)

    def putline(self, line: str) -> None:
        # A line end would start another command, and servers drop a final space and so name another file.
        if not line.startswith("PASS ") and (not line.isprintable() or line.endswith(" ")):
            raise PermanentError(f"FTP cannot name {line.partition(' ')[2]!r}")
        self.is_ready = False
        super().putline(line)

    def getmultiline(self) -> str:
        reply = super().getmultiline()
        self.is_ready = reply.startswith(("2", "3", "4", "5")) and not reply.startswith("421")
        return reply

    def start_transfer(self, command: str) -> socket.socket:
        """An error that is `refused`, or a reply of 5xx, means that the server did not act on `command`."""
        try:
            address = self.makepasv()
            data = self._data = socket.create_connection(address, self.timeout)
        except (OSError, EOFError, ftplib.error_temp) as error:
            cause = classify(error) or getattr(error, "strerror", None) or error
            raise TransientError(f"no passive data connection: {cause}", refused=True) from error
        try:
            data.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not (reply := self.sendcmd(command)).startswith("1"):
                self.is_ready = False
                raise ftplib.error_reply(reply)
            self._data = self._secured(data)
        except BaseException:
            data.close()
            raise
        return self._data

    def end_transfer(self) -> str:
        """The reply that says that the transfer was whole."""
        data, self._data = self._data, None
        if isinstance(data, ssl.SSLSocket):
            # Many servers close without a TLS goodbye of their own. Their reply decides.
            with suppress(OSError):
                data.unwrap()
        if data:
            data.close()
        return self.voidresp()

    def store(self, source: BinaryIO, path: str) -> None:
        """Send a whole file with one STOR, since servers refuse to append or resume by default."""
        try:
            data = self.start_transfer(f"STOR {path}")
        except ssl.SSLCertVerificationError as error:
            raise IncompleteUploadError(str(classify(error))) from error
        try:
            try:
                while piece := _read(source):
                    _send(data, piece)
            except (ConnectionError, ssl.SSLError):
                # A server whose disk is full hangs up, and gives the cause on the control connection.
                self._reset_data()
                self.voidresp()
                raise
            self.end_transfer()
        except ftplib.Error as error:
            if isinstance(failure := classify(error), PermanentError):
                raise IncompleteUploadError(str(failure)) from error
            raise

    def _reset_data(self) -> None:
        """An orderly close would tell the server that an upload is complete."""
        data, self._data = self._data, None
        if data:
            with suppress(OSError):
                data.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            data.close()

    def interrupt(self) -> None:
        """From another thread: make the current request fail soon."""
        for connection in filter(None, (self.sock, self._data)):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        self._reset_data()
        if self.is_ready:
            with suppress(OSError):
                self.putline("QUIT")
        super().close()


def _read(source: BinaryIO) -> bytes:
    try:
        return source.read(_PIECE)
    except OSError as error:
        raise IncompleteUploadError(f"cannot read the source: {error.strerror or error}") from error


def _send(data: socket.socket, piece: bytes) -> None:
    """Unlike with `sendall`, the timeout starts again at each sign of progress."""
    view = memoryview(piece)
    while view:
        view = view[data.send(view) :]
