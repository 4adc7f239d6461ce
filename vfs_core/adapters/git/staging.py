"""`Staging`: the uncommitted changes to one branch, in a SQLite file beside git's own.

They are kept out of git's objects and refs, so `git gc` cannot remove them, `git push --mirror`
cannot publish them, and a file that is deleted before its commit leaves nothing behind.
"""

from __future__ import annotations

import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import Lock, attempts, new_lock
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.objects import Item
from vfs_core.errors import AccessDeniedError, LimitError, StorageError, UnsupportedError, VFSError

BLOCK_SIZE = 2**20
_FORMAT = 1
_BUSY_SECONDS = 120
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS staged (
    path BLOB PRIMARY KEY, parent BLOB, mode INTEGER, oid BLOB, size INTEGER, mtime REAL,
    base_mode INTEGER, base_oid BLOB
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_parent ON staged (parent);
CREATE TABLE IF NOT EXISTS blocks (path BLOB, number INTEGER, data BLOB, UNIQUE (path, number));
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Row(NamedTuple):
    """One staged path. Each directory above it has a row too."""

    path: str
    #: `None` if it is deleted.
    item: Item | None
    size: int
    mtime: float
    #: The file or link that the branch had there when the path was first changed.
    base: Item | None
    #: For a deleted directory, the id of the tree that the branch had there.
    emptied: bytes | None = None


class Staging:
    """The file is made by the first change. Call the other methods in `reading` or `writing`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._file = str(home / "staged.sqlite")
        self._lock = new_lock()
        self._connection: sqlite3.Connection | None = None
        with _forking:
            _every.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Staging, (self.home,)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """See the rows as they are at one moment, which is that of the first query."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep out every other writer, in any process. The changes are durable on a clean exit."""
        with self._transaction("BEGIN IMMEDIATE"):
            yield

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._lock:
            try:
                if self._connection is None and (begin != "BEGIN" or os.path.exists(self._file)):
                    self._connection = self._connect()
                if self._connection is None or self._connection.in_transaction:
                    yield
                    return
                with self._connection:
                    self._connection.execute(begin)
                    yield
            except sqlite3.Error as error:
                raise _translated(error) from None

    def _connect(self) -> sqlite3.Connection:
        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise translated(error, "stage changes") from None
        connection = sqlite3.connect(
            self._file, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            [version] = connection.execute("PRAGMA user_version").fetchone()
            if version > _FORMAT:
                raise UnsupportedError("a newer vfs-core has staged changes here; upgrade this one")
            if not version:
                _set_up(connection)
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                f"PRAGMA journal_size_limit = {4 * BLOCK_SIZE}"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _run(self, statement: str, *values: object) -> list[Any]:
        return self._connection.execute(statement, values).fetchall() if self._connection else []

    def _rows(self, condition: str, *values: object) -> list[Row]:
        found = self._run(f"SELECT * FROM staged WHERE {condition}", *values)
        return [
            Row(
                paths.decode(path),
                Item(mode, oid) if mode else None,
                size,
                mtime,
                Item(base_mode, base_oid) if base_mode else None,
                None if mode else oid,
            )
            for path, _, mode, oid, size, mtime, base_mode, base_oid in found
        ]

    def at(self, wanted: Sequence[str]) -> dict[str, Row]:
        rows = self._rows(f"path IN ({','.join('?' * len(wanted))})", *map(paths.encode, wanted))
        return {row.path: row for row in rows}

    def directly_in(self, directory: str) -> list[Row]:
        return self._rows("parent = ?", paths.encode(directory))

    def has_any_in(self, directory: str) -> bool:
        return bool(self._rows("parent = ? LIMIT 1", paths.encode(directory)))

    def below(self, directory: str, most: int = -1) -> list[Row]:
        if not directory:
            return self._rows("true LIMIT ?", most)
        name = paths.encode(directory)
        return self._rows("path > ? AND path < ? LIMIT ?", name + b"/", name + b"0", most)

    def block(self, path: str, number: int) -> bytes:
        found = self._run(
            "SELECT data FROM blocks WHERE path = ? AND number = ?", paths.encode(path), number
        )
        return found[0][0] if found else b""

    def put(self, row: Row, blocks: Iterable[bytes] | None = ()) -> None:
        """Add or replace a row. If `blocks` is `None`, its content stays."""
        path, item, size, mtime, base, emptied = row
        name, parent = paths.encode(path), paths.encode(paths.parent(path))
        values = name, parent, *(item or (None, emptied)), size, mtime, *(base or (None, None))
        self._run("REPLACE INTO staged VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values)
        if blocks is not None:
            self._run("DELETE FROM blocks WHERE path = ?", name)
            for number, data in enumerate(blocks):
                self._run("INSERT INTO blocks VALUES (?, ?, ?)", name, number, data)

    def drop(self, path: str) -> None:
        for table in ("staged", "blocks"):
            self._run(f"DELETE FROM {table} WHERE path = ?", paths.encode(path))

    def erase_log(self) -> None:
        """Empty the write-ahead log, which holds copies of content that has since been replaced."""
        with self._lock:
            with self.reading():
                pass
            try:
                is_busy = any(row[0] for row in self._run("PRAGMA wal_checkpoint(TRUNCATE)"))
            except sqlite3.Error as error:
                raise _translated(error) from None
        if is_busy:
            raise StorageError("the staged changes stayed in use", retryable=True)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None and not self._connection.in_transaction:
                self._connection.close()
                self._connection = None

    def __del__(self) -> None:
        self.close()


def _set_up(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for a lock while it changes the journal mode.
    for _ in attempts(_BUSY_SECONDS):
        try:
            connection.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
    connection.executescript(_SCHEMA)


def _translated(error: sqlite3.Error) -> VFSError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return LimitError("the disk is full")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        return AccessDeniedError("cannot open the staged changes")
    return StorageError(
        f"the staged changes failed: {error}", retryable=code == sqlite3.SQLITE_BUSY
    )


# A connection that crosses a `fork` makes SQLite in the child think that it holds the parent's
# locks. So each one is closed before a fork, and opened again on its next use.
_every: weakref.WeakSet[Staging] = weakref.WeakSet()
_forking = new_lock()
_held: list[Lock] = []


def _before_fork() -> None:
    _forking.acquire()
    _held.append(_forking)
    for staging in list(_every):
        staging._lock.acquire()
        _held.append(staging._lock)
        staging.close()


def _after_fork() -> None:
    for lock in [_held.pop() for _ in range(len(_held))]:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
