"""Learning whether a confined program touched a checkout, to save a scan after one that only read.

inotify does not tell which file a new hard link is to, and the link may be gone again. So the paths
that it reports are not all that may have changed, and only its silence can be trusted. For that,
every directory where the program can make a link is watched, even `node_modules` and `.vfs`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vfs_core import paths
from vfs_core._support.changes import Mark
from vfs_core.adapters.local.root import Root

#: Watches are rationed for each user, and editors need them too.
_MOST_DIRECTORIES = 50_000


class Touches:
    """Watches all of `top`, the only place where programs can write. `None` stands for anywhere."""

    def __init__(self, top: Path | None) -> None:
        self._top = top
        self._mark: Mark | None = None
        self._tracker = None
        if top is not None and sys.platform == "linux":
            from vfs_core.adapters.local.watching import Tracker

            root = Root(os.fsencode(top), made_on_write=False, confinement="auto")
            self._tracker = Tracker(root, with_reserved=True)

    def start(self) -> None:
        """Forget what has happened so far, and watch the directories that are new."""
        if self._tracker is not None:
            self._mark, changed = self._tracker.changed_since(self._mark)
            self._watch(changed if self._mark else ())

    def since_start(self) -> list[Path] | None:
        """Return the topmost paths that were touched, or `None` if that is not known."""
        if self._tracker is None or self._top is None or self._mark is None:
            return None
        changed = self._tracker.changed_since(self._mark).paths
        return [self._top / os.fsdecode(paths.encode(path)) for path in changed]

    def _watch(self, tops: Iterable[str]) -> None:
        assert self._tracker is not None and self._top is not None
        prefix = os.fsencode(self._top) + b"/"
        directories = [top for top in tops if not os.path.islink(prefix + paths.encode(top))]
        for directory in directories:
            if len(directories) > _MOST_DIRECTORIES:
                self.close()
                return
            # One that cannot be watched or read is reported every time.
            self._tracker.before_listing(directory)
            try:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    directories += [
                        paths.join(directory, paths.decode(entry.name))
                        for entry in os.scandir(prefix + paths.encode(directory))
                        if entry.is_dir(follow_symlinks=False)
                    ]
            except OSError:
                self.close()
                return

    def close(self) -> None:
        if self._tracker is not None:
            self._tracker.close()
            self._tracker = None
