"""Logging in to an SFTP server, but only to one whose host key is known."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from vfs_core.adapters.fsspec.sftp_channel import TIMEOUT_SECONDS
from vfs_core.errors import AccessDeniedError, ConfigError


def split_url(url: str) -> tuple[dict[str, Any], str]:
    """The options that a URL gives, and its path, in which "?" and "#" are part of a name."""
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
    """fsspec's driver, which would otherwise give the password to any server that answers."""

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
        super().__init__(host, **{"timeout": TIMEOUT_SECONDS} | options)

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


OPTION_TAKERS: tuple[Any, ...] = (CheckedSFTPFileSystem.__init__, paramiko.SSHClient.connect)
#: fsspec finds the drivers of a chained URL by name alone.
CHAINED_SCHEME = "vfssftp"
fsspec.register_implementation(CHAINED_SCHEME, CheckedSFTPFileSystem, clobber=True)
