"""Keep-alive HTTP/1.1 connections to one host. `ssl` speaks TLS, and llhttp parses the replies.

`http.client` would do the same, but it takes longer to parse a reply's headers than the whole of
this module takes for a request.
"""

from __future__ import annotations

import select
import socket
import ssl
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpResponseParser,
)

from vfs_core._support.concurrency import spare_descriptors

_RECEIVE_BYTES = 64 * 1024
#: The timeout applies to each piece of a body, so that a slow upload does not run out of time.
_SEND_BYTES = 256 * 1024
_MOST_HEADER_BYTES = 1 << 20
#: The idle connections of every pool, by the list's `id`.
_idle_lists: dict[int, list[socket.socket]] = {}


class NotConnectedError(OSError):
    """No connection could be made, so nothing was sent. `__cause__` says why."""


class Pool:
    """The idle connections to one host. Threads may share a pool; processes may not."""

    def __init__(
        self,
        address: tuple[str, int],
        tls: ssl.SSLContext | None,
        timeouts: tuple[float, float],
        size: int,
    ) -> None:
        self._address = address
        self._tls = tls
        self._connect_seconds, self._read_seconds = timeouts
        self._size = size
        self._idle: list[socket.socket] = []
        _idle_lists[id(self._idle)] = self._idle
        weakref.finalize(self, _close_all, self._idle)

    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        """Send one request, once. Return when the reply's headers have arrived."""
        lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        head = "\r\n".join(lines).encode()
        if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
            raise ValueError("a header holds a line break")
        connection = self._take()
        response = Response(connection)
        try:
            is_sent = _send(connection, head, body)
            response.begin(method, self if is_sent else None)
        except BaseException:
            response.close()  # Not the connection, which may be another thread's by now.
            raise
        return response

    def _take(self) -> socket.socket:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            # An idle connection has something to read only if the server has closed it.
            if not _is_readable(connection):
                return connection
            connection.close()
        _make_room()
        try:
            return self._connect()
        except OSError as error:
            raise NotConnectedError from error

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(self._address, self._connect_seconds)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls:
                host = self._address[0].rstrip(".")
                connection = self._tls.wrap_socket(connection, server_hostname=host)
            connection.settimeout(self._read_seconds)
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: socket.socket) -> None:
        if len(self._idle) < self._size:
            self._idle.append(connection)
        else:
            connection.close()


def _make_room() -> None:
    """Close idle connections, or a few clients' batches would leave the process no descriptor."""
    lists = _idle_lists.copy().values()
    for _ in range(sum(map(len, lists)) - spare_descriptors()):
        with suppress(IndexError):
            max(lists, key=len).pop(0).close()


def _close_all(connections: list[socket.socket]) -> None:
    del _idle_lists[id(connections)]
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _is_readable(connection: socket.socket) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere, `select` fails past 1,024 open files.
        return bool(select.select([connection], [], [], 0)[0])
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _send(connection: socket.socket, head: bytes, body: bytes) -> bool:
    """Return false if the server stopped reading. Its reply may still say why."""
    with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        connection.sendall(head + body[:_RECEIVE_BYTES])
        for start in range(_RECEIVE_BYTES, len(body), _SEND_BYTES):
            connection.sendall(memoryview(body)[start : start + _SEND_BYTES])
        return True
    return False


class _Message:
    """Receives the parser's callbacks."""

    def __init__(self) -> None:
        self.fields: list[tuple[bytes, bytes]] = []
        self.body: deque[bytes] = deque()
        self.on_body = self.body.append
        self.parser: HttpResponseParser | None = HttpResponseParser(self)
        self.status = 0
        self.keep_alive = self.is_complete = False

    def on_message_begin(self) -> None:
        if self.status:
            raise ConnectionError("a second reply to one request")
        self.fields.clear()

    def on_header(self, *field: bytes) -> None:
        if not self.status:
            self.fields.append(field)  # type: ignore[arg-type]

    def on_headers_complete(self) -> None:
        # A status under 200 is only a notice, and the real reply follows it.
        if self.parser and (status := self.parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self.parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)


class Response:
    """A reply, whose body is read on demand. A body that is cut short raises `ConnectionError`.

    The connection goes back to the pool as soon as the whole body has arrived.
    """

    _connection: socket.socket | None = None

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pool: Pool | None = None
        self._message = _Message()
        #: The bytes of the body that are still to arrive, if the headers gave its length.
        self._left: int | None = None

    def begin(self, method: str, pool: Pool | None) -> None:
        """Wait for the status and the headers."""
        connection, message, received = self._connection, self._message, 0
        assert connection is not None
        while not message.status:
            data = connection.recv(_RECEIVE_BYTES)
            received += len(data)
            if not data or received > _MOST_HEADER_BYTES:
                raise ConnectionError("no reply")
            self._parse(data)
        self.status_code = message.status
        #: By lower-case name, and decoded as Latin-1, as Python's own HTTP client does.
        self.headers = headers = _by_name(message.fields)
        # MinIO silently drops the connection after it refuses a write.
        is_reusable = message.keep_alive and (method != "PUT" or message.status < 300)
        self._pool = pool if is_reusable else None
        if method == "HEAD" or message.is_complete:
            self._finish()
        elif "content-length" in headers:
            self._left = int(headers["content-length"]) - sum(map(len, message.body))

    def _parse(self, data: bytes) -> None:
        assert self._message.parser is not None
        try:
            self._message.parser.feed_data(data)
        except HttpParserCallbackError as error:
            raise error.__context__ or error from None  # It may be Ctrl-C.
        except (HttpParserError, HttpParserUpgrade):
            raise ConnectionError("the reply is not HTTP") from None

    def _finish(self) -> None:
        connection, self._connection, self._message.parser = self._connection, None, None
        if connection and self._pool:
            self._pool.give_back(connection)
        elif connection:
            connection.close()

    def _count(self, received: int) -> None:
        if not received:
            raise ConnectionError("the reply was cut short")
        if self._left is not None:
            self._left -= received
            if not self._left:
                self._finish()

    def _receive(self, connection: socket.socket, wanted: int) -> None:
        """Add what arrives next to the message's body."""
        if self._left is not None:
            data = connection.recv(min(self._left, max(wanted, _RECEIVE_BYTES)))
            self._message.body.append(data)
            self._count(len(data))
            return
        data = connection.recv(_RECEIVE_BYTES)
        if not data and "transfer-encoding" not in self.headers:
            self._finish()  # Such a body ends where the connection does.
            return
        self._count(len(data))
        self._parse(data)
        if self._message.is_complete:
            self._finish()

    def load(self) -> bytes:
        """Return the whole body, and leave it to be read again."""
        body = self._message.body
        while self._connection:
            self._receive(self._connection, _SEND_BYTES)
        return b"".join(body)

    def stream(self) -> Iterator[bytes]:
        """How botocore reads a body."""
        yield self.load()

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, and none only at the end."""
        body = self._message.body
        while not body and self._connection:
            self._receive(self._connection, size)
        data = body.popleft() if body else b""
        if len(data) > size:
            body.appendleft(data[size:])
        return data[:size]

    def readinto(self, buffer: memoryview) -> int:
        if self._connection and self._left and not self._message.body:
            count = self._connection.recv_into(buffer, min(len(buffer), self._left))
            self._count(count)
            return count
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._pool = None
        self._finish()

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()


def _by_name(fields: list[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.rstrip().decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
