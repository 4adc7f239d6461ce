"""Logging in to an SFTP server whose host key is known."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry

from vfs_core.adapters.fsspec.sftp_channel import TIMEOUT_SECONDS
from vfs_core.errors import AccessDeniedError, ConfigError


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


def _names_host(patterns: str, host: str) -> bool:
    """Whether the first field of a `known_hosts` line covers `host`."""
    if patterns.startswith("|1|"):
        return bool(paramiko.HostKeys.hash_host(host, patterns) == patterns)
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatchcase(host, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _known_keys(file: Any, host: str) -> tuple[list[Any], list[Any]]:
    """Return the trusted and the revoked keys of `host` in a `known_hosts` file.

    paramiko's own reader raises on a line with a marker, such as `@cert-authority`.
    """
    keys: dict[str, list[Any]] = {"": [], "@revoked": []}
    try:
        with open(file or os.path.expanduser("~/.ssh/known_hosts"), errors="replace") as lines:
            rows = [line.split() for line in lines if line.strip()]
    except OSError:
        if file:
            raise
        rows = []
    for fields in rows:
        marker = fields.pop(0) if fields[0].startswith("@") else ""
        try:
            if marker in keys and _names_host(fields[0], host):
                keys[marker].append(HostKeyEntry.from_line(" ".join(fields)).key)
        except Exception:  # As ssh does, pass over a line that is damaged or has an unknown type.
            continue
    return [key for key in keys[""] if key not in keys["@revoked"]], keys["@revoked"]


class _UnknownHost(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """Refuses a revoked key, and leaves any other to `policy`, or refuses it if that is `None`."""

    def __init__(self, policy: Any, revoked: list[Any]) -> None:
        self._policy = policy
        self._revoked = revoked

    def missing_host_key(self, client: object, hostname: str, key: object) -> None:
        if key in self._revoked:
            raise AccessDeniedError("the server's host key is revoked")
        if self._policy is None:
            raise AccessDeniedError(
                "the server's host key is unknown: connect once with ssh, pass known_hosts=, "
                "or trust any server with host_key_policy='auto_add'"
            )
        self._policy.missing_host_key(client, hostname, key)


class CheckedSFTPFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's SFTP driver with a host key check. Without one, any server gets the password."""

    def __init__(
        self, host: str, known_hosts: Any = None, host_key_policy: Any = "reject", **options: Any
    ) -> None:
        if host_key_policy == "auto_add":
            host_key_policy = paramiko.AutoAddPolicy()
        elif host_key_policy == "reject":
            host_key_policy = None
        elif not isinstance(host_key_policy, paramiko.MissingHostKeyPolicy):
            raise ConfigError("host_key_policy must be 'reject', 'auto_add' or a paramiko policy")
        if known_hosts is not None and not os.path.isfile(known_hosts):
            raise ConfigError("known_hosts must name a file")
        # Not the parent's constructor, which would connect without the check.
        fsspec.AbstractFileSystem.__init__(self)
        self.host, self.temppath = host, options.pop("temppath", "/tmp")
        self.client = paramiko.SSHClient()
        port = options.get("port", 22)
        name = host if port == 22 else f"[{host}]:{port}"
        trusted, revoked = _known_keys(known_hosts, name.lower())
        self.client.set_missing_host_key_policy(_UnknownHost(host_key_policy, revoked))
        self._log_in(name, trusted, {"timeout": TIMEOUT_SECONDS} | options)

    def _log_in(self, name: str, trusted: list[Any], options: dict[str, Any]) -> None:
        for key in trusted:
            self.client.get_host_keys().add(name, key.get_name(), key)
        try:
            self.client.connect(self.host, **options)
            self.ftp = self.client.open_sftp()
        except Exception as error:
            self.client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                # paramiko holds one key of each type, but a host that rotates its key has two.
                if error.key in trusted and len(trusted) > 1:
                    return self._log_in(name, [error.key], options)
                raise AccessDeniedError("the server's host key is not the known one") from None
            if isinstance(error, paramiko.AuthenticationException):
                raise AccessDeniedError("the server refused the credentials") from None
            raise

    @staticmethod
    def _get_kwargs_from_urls(url: str) -> dict[str, Any]:
        return split_url(url)[0]


OPTION_SOURCES: tuple[Any, ...] = (CheckedSFTPFileSystem.__init__, paramiko.SSHClient.connect)
#: fsspec finds the drivers of a chained URL by name alone.
CHAINED_SCHEME = "vfssftp"
fsspec.register_implementation(CHAINED_SCHEME, CheckedSFTPFileSystem, clobber=True)
