"""Directories, which exist while a key is below them. An empty one is kept by a `name/` marker."""

from __future__ import annotations

from collections.abc import Sequence

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import outcome_of
from vfs_core.adapters.s3.bucket import MAX_KEY_BYTES, Bucket
from vfs_core.adapters.s3.connection import CONCURRENCY
from vfs_core.adapters.s3.listing import Keys, no_directory
from vfs_core.errors import (
    AlreadyExistsError,
    InvalidPathError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    VFSError,
)


def checked_marker(bucket: Bucket, path: str) -> str:
    try:
        return bucket.key(path + "/")
    except InvalidPathError as error:
        error.path = path
        raise


def make(bucket: Bucket, path: str) -> None:
    if not path:
        return
    marker = checked_marker(bucket, path)
    in_the_way = list(in_parallel(bucket.head, [path, *paths.ancestors(path)], CONCURRENCY))
    if any(in_the_way):
        raise (AlreadyExistsError if in_the_way[0] else NotDirectoryError)(path=path)
    bucket.send("PutObject", path, Key=marker, ContentLength=0)


def remove(bucket: Bucket, path: str) -> None:
    marker = _removable_marker(bucket, path)
    rows = bucket.first_keys(path, marker, 2)
    if not rows:
        raise no_directory(bucket, path)
    if any(row.key != marker for row in rows):
        raise NotEmptyError(path=path)
    bucket.send("DeleteObject", path, Key=marker)


def remove_many(bucket: Bucket, directories: Sequence[str]) -> list[VFSError | None]:
    """One listing for each emptied tree, since most of its directories went with their files."""
    leaving = set(directories)
    tops = [path for path in leaving if leaving.isdisjoint(paths.ancestors(path))]
    marked: set[str] = set()
    occupied: set[str] = set()
    errors: dict[str, VFSError] = {}

    def keys_left(top: str) -> list[str]:
        prefix = _removable_marker(bucket, top)
        rows = Keys(bucket, top, prefix) if len(prefix.encode()) <= MAX_KEY_BYTES else ()
        return [row.key[len(bucket.prefix) :] for row in rows]

    for top, left in zip(tops, in_parallel(outcome_of(keys_left), tops, CONCURRENCY), strict=True):
        if isinstance(left, VFSError):
            errors[top] = left
            continue
        for key in left:
            if key.endswith("/") and key[:-1] in leaving:
                marked.add(key[:-1])
            else:
                occupied.update(key[:end] for end, letter in enumerate(key) if letter == "/")

    def remove_marker(path: str) -> None:
        for unlisted in errors.keys() & {path, *paths.ancestors(path)}:
            raise errors[unlisted]
        if path in occupied:
            raise NotEmptyError(path=path)
        if path not in marked:
            raise NotFoundError(path=path)
        bucket.send("DeleteObject", path, Key=bucket.directory_key(path))

    workers = CONCURRENCY if len(marked) > 1 else 1
    return list(in_parallel(outcome_of(remove_marker), directories, workers))


def _removable_marker(bucket: Bucket, path: str) -> str:
    if not path:
        raise InvalidPathError("the root cannot be removed", path=path)
    return bucket.directory_key(path)
