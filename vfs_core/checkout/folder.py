"""A checkout's directory on disk: making it private, and removing it, also after a crash."""

from __future__ import annotations

import itertools
import os
import shutil
import stat
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from vfs_core.adapters.local import syscalls

_PREFIX = "vfs-checkout-"
_FILES = "files"
#: The `statfs` types of tmpfs and ramfs.
_IN_MEMORY = (0x01021994, 0x858458F6)


class Folder:
    """A new directory at `path`. It is inside a second one, so that a `chmod` cannot expose it."""

    def __init__(self, parent: str | None) -> None:
        outer = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
        self.remove = weakref.finalize(self, _release, outer, lock := _locked(outer), os.getpid())
        #: Whether a write through `mmap` can leave all of a file's times as they were.
        self.hides_writes = lock is not None and syscalls.disk_type(lock) in _IN_MEMORY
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
        with suppress(RecursionError):
            shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):
            _remove_by_force(directory)
    if lock is not None:
        os.close(lock)


def _remove_by_force(top: Path) -> None:
    """Remove what `rmtree` cannot: a tree without permissions, or one too deep for recursion."""
    pending, numbers = [top], itertools.count()
    while pending:
        directory = pending.pop()
        for path in list(directory.iterdir()):
            found = path.lstat()
            is_link = stat.S_ISLNK(found.st_mode) or getattr(found, "st_reparse_tag", False)
            is_directory = stat.S_ISDIR(found.st_mode) and not is_link
            # Windows does not delete a read-only file.
            if is_directory or (sys.platform == "win32" and not is_link):
                path.chmod(0o700)
            if is_directory:
                pending.append(path.rename(top / f"removing-{next(numbers)}"))
            else:
                path.unlink()
        if directory != top:
            directory.rmdir()
    top.rmdir()
