"""Where a store keeps the files that browsers have posted, until they are moved to their paths."""

from __future__ import annotations

import time
from contextlib import suppress
from itertools import takewhile

from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.errors import ABSENT, AccessDeniedError

#: It has a temporary file's name, so no path reaches it and no listing shows it.
DIRECTORY = ".vfs-uploads-not-yet-finished.tmp"
#: A post that began just before its form expired needs time to end, and to be finished.
GRACE_SECONDS = 3600


def key_for(expires: int, name: str) -> str:
    """Return the path for a post to a form that `expires` then. Such paths sort by that time."""
    return f"{DIRECTORY}/{expires:012}-{name}"


def remove_expired(store: Adapter) -> None:
    """Delete the posted files that can no longer be finished."""
    oldest = key_for(int(time.time()) - GRACE_SECONDS, "")
    with suppress(*ABSENT, AccessDeniedError):
        posted = store.scan(DIRECTORY, ScanOptions(recursive=False))
        if expired := list(takewhile(lambda entry: entry.path < oldest, posted)):
            store.delete_many(expired)
