"""The shelter: where a history lies on disk, out of the reach of tools that clean or edit a tree.

git never looks inside an entry named `.git`, `grep --exclude-dir=.git` skips one, and `git clean`
spares a nested repository. So the history is kept in such a repository, inside a `.git` that is
not one itself. Format 1 kept it flat, directly in the state directory; `build` moves it.

Every function here takes `outer`, an adapter whose root is the state directory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter, ScanOptions, Write, WriteOptions, find
from vfs_core.entries import Attributes, Entry, Visibility
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConflictError,
    IsDirectoryError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    VFSError,
)
from vfs_core.views.base import View

_Result = TypeVar("_Result")

FORMAT_FILE = "format"
IGNORE_FILE = ".gitignore"
IGNORE_ALL = b"*\n"
CREATE = WriteOptions(overwrite=False, mode=0o600, parent_mode=0o700, durable=True)
REPLACE = CREATE._replace(overwrite=True)

HOME = paths.HISTORY_HOME
HEAD, HEAD_TEXT = ".git/vfs/.git/HEAD", b"ref: refs/heads/main\n"
#: With `HEAD`, the first two make a repository for git. Mercurial skips a folder with the third.
_MARKERS = (".git/vfs/.git/objects", ".git/vfs/.git/refs", ".hg")
#: The directories of format 1. An empty file takes each one's place, so that its writers fail.
_BLOCKED = ("packs", "log", "undo", "keys", "scopes", "private", "mirrors")
_OWN = (".git", ".hg", FORMAT_FILE, IGNORE_FILE)
#: In the history: the revisions of a second, flat history, which cannot join the log.
DISPLACED = "displaced"
#: What a step raises when another process has taken it first.
_RACES = (*ABSENT, AlreadyExistsError, ConflictError, IsDirectoryError, NotEmptyError)
_RACE_SECONDS = 10
_CHUNK_BYTES = 1 << 20


class Unmoved(View):
    """Shows a history that may be flat, sheltered, or partly each, without changing it.

    Files only ever move from `outer` to `inner`, so looking in that order cannot miss one.
    """

    def __init__(self, outer: Adapter, inner: Adapter) -> None:
        super().__init__(inner)
        self._outer = outer

    def _first(self, path: str, call: Callable[[Adapter], _Result]) -> _Result:
        if "/" in path or self._flat_at_top(path):
            with suppress(*ABSENT):
                return call(self._outer)
        return call(self.inner)

    def _flat_at_top(self, name: str) -> Entry | None:
        found = find(self._outer, name) if name else None
        return found if found and _is_flat(found) else None

    def stat(self, path: str) -> Entry:
        found = find(self._outer, path) if "/" in path else self._flat_at_top(path)
        return found or self.inner.stat(path)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        return self._first(path, lambda store: store.open(path))

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        return self._first(entry.path, lambda store: store.attributes(entry, with_acl))

    def get_visibility(self, path: str) -> Visibility:
        return self._first(path, lambda store: store.get_visibility(path))

    def read_link(self, path: str) -> str:
        return self._first(path, lambda store: store.read_link(path))

    def list(self, path: str) -> Iterable[Entry]:
        try:
            found = {e.name: e for e in self._outer.list(path) if path or _is_flat(e)}
        except ABSENT:
            return self.inner.list(path)
        with suppress(*ABSENT):
            found = {entry.name: entry for entry in self.inner.list(path)} | found
        return found.values()

    def delete(self, path: str, if_version: str | None = None) -> None:
        self._first(path, lambda store: store.delete(path, if_version))

    def remove_directory(self, path: str) -> None:
        self._first(path, lambda store: store.remove_directory(path))


def _is_flat(entry: Entry) -> bool:
    """Whether `entry`, which is directly in the state directory, is a part of a flat history."""
    return entry.name not in _OWN and (entry.kind == "directory" or entry.name not in _BLOCKED)


def create(store: Adapter, path: str, data: bytes) -> bool:
    """Create a file, and return `False` if it already exists."""
    with suppress(AlreadyExistsError):
        try:
            store.write(path, data, CREATE)
        except StorageError:
            # The write may have landed. A retry is safe, as all writers write the same bytes.
            store.write(path, data, CREATE)
        return True
    return False


def build(outer: Adapter, is_established: bool) -> None:
    """Make or repair the shelter, and move any flat history into it.

    Any number of processes may do this at once, and each finishes what a crashed one began. The
    caller writes the format files afterwards. `is_established` says that the inner one exists.
    """
    # A file in the way is no race, so report it at once.
    for path in (HEAD, f"{HOME}/{FORMAT_FILE}"):
        with suppress(NotFoundError):
            outer.stat(path)
    for _ in attempts(_RACE_SECONDS):
        with suppress(*_RACES):
            if _advance(outer, is_established):
                return
    raise ConflictError("its files kept changing while they were moved")


def _advance(outer: Adapter, is_established: bool) -> bool:
    """Take the next step of `build`, and return whether it was the last."""
    listed = {entry.name: entry for entry in outer.list("")}
    if IGNORE_FILE not in listed:
        create(outer, IGNORE_FILE, IGNORE_ALL)
    if find(outer, HEAD) is None:
        create(outer, HEAD, HEAD_TEXT)
    for directory in (*_MARKERS, HOME):
        if find(outer, directory) is None:
            outer.make_directory(directory, 0o700)
    if flat := list(filter(_is_flat, listed.values())):
        _raise_fence(outer, flat)
        _merge(outer, flat, is_established)
        return False
    if missing := [name for name in _BLOCKED if name not in listed]:
        for outcome in outer.write_many([Write(name, b"", CREATE) for name in missing]):
            if isinstance(outcome, VFSError) and not isinstance(outcome, AlreadyExistsError):
                raise outcome
        return False
    if outer.stat(IGNORE_FILE).kind == "directory":
        _lower_fence(outer)
    elif outer.read(IGNORE_FILE)[1] != IGNORE_ALL:
        outer.write(IGNORE_FILE, IGNORE_ALL, REPLACE)
    return True


def _raise_fence(outer: Adapter, flat: Sequence[Entry]) -> None:
    """Make every write by the code of format 1 fail, even if this process dies.

    Otherwise it would start afresh in a directory that has been moved and is not yet blocked. That
    code reads the format file only once. But before each write it looks whether the file exists,
    and if not it writes `.gitignore` first. So take away the one, and make the other a directory.
    """
    for entry in flat:
        if entry.kind == "directory" and entry.name in _BLOCKED:
            create(outer, f"{entry.path}/{IGNORE_FILE}", IGNORE_ALL)
    with suppress(NotFoundError, IsDirectoryError):
        outer.delete(IGNORE_FILE)
    outer.make_directory(IGNORE_FILE, 0o700)
    with suppress(NotFoundError):
        outer.delete(FORMAT_FILE)


def _lower_fence(outer: Adapter) -> None:
    for name in _BLOCKED:
        with suppress(*ABSENT):
            outer.delete(f"{HOME}/{name}/{IGNORE_FILE}")
    outer.remove_directory(IGNORE_FILE)
    create(outer, IGNORE_FILE, IGNORE_ALL)


def _merge(outer: Adapter, entries: Sequence[Entry], is_established: bool) -> None:
    """Move `entries`, which are those of one flat directory, into the shelter."""
    log = next((each for each in entries if each.name == "log" and not _is_private(each)), None)
    revisions_home = HOME
    if is_established and log and find(outer, f"{HOME}/{log.path}"):
        # `git clean` removed the blocking files, and the code of format 1 began a second log.
        revisions_home = f"{HOME}/{DISPLACED}/{int(log.mtime or 0)}"
        for directory in [*paths.ancestors(f"{revisions_home}/{log.path}")][::-1]:
            outer.make_directory(directory, 0o700)
    # Packs go first: a prune that finds packs without their log would take them for unused.
    for entry in sorted(entries, key=lambda each: (each.name != "packs", each.name)):
        home = revisions_home if entry.name in ("log", "packs") else HOME
        _move(outer, entry, f"{home}/{entry.path}", is_established)


def _move(outer: Adapter, entry: Entry, target: str, is_established: bool) -> None:
    there = find(outer, target)
    if there is None and outer.move(entry.path, target, False):
        if entry.path in _BLOCKED and outer.stat(target).kind != "directory":
            outer.delete(target)  # Others got there first, so this is the blocking file.
    elif entry.kind == "directory":
        # Either a late write has made it again, or this disk cannot rename a directory.
        outer.make_directory(target, 0o700)
        _merge(outer, list(outer.list(entry.path)), is_established)
        outer.remove_directory(entry.path)
    elif there is None:
        _copy(outer, entry, target, CREATE)
        outer.delete(entry.path)
    else:
        # Both places have this file. Keep the shelter's, unless it is a private file and older.
        if _is_private(entry) and (entry.mtime or 0) > (there.mtime or 0):
            _copy(outer, entry, target, REPLACE._replace(if_version=there.version))
        outer.delete(entry.path)


def _is_private(entry: Entry) -> bool:
    return "private" in paths.parent(entry.path).split("/")


def _copy(outer: Adapter, entry: Entry, target: str, options: WriteOptions) -> None:
    if entry.kind == "symlink":
        with suppress(AlreadyExistsError):
            outer.make_link(target, outer.read_link(entry.path))
        return
    with outer.open(entry.path)[1] as reader:
        outer.write(target, iter(lambda: reader.read(_CHUNK_BYTES), b""), options)


def remove(outer: Adapter) -> None:
    """Remove the shelter and the state directory, or raise `NotEmptyError` if a history is left."""
    if any(map(_is_flat, outer.list(""))):
        raise NotEmptyError(path="")
    with suppress(*ABSENT):
        outer.remove_directory(HOME)

    def is_own(path: str) -> bool:
        return path.partition("/")[0] in _OWN and not paths.is_within(path, HOME)

    # In reverse, so that each directory is empty by its turn, and `.gitignore` outlasts the rest.
    for entry in reversed(list(outer.scan("", ScanOptions(descend=is_own, everything=True)))):
        with suppress(NotFoundError):
            if entry.kind == "directory":
                outer.remove_directory(entry.path)
            elif is_own(entry.path) or not _is_flat(entry):
                outer.delete(entry.path)
    outer.remove_directory("")
