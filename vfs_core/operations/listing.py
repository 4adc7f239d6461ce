"""Listings, globs and totals."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from vfs_core import paths
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.entries import Entry, Usage
from vfs_core.errors import ABSENT, AccessDeniedError
from vfs_core.operations import links
from vfs_core.paths import PathLike
from vfs_core.patterns import GlobPattern
from vfs_core.views.quota import measure
from vfs_core.views.router import Route
from vfs_core.views.stack import Stack


def scan(store: Adapter, path: str, options: ScanOptions) -> Iterator[Entry]:
    """A lazy listing that has already raised if the directory cannot be listed."""

    def start(current: str) -> Iterator[Entry]:
        if current == path:
            entries = store.scan(path, options)
        else:
            # Reached through a link, and shown under the link's name.
            _require_no_link(store, current)
            entries = Route(path, store, current).scan(path, options)
        return chain(tuple(islice(entries, 1)), entries)

    return links.follow(start, path)


def _require_no_link(store: Adapter, path: str) -> None:
    if store.stat(path).kind == "symlink":
        raise store.link_met(path)


def resume_key(store: Adapter, after: PathLike | Entry | None) -> str | None:
    if isinstance(after, Entry):
        return after.sort_key
    path = "" if after is None else paths.normalize(after)
    if not path:
        return None
    if isinstance(after, str) and after.endswith("/"):
        return path + "/"
    try:
        return links.stat(store, path, follow_last=False).sort_key
    except (*ABSENT, AccessDeniedError):
        return path


def glob(store: Adapter, pattern: GlobPattern, details: bool) -> Iterator[Entry]:
    options = ScanOptions(descend=pattern.may_match_below, details=details)
    try:
        entries = scan(store, pattern.root, options)
    except ABSENT:
        return iter(())
    return (entry for entry in entries if pattern.matches(entry.path, entry.kind == "directory"))


def usage(stack: Stack) -> Usage:
    return Usage(*measure(stack.files), measure(stack.state)[0] if stack.state else 0)
