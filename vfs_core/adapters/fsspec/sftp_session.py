"""An SFTP session: logging in to a known host, and sending many requests at once.

paramiko's own calls wait for each reply, cannot be shared by threads, cannot create a file with a
mode, and drop the errors of pipelined writes.
"""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko import Message
from paramiko.sftp import CMD_CLOSE, CMD_STATUS, SFTP_EOF, SFTP_OK

from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

_TIMEOUT_SECONDS = 60
_REFUSALS: dict[int, type[VFSError]] = {
    2: NotFoundError,
    3: AccessDeniedError,
    8: UnsupportedError,
    14: LimitError,
    15: LimitError,
}


class _Reply:
    arrived: tuple[int, Message] | None = None

    def _async_response(self, kind: int, message: Message, number: int) -> None:
        """Called by paramiko."""
        self.arrived = kind, message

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
    def __init__(self, client: Any) -> None:
        self._client = client
        self._sending = threading.Lock()
        self._receiving = threading.Lock()
        #: Handles to close with the next request, as a reader's finalizer must not wait for a lock.
        self.finished_handles: list[bytes] = []
        client.sock.settimeout(_TIMEOUT_SECONDS)
        with suppress(OSError, AttributeError):
            connection = client.sock.get_transport().sock
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def is_open(self) -> bool:
        return not self._client.sock.closed

    def ask(self, *request: object) -> Any:
        return self.ask_all([request])[0].result()

    def ask_all(self, requests: Iterable[Sequence[object]]) -> list[_Reply]:
        """Send every request, then wait for every reply: one round trip."""
        replies = []
        try:
            with self._sending:
                while self.finished_handles:
                    self._client._async_request(_Reply(), CMD_CLOSE, self.finished_handles.pop())
                for request in requests:
                    replies.append(_Reply())
                    self._client._async_request(replies[-1], *request)
            for reply in replies:
                while reply.arrived is None:
                    with self._receiving:
                        if reply.arrived is None:
                            self._client._read_response()
        except BaseException as error:
            # Part of a packet may have been sent or read, so the channel cannot be used again.
            self.close()
            if not isinstance(error, Exception):
                raise
            raise StorageError("the SFTP connection was lost", retryable=True) from None
        return replies

    def close(self) -> None:
        with suppress(Exception):
            self._client.close()


def split_url(url: str) -> tuple[dict[str, Any], str]:
    """Return the login options in `url`, and its path, where "?" and "#" are literal."""
    server, slash, path = url.partition("://")[2].partition("/")
    parts = urlsplit("//" + server)
    named = {
        "host": parts.hostname,
        "port": parts.port,
        "username": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
    }
    return {name: value for name, value in named.items() if value}, slash + path


class _RefuseUnknownHost(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: object, hostname: str, key: object) -> None:
        raise AccessDeniedError(
            "the server's host key is unknown: connect once with ssh, pass known_hosts=, "
            "or trust any server with host_key_policy='auto_add'"
        )


class CheckedSFTPFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's SFTP driver with a host key check. Without one, any server gets the password."""

    def __init__(
        self, host: str, known_hosts: Any = None, host_key_policy: Any = "reject", **options: Any
    ) -> None:
        named = {"reject": _RefuseUnknownHost(), "auto_add": paramiko.AutoAddPolicy()}
        self._policy = named.get(host_key_policy, host_key_policy)
        if not isinstance(self._policy, paramiko.MissingHostKeyPolicy):
            raise ConfigError("host_key_policy must be 'reject', 'auto_add' or a paramiko policy")
        if known_hosts is not None and not os.path.isfile(known_hosts):
            raise ConfigError("known_hosts must name a file")
        self._known_hosts = known_hosts
        super().__init__(host, **{"timeout": _TIMEOUT_SECONDS} | options)

    @staticmethod
    def _get_kwargs_from_urls(url: str) -> dict[str, Any]:
        return split_url(url)[0]

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        self.client.load_system_host_keys(self._known_hosts)
        self.client.set_missing_host_key_policy(self._policy)
        try:
            self.client.connect(self.host, **self.ssh_kwargs)
            self.ftp = self.client.open_sftp()
        except Exception as error:
            self.client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                raise AccessDeniedError("the server's host key is not the known one") from None
            if isinstance(error, paramiko.AuthenticationException):
                raise AccessDeniedError("the server refused the credentials") from None
            raise


OPTION_SOURCES: tuple[Any, ...] = (CheckedSFTPFileSystem.__init__, paramiko.SSHClient.connect)
#: fsspec finds the drivers of a chained URL by name alone.
CHAINED_SCHEME = "vfssftp"
fsspec.register_implementation(CHAINED_SCHEME, CheckedSFTPFileSystem, clobber=True)
