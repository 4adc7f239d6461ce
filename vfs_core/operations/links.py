"""Following symbolic links above all views, so that each view checks the link's target too."""

from __future__ import annotations

from collections.abc import Callable
from itertools import dropwhile
from typing import Any, TypeVar

from vfs_core import paths
from vfs_core.adapter import MAX_LINKS, Adapter, LinkMet, find, find_unless_behind_link
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, AccessDeniedError, InvalidPathError, VFSError
from vfs_core.views.protocol import require_readable

_Result = TypeVar("_Result")


def follow(operation: Callable[..., _Result], path: str, *arguments: Any) -> _Result:
    """Call `operation(path, *arguments)`, and repeat it on the target of each link that it meets.

    An error names the path that was asked for, because a link's target may be hidden.
    """
    try:
        return operation(path, *arguments)
    except LinkMet as first:
        signal = first
    current = path
    for _ in range(MAX_LINKS):
        current = _redirect(current, signal, path)
        try:
            return operation(current, *arguments)
        except LinkMet as another:
            signal = another
        except VFSError as error:
            error.path = path
            raise
    raise InvalidPathError("too many levels of symbolic links", path=path)


def _redirect(current: str, signal: LinkMet, asked: str) -> str:
    if signal.target is not None and paths.is_within(current, signal.link):
        try:
            return paths.normalize(paths.rebase(current, signal.link, signal.target))
        except InvalidPathError:
            pass
    raise AccessDeniedError("a symbolic link leads out of the root", path=asked)


def stat_unless_link(path: str, store: Adapter) -> Entry:
    """Return the entry at `path`, or raise `LinkMet` if it is a link."""
    entry = store.stat(path)
    if entry.kind == "symlink":
        raise store.link_met(path)
    return entry


def stat(store: Adapter, path: str, follow_last: bool = True) -> Entry:
    entry = follow(stat_unless_link, path, store) if follow_last else follow(store.stat, path)
    return entry if entry.path == path else entry.at(path)


def read_link(store: Adapter, path: str) -> str:
    entry = follow(store.stat, path)
    if entry.kind != "symlink":
        raise InvalidPathError("not a symbolic link", path=path)
    return store.read_link(entry.path)


def leads_inside(store: Adapter, path: str, target: str, among: Adapter | None = None) -> bool:
    """Whether a link at `path` to `target` would lead to something that `store` may show.

    Any other link would let a program that follows it reach what the link's maker could not.
    Other links on the way are read from `among`, which by default is `store`.
    """
    if _climbs_after_a_name(target):
        return False
    tree = store if among is None else among

    def read_link(other: str) -> str | None:
        found = find_unless_behind_link(tree, other)
        return tree.read_link(other) if found and found.kind == "symlink" else None

    try:
        if (goal := LinkMet.at(path, target, read_link).target) is not None:
            require_readable(store, resolve(tree, paths.normalize(goal)))
    except (AccessDeniedError, InvalidPathError):
        return False
    return goal is not None


def _climbs_after_a_name(target: str) -> bool:
    """Whether `target` is like `a/..`, which leads anywhere once `a` is made a link."""
    parts = target.replace("\\", "/").split("/")  # Windows takes either slash.
    return ".." in dropwhile({"", ".", ".."}.__contains__, parts)


def create(store: Adapter, path: str, target: str) -> Entry:
    if not target or "\0" in target:
        raise InvalidPathError("a link's target cannot be empty or hold NUL", path=path)
    paths.require_length(target)

    def make(current: str) -> Entry:
        find(store, current)  # If a parent is a link, the target is relative to where that leads.
        if store.supports("links", current) and not leads_inside(store, current, target):
            reason = "the link would lead out of what this view shows"
            if _climbs_after_a_name(target):
                reason = "a link's target can have '..' only at its start"
            raise AccessDeniedError(reason, path=path)
        return store.make_link(current, target)

    return follow(make, path).at(path)


def locate(store: Adapter, path: str, follow_last: bool = True) -> tuple[str, Entry | None]:
    """Return the path that `path` leads to, and the entry there or `None`."""

    def look(current: str) -> tuple[str, Entry | None]:
        try:
            return current, stat_unless_link(current, store) if follow_last else store.stat(current)
        except ABSENT:
            return current, None

    return follow(look, path)


def resolve(store: Adapter, path: str) -> str:
    """Return the path that `path` leads to. This makes no call on a store without links."""
    return locate(store, path)[0] if store.supports("links", path) else path
