"""Idempotency keys. A claim is a file that says which recording holds a key."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter
from vfs_core.errors import AlreadyExistsError, ConflictError, NotFoundError
from vfs_core.history import storage
from vfs_core.history.frames import frame, parsing, require
from vfs_core.history.undo.records import Header, UndoRecord, fields_in, is_id, is_key_name
from vfs_core.operations.files import readers

DIRECTORY = "keys"


class AlreadyRecordedError(AlreadyExistsError):
    """Raised on entering `Filesystem.recording` if a recording with that `key` has finished.

    Attributes:
        record: The `UndoRecord` of the earlier recording.
        result: The value that it passed to `set_result`, or `None`.
    """

    _default_reason = "a recording with this key has already finished"
    record: UndoRecord
    result: Any


class Claim(NamedTuple):
    key: str
    record_id: str
    header: Header
    version: str
    #: When the claim was made, by the store's clock.
    written: float


def name_of(key: str, purpose: str = "caller") -> str:
    return sha256(f"{purpose}:{key}".encode("utf-8", "surrogatepass")).hexdigest()


def read(state: Adapter, key: str) -> Claim | None:
    path = f"{DIRECTORY}/{key}"
    if (found := storage.read_if_there(state, path)) is None:
        return None
    with parsing(path):
        fields = fields_in(found[1], path)
        require(is_id(fields["id"]))
        return Claim(
            key,
            fields["id"],
            Header.decode(fields["header"]),
            found[0].version,
            found[0].mtime or 0,
        )


def verify(state: Adapter) -> None:
    """Raise `CorruptError` if any claim is damaged."""
    names = (entry.name for entry in storage.files_in(state, DIRECTORY, details=False))
    deque(in_parallel(partial(read, state), filter(is_key_name, names), readers(state)), maxlen=0)


def take(state: Adapter, record_id: str, header: Header, replacing: Claim | None) -> Claim | None:
    """Claim the key in `header` and return the claim, or `None` if another recording holds it."""
    key = header.key or ""
    options = storage.UPKEEP._replace(
        overwrite=replacing is not None, if_version=replacing and replacing.version
    )
    try:
        entry = storage.write(
            state, f"{DIRECTORY}/{key}", frame({"id": record_id, "header": header}), options
        )
    except (AlreadyExistsError, ConflictError):
        return None
    return Claim(key, record_id, header, entry.version, entry.mtime or 0)


def release(state: Adapter, claim: Claim) -> None:
    with suppress(NotFoundError, ConflictError):
        state.delete(f"{DIRECTORY}/{claim.key}", claim.version)
