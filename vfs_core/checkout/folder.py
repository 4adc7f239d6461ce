"""A checkout's directory on disk: making it private, and removing it, also after a crash."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = "vfs-checkout-"
_FILES = "files"


class Folder:
    """A new directory at `path`. It is inside a second one, so that a `chmod` cannot expose it."""

    def __init__(self, parent: str | None) -> None:
        outer = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
        self.remove = weakref.finalize(self, _release, outer, _locked(outer), os.getpid())
        self.path = outer / _FILES
        self.path.mkdir(0o700)
        _remove_abandoned(outer.parent)


def _locked(directory: Path) -> int | None:
    """Lock `directory` for as long as this process keeps the descriptor. `None` if it cannot."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.geteuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    except OSError:
        pass
    os.close(descriptor)
    return None


def _remove_abandoned(parent: Path) -> None:
    # Only one that has its inner directory is sure to have been locked by its owner.
    for files in parent.glob(f"{_PREFIX}*/{_FILES}"):
        with suppress(OSError):
            if (lock := _locked(files.parent)) is not None:
                _release(files.parent, lock, os.getpid())


def _release(directory: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:  # The child of a `fork` leaves its parent's folder alone.
        shutil.rmtree(directory, ignore_errors=True)
        if directory.exists():
            _make_removable(directory)
            shutil.rmtree(directory, ignore_errors=True)
    if lock is not None:
        os.close(lock)


def _make_removable(top: Path) -> None:
    for parent, directories, files in os.walk(top):
        # Windows does not delete a read-only file.
        for name in directories + files if sys.platform == "win32" else directories:
            with suppress(OSError):
                if not stat.S_ISLNK(os.lstat(path := os.path.join(parent, name)).st_mode):
                    os.chmod(path, 0o700)
