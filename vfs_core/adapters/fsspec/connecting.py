"""From a URL to an fsspec filesystem, and from that to the driver for its family."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.dirfs import DirFileSystem

from vfs_core.adapters.fsspec.archives import ArchiveDriver
from vfs_core.adapters.fsspec.driver import Driver
from vfs_core.adapters.fsspec.generic import GenericDriver
from vfs_core.errors import ConfigError


def connect(scheme: str, url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """A filesystem that shares nothing with any other, and the root that `url` names in it."""
    options = options | {"skip_instance_cache": True}
    if scheme in ("http", "https"):
        return fsspec.filesystem(scheme, **options), url
    if scheme not in ("sftp", "ssh"):
        fs, root = fsspec.core.url_to_fs(scheme + url[len(scheme) :], **options)
        return fs, root

    from vfs_core.adapters.fsspec.sftp import CheckedSFTPFileSystem

    # Split by hand, so that "?" and "#" stay in the directory's name.
    server, slash, root = url.partition("://")[2].partition("/")
    parts = urlsplit("//" + server)
    named = {
        "host": parts.hostname,
        "port": parts.port,
        "username": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
    }
    given: dict[str, Any] = {name: value for name, value in named.items() if value}
    return CheckedSFTPFileSystem(**given | options), slash + root


def unwrapped(fs: Any, root: str) -> tuple[Any, str]:
    """The filesystem below any that only move the root."""
    if not isinstance(fs, fsspec.AbstractFileSystem) or not isinstance(root, str):
        raise ConfigError("FsspecAdapter takes an fsspec filesystem and a str for its root")
    while isinstance(fs, DirFileSystem):
        fs, root = fs.fs, fs._join(root)
    if _is_a(fs, "CachingFileSystem"):
        raise ConfigError("a cache in front of the store could give stale answers; leave it out")
    if getattr(fs, "asynchronous", False):
        raise ConfigError("give a filesystem without asynchronous=True; for async use fs.aio")
    is_literal = _is_a(fs, "SFTPFileSystem") and "://" not in root
    return fs, root if is_literal else fs._strip_protocol(root)


def driver_for(fs: Any, root: str, is_owner: bool) -> Driver:
    if _is_a(fs, "SFTPFileSystem"):
        from vfs_core.adapters.fsspec.sftp import SftpDriver

        return SftpDriver(fs, root, is_owner)
    if _is_a(fs, "HTTPFileSystem"):
        from vfs_core.adapters.fsspec.http import HttpDriver

        return HttpDriver(fs, root, is_owner)
    is_archive = isinstance(fs, AbstractArchiveFileSystem)
    return (ArchiveDriver if is_archive else GenericDriver)(fs, root, is_owner)


def _is_a(fs: object, name: str) -> bool:
    """`isinstance`, for a class whose module may need a package that is not installed."""
    return any(kind.__name__ == name for kind in type(fs).__mro__)
