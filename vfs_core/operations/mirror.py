"""Making one tree match another, by changing only what differs.

Versions from two stores cannot be compared, so a memo caches the content hash of each version on
either side. It holds only hashes, never a path. If it is lost, the files are just read again.
"""

from __future__ import annotations

import io
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import BinaryIO, cast

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, new_lock
from vfs_core.adapter import Adapter, ScanOptions, WriteOptions, overlap
from vfs_core.entries import Change, Entry, Progress, kind_of
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    VFSError,
)
from vfs_core.operations import files, trees
from vfs_core.operations.apply import SMALL_FILE, Step, Wanted, admit_steps, apply, describe
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.rules import Rules
from vfs_core.views.stack import Stack

_DIRECTORY = "mirrors"
_HEADER = b"vfs mirror 1\n"
#: A memo row is a version's key, then `_HASH` and the hash of its content, or `_COPY_OF` and the
#: key of the version that it was copied from.
_HASH, _COPY_OF = b"h", b"c"
_DIGEST_SIZE = 20
_ROW_SIZE = 2 * _DIGEST_SIZE + 1
_CHECKSUM_SIZE = 32
_SOURCES_KEPT = 64
_SAVE_EVERY_SECONDS = 2.0
#: The pause between saves is at least this many times as long as a save takes.
_PAUSE_FACTOR = 20


def mirror_stacks(
    source: Stack,
    target: Stack,
    *,
    delete: bool,
    dry_run: bool,
    progress: Callable[[Progress], object] | None,
    allow_empty: bool,
) -> list[Change]:
    if overlap(source.files, "", target.files, ""):
        raise InvalidPathError("the source and the destination overlap", path="")
    if not target.files.supports("write"):
        raise AccessDeniedError("the destination is read-only", path="")
    listings = _Listings(source, target)
    removals = listings.removals(delete)
    if removals and not allow_empty and not listings.source_has_files:
        raise ConfigError("the source has no files; to empty the destination pass allow_empty=True")
    memo = _Memo(target.state, source.files, read_only=dry_run)
    contents = _Contents(source.files, target.files, memo)
    workers = max(files.readers(source.files), files.readers(target.files))

    def step_for(entry: Entry) -> Step | None:
        found = listings.present.get(entry.path)
        if found is not None and contents.are_same(entry, found):
            return None
        return Step(entry.path, found, contents.copy_of(entry))

    finished = False
    try:
        copies = in_parallel(step_for, listings.wanted.values(), workers)
        steps = removals + list(filter(None, copies))
        changes = describe((path, kind_of(old), new and new.kind) for path, old, new, _ in steps)
        if dry_run:
            admit_steps(target.files, steps, False, False)
        else:
            steps += listings.directory_steps(steps)
            apply(
                target.files, steps, workers=workers, progress=progress, on_written=contents.written
            )
        finished = True
    finally:
        memo.save(finished=finished)
    return changes


class _Listings:
    """The source's entries (`wanted`) and the target's (`present`), except those not to touch."""

    def __init__(self, source: Stack, target: Stack) -> None:
        self._store = target.files
        guarded = target.hidden.plus(target.protected)
        unseen = source.hidden.plus(source.unknown)
        untouchable = guarded.plus(unseen)
        options = ScanOptions(descend=lambda path: not untouchable.matches(path, True))
        sides = ((source.files, options), (target.files, options._replace(everything=True)))
        at_once = 2 if any(store.supports("remote") for store, _ in sides) else 1
        self.wanted, self.present = in_parallel(
            lambda side: {entry.path: entry for entry in side[0].scan("", side[1])},
            sides,
            at_once,
        )
        self.source_has_files = any(entry.kind != "directory" for entry in self.wanted.values())
        #: Target directories that cannot be removed, because they hold a path not to touch.
        self._occupied: set[str] = set()
        self._drop_untouchable(guarded, unseen)

    def _drop_untouchable(self, guarded: Rules, unseen: Rules) -> None:
        for path in self.wanted.keys() | self.present.keys():
            wanted, found = self.wanted.get(path), self.present.get(path)
            # On a side that does not list the path, it may be a hidden directory.
            as_directory = {each is None or each.kind == "directory" for each in (wanted, found)}
            if (
                paths.is_reserved(paths.name_of(path))
                or (wanted is None and kind_of(found) == "other")
                or any(guarded.matches(path, each) for each in as_directory)
                or (found and any(unseen.matches(path, each) for each in as_directory))
            ):
                self.wanted.pop(path, None)
                if self.present.pop(path, None):
                    self._occupied.update(paths.ancestors(path))

    def removals(self, delete: bool) -> list[Step]:
        """Return the steps that remove what the source lacks. Raise if a path is blocked."""
        steps = []
        for path, found in self.present.items():
            wanted = self.wanted.get(path)
            if wanted is None:
                if delete and self._is_removable(found):
                    steps.append(Step(path, found, None))
            elif (wanted.kind == "directory") != (found.kind == "directory"):
                if not delete:
                    error = IsDirectoryError if found.kind == "directory" else NotDirectoryError
                    reason = f"a {found.kind} is in the way; to replace it pass delete=True"
                    raise error(reason, path=path)
                if not self._is_removable(found):
                    reason = "a directory is in the way, and holds something hidden or protected"
                    raise AccessDeniedError(reason, path=path)
        return steps

    def _is_removable(self, found: Entry) -> bool:
        if found.kind != "directory":
            return True
        try:
            # The target's views refuse a mount point, or a directory that holds a hidden path.
            admit(self._store, [Intent(found.path, found, None)])
        except AccessDeniedError:
            return False
        return found.path not in self._occupied

    def directory_steps(self, steps: list[Step]) -> list[Step]:
        """Return steps for unchanged directories that `apply` has to look after.

        A read-only one must be made writable for `steps`, and an emptied one would vanish on S3.
        """
        filled = {paths.parent(path) for path in self.wanted}
        touched = {paths.parent(step.path) for step in steps} - {step.path for step in steps}
        return [
            Step(path, self.present[path], Wanted("directory", mode=entry.mode))
            for path in touched & self.wanted.keys()
            if (entry := self.wanted[path]).kind == "directory"
            and (path not in filled or (entry.mode is not None and not entry.mode & 0o200))
        ]


class _Contents:
    """Compares and copies files. A comparison reads only versions that the memo lacks."""

    def __init__(self, source: Adapter, target: Adapter, memo: _Memo) -> None:
        self._source = source
        self._target = target
        self._memo = memo
        self._sending = _Hashing(source, memo)
        self._started = time.time()

    def are_same(self, entry: Entry, found: Entry) -> bool:
        if entry.kind != found.kind:
            return False
        if entry.kind == "symlink":
            return self._source.read_link(entry.path) == self._target.read_link(found.path)
        if None not in (entry.mode, found.mode) and entry.mode != found.mode:
            return False
        if entry.kind != "file" or entry.size == found.size == 0:
            return True
        if entry.size != found.size:
            return False
        key = _key_of(self._source, entry)
        known = self._memo.recall(_key_of(self._target, found))
        if known == _COPY_OF + key:
            return True
        wanted = self._hash(self._source, entry, self._memo.recall(key))
        return wanted == self._hash(self._target, found, known)

    def _hash(self, store: Adapter, entry: Entry, known: bytes) -> bytes:
        if known.startswith(_HASH):
            return known
        reading = _Hashing(store, self._memo)
        if entry.size <= SMALL_FILE:
            reading.read(entry.path)
        else:
            deque(files.stream(*reading.open(entry.path)), maxlen=0)
        # A file that was emptied after it was listed is never read, so it has no hash yet.
        return reading.hashes.get(entry.path, _HASH + sha256().digest()[:_DIGEST_SIZE])

    def copy_of(self, entry: Entry) -> Wanted:
        wanted = trees.copy_of(self._sending, entry, self._target, entry.path, keep_public=False)

        def copy(path: str, options: WriteOptions) -> Entry | None:
            copied = wanted.copy and wanted.copy(path, options)
            if copied and entry.version and entry.is_settled(self._started):
                fact = _COPY_OF + _key_of(self._source, entry)
                self._memo.note(self._target, copied, self._started, fact)
            return copied

        return wanted._replace(copy=copy)

    def written(self, entry: Entry) -> None:
        if sent := self._sending.hashes.pop(entry.path, None):
            self._memo.note(self._target, entry, self._started, sent)


class _Hashing(View, fast_reads=True):
    """Hashes each file that is read through it. A file must be read once, whole and in order."""

    def __init__(self, inner: Adapter, memo: _Memo) -> None:
        super().__init__(inner)
        self._memo = memo
        self.hashes: dict[str, bytes] = {}

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        started = time.time()
        entry, data = self.inner.read(path)
        self._learn(entry, started, sha256(data).digest())
        return entry, data

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        started = time.time()
        entry, reader = self.inner.open(path)
        hashing = _HashingReader(reader, entry.size, partial(self._learn, entry, started))
        return entry, cast(BinaryIO, hashing)

    def _learn(self, entry: Entry, started: float, digest: bytes) -> None:
        self.hashes[entry.path] = fact = _HASH + digest[:_DIGEST_SIZE]
        self._memo.note(self.inner, entry, started, fact)


class _HashingReader(io.RawIOBase):
    def __init__(self, reader: BinaryIO, size: int, done: Callable[[bytes], None]) -> None:
        self._reader = reader
        self._remaining = size
        self._done = done
        self._hash = sha256()

    def read(self, size: int = -1) -> bytes:
        data = self._reader.read(size)
        self._hash.update(data)
        self._remaining -= len(data)
        if not data or self._remaining <= 0:
            self._done(self._hash.digest())
        return data

    def close(self) -> None:
        self._reader.close()
        super().close()


class _Memo:
    """The hash cache for one source, kept in the target's state. Its errors are all ignored."""

    def __init__(self, state: Adapter | None, source: Adapter, *, read_only: bool) -> None:
        self._path = f"{_DIRECTORY}/{_digest(source.addresses('')).hex()}"
        self._is_new = True
        self._saved = {} if state is None else self._load(state)
        self._state = None if read_only else state
        #: The rows that this run has used or added. A finished run drops the others as stale.
        self._current: dict[bytes, bytes] = {}
        self._lock = new_lock()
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

    def recall(self, key: bytes) -> bytes:
        """Return the value stored for `key`, or `b""`, and keep its row for the next run."""
        fact = self._saved.get(key, b"")
        if fact:
            self._current.setdefault(key, fact)
        return fact

    def note(self, store: Adapter, entry: Entry, started: float, fact: bytes) -> None:
        """Store `fact` for `entry`, unless an edit after `started` could have the same version."""
        if entry.version and entry.is_settled(started):
            self._current[_key_of(store, entry)] = fact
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
        self._next_save = now + max(_SAVE_EVERY_SECONDS, (now - started) * _PAUSE_FACTOR)


def _digest(words: Iterable[str]) -> bytes:
    return sha256("\0".join(words).encode("utf-8", "surrogatepass")).digest()[:_DIGEST_SIZE]


def _key_of(store: Adapter, entry: Entry) -> bytes:
    """Return the memo's key for one version of one file in one store."""
    return _digest((*store.addresses(entry.path), entry.version, str(entry.size)))


def _oldest_first(state: Adapter) -> list[Entry]:
    memos = state.scan(_DIRECTORY, ScanOptions(recursive=False))
    return sorted(memos, key=lambda memo: memo.mtime or 0)
