"""The overlay on a draft's history."""

from __future__ import annotations

from vfs_core import paths
from vfs_core.adapter import PLAIN_WRITE, Content, WriteOptions
from vfs_core.draft.overlay import Overlay
from vfs_core.entries import Entry


class HistoryOverlay(Overlay):
    """Takes its own copy of a log before adding to it, since the base will use the same numbers."""

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        from vfs_core.history.revisions.log import DIRECTORY

        directory = paths.parent(path)
        with self.lock:
            if paths.name_of(directory) == DIRECTORY and directory not in self.staged:
                self.detach(directory)
        return super().write(path, content, options)
