"""What earlier mirrors learned of file contents, so that the next one need not read them again.

Versions of two stores never compare, so each side's version is noted with the hash of its content.
The memo holds hashes only, never a name, and losing it costs nothing but reading the files again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.entries import Entry
from vfs_core.errors import NotFoundError, VFSError

_DIRECTORY = "mirrors"
_HEADER = b"vfs mirror 1\n"
#: A row is a version's key, then one of these two marks, then a content hash or another key.
HASH, COPY_OF = b"h", b"c"
DIGEST_SIZE = 20
_ROW_SIZE = 2 * DIGEST_SIZE + 1
_CHECKSUM_SIZE = 32
_SOURCES_KEPT = 64
_SAVE_EVERY_SECONDS = 2.0
#: The pause between saves is at least this many times as long as a save takes.
_WORK_PER_SAVE = 20


def _digest(words: Iterable[str]) -> bytes:
    return sha256("\0".join(words).encode("utf-8", "surrogatepass")).digest()[:DIGEST_SIZE]


def key_of(store: Adapter, entry: Entry) -> bytes:
    """Names one version of one file in one store."""
    return _digest((*store.addresses(entry.path), entry.version, str(entry.size)))


class Memo:
    """One source's memo, in the destination's state directory. No failure of it gets out."""

    def __init__(self, state: Adapter | None, source: Adapter, *, read_only: bool) -> None:
        self._path = f"{_DIRECTORY}/{_digest(source.addresses('')).hex()}"
        self._is_new = True
        self._saved = {} if state is None else self._load(state)
        self._state = None if read_only else state
        #: What this run has used or learned. The rest describes versions that are gone.
        self._current: dict[bytes, bytes] = {}
        self._lock = new_lock()
        self._next_save = time.monotonic() + _SAVE_EVERY_SECONDS

    def _load(self, state: Adapter) -> dict[bytes, bytes]:
        data = b""
        with suppress(VFSError):
            try:
                data, self._is_new = state.read(self._path)[1], False
            except NotFoundError:
                # What another source's mirror knew of the destination holds for this one too.
                for newest in _oldest_first(state)[-1:]:
                    data = state.read(newest.path)[1]
        body, checksum = data[:-_CHECKSUM_SIZE], data[-_CHECKSUM_SIZE:]
        if not body.startswith(_HEADER) or sha256(body).digest() != checksum:
            return {}
        return {
            body[start : start + DIGEST_SIZE]: body[start + DIGEST_SIZE : start + _ROW_SIZE]
            for start in range(len(_HEADER), len(body), _ROW_SIZE)
        }

    def recall(self, key: bytes) -> bytes:
        """What is known of a version, or `b""`."""
        fact = self._saved.get(key, b"")
        if fact:
            self._current.setdefault(key, fact)
        return fact

    def note(self, store: Adapter, entry: Entry, started: float, fact: bytes) -> None:
        """Keep `fact`, learned after `started`, unless an edit could have kept the version."""
        if entry.version and entry.is_settled(started):
            self._current[key_of(store, entry)] = fact
            if time.monotonic() >= self._next_save:
                self.save(finished=False)

    def save(self, *, finished: bool) -> None:
        started = time.monotonic()
        self._next_save = math.inf
        with self._lock, suppress(VFSError):
            facts = self._current.copy() if finished else self._saved | self._current.copy()
            if self._state is not None and facts != self._saved:
                body = _HEADER + b"".join(key + fact for key, fact in facts.items())
                self._state.write(self._path, body + sha256(body).digest())
                is_new, self._is_new, self._saved = self._is_new, False, facts
                if is_new and (old := _oldest_first(self._state)[:-_SOURCES_KEPT]):
                    self._state.delete_many(old)
        now = time.monotonic()
        self._next_save = now + max(_SAVE_EVERY_SECONDS, (now - started) * _WORK_PER_SAVE)


def _oldest_first(state: Adapter) -> list[Entry]:
    memos = state.scan(_DIRECTORY, ScanOptions(recursive=False))
    return sorted(memos, key=lambda memo: memo.mtime or 0)
