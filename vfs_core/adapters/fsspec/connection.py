"""Opening an fsspec filesystem from a URL, and choosing the `Driver` for it."""

from __future__ import annotations

from inspect import signature
from typing import Any

import fsspec
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.dirfs import DirFileSystem

from vfs_core import paths
from vfs_core.adapters.fsspec.archives import CHAINED_S3, ArchiveDriver
from vfs_core.adapters.fsspec.driver import Driver
from vfs_core.adapters.fsspec.generic import GenericDriver
from vfs_core.errors import ConfigError

_HTTP, _SFTP = ("http", "https"), ("sftp", "ssh")


def connect(scheme: str, url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """Return a new, unshared fsspec filesystem for `url`, and the root that `url` names in it."""
    options = options | {"skip_instance_cache": True}
    if scheme in _HTTP:
        return fsspec.filesystem(scheme, **options), url
    if scheme in _SFTP:
        from vfs_core.adapters.fsspec.sftp_login import CheckedSFTPFileSystem, split_url

        named, root = split_url(url)
        return CheckedSFTPFileSystem(**named | options), root
    links = [_redirected(link, options) for link in (scheme + url[len(scheme) :]).split("::")]
    fs, root = fsspec.core.url_to_fs("::".join(links), **options)
    return fs, root


def _redirected(link: str, options: dict[str, Any]) -> str:
    """Hand an SFTP or S3 link of a chained URL, and its options, to this library's own driver."""
    scheme, separator, rest = link.partition("://")
    if scheme in _SFTP:
        from vfs_core.adapters.fsspec.sftp_login import CHAINED_SCHEME

        ours = CHAINED_SCHEME
    elif scheme == "s3":
        ours = CHAINED_S3
    else:
        return link
    options[ours] = options.pop(scheme, {}) | {"skip_instance_cache": True}
    return ours + separator + rest


def option_names(scheme: str) -> set[str] | None:
    """Return the options that `scheme` takes, or `None` if they cannot be known."""
    if scheme in _SFTP:
        from vfs_core.adapters.fsspec import sftp_login

        sources, more = sftp_login.OPTION_SOURCES, frozenset[str]()
    elif scheme in _HTTP:
        from vfs_core.adapters.fsspec import http

        sources, more = http.OPTION_SOURCES, http.REQUEST_OPTIONS
    else:
        return None
    taken = (each for source in sources for each in signature(source).parameters.values())
    return {"create", *more, *(each.name for each in taken if each.default is not each.empty)}


def unwrapped(fs: Any, root: str) -> tuple[Any, str]:
    """Validate `fs`, remove any `DirFileSystem` wrappers, and return it with the full root."""
    if not isinstance(fs, fsspec.AbstractFileSystem) or not isinstance(root, str):
        raise ConfigError("FsspecAdapter takes an fsspec filesystem and a str for its root")
    while isinstance(fs, DirFileSystem):
        below = paths.normalize(root.removeprefix("dir://").strip("/"))
        fs, root = fs.fs, f"{fs.path.rstrip('/')}/{below}" if fs.path and below else fs.path or root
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
    """As `isinstance`, but by class name, since the class's package may not be installed."""
    return any(kind.__name__ == name for kind in type(fs).__mro__)
