"""`SQLiteAdapter`: the adapter contract over one SQLite file."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import Any, BinaryIO, Literal

from vfs_core import paths
from vfs_core._support.concurrency import outcome_of
from vfs_core._support.readers import in_blocks, open_blocks
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    Content,
    Write,
    WriteOptions,
    chunks_of,
    require_replaceable,
)
from vfs_core.adapters.database import Database
from vfs_core.adapters.sqlite import rows
from vfs_core.adapters.sqlite.rows import CHUNK_SIZE, Row
from vfs_core.entries import Attributes, Entry, mode_with
from vfs_core.errors import (
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    CorruptError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    VFSError,
)

#: A larger file is stored in several transactions, so that other writers get their turn.
_BATCH_BYTES = 64 * CHUNK_SIZE
#: A file up to this size is read whole when it is opened, so that replacing it cannot disturb that.
_READ_AT_ONCE = 16 * CHUNK_SIZE
#: A stream that has stored nothing for this long is taken for dead.
_ABANDONED_NS = 3600 * 10**9
_LAST_CHUNK = 2**62


class SQLiteAdapter(Adapter):
    """The store for one SQLite file, which holds the tree and its history.

    Args:
        file: The database.
        create: `True` creates a missing file now. With `"on_write"`, a missing file reads as empty
            until the first write creates it.

    Raises:
        NotFoundError: `file` is missing, and `create` is false.
        ConfigError: `file` is not a database of this library.
        UnsupportedError: A later version of this library wrote it.
    """

    capabilities = frozenset(
        {"write", "conditional_write", "visibility", "modes", "links", "attributes", "metadata"}
    )

    def __init__(
        self, file: str | os.PathLike[str], *, create: bool | Literal["on_write"] = False
    ) -> None:
        if not isinstance(create, bool) and create != "on_write":
            raise ConfigError("create must be True, False or 'on_write'")
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else ""
        if not name or "\0" in name or name == ":memory:" or os.path.isdir(name):
            raise ConfigError("name the database's file, as in sqlite://files.db")
        self._create = create
        self._database = Database(os.path.realpath(name), rows.SCHEMA, bool(create))
        self._reader, self._writer = self._database.reader, self._database.writer
        is_new = create is True and not os.path.exists(name)
        with (self._writer if is_new else self._reader)(""):
            pass

    # Reading.

    def stat(self, path: str) -> Entry:
        with self._reader(path) as db:
            return self._existing(db, path).entry(path)

    def list(self, path: str) -> Iterable[Entry]:
        with self._reader(path) as db:
            if (entries := rows.children(db, path)) or self._directory(db, path):
                return entries
        raise NotDirectoryError(path=path)

    def _directory(self, db: Connection, path: str) -> bool:
        if (kind := self._existing(db, path).kind) == "symlink":
            raise self.link_met(path)
        return kind == "directory"

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        row, data = self._read(path, offset, length)
        return row.entry(path), data

    def _read(self, path: str, offset: int, length: int | None) -> tuple[Row, bytes]:
        first, skip = divmod(offset, CHUNK_SIZE)
        last = _LAST_CHUNK if length is None else (offset + length - 1) // CHUNK_SIZE
        with self._reader(path) as db:
            found = rows.get_with_chunks(db, path, min(first, _LAST_CHUNK), min(last, _LAST_CHUNK))
            if found is None:
                self._require_reachable(db, path)
                raise NotFoundError(path=path)
        row, data = found
        if row.kind != "file":
            raise self.link_met(path) if row.kind == "symlink" else IsDirectoryError(path=path)
        size = max(row.size - offset if length is None else min(row.size - offset, length), 0)
        if len(data := data[skip : skip + size]) != size:
            raise CorruptError("the database lacks a part of the file", path=path)
        return row, data

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        row, start = self._read(path, 0, CHUNK_SIZE)
        if len(start) < row.size <= _READ_AT_ONCE:
            row, start = self._read(path, 0, _READ_AT_ONCE)
        if len(start) == row.size:
            return row.entry(path), io.BytesIO(start)

        def fetch(number: int) -> bytes:
            with self._reader(path) as db:
                data = rows.chunk(db, row.content, number)
            if data is None:
                raise ConflictError("replaced or deleted while it was being read", path=path)
            return data

        return row.entry(path), open_blocks(row.size, CHUNK_SIZE, fetch)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        with self._reader(entry.path) as db:
            row = rows.get(db, entry.path)
        if row is None or row.kind != entry.kind:
            raise NotFoundError(path=entry.path)
        extras = rows.decoded(row.extras)
        if row.kind != "file":
            return Attributes(row.mode if row.kind == "directory" else None, extras=extras)
        return Attributes(row.mode, row.modified_ns, row.content_type, None, extras)

    def read_link(self, path: str) -> str:
        with self._reader(path) as db:
            if (target := self._existing(db, path).target) is None:
                raise InvalidPathError("not a symbolic link", path=path)
        return paths.decode(target)

    # Writing.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if isinstance(content, bytes) and len(content) <= _BATCH_BYTES:
            with self._writer(path) as db:
                return self._publish(db, path, content, options)
        with self._reader(path) as db:
            self._replaceable(db, path, options)
        name, stored, last = rows.new_content(), 0, b""
        try:
            # No connection is held while the caller makes a chunk.
            for last in in_blocks(chunks_of(content), _BATCH_BYTES):
                if len(last) == _BATCH_BYTES:
                    with self._writer(path) as db:
                        _renew_upload(db, path, name, is_new=not stored)
                        rows.put_chunks(db, name, stored // CHUNK_SIZE, last)
                    stored, last = stored + _BATCH_BYTES, b""
            with self._writer(path) as db:
                _renew_upload(db, path, name, is_new=not stored)
                db.execute("DELETE FROM uploads WHERE content = ?", [name])
                return self._publish(db, path, last, options, name, stored)
        except BaseException:
            if stored:
                with suppress(VFSError), self._writer(path) as db:
                    _drop_uploads(db, "content = ?", name)
            raise

    def _publish(
        self,
        db: Connection,
        path: str,
        data: bytes,
        options: WriteOptions,
        content: int | None = None,
        stored: int = 0,
    ) -> Entry:
        """Make `path` the file of `data`, after the `stored` bytes that `content` already has."""
        old = self._replaceable(db, path, options)
        mode = options.mode
        if mode is None:
            mode = old.mode if old else self.new_mode("file", path)
        moment = time.time_ns() if options.modified_ns is None else options.modified_ns
        row = Row(
            "file",
            stored + len(data),
            max(-(2**63), min(moment, 2**63 - 1)),
            rows.new_version(),
            mode_with(mode, options.visibility),
            options.content_type,
            rows.encoded(options.extras_over(rows.decoded(old and old.extras))),
            rows.new_content() if content is None else content,
        )
        if old is None:
            self._make_parents(db, path, options.parent_mode)
        elif not stored and rows.rewrite_chunk(db, old, data):
            rows.put(db, path, row := row._replace(content=old.content))
            return row.entry(path)
        else:
            rows.remove_chunks(db, old.content)
        rows.put_chunks(db, row.content, stored // CHUNK_SIZE, data)
        rows.put(db, path, row)
        return row.entry(path)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        # One transaction, and so one flush. A write that is refused has changed nothing by then.
        with self._writer("") as db:
            return [outcome_of(self._publish)(db, *write) for write in writes]

    def append(self, path: str, data: bytes) -> Entry | None:
        with self._writer(path) as db:
            if (old := self._replaceable(db, path, PLAIN_WRITE)) is None:
                return None
            number = old.size // CHUNK_SIZE
            rows.put_chunks(
                db, old.content, number, (rows.chunk(db, old.content, number) or b"") + data
            )
            rows.put(
                db, path, row := old.changed(size=old.size + len(data), modified_ns=time.time_ns())
            )
        return row.entry(path)

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with self._writer(source) as db:
            row, old = self._existing(db, source), self._find(db, path)
            if old is not None:
                if not overwrite:
                    raise AlreadyExistsError(path=path)
                if "directory" in (old.kind, row.kind):
                    return False
                rows.remove_chunks(db, old.content)
            self._make_parents(db, path, None)
            rows.remove(db, source)
            rows.put(db, path, row)
            if row.kind == "directory":
                rows.move_children(db, source, path)
        return True

    def make_directory(self, path: str, mode: int | None = None) -> None:
        with self._writer(path) as db:
            if self._find(db, path) is None:
                self._make_parents(db, path, None)
                rows.put(db, path, self._new_directory(path, mode))
            elif not self._directory(db, path):
                raise AlreadyExistsError(path=path)

    def make_link(self, path: str, target: str) -> Entry:
        with self._writer(path) as db:
            if self._find(db, path) is not None:
                raise AlreadyExistsError(path=path)
            self._make_parents(db, path, None)
            rows.put(db, path, row := Row.new("symlink", 0o777, target=paths.encode(target)))
        return row.entry(path)

    def set_mode(self, path: str, mode: int) -> None:
        with self._writer(path) as db:
            if (row := self._existing(db, path)).kind == "symlink":
                raise self.link_met(path)
            rows.put(db, path, row.changed(mode=mode))

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        with self._writer(path) as db:
            row = self._existing(db, path)
            mode = row.mode if attributes.mode is None or row.kind == "symlink" else attributes.mode
            extras = row.extras if attributes.extras is None else rows.encoded(attributes.extras)
            rows.put(db, path, row.changed(mode=mode, extras=extras))

    # Deleting.

    def delete(self, path: str, if_version: str | None = None) -> None:
        self.stat(path)  # So that deleting from a database that is not there does not create it.
        with self._writer(path) as db:
            self._delete(db, path, if_version)

    def _delete(self, db: Connection, path: str, if_version: str | None) -> None:
        if (row := self._existing(db, path)).kind == "directory":
            raise IsDirectoryError(path=path)
        if if_version not in (None, row.version):
            raise ConflictError(path=path)
        rows.remove_chunks(db, row.content)
        rows.remove(db, path)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        with self._writer("") as db:
            return [outcome_of(self._delete)(db, e.path, e.version or None) for e in entries]

    def remove_directory(self, path: str) -> None:
        self.stat(path)
        with self._writer(path) as db:
            self._remove_directory(db, path)

    def _remove_directory(self, db: Connection, path: str) -> None:
        if self._existing(db, path).kind != "directory":
            raise NotDirectoryError(path=path)
        if not path or rows.has_children(db, path):
            raise NotEmptyError(path=path)
        rows.remove(db, path)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        if not entries:
            return ()
        deepest_first = sorted({entry.path for entry in entries}, reverse=True)
        with self._writer("") as db:
            errors = {path: outcome_of(self._remove_directory)(db, path) for path in deepest_first}
        return [errors[entry.path] for entry in entries]

    # Upkeep.

    def addresses(self, path: str) -> Sequence[str]:
        return [paths.join(f"sqlite:{self._database.location}", path)]

    def sweep(self, path: str) -> None:
        if os.path.exists(self._database.location):
            with self._writer(path) as db:
                _drop_uploads(db, "touched_ns < ?", time.time_ns() - _ABANDONED_NS)
            self._database.erase_log()

    def close(self) -> None:
        self._database.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(SQLiteAdapter, create=self._create and "on_write"), (
            self._database.location,
        )

    def __repr__(self) -> str:
        return "<SQLiteAdapter>"

    # Looking paths up.

    def _find(self, db: Connection, path: str) -> Row | None:
        if (row := rows.get(db, path)) is None:
            self._require_reachable(db, path)
        return row

    def _require_reachable(self, db: Connection, path: str) -> None:
        """Raise if a file or a link is on the way to `path`."""
        for above in paths.ancestors(path):
            if (row := rows.get(db, above)) is not None:
                if row.kind == "directory":
                    return
                raise self.link_met(above) if row.target else NotDirectoryError(path=path)

    def _existing(self, db: Connection, path: str) -> Row:
        if (row := self._find(db, path)) is None:
            raise NotFoundError(path=path)
        return row

    def _replaceable(self, db: Connection, path: str, options: WriteOptions) -> Row | None:
        row = self._find(db, path)
        if options.is_conditional or (row and row.kind != "file"):
            require_replaceable(self, path, row and row.entry(path), options)
        return row

    def _new_directory(self, path: str, mode: int | None) -> Row:
        return Row.new("directory", self.new_mode("directory", path) if mode is None else mode)

    def _make_parents(self, db: Connection, path: str, mode: int | None) -> None:
        for above in paths.ancestors(path):
            if rows.get(db, above) is not None:
                return
            rows.put(db, above, self._new_directory(above, mode))


def _renew_upload(db: Connection, path: str, content: int, is_new: bool) -> None:
    now = time.time_ns()
    if is_new:
        db.execute("INSERT INTO uploads VALUES (?, ?)", (content, now))
    elif not db.execute(
        "UPDATE uploads SET touched_ns = ? WHERE content = ?", (now, content)
    ).rowcount:
        raise StorageError("the stream stored nothing for an hour, and was cleared away", path=path)


def _drop_uploads(db: Connection, condition: str, value: int) -> None:
    chosen = f"FROM uploads WHERE {condition}"
    db.execute(f"DELETE FROM chunks WHERE content IN (SELECT content {chosen})", [value])
    db.execute(f"DELETE {chosen}", [value])
