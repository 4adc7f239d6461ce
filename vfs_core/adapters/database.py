"""A SQLite file: its two connections, their safety in a `fork`, and the meaning of its errors."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, cast

from vfs_core._support.concurrency import attempts
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    CorruptError,
    IncompleteError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

#: `secure_delete` overwrites deleted bytes, so that a purge or a tenant's deletion is real.
#: Up to 4 MiB of the log is kept for reuse, since a flush is faster if the file has not grown.
_SETTINGS = "synchronous=FULL", "fullfsync=ON", "secure_delete=ON", "journal_size_limit=4194304"
_ERASE_SECONDS = 10
_NOT_OURS = "the file is not a vfs database"

_channels: weakref.WeakSet[_Channel] = weakref.WeakSet()
_held: list[_Channel] = []
_registering = threading.RLock()


class Schema(NamedTuple):
    """What a kind of file holds, and how it is used."""

    application_id: int
    version: int
    statements: tuple[str, ...]
    #: How long a writer waits for another.
    busy_seconds: int


class Database:
    """One file. `reader` and `writer` each lend a connection, so a write never holds up a read."""

    def __init__(self, location: str, schema: Schema, may_create: bool) -> None:
        self.location, self._schema = location, schema
        self.writer = _Channel(location, schema, may_create, is_writer=True)
        self.reader = _Channel(location, schema, may_create, is_writer=False)

    def erase_log(self) -> None:
        """Empty the write-ahead log, which holds deleted content."""
        # A connection of its own, since this waits for others and must not hold up our reads.
        channel = _Channel(
            self.location, self._schema._replace(busy_seconds=_ERASE_SECONDS), True, False
        )
        with closing(channel), channel("") as connection:
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                raise IncompleteError(
                    "deleted bytes stay in the database's log while another program is in a "
                    "transaction there; try again"
                )

    def close(self) -> None:
        self.reader.close()
        self.writer.close()


class _Channel:
    """A connection that one thread at a time uses, inside `with channel(path) as connection:`."""

    def __init__(self, location: str, schema: Schema, may_create: bool, is_writer: bool) -> None:
        self._schema = schema
        self._location, self._may_create, self.is_writer = location, may_create, is_writer
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._stand_in: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        with _registering:
            _channels.add(self)

    def __call__(self, path: str, *, at_one_moment: bool = False) -> _Use:
        """Lend the connection for work on `path`. The writer's block is a transaction.

        With `at_one_moment` so is the reader's, whose queries then all see the same rows.
        """
        return _Use(self, path, self.is_writer or at_one_moment)

    def connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._connect()
        # SQLite would go on writing to a deleted file, and all of that would be lost.
        elif self.is_writer and not self._is_in_place():
            raise StorageError("the database file has been moved or deleted", retryable=False)
        if self._connection is None and self._stand_in is None:
            self._stand_in = _empty_database(self._schema)
        return self._connection or cast(sqlite3.Connection, self._stand_in)

    def _is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return self._file is not None and os.path.samestat(self._file, os.stat(self._location))
        return False

    def _connect(self) -> sqlite3.Connection | None:
        """Open the file. Return `None` to a reader if nothing has been written to it yet."""
        if not os.path.exists(self._location):
            if not self._may_create:
                raise NotFoundError("the database does not exist; create=True makes it")
            if not self.is_writer:
                return None
            _create_privately(self._location)
        self._file = os.stat(self._location)
        connection = sqlite3.connect(
            Path(self._location).as_uri() + "?mode=rw",
            timeout=self._schema.busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            is_ready = _has_schema(connection, self._schema)
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
            if not is_ready and self.is_writer:
                _set_up(connection, self._schema)
        except BaseException:
            connection.close()
            raise
        if is_ready or self.is_writer:
            return connection
        connection.close()
        return None

    def close(self) -> None:
        with self.lock:
            opened = self._connection, self._stand_in
            self._connection = self._stand_in = None
            for connection in filter(None, opened):
                connection.close()

    __del__ = close


class _Use:
    __slots__ = ("_channel", "_connection", "_is_transaction", "_path")

    def __init__(self, channel: _Channel, path: str, is_transaction: bool) -> None:
        self._channel, self._path, self._is_transaction = channel, path, is_transaction
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> sqlite3.Connection:
        self._channel.lock.acquire()
        try:
            self._connection = connection = self._channel.connection()
            if self._is_transaction:
                connection.execute("BEGIN IMMEDIATE" if self._channel.is_writer else "BEGIN")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return connection

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._is_transaction and self._connection is not None:
                try:
                    if error is None:
                        self._connection.commit()
                finally:
                    self._connection.rollback()
        except sqlite3.Error as failure:
            error = error or failure
        finally:
            self._channel.lock.release()
        if isinstance(error, sqlite3.Error | OSError) and not isinstance(error, VFSError):
            raise _translated(error, self._path) from None


def _translated(error: sqlite3.Error | OSError, path: str) -> VFSError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return LimitError("the disk is full", path=path)
    if code == sqlite3.SQLITE_NOTADB:
        return ConfigError(_NOT_OURS)
    if code == sqlite3.SQLITE_CORRUPT:
        return CorruptError("the database is damaged", path=path)
    refusals = sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN
    if code in refusals or isinstance(error, PermissionError):
        return AccessDeniedError("the database, or its directory, cannot be written", path=path)
    cause = error.strerror if isinstance(error, OSError) else error
    is_busy = code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
    return StorageError(f"the database failed ({cause})", path=path, retryable=is_busy)


def _create_privately(location: str) -> None:
    """Create an empty file. SQLite gives its log the same mode."""
    os.makedirs(os.path.dirname(location), exist_ok=True)
    # Not by opening it: closing a descriptor would drop the locks of another thread's connection.
    spare = f"{location}.{os.urandom(6).hex()}"
    os.close(os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        os.link(spare, location)
    except FileExistsError:
        pass
    except OSError:  # The disk has no hard links.
        with suppress(FileExistsError):
            os.close(os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    finally:
        os.unlink(spare)


def _has_schema(connection: sqlite3.Connection, schema: Schema) -> bool:
    """Whether the file has been set up. Raise if it is another program's, or a later version's."""
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != schema.application_id and (owner or tables):
        raise ConfigError(_NOT_OURS)
    if version > schema.version:
        raise UnsupportedError(
            f"the database has schema {version}, and this vfs-core reads up to schema "
            f"{schema.version}; upgrade vfs-core"
        )
    return bool(owner)


def _set_up(connection: sqlite3.Connection, schema: Schema) -> None:
    # SQLite does not wait for a lock while it changes the journal mode.
    for _ in attempts(schema.busy_seconds):
        try:
            connection.execute("PRAGMA auto_vacuum = FULL")
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
    connection.execute("BEGIN IMMEDIATE")
    if not _has_schema(connection, schema):
        for statement in schema.statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {schema.application_id}")
        connection.execute(f"PRAGMA user_version = {schema.version}")
    connection.commit()


def _empty_database(schema: Schema) -> sqlite3.Connection:
    """Return a stand-in for a file that is yet to be made."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    for statement in schema.statements:
        connection.execute(statement)
    return connection


def _before_fork() -> None:
    """Close every connection. A child would otherwise believe that it held the parent's locks."""
    _registering.acquire()
    # Writers first, since a thread that is writing may go on to read.
    for channel in sorted(_channels, key=lambda each: not each.is_writer):
        channel.lock.acquire()
        _held.append(channel)
        channel.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _registering.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
