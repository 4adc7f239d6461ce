"""Reading and writing the rows of `nodes` and `chunks`, on a connection that the caller holds."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core.adapters.database import Schema
from vfs_core.entries import Entry, Extras, Kind

_STATEMENTS = (
    """CREATE TABLE nodes (
        parent BLOB NOT NULL, name BLOB NOT NULL, kind TEXT NOT NULL, size INTEGER NOT NULL,
        modified_ns INTEGER NOT NULL, version TEXT NOT NULL, mode INTEGER NOT NULL,
        content_type TEXT, extras TEXT, content INTEGER, target BLOB,
        PRIMARY KEY (parent, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE chunks (
        content INTEGER NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (content, number)
    )""",
    "CREATE TABLE uploads (content INTEGER PRIMARY KEY, touched_ns INTEGER NOT NULL)",
    "INSERT INTO nodes VALUES (x'2f', x'', 'directory', 0, 0, '0', 448, NULL, NULL, NULL, NULL)",
)
#: The id is "vfsc". docs/sqlite.md describes the schema.
SCHEMA = Schema(0x76667363, 1, _STATEMENTS, busy_seconds=30)

CHUNK_SIZE = 64 * 1024
#: The root's `parent`, which no path can be.
_ABOVE_THE_ROOT = b"/"
_COLUMNS = "kind, size, modified_ns, version, mode, content_type, extras, nodes.content, target"
_AT = "parent = ? AND name = ?"


class Row(NamedTuple):
    """A row of `nodes`, without its key."""

    kind: Kind
    size: int
    modified_ns: int
    version: str
    mode: int
    content_type: str | None = None
    extras: str | None = None
    #: Names the file's chunks. Where there are several, they change only by an append.
    content: int | None = None
    target: bytes | None = None

    @classmethod
    def new(cls, kind: Kind, mode: int, **fields: Any) -> Row:
        return cls(kind, 0, time.time_ns(), "", mode).changed(**fields)

    def changed(self, **fields: Any) -> Row:
        return self._replace(version=new_version(), **fields)

    def entry(self, path: str) -> Entry:
        kind, size, modified_ns, version, mode, content_type, extras, _, _ = self
        mtime = modified_ns / 1e9
        return Entry(path, kind, size, mtime, version, mode, content_type, decoded(extras))


def encoded(extras: Extras) -> str | None:
    return json.dumps(dict(extras)) if extras else None


def decoded(extras: str | None) -> Extras:
    return tuple(sorted(json.loads(extras).items())) if extras else ()


def new_version() -> str:
    return os.urandom(8).hex()


def new_content() -> int:
    return int.from_bytes(os.urandom(8), signed=True)


def _key(path: str) -> tuple[bytes, bytes]:
    parent, _, name = paths.encode(path).rpartition(b"/")
    return parent if path else _ABOVE_THE_ROOT, name


def get(db: Connection, path: str) -> Row | None:
    found = db.execute(f"SELECT {_COLUMNS} FROM nodes WHERE {_AT}", _key(path)).fetchall()
    return Row(*found[0]) if found else None


def get_with_chunks(db: Connection, path: str, first: int, last: int) -> tuple[Row, bytes] | None:
    """Return a row and the bytes of its chunks `first` to `last`, all from one moment."""
    found = db.execute(
        f"SELECT {_COLUMNS}, data FROM nodes LEFT JOIN chunks"
        " ON chunks.content = nodes.content AND number BETWEEN ? AND ?"
        f" WHERE {_AT} ORDER BY number",
        (first, last, *_key(path)),
    ).fetchall()
    return (Row(*found[0][:-1]), b"".join([each[-1] or b"" for each in found])) if found else None


def children(db: Connection, path: str) -> list[Entry]:
    found = db.execute(f"SELECT name, {_COLUMNS} FROM nodes WHERE parent = ?", [paths.encode(path)])
    return [Row(*rest).entry(paths.join(path, paths.decode(name))) for name, *rest in found]


def has_children(db: Connection, path: str) -> bool:
    query = "SELECT 1 FROM nodes WHERE parent = ? LIMIT 1"
    return bool(db.execute(query, [paths.encode(path)]).fetchall())


def put(db: Connection, path: str, row: Row) -> None:
    db.execute("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*_key(path), *row))


def remove(db: Connection, path: str) -> None:
    db.execute(f"DELETE FROM nodes WHERE {_AT}", _key(path))


def move_children(db: Connection, source: str, path: str) -> None:
    old = paths.encode(source)
    # "0" is the byte after "/".
    db.execute(
        "UPDATE nodes SET parent = CAST(? || substr(parent, ?) AS BLOB)"
        " WHERE parent = ? OR (parent >= ? AND parent < ?)",
        (paths.encode(path), len(old) + 1, old, old + b"/", old + b"0"),
    )


def chunk(db: Connection, content: int | None, number: int) -> bytes | None:
    query = "SELECT data FROM chunks WHERE content = ? AND number = ?"
    found = db.execute(query, (content, number)).fetchall()
    return bytes(found[0][0]) if found else None


def put_chunks(db: Connection, content: int | None, first: int, data: bytes) -> None:
    """Store `data` as the chunks from `first` on."""
    view = memoryview(data)
    pieces: Iterable[tuple[object, ...]] = (
        (content, number, view[start : start + CHUNK_SIZE])
        for number, start in enumerate(range(0, len(data), CHUNK_SIZE), first)
    )
    db.executemany("REPLACE INTO chunks VALUES (?, ?, ?)", pieces)


def rewrite_chunk(db: Connection, old: Row, data: bytes) -> bool:
    """Replace the only chunk of `old` with `data`, if both are one chunk.

    That changes half as many pages. A file so small is read whole, so no reader is disturbed.
    """
    if not (old.size <= CHUNK_SIZE and 0 < len(data) <= CHUNK_SIZE):
        return False
    query = "UPDATE chunks SET data = ? WHERE content = ? AND number = 0"
    return bool(db.execute(query, (data, old.content)).rowcount)


def remove_chunks(db: Connection, content: int | None) -> None:
    db.execute("DELETE FROM chunks WHERE content = ?", [content])
