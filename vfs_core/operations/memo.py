"""`Memo`: what `mirror` remembers between runs.

Versions from two stores cannot be compared, so it keeps the content id of each version on either
side, and which original each copy was made from. It holds only hashes, never a path. If it is lost,
the files are just read again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.entries import Entry
from vfs_core.errors import NotFoundError, VFSError

_DIRECTORY = "mirrors"
_HEADER = b"vfs mirror 2\n"
#: A row is two digests: a version and its content id, or an original and the version of its copy.
_DIGEST_SIZE = 20
_ROW_SIZE = 2 * _DIGEST_SIZE
#: Stands for the content id of a file that its store copied, and that has never been read.
UNREAD = bytes(_DIGEST_SIZE)
_CHECKSUM_SIZE = 32
_SOURCES_KEPT = 64
_SAVE_EVERY_SECONDS = 2.0
#: The pause between saves is at least this many times as long as a save takes.
_PAUSE_FACTOR = 20


class Memo:
    """The rows for one source, kept in the target's state. Its errors are all ignored."""

    def __init__(self, state: Adapter | None, source: Adapter, *, read_only: bool) -> None:
        self._path = f"{_DIRECTORY}/{_digest(source.addresses('')).hex()}"
        self._source = source
        self._is_new = True
        self._saved = {} if state is None else self._load(state)
        self._state = None if read_only else state
        #: The rows that this run has used or added. A finished run drops the others as stale.
        self._current: dict[bytes, bytes] = {}
        self._lock = Lock()
        self._next_save = time.monotonic() + _SAVE_EVERY_SECONDS

    def _load(self, state: Adapter) -> dict[bytes, bytes]:
        data = b""
        with suppress(VFSError):
            try:
                data, self._is_new = state.read(self._path)[1], False
            except NotFoundError:
                # Start from another source's memo, whose rows about the target are valid too.
                for newest in _oldest_first(state)[-1:]:
                    data = state.read(newest.path)[1]
        body, checksum = data[:-_CHECKSUM_SIZE], data[-_CHECKSUM_SIZE:]
        if not body.startswith(_HEADER) or sha256(body).digest() != checksum:
            return {}
        return {
            body[start : start + _DIGEST_SIZE]: body[start + _DIGEST_SIZE : start + _ROW_SIZE]
            for start in range(len(_HEADER), len(body), _ROW_SIZE)
        }

    @staticmethod
    def shortened(content: bytes) -> bytes:
        return content[:_DIGEST_SIZE]

    def _recall(self, key: bytes) -> bytes:
        """Return the value stored for `key`, or `b""`, and keep its row for the next run."""
        if fact := self._current.get(key) or self._saved.get(key, b""):
            self._current[key] = fact
        return fact

    def _note(self, key: bytes, fact: bytes) -> None:
        self._current[key] = fact
        if time.monotonic() >= self._next_save:
            self.save(finished=False)

    def content_of(self, store: Adapter, entry: Entry) -> bytes:
        return self._recall(_version_key(store, entry))

    def note_content(self, store: Adapter, entry: Entry, started: float, content: bytes) -> None:
        """Add a row for `entry`, unless an edit after `started` could have the same version."""
        if entry.version and entry.is_settled(started):
            self._note(_version_key(store, entry), self.shortened(content))

    def content_if_copy(self, target: Adapter, copy: Entry, original: Entry) -> bytes | None:
        """As `content_of` for `copy`, or `None` unless it was made from `original` as it is."""
        key = _version_key(target, copy)
        return self._recall(key) if self._recall(self._stamp_key(original)) == key else None

    def note_copy(self, target: Adapter, copy: Entry, original: Entry, started: float) -> None:
        if copy.version and original.version and original.is_settled(started):
            self._note(self._stamp_key(original), _version_key(target, copy))

    def _stamp_key(self, entry: Entry) -> bytes:
        return _digest((*self._source.addresses(entry.path), entry.stamp))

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
        self._next_save = now + max(_SAVE_EVERY_SECONDS, (now - started) * _PAUSE_FACTOR)


def _digest(words: Iterable[str]) -> bytes:
    return sha256("\0".join(words).encode("utf-8", "surrogatepass")).digest()[:_DIGEST_SIZE]


def _version_key(store: Adapter, entry: Entry) -> bytes:
    # Not the stamp: the entry that a write returns need not have the time that a listing gives.
    return _digest((*store.addresses(entry.path), entry.version, str(entry.size)))


def _oldest_first(state: Adapter) -> list[Entry]:
    memos = state.scan(_DIRECTORY, ScanOptions(recursive=False))
    return sorted(memos, key=lambda memo: memo.mtime or 0)
