"""Every request id that a backend has admitted, in bounded memory."""

from __future__ import annotations

import sqlite3
from collections import OrderedDict

from vfs_actions.definition.context import fingerprint
from vfs_actions.tasks.handle import Handle
from vfs_core import ConflictError, StorageError

_SCHEMA = "PRAGMA cache_size = -256; CREATE TABLE ids (id BLOB PRIMARY KEY) WITHOUT ROWID"


class Ledger:
    """Keeps the handles of open requests, and of the last `size` that have ended.

    Of older ones it keeps a digest of the id, in a nameless temporary database that goes to disk
    once it outgrows its cache.
    """

    def __init__(self, size: int) -> None:
        self.open: dict[str, Handle] = {}
        self.ended: OrderedDict[str, Handle] = OrderedDict()
        self._size = size
        self._older: sqlite3.Connection | None = None

    def find(self, request_id: str) -> Handle | None:
        """The handle, or `None` for a new id. An id whose handle has been let go is refused."""
        handle = self.open.get(request_id) or self.ended.get(request_id)
        if handle is None and self._older is not None:
            self._refuse_if_older(request_id)
        return handle

    def end(self, request_id: str) -> None:
        self.ended[request_id] = self.open.pop(request_id)

    def make_room(self) -> None:
        while len(self.ended) > self._size:
            oldest = next(iter(self.ended))
            self._ask("INSERT INTO ids VALUES (?)", oldest)
            del self.ended[oldest]

    def close(self) -> None:
        if self._older is not None:
            self._older.close()
            self._older = None

    def _refuse_if_older(self, request_id: str) -> None:
        if self._ask("SELECT 1 FROM ids WHERE id = ?", request_id):
            raise ConflictError("this request id has run, and its outcome is no longer kept")

    def _ask(self, statement: str, request_id: str) -> object:
        try:
            if self._older is None:
                self._older = sqlite3.connect("", isolation_level=None)
                self._older.executescript(_SCHEMA)
            key = bytes.fromhex(fingerprint(request_id))
            return self._older.execute(statement, (key,)).fetchone()
        except sqlite3.Error as error:
            raise StorageError(f"cannot keep past request ids: {error}") from None
