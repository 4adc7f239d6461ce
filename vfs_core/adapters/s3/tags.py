"""An object's tags, which take a request of their own."""

from __future__ import annotations

from vfs_core.adapters.s3.bucket import Bucket
from vfs_core.adapters.s3.headers import TAG_COUNT, Headers, ObjectEntry, encoded_tags
from vfs_core.errors import AccessDeniedError, UnsupportedError


def with_tags(bucket: Bucket, entry: ObjectEntry) -> Headers:
    """Return the entry's headers, with its tags if it has any and they may be read."""
    if entry.stored.get(TAG_COUNT, "0") == "0":
        return entry.stored
    try:
        found = bucket.on_file("GetObjectTagging", entry.path).get("TagSet", ())
    except (AccessDeniedError, UnsupportedError):
        return entry.stored
    return entry.stored | encoded_tags((tag["Key"], tag["Value"]) for tag in found)
