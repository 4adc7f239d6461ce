"""What a draft holds: its staged entries, and what it saw of the base."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.draft.contents import Bytes, Spool
from vfs_core.entries import Attributes, Entry, Visibility, kind_of
from vfs_core.operations import spelling
from vfs_core.operations.edits import Node
from vfs_core.views.protocol import Intent, quotas


class Staged(NamedTuple):
    """A file, directory or link that is at its path only in the overlay."""

    entry: Entry
    #: Those that the write asked for. `None` if it was only moved, and so keeps the base's.
    attributes: Attributes | None = Attributes()
    content: Bytes | None = None
    target: str = ""
    #: The base's entry that was moved or changed to make this. It supplies the extras not set here.
    origin: Entry | None = None


class Slot(NamedTuple):
    """Everything that a `Stage` records about one changed path."""

    staged: Staged | None
    seen: Entry | None
    visibility: Visibility | None
    was_removed: bool
    held: Node | None
    original: Bytes | None


class Stage:
    """The changes of one draft to `base`. Paths are compared as `base` compares them."""

    def __init__(self, base: Adapter) -> None:
        #: `None` where the base's entry has been removed.
        self.staged: dict[str, Staged | None] = {}
        #: What the base held when each path was first read or touched.
        self.seen: dict[str, Entry | None] = {}
        #: The first visibility seen. It is tracked separately, as an ACL change keeps the version.
        self.seen_visibility: dict[str, Visibility] = {}
        #: Every directory that was removed, even if it was then created again.
        self.removed_directories: set[str] = set()
        #: The content of what is in `seen`, where it is known. The same content under a new
        #: version is no conflict: that is what an apply leaves when it is put back.
        self.held: dict[str, Node] = {}
        #: The bytes of files in `seen` that have been replaced, for a merge.
        self.originals: dict[str, Bytes] = {}
        #: The paths that have changed since a saved draft last stored them.
        self.changed: set[str] = set()
        #: The bytes and files that are staged against each quota.
        self.growth: dict[object, tuple[int, int]] = {}
        self.spool = Spool()
        #: Replaced at every change, so that a write can detect a race.
        self.token = object()
        #: How many times a change has been dropped, as when it is applied.
        self.forgotten = 0
        # Indexes, by parent and by folded name, of every path ever staged and of its parents.
        self._children: dict[str, set[str]] = {}
        self._spellings: dict[str, list[str]] = {}
        #: Directories of the base in which something has been staged.
        self._parents: set[str] = set()
        #: A directory at and above which nothing is staged. It spares a deep walk its lookups.
        self._unstaged = ""
        self._is_same_name = cache(base.is_same_name)
        self._base = base
        self._grown: dict[str, tuple[int, int]] = {}

    def put(self, path: str, staged: Staged | None) -> None:
        self.token = object()
        self.changed.add(path)
        if path not in self.staged and self.key(path) is not None:
            self.seen[path] = None  # What the base has here was removed under another spelling.
        was_never_there = self.seen.setdefault(path, None) is None and self.staged.get(path)
        if staged is None and was_never_there:
            del self.staged[path]
            return
        self._enter(path, staged)

    def _enter(self, path: str, staged: Staged | None) -> None:
        self.staged[path] = staged
        if paths.is_within(self._unstaged, path):
            self._unstaged = paths.parent(path)
        elif paths.is_within(spelling.folded(self._unstaged), spelling.folded(path)):
            self._unstaged = ""
        for each in chain([path], paths.ancestors(path)):
            siblings = self._children.setdefault(paths.parent(each), set())
            if each in siblings:
                break
            siblings.add(each)
            self._spellings.setdefault(spelling.folded(each), []).append(each)
            if each != path:
                self._parents.add(each)

    def count(self, path: str, found: Entry | None, staged: Staged | None) -> None:
        """Add the change from `found` to `staged` to the `growth` of each quota on `path`."""
        new = staged and staged.entry
        self._grow(path, *Intent(path, found, kind_of(new), new.size if new else 0).growth)

    def _grow(self, path: str, size: int, count: int) -> None:
        def plus(so_far: tuple[int, int]) -> tuple[int, int]:
            return so_far[0] + size, so_far[1] + count

        if (size or count) and (limits := quotas(self._base, path)):
            self._grown[path] = plus(self._grown.get(path, (0, 0)))
            self.growth.update({each: plus(self.growth.get(each, (0, 0))) for each in limits})

    def slot(self, path: str) -> Slot:
        return Slot(
            self.staged[path],
            self.seen[path],
            self.seen_visibility.get(path),
            path in self.removed_directories,
            self.held.get(path),
            self.originals.get(path),
        )

    def forget(self, path: str, *, keeps_seen: bool = False) -> None:
        """Drop the change of `path`, so that the base shows there again."""
        self.token = object()
        self.forgotten += 1
        self.changed.add(path)
        self.staged.pop(path, None)
        self.removed_directories.discard(path)
        size, count = self._grown.get(path, (0, 0))
        self._grow(path, -size, -count)
        knowledge = self.seen, self.seen_visibility, self.held, self.originals
        for known in () if keeps_seen else knowledge:
            known.pop(path, None)

    def restore(self, path: str, slot: Slot) -> None:
        """Make `slot` the change of `path`."""
        self.forget(path)
        self.seen[path] = slot.seen
        self._enter(path, slot.staged)
        self.count(path, slot.seen, slot.staged)
        if slot.visibility:
            self.seen_visibility[path] = slot.visibility
        if slot.was_removed:
            self.removed_directories.add(path)
        if slot.held:
            self.held[path] = slot.held
        if slot.original:
            self.originals[path] = slot.original

    def twins(self, path: str) -> list[str]:
        """Return the spellings of `path` that have been used."""
        if (alike := self._spellings.get(spelling.folded(path))) is None:
            return []
        return [each for each in alike if each == path or self._is_same_name(each, path)]

    def key(self, path: str) -> str | None:
        """Return the spelling under which something is staged at `path`, or was removed there."""
        if self.staged.get(path):
            return path
        removed = None
        for each in self.twins(path):
            if self.staged.get(each):
                return each
            if removed is None and each in self.staged:
                removed = each
        return removed

    def above(self, path: str) -> dict[str, str]:
        """Return the `key` of each parent of `path` that has one, nearest first."""
        found = {}
        for each in paths.ancestors(path):
            if paths.is_within(self._unstaged, each):
                break
            if key := self.key(each):
                found[each] = key
        if not found and not paths.is_within(self._unstaged, parent := paths.parent(path)):
            self._unstaged = parent
        return found

    def spelled(self, path: str) -> str:
        """Return `path`, with the spelling that the draft already has for it or for its parents."""
        for each in chain([path], paths.ancestors(path)):
            if (key := self.key(each)) is None:
                known = [twin for twin in self.twins(each) if twin in self._parents]
            else:
                known = [key] if self.staged[key] else []
            if known:
                return paths.rebase(path, each, known[0])
        return path

    def below(self, path: str, recursive: bool) -> Iterator[str]:
        """Yield the staged and removed paths in the directory `path`."""
        waiting = [iter(self._children.get(path, ()))]
        while waiting:
            for child in waiting.pop():
                if child in self.staged:
                    yield child
                if recursive and child in self._children:
                    waiting.append(iter(self._children[child]))

    def base_has_directory(self, path: str) -> bool:
        seen = self.seen.get(path)
        return seen is not None and seen.kind == "directory"
