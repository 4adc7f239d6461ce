"""Keeping both files when one that may be incomplete meets another at its path."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from vfs_core.adapter import Content, chunks_of
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, VFSError
from vfs_core.filesystem import Filesystem
from vfs_core.history.history import BACKUPS

_Publish = Callable[[Content], Entry]

_log = logging.getLogger("vfs_core")

_LIFETIME = timedelta(days=7)
_NEWEST_KEPT = 2


def keep_old_file(fs: Filesystem, path: str, publish: _Publish, new: Content) -> Entry:
    """Publish `new` only if no file is at `path`. Otherwise back `new` up."""
    try:
        old = fs.stat(path)
    except ABSENT:
        return publish(new)
    _, where = _back_up(fs, path, lambda: new)
    _log.warning("%r was left as it was. The new file %s", path, where)
    return old


def replace_old_file(fs: Filesystem, path: str, publish: _Publish, new: Content) -> Entry:
    """Back up any file at `path`, and publish `new`."""
    try:
        old = fs.stat(path)
    except ABSENT:
        return publish(new)
    is_saved, where = _back_up(fs, path, lambda: fs.read_stream(path))
    entry = publish(new)
    # pyarrow ends every file this way, so a warning needs a sign of loss.
    _log.log(
        logging.INFO if is_saved and entry.size >= old.size else logging.WARNING,
        "%r (%d bytes) was replaced by %d bytes that are not known to be complete. The old file %s",
        *(path, old.size, entry.size, where),
    )
    return entry


def _back_up(fs: Filesystem, path: str, content: Callable[[], Content]) -> tuple[bool, str]:
    """Save `content()` with the history. Return whether that worked, and in words where it is."""
    name = f"{path}/{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}"
    try:
        backups = fs.private(BACKUPS, ttl=_LIFETIME)
        backups.write_stream(name, chunks_of(content()))
    except VFSError as error:
        return False, f"could not be kept ({error.reason})"
    with suppress(VFSError):
        _remove_surplus(backups, path)
    return True, f'is {name!r} in fs.private("{BACKUPS}")'


def _remove_surplus(backups: Filesystem, path: str) -> None:
    saved = [entry for entry in backups.list_contents(path) if entry.kind == "file"]
    # The largest stays too, or a job that keeps failing would push out the last good file.
    largest = max(reversed(saved), key=attrgetter("size"), default=None)
    for entry in saved[:-_NEWEST_KEPT]:
        if entry is not largest:
            backups.delete(entry.path, missing_ok=True)
