"""Version 3 of the SFTP protocol on a paramiko channel, with many requests in flight at once.

paramiko's own calls wait for each reply, cannot be shared by threads, cannot create a file with a
mode, and drop the errors of pipelined writes.
"""

from __future__ import annotations

import socket
import struct
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from paramiko import Message
from paramiko.sftp import CMD_CLOSE, CMD_STATUS, SFTP_EOF, SFTP_OK

from vfs_core.errors import (
    AccessDeniedError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

TIMEOUT_SECONDS = 60
_LARGEST_PACKET = 2**24
_SIZE, _OWNERS, _MODE, _TIMES, _EXTENSIONS = 1, 2, 4, 8, 2**31
_REFUSALS: dict[int, type[VFSError]] = {
    2: NotFoundError,
    3: AccessDeniedError,
    8: UnsupportedError,
    14: LimitError,
    15: LimitError,
}


class Offset(int):
    """A position in a file, which is sent in 64 bits where any other number has 32."""


class Status(NamedTuple):
    """The protocol's file attributes. Those that are `None` are not sent, or were not received."""

    size: int | None = None
    #: The owner and the group.
    owners: tuple[int, int] | None = None
    mode: int | None = None
    mtime: int | None = None

    @classmethod
    def read(cls, message: Any) -> Status:
        flags = message.get_int()
        size = message.get_int64() if flags & _SIZE else None
        owners = (message.get_int(), message.get_int()) if flags & _OWNERS else None
        mode = message.get_int() if flags & _MODE else None
        _atime, mtime = (message.get_int(), message.get_int()) if flags & _TIMES else (None, None)
        for _ in range(2 * message.get_int() if flags & _EXTENSIONS else 0):
            message.get_binary()
        return cls(size, owners, mode, mtime)

    def packed(self) -> bytes:
        """Encode all but `size`. `mtime` is sent as the access time too."""
        fields = {
            _OWNERS: self.owners,
            _MODE: None if self.mode is None else [self.mode],
            _TIMES: None if self.mtime is None else [self.mtime] * 2,
        }
        given = {flag: numbers for flag, numbers in fields.items() if numbers}
        numbers = [sum(given), *(number for each in given.values() for number in each)]
        return struct.pack(f">{len(numbers)}I", *numbers)


def _packed(value: object) -> bytes:
    if isinstance(value, Status):
        return value.packed()
    if isinstance(value, int):
        return value.to_bytes(8 if isinstance(value, Offset) else 4)
    assert isinstance(value, bytes)
    return len(value).to_bytes(4) + value


class _Reply:
    arrived: tuple[int, Message] | None = None

    def result(self) -> Any:
        """Return the message, or `None` for plain success or end of file. Raise on failure."""
        assert self.arrived is not None
        kind, message = self.arrived
        if kind != CMD_STATUS:
            return message
        if (code := message.get_int()) in (SFTP_OK, SFTP_EOF):
            return None
        if code in _REFUSALS:
            raise _REFUSALS[code]
        raise StorageError(f"the SFTP server failed (status {code})")


class Channel:
    """Takes over the channel of a paramiko `SFTPClient`, which nothing else may then use."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._stream = client.get_channel()
        self._sending = threading.Lock()
        self._receiving = threading.Lock()
        self._number = 0
        self._awaited: dict[int, _Reply] = {}
        #: Handles to close with the next request, as a reader's finalizer must not wait for a lock.
        self.finished_handles: list[bytes] = []
        self._stream.settimeout(TIMEOUT_SECONDS)
        with suppress(OSError, AttributeError):
            connection = self._stream.get_transport().sock
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def is_open(self) -> bool:
        return not self._stream.closed

    def ask(self, *request: object) -> Any:
        return self.ask_all([request])[0].result()

    def ask_all(self, requests: Iterable[Sequence[Any]]) -> list[_Reply]:
        """Send every request, then wait for every reply: one round trip."""
        try:
            with self._sending:
                while self.finished_handles:
                    self._send(CMD_CLOSE, self.finished_handles.pop())
                replies = [self._send(*request) for request in requests]
            for reply in replies:
                while reply.arrived is None:
                    with self._receiving:
                        if reply.arrived is None:
                            self._receive()
        except BaseException as error:
            # Part of a packet may have been sent or read, so the channel cannot be used again.
            self.close()
            if not isinstance(error, Exception):
                raise
            raise StorageError("the SFTP connection was lost", retryable=True) from None
        return replies

    def _send(self, command: int, *arguments: object) -> _Reply:
        self._number = (self._number + 1) % 2**32
        reply = self._awaited[self._number] = _Reply()
        body = b"".join([bytes([command]), *map(_packed, (self._number, *arguments))])
        self._stream.sendall(_packed(body))
        return reply

    def _receive(self) -> None:
        if (size := int.from_bytes(self._read(4))) > _LARGEST_PACKET:
            raise EOFError
        packet = self._read(size)
        message = Message(packet[1:])
        self._awaited.pop(message.get_int()).arrived = packet[0], message

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self._stream.recv(size - len(data))):
                raise EOFError
            data += part
        return data

    def close(self) -> None:
        with suppress(Exception):
            self._client.close()
