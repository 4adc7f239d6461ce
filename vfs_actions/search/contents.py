"""The bytes of the files that a search meets. Remote ones are fetched at once, and remembered."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable
from contextlib import suppress

from vfs_actions.context import ActionContext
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
from vfs_core.concurrency import in_parallel

#: What a file that was listed a moment ago can still answer.
VANISHED = (NotFoundError, NotDirectoryError, IsDirectoryError)

_WORKERS = 16
_LARGEST_REMEMBERED = 2 * BLOCK_SIZE


class Contents:
    def __init__(self, context: ActionContext) -> None:
        self._context = context
        self._fs = context.fs
        self.is_remote = self._fs.supports("remote")
        self.unreadable: list[str] = []

    def each(self, entries: Iterable[Entry]) -> Generator[tuple[Entry, bytes | None], None, None]:
        workers = _WORKERS if self.is_remote else 1
        return in_parallel(lambda entry: (entry, self.of(entry)), entries, workers)

    def of(self, entry: Entry) -> bytes | None:
        """A file's bytes; none for one that is binary, gone or refused; `None` if it is large."""
        try:
            if self.is_remote:
                return self._remembered(entry)
            return self._read(entry.path, BLOCK_SIZE)
        except VANISHED:
            return b""
        except AccessDeniedError:
            self.unreadable.append(entry.path)
            return b""

    def _read(self, path: str, limit: int, version: str | None = None) -> bytes | None:
        data = self._fs.read(path, length=limit + 1, if_version=version)
        if is_binary(data):
            return b""
        return data if len(data) <= limit else None

    def _remembered(self, entry: Entry) -> bytes | None:
        limit = _LARGEST_REMEMBERED if entry.size <= _LARGEST_REMEMBERED else BINARY_SAMPLE
        # The version comes from this call's own listing, so what is recalled cannot be stale.
        key = ("content", entry.path, entry.version)
        known: tuple[bytes | None] | None = self._context.recall(key)
        if known is not None:
            return known[0]
        if entry.version and entry.is_settled(time.time()):
            with suppress(ConflictError):
                data = self._read(entry.path, limit, entry.version)
                self._context.remember(key, (data,), len(data or b"") + len(entry.path))
                return data
        return self._read(entry.path, limit)
