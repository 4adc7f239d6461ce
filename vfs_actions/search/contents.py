"""The bytes of the files that a search meets. Remote ones are fetched at once, and remembered."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable
from contextlib import suppress

from vfs_actions.definition.context import ActionContext
from vfs_actions.text.blocks import BLOCK_SIZE
from vfs_actions.text.decoding import BINARY_SAMPLE, is_binary
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    Entry,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
)
from vfs_core._support.concurrency import in_parallel

#: What a file that was listed a moment ago can still answer.
VANISHED = (NotFoundError, NotDirectoryError, IsDirectoryError)

_WORKERS = 16
_LARGEST_REMEMBERED = 2 * BLOCK_SIZE
# Less than the cache holds: a tree too large for it must not push out its own first files.
_REMEMBERED_PER_CALL = 48 * 2**20
_BYTES_PER_ENTRY = 400


class Contents:
    def __init__(self, context: ActionContext) -> None:
        self._context = context
        self._fs = context.fs
        self._room = _REMEMBERED_PER_CALL
        self.is_remote = self._fs.supports("remote")
        self.unreadable: list[str] = []

    def each(self, entries: Iterable[Entry]) -> Generator[tuple[str, bytes | None], None, None]:
        return in_parallel(self.fetch, entries, _WORKERS if self.is_remote else 1)

    def fetch(self, entry: Entry) -> tuple[str, bytes | None]:
        """A path and its bytes: empty if it is gone or refused, `None` if it is large."""
        path = entry.path
        try:
            if self.is_remote:
                return path, self._remembered(entry)
            # On disk, the `stat` that a cache needs costs nearly as much as the read it saves.
            data = self._fs.read(path, length=BLOCK_SIZE + 1)
            return path, data if len(data) <= BLOCK_SIZE else None
        except VANISHED:
            return path, b""
        except AccessDeniedError:
            self.unreadable.append(path)
            return path, b""

    def _download(self, path: str, limit: int, version: str | None = None) -> bytes | None:
        data = self._fs.read(path, length=limit + 1, if_version=version)
        if is_binary(data):
            return b"\0"  # As binary as the whole, and cheaper to remember.
        return data if len(data) <= limit else None

    def _remembered(self, entry: Entry) -> bytes | None:
        limit = _LARGEST_REMEMBERED if entry.size <= _LARGEST_REMEMBERED else BINARY_SAMPLE
        # The version comes from this call's own listing, so what is recalled cannot be stale.
        key = ("content", entry.path, entry.version)
        known: tuple[bytes | None] | None = self._context.recall(key)
        if known is None and self._room > 0 and entry.version and entry.is_settled(time.time()):
            with suppress(ConflictError):
                known = (self._download(entry.path, limit, entry.version),)
                self._context.remember(key, known, len(known[0] or b"") + len(entry.path))
        if known is None:
            return self._download(entry.path, limit)
        self._room -= len(known[0] or b"") + _BYTES_PER_ENTRY
        return known[0]
