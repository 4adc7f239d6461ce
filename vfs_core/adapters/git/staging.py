"""`Staging`: the uncommitted changes to one branch, in a SQLite file beside git's own.

They are kept out of git's objects and refs, so `git gc` cannot remove them, `git push --mirror`
cannot publish them, and a file that is deleted before its commit leaves nothing behind.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core.adapters.database import Database, Schema
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.objects import Item

BLOCK_SIZE = 2**20
_STATEMENTS = (
    """CREATE TABLE staged (
        path BLOB PRIMARY KEY, parent BLOB, mode INTEGER, oid BLOB, size INTEGER, mtime REAL,
        base_mode INTEGER, base_oid BLOB
    ) WITHOUT ROWID""",
    "CREATE INDEX by_parent ON staged (parent)",
    "CREATE TABLE blocks (path BLOB, number INTEGER, data BLOB, UNIQUE (path, number))",
)
#: The id is "vfsg". A writer may have to wait for the whole of a large commit.
_SCHEMA = Schema(0x76667367, 1, _STATEMENTS, busy_seconds=120)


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


class _Transaction(threading.local):
    connection: sqlite3.Connection | None = None


class Staging:
    """The file is made by the first change. Call the other methods in `reading` or `writing`."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.database = Database(str(home / "staged.sqlite"), _SCHEMA, may_create=True)
        self._current = _Transaction()
        self._has_home = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Staging, (self.home,)

    def reading(self) -> AbstractContextManager[None]:
        """See the rows as they are at one moment, which is that of the first query."""
        return self._within(self.database.reader("", at_one_moment=True))

    def writing(self) -> AbstractContextManager[None]:
        """Keep out every other writer, in any process. The changes are durable on a clean exit."""
        if not self._has_home:
            try:
                self.home.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise translated(error, "stage changes") from None
            self._has_home = True
        return self._within(self.database.writer(""))

    @contextmanager
    def _within(self, transaction: AbstractContextManager[sqlite3.Connection]) -> Iterator[None]:
        """Begin `transaction`, unless this thread is in one already."""
        if self._current.connection is not None:
            yield
            return
        try:
            with transaction as self._current.connection:
                yield
        finally:
            self._current.connection = None

    def _run(self, statement: str, *values: object) -> list[Any]:
        assert self._current.connection is not None
        return self._current.connection.execute(statement, values).fetchall()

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
