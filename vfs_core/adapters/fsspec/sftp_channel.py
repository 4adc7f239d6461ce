"""SFTP requests, many in flight at once and from many threads, on paramiko's channel.

paramiko's own calls wait for each reply, cannot be shared by threads, cannot create a file with a
mode, and drop the errors of pipelined writes.
"""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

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
_REFUSALS: dict[int, type[VFSError]] = {
    2: NotFoundError,
    3: AccessDeniedError,
    8: UnsupportedError,
    14: LimitError,
    15: LimitError,
}


class Reply:
    arrived: tuple[int, Message] | None = None

    def _async_response(self, kind: int, message: Message, number: int) -> None:
        """Called by paramiko."""
        self.arrived = kind, message

    def result(self) -> Any:
        """The reply's message, or `None` for a plain success or the end of a file."""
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
    def __init__(self, client: Any) -> None:
        self._client = client
        self._sending = threading.Lock()
        self._receiving = threading.Lock()
        #: Handles to close with the next request. A collected reader cannot wait for a lock.
        self.finished_handles: list[bytes] = []
        client.sock.settimeout(TIMEOUT_SECONDS)
        with suppress(OSError, AttributeError):
            connection = client.sock.get_transport().sock
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def is_open(self) -> bool:
        return not self._client.sock.closed

    def ask(self, *request: object) -> Any:
        return self.ask_all([request])[0].result()

    def ask_all(self, requests: Iterable[Sequence[object]]) -> list[Reply]:
        """Send every request, then wait for every reply: one round trip."""
        replies = []
        try:
            with self._sending:
                while self.finished_handles:
                    self._client._async_request(Reply(), CMD_CLOSE, self.finished_handles.pop())
                for request in requests:
                    replies.append(Reply())
                    self._client._async_request(replies[-1], *request)
            for reply in replies:
                while reply.arrived is None:
                    with self._receiving:
                        if reply.arrived is None:
                            self._client._read_response()
        except BaseException as error:
            # Half a packet may have passed, so nothing more on this channel can be trusted.
            self.close()
            if not isinstance(error, Exception):
                raise
            raise StorageError("the SFTP connection was lost", retryable=True) from None
        return replies

    def close(self) -> None:
        with suppress(Exception):
            self._client.close()
