"""Making one tree hold what another does, by changing only what differs."""

from __future__ import annotations

import io
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import BinaryIO, cast

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, Intent, ScanOptions, WriteOptions, overlap
from vfs_core.entries import Change, Entry, Progress, kind_of
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
)
from vfs_core.operations import files, trees
from vfs_core.operations.apply import SMALL_FILE, Step, Wanted, admit, apply, describe
from vfs_core.operations.mirror_memo import COPY_OF, DIGEST_SIZE, HASH, Memo, key_of
from vfs_core.views.base import Wrapper
from vfs_core.views.rules import Rules
from vfs_core.views.stack import Stack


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
    sides = _Sides(source, target)
    removals = sides.removals(delete)
    if removals and not allow_empty and not sides.source_has_files:
        raise ConfigError("the source has no files; to empty the destination pass allow_empty=True")
    memo = Memo(target.state, source.files, read_only=dry_run)
    contents = _Contents(source.files, target.files, memo)
    workers = max(files.readers(source.files), files.readers(target.files))

    def arrival(entry: Entry) -> Step | None:
        found = sides.present.get(entry.path)
        if found is not None and contents.are_same(entry, found):
            return None
        return Step(entry.path, found, contents.copy_of(entry))

    finished = False
    try:
        steps = removals + list(filter(None, in_parallel(arrival, sides.wanted.values(), workers)))
        changes = describe((path, kind_of(old), new and new.kind) for path, old, new, _ in steps)
        if dry_run:
            admit(target.files, steps, False, False)
        else:
            steps += sides.directories_to_restate(steps)
            apply(
                target.files, steps, workers=workers, progress=progress, on_written=contents.written
            )
        finished = True
    finally:
        memo.save(finished=finished)
    return changes


class _Sides:
    """Both listings, without what a mirror leaves alone."""

    def __init__(self, source: Stack, target: Stack) -> None:
        self._store = target.files
        guarded = target.hidden.plus(target.protected)
        unseen = source.hidden.plus(source.unknown)
        untouchable = guarded.plus(unseen)
        options = ScanOptions(descend=lambda path: not untouchable.matches(path, True))
        listings = ((source.files, options), (target.files, options._replace(everything=True)))
        at_once = 2 if any(store.supports("remote") for store, _ in listings) else 1
        self.wanted, self.present = in_parallel(
            lambda side: {entry.path: entry for entry in side[0].scan("", side[1])},
            listings,
            at_once,
        )
        self.source_has_files = any(entry.kind != "directory" for entry in self.wanted.values())
        #: Directories of the destination that hold something which stays.
        self._occupied: set[str] = set()
        self._leave_alone(guarded, unseen)

    def _leave_alone(self, guarded: Rules, unseen: Rules) -> None:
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
        """The steps that remove what the source lacks. Raises if something must go and cannot."""
        steps = []
        for path, found in self.present.items():
            wanted = self.wanted.get(path)
            if wanted is None:
                if delete and self._can_go(found):
                    steps.append(Step(path, found, None))
            elif (wanted.kind == "directory") != (found.kind == "directory"):
                if not delete:
                    error = IsDirectoryError if found.kind == "directory" else NotDirectoryError
                    reason = f"a {found.kind} is in the way; to replace it pass delete=True"
                    raise error(reason, path=path)
                if not self._can_go(found):
                    reason = "a directory is in the way, and holds something hidden or protected"
                    raise AccessDeniedError(reason, path=path)
        return steps

    def _can_go(self, found: Entry) -> bool:
        if found.kind != "directory":
            return True
        try:
            # Only the destination knows of its mount points and of what it hides.
            self._store.admit([Intent(found.path, found, None)])
        except AccessDeniedError:
            return False
        return found.path not in self._occupied

    def directories_to_restate(self, steps: list[Step]) -> list[Step]:
        """Unchanged directories that `steps` cannot write in, or that would go once emptied."""
        filled = {paths.parent(path) for path in self.wanted}
        touched = {paths.parent(step.path) for step in steps} - {step.path for step in steps}
        return [
            Step(path, self.present[path], Wanted("directory", mode=entry.mode))
            for path in touched & self.wanted.keys()
            if (entry := self.wanted[path]).kind == "directory"
            and (path not in filled or (entry.mode is not None and not entry.mode & 0o200))
        ]


class _Contents:
    """Compares and copies files, reading only those of which the memo knows nothing."""

    def __init__(self, source: Adapter, target: Adapter, memo: Memo) -> None:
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
        key = key_of(self._source, entry)
        known = self._memo.recall(key_of(self._target, found))
        if known == COPY_OF + key:
            return True
        wanted = self._hash(self._source, entry, self._memo.recall(key))
        return wanted == self._hash(self._target, found, known)

    def _hash(self, store: Adapter, entry: Entry, known: bytes) -> bytes:
        if known.startswith(HASH):
            return known
        reading = _Hashing(store, self._memo)
        if entry.size <= SMALL_FILE:
            reading.read(entry.path)
        else:
            deque(files.stream(*reading.open(entry.path)), maxlen=0)
        # A file that has been emptied since it was listed gives no chunk at all.
        return reading.hashes.get(entry.path, HASH + sha256().digest()[:DIGEST_SIZE])

    def copy_of(self, entry: Entry) -> Wanted:
        wanted = trees.copy_of(self._sending, entry, self._target, entry.path, keep_public=False)

        def copy(path: str, options: WriteOptions) -> Entry | None:
            copied = wanted.copy and wanted.copy(path, options)
            if copied and entry.version and entry.is_settled(self._started):
                fact = COPY_OF + key_of(self._source, entry)
                self._memo.note(self._target, copied, self._started, fact)
            return copied

        return wanted._replace(copy=copy)

    def written(self, entry: Entry) -> None:
        if sent := self._sending.hashes.pop(entry.path, None):
            self._memo.note(self._target, entry, self._started, sent)


class _Hashing(Wrapper):
    """A store that hashes each file which is read from it, once, from its start to its end."""

    def __init__(self, inner: Adapter, memo: Memo) -> None:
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
        self.hashes[entry.path] = fact = HASH + digest[:DIGEST_SIZE]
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
