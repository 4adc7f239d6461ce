"""The built-in stores, each imported on first use, and `open_adapter`, which picks one."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

from vfs_core._support.host_paths import URL, folder_in_url
from vfs_core.adapter import Adapter
from vfs_core.errors import ConfigError

GIT_SCHEMES = ("git+file", "git+https", "git+http")
_FILESYSTEM_OPTIONS = ("history", "history_exclude", "undo_ttl", "public_base_url")


def open_adapter(location: object, /, *, on_first_write: bool = False, **options: Any) -> Adapter:
    """Open the adapter for a folder or URL.

    With `on_first_write`, a missing local folder is created by the first write to it.
    """
    if isinstance(location, os.PathLike):
        scheme, rest = "", os.fsdecode(location)
    elif not isinstance(location, str):
        raise ConfigError(f"give a folder or a URL, not {type(location).__name__}")
    elif url := URL.fullmatch(location):
        scheme, rest = url[1].lower(), url[2]
    else:
        scheme, rest = "", location

    if scheme in ("", "file"):
        from vfs_core.adapters.local import LocalAdapter

        if on_first_write:
            options.setdefault("create", "on_write")
        root = folder_in_url(rest) if scheme else os.path.expanduser(rest)
        if not root:
            raise ConfigError("the location is empty; the current folder is '.'")
        return _build(LocalAdapter, (root,), options)
    if scheme == "memory":
        from vfs_core.adapters.memory import MemoryAdapter

        if rest.strip("/"):
            raise ConfigError("memory:// takes no name: every call opens a new, empty store")
        return _build(MemoryAdapter, (), options)
    if scheme == "s3":
        from vfs_core.adapters.s3 import S3Adapter

        bucket, _, prefix = rest.partition("/")
        if "@" in bucket:
            raise ConfigError("pass S3 credentials as options, not in the URL")
        return _build(S3Adapter, (bucket, prefix), options)
    if is_sqlite(scheme):
        from vfs_core.adapters.sqlite import SQLiteAdapter

        if on_first_write:
            options.setdefault("create", "on_write")
        return _build(SQLiteAdapter, (os.path.expanduser(rest),), options)
    if scheme in GIT_SCHEMES:
        from vfs_core.adapters.git import GitAdapter

        if on_first_write and scheme == "git+file":
            options.setdefault("create", True)
        return _build(GitAdapter, (f"{scheme}://{rest}",), options)
    return _open_other(scheme, str(location), options)


def is_sqlite(scheme: str) -> bool:
    """Whether `scheme` means the built-in SQLite store. A plugin that registers it comes first."""
    if scheme != "sqlite":
        return False
    from importlib.metadata import entry_points

    return not entry_points(group="vfs_core.adapters", name=scheme)


def _open_other(scheme: str, url: str, options: dict[str, Any]) -> Adapter:
    from importlib.metadata import entry_points

    for plugin in entry_points(group="vfs_core.adapters", name=scheme):
        adapter = plugin.load()(url, **options)
        if not isinstance(adapter, Adapter):
            raise ConfigError(f"the plugin for {scheme}:// did not return an Adapter")
        return adapter

    from vfs_core.adapters.fsspec import FsspecAdapter

    return FsspecAdapter.from_url(url, **options)


def _build(
    kind: Callable[..., Adapter], where: tuple[str, ...], options: dict[str, Any]
) -> Adapter:
    known = getattr(kind.__init__, "__kwdefaults__", None) or {}
    refuse_unknown(options, [*known, *_FILESYSTEM_OPTIONS])
    return kind(*where, **options)


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            from difflib import get_close_matches

            near = get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"use {', '.join(sorted(known))}"
            raise ConfigError(f"unknown option {name!r}; {hint}")
