"""Looking a path up when its absence is an answer."""

from __future__ import annotations

from vfs_core import Entry, Filesystem
from vfs_core.errors import ABSENT


def entry_at(fs: Filesystem, path: str, *, follow_links: bool = True) -> Entry | None:
    try:
        return fs.stat(path, follow_links=follow_links)
    except ABSENT:
        return None
