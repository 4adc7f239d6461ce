"""The functions that make a `Filesystem`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from vfs_core import views
from vfs_core._support.arguments import Duration
from vfs_core.adapters import open_adapter
from vfs_core.errors import ConfigError
from vfs_core.filesystem import Filesystem
from vfs_core.paths import PathLike, normalize


def open_filesystem(
    location: PathLike,
    /,
    *,
    history: Filesystem | PathLike | bool = True,
    history_exclude: Iterable[str] | None = None,
    undo_ttl: Duration = timedelta(days=7),
    public_base_url: str | None = None,
    **options: Any,
) -> Filesystem:
    """Open a folder, `memory://`, `s3://bucket/prefix`, or any URL that fsspec or a plugin knows.

    The named options are those of `Filesystem`; the rest go to the store. When `history` is a URL
    of the same scheme, it is opened with the same store options, and so the same credentials.
    """
    shared = []
    if isinstance(history, str) and _scheme(history) and _scheme(history) == _scheme(location):
        shared.append(open_adapter(history, on_first_write=True, **options))
        history = Filesystem(shared[0], history=False)
    filesystem = Filesystem(
        open_adapter(location, **options),
        history=history,
        history_exclude=history_exclude,
        undo_ttl=undo_ttl,
        public_base_url=public_base_url,
    )
    filesystem._owned += shared
    return filesystem


def _scheme(location: object) -> str:
    scheme, separator, _ = str(location).partition("://")
    return scheme.lower() if separator else ""


def mount(
    mounts: Mapping[str, Filesystem], history: Filesystem | PathLike | bool | None = None
) -> Filesystem:
    """One namespace of several filesystems, each at its path; `""` is the root.

    Revisions and undo need `history`. Closing the result closes none of the members.
    """
    if not isinstance(mounts, Mapping) or not mounts:
        raise ConfigError("mount takes a mapping from paths to filesystems")
    members = {}
    for point, member in mounts.items():
        if not isinstance(member, Filesystem):
            raise ConfigError("only a Filesystem can be mounted", path=normalize(point))
        if normalize(point) in members:
            raise ConfigError("two filesystems are mounted at one path", path=normalize(point))
        members[normalize(point)] = member._stack
    if history is True:
        raise ConfigError("a mount has no root of its own; give history= a filesystem or a URL")
    mounted = Filesystem._over(next(iter(members.values())))
    store = mounted._history_store(False if history is None else history)
    mounted._stack = views.mounted(members, None if isinstance(store, bool) else store)
    return mounted
