"""Making a server that stores keys in real folders, as SeaweedFS does, behave like S3.

There, a folder outlives its last key for a while, a name is either a file or a folder, and a
listing goes folder by folder: `a/b` comes before `a-b`, not after it.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapters.s3.bucket import Bucket, Row
from vfs_core.adapters.s3.connection import CONCURRENCY
from vfs_core.errors import IsDirectoryError, NotDirectoryError, VFSError


def require_no_file_above(bucket: Bucket, path: str) -> None:
    """Refuse a write below a file, which the server would turn into a folder, and so lose."""
    if parent := paths.parent(path):
        bucket.server.identify(lambda: bucket.head(parent))
    if (
        bucket.server.keeps_folders
        and not bucket.is_directory(parent)
        and any(in_parallel(bucket.head, paths.ancestors(path), CONCURRENCY))
    ):
        raise NotDirectoryError(path=path)


def make_way(bucket: Bucket, path: str) -> bool:
    """After a failed write, remove an emptied folder at `path`. Return whether there was one."""
    if not bucket.server.keeps_folders or bucket.head(path):
        return False
    if bucket.is_directory(path):
        raise IsDirectoryError(path=path)
    folder = bucket.directory_key(path)
    beside = bucket.page(path, folder[:-1], Delimiter="/", MaxKeys=1).rows()
    if not beside or beside[0].key != folder:
        return False
    emptied = [folder]
    for key in emptied:
        emptied += (
            row.key for row in bucket.page(path, key, Delimiter="/").rows() if row.key != key
        )
    remove_emptied(bucket, [key[len(bucket.prefix) :] for key in emptied])
    return True


def remove_emptied(bucket: Bucket, deleted: Iterable[str]) -> None:
    """Remove the folders that held only the keys `deleted`, so that no listing shows them."""
    if not bucket.server.keeps_folders:
        return
    folders = paths.all_ancestors(deleted)
    occupied: set[str] = set()

    def remove(folder: str) -> None:
        with suppress(VFSError):  # The server removes it itself, later.
            if folder in occupied or bucket.is_directory(folder):
                occupied.add(paths.parent(folder))
            else:
                bucket.send("DeleteObject", folder, Key=bucket.directory_key(folder))

    for _, level in groupby(sorted(folders, key=_depth, reverse=True), _depth):
        list(in_parallel(remove, level, CONCURRENCY))


def _depth(path: str) -> int:
    return path.count("/")


def earliest_needed(bucket: Bucket, path: str, prefix: str, after: str) -> str:
    """Return where a listing must start to meet all the keys that sort after the key `after`.

    After `a-b`, that is the folder `a`, if there is one.
    """
    for end in range(len(prefix) + 1, len(after) if after.startswith(prefix) else 0):
        if after[end] < "/" and after[end - 1] != "/":
            with suppress(UnicodeEncodeError):
                if bucket.first_keys(path, after[:end] + "/", 1):
                    return after[:end]
    return after


class Reordering:
    """Puts one listing's pages in S3's order, holding back only the rows that may come too soon."""

    def __init__(self, bucket: Bucket, path: str, prefix: str) -> None:
        self._bucket = bucket
        self._path = path
        self._prefix = prefix
        self._held: list[Row] = []
        self._is_early: dict[str, bool] = {}
        #: The key that the server has come to.
        self.reached = ""

    def ready(self, rows: list[Row], is_last: bool) -> list[Row]:
        """Take a page's rows, and return those that no later page can precede."""
        self._held = sorted(self._held + rows)
        if rows:
            self.reached = max((row.key for row in rows), key=lambda key: key.split("/"))
        bound = None if is_last else self._bound()
        ready = [row for row in self._held if bound is None or row.key <= bound]
        del self._held[: len(ready)]
        return ready

    def _bound(self) -> str:
        for end in range(len(self._prefix), len(self.reached)):
            if self.reached[end] == "/" and self._comes_early(self.reached[:end]):
                return self.reached[:end]
        return self.reached

    def _comes_early(self, folder: str) -> bool:
        """Whether a name such as `folder-old` is still to come."""
        if folder not in self._is_early:
            rows = self._bucket.page(self._path, folder, Delimiter="/", MaxKeys=2).rows()
            self._is_early[folder] = any(folder < row.key < folder + "/" for row in rows)
        return self._is_early[folder]
