"""Reading one version of a file that another program may be changing in place."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import BinaryIO
from zlib import crc32

from vfs_core._support.concurrency import attempts
from vfs_core._support.readers import read_fully
from vfs_core.adapter import Adapter, Content, LinkMet, find
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, AccessDeniedError, ConflictError, IsDirectoryError
from vfs_core.operations import files
from vfs_core.operations.edits import SMALL_FILE

DATABASE_MAGIC = b"SQLite format 3\0"
#: A SQLite journal starts with this while the database may hold half of a transaction.
HOT_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
#: How long to pause, in all, between tries at a file that keeps changing.
PATIENCE_SECONDS = 0.5
KEPT_CHANGING = "the file kept changing while it was read"


def changes_in_place(entry: Entry) -> bool:
    """Whether the version is made of timestamps, as on stores where programs write in place."""
    return not entry.is_settled(0)


def database_of(path: str) -> str | None:
    """Return the database that `path` would belong to, if it is named like a file of SQLite's."""
    stem, _, suffix = path.rpartition("-")
    return stem if suffix in ("wal", "shm", "journal") and stem[-1:] not in "/" else None


def is_database(store: Adapter, path: str) -> bool:
    with suppress(*ABSENT, AccessDeniedError, IsDirectoryError, LinkMet):
        try:
            is_file = store.stat(path).kind == "file"
            return is_file and store.read(path, 0, len(DATABASE_MAGIC))[1] == DATABASE_MAGIC
        except ConflictError:
            return True  # It is being written, and the caller has other signs of a database.
    return False


def read(store: Adapter, path: str) -> tuple[Entry, bytes]:
    """Return a small file's entry and bytes, or raise `ConflictError` if they may be torn."""
    started = time.time()
    entry, data = store.read(path)
    if not entry.is_settled(started) and store.read(path, 0, len(data))[1] != data:
        raise ConflictError(KEPT_CHANGING, path=path)
    if data.startswith(DATABASE_MAGIC):
        require_no_transaction(store, entry)
    return entry, data


def content(store: Adapter, listed: Entry) -> tuple[Entry, Content]:
    """Return one version of a file: bytes if it is small, and else chunks, as from `stream`."""
    if listed.size > SMALL_FILE:
        started = time.time()
        entry, reader = store.open(listed.path)
        return entry, stream(store, entry, reader, started)
    for _ in attempts(PATIENCE_SECONDS):
        with suppress(ConflictError):
            return read(store, listed.path)
    raise ConflictError(KEPT_CHANGING, path=listed.path)


def stream(store: Adapter, entry: Entry, reader: BinaryIO, started: float) -> Iterator[bytes]:
    """Yield the chunks of a file opened at the time `started`, then raise if they may be torn.

    A file that may have changed is read a second time. A log that has only grown passes.
    """
    if not changes_in_place(entry):
        yield from files.stream(entry, reader)
        return

    def chunks() -> Iterator[bytes]:
        reader.seek(0)
        left = entry.size
        while chunk := read_fully(reader, min(left, files.CHUNK_SIZE)):
            left -= len(chunk)
            yield chunk

    checksum, is_database = 0, None
    with reader:
        for chunk in chunks():
            checksum = crc32(chunk, checksum)
            is_database = chunk.startswith(DATABASE_MAGIC) if is_database is None else is_database
            yield chunk
        is_quiet = entry.is_settled(started) and find(store, entry.path) == entry
        if not is_quiet and reduce(lambda sum, chunk: crc32(chunk, sum), chunks(), 0) != checksum:
            raise ConflictError(KEPT_CHANGING, path=entry.path)
    if is_database:
        require_no_transaction(store, entry)


def require_no_transaction(store: Adapter, database: Entry) -> None:
    """Raise unless the SQLite file, which has just been read, held only whole transactions."""
    if not changes_in_place(database):
        return
    # The journal is checked first: a transaction that ends meanwhile is whole, or changes the file.
    is_hot = False
    with suppress(*ABSENT):
        is_hot = store.read(database.path + "-journal", 0, 8)[1] == HOT_JOURNAL_MAGIC
    now = find(store, database.path)
    if is_hot or now is None or now.version != database.version:
        raise ConflictError("the database was being written while it was read", path=database.path)
