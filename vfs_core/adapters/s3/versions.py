"""Taking back a delete that hid someone else's write, in a bucket that keeps versions.

A server that ignores the condition on a delete removes whatever was written since the check. With
versioning, the write is still there below the delete marker, and removing the marker restores it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapters.s3.bucket import Bucket, Reply, version_of
from vfs_core.adapters.s3.connection import CONCURRENCY
from vfs_core.errors import AccessDeniedError, UnsupportedError
from vfs_core.paths import ancestors, is_within


def restore_overtaken(
    bucket: Bucket, markers: Mapping[str, str], versions: Mapping[str, str]
) -> list[str]:
    """Remove each of the `markers` that hides another version than expected. Return the paths."""
    # While versioning is suspended, a marker is called "null", and replaces what it deletes.
    checkable = sorted(path for path in markers if versions[path] and markers[path] != "null")
    unchecked = {bucket.key(path): path for path in checkable}
    if not unchecked or bucket.server.is_amazon:
        return []
    overtaken = []

    def check(page: Reply, keys: Iterable[str]) -> None:
        newest: dict[str, Reply] = {}
        for version in page.get("Versions", ()):
            newest.setdefault(version["Key"], version)
        for key in newest.keys() & keys:
            path = unchecked.pop(key)
            # If it is the latest, it was written after the delete, which is as it should be.
            if not newest[key].get("IsLatest") and version_of(newest[key]) != versions[path]:
                overtaken.append(path)

    def listed(prefix: str, **parameters: object) -> Reply:
        return bucket.send("ListObjectVersions", checkable[0], Prefix=prefix, **parameters)

    with suppress(AccessDeniedError, UnsupportedError):
        above = (each for each in ancestors(checkable[0]) if is_within(checkable[-1], each))
        shared, start = bucket.directory_key(next(above, "")), min(unchecked)[:-1]
        while len(unchecked) > 1:
            before = len(unchecked)
            page = listed(shared, **({"KeyMarker": start} if start > shared else {}))
            check(page, unchecked)
            start = page.get("NextKeyMarker", "")
            if not start or before - len(unchecked) < CONCURRENCY:
                break
        rest = list(unchecked)
        pages = in_parallel(lambda key: listed(key, MaxKeys=10), rest, CONCURRENCY)
        for key, page in zip(rest, pages, strict=True):
            check(page, [key])
    for path in overtaken:
        bucket.on_file("DeleteObject", path, VersionId=markers[path])
    return overtaken
