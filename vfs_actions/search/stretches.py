"""Remembering a walk from the second search on, in stretches that are each checked before use.

A stretch is current if the directories and ignore files that it came from have kept their stamps,
or a directory that has not still holds the same names.
With `watch=True` the change tracker says so instead, without a system call for each.
"""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from vfs_actions.definition.running import RunningContext
from vfs_actions.search.walk import END, GITIGNORE, Walk
from vfs_core import Entry, Scanner, VFSError, paths

#: With the files of `contents.py`, this many fit in the toolkit's cache.
_MOST_ENTRIES = 24_000
#: An entry, its stamp and its path on the host.
_BYTES_PER_ENTRY = 600
#: With more changes than this, listing again is quicker than finding the stretches that they touch.
_MOST_CHANGES = 500

_Stamper = Callable[[float], Sequence[Hashable]]


class Stretch:
    """The `entries` of a walk whose sort keys are greater than `after`, and at most `last`."""

    #: Set once the stretch is remembered: the paths that it depends on, and their stamps.
    sources: dict[str, None]
    source_stamps: tuple[_Stamper, Sequence[Hashable]]
    #: The tracker's mark at which it was last known to be current, if the folder is watched.
    mark: Any = None
    #: The directories in which it leaves an entry out.
    ignores_in: frozenset[str] = frozenset()
    _stamper: _Stamper | None = None
    _watched_stamps: Sequence[Hashable] | None = None

    def __init__(self, entries: list[Entry], after: str, last: str) -> None:
        self.entries = entries
        self.after = after
        self.last = last

    @cached_property
    def files(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == "file"]

    @cached_property
    def file_paths(self) -> list[str]:
        return [entry.path for entry in self.files]

    def file_stamps(self, scanner: Scanner) -> Sequence[Hashable] | None:
        """Return the present stamp of each of `files`, if the store has stamps."""
        if self._watched_stamps is not None:
            return self._watched_stamps
        self._stamper = self._stamper or scanner.stamps(self.file_paths)
        stamps = self._stamper and self._stamper(time.time())
        if self.mark is not None and stamps and None not in stamps:
            self._watched_stamps = stamps
        return stamps

    def is_touched_by(self, path: str) -> bool:
        return (
            path in self.sources
            or self.after < path <= self.last
            or self.after < path + "/" <= self.last
            or (paths.name_of(path) == GITIGNORE and paths.parent(path) in self.sources)
        )


class Stretches:
    """The stretches of `walk`. The first may begin before `walk.after`, if it was remembered.

    Args:
        pruning: Identifies the walk's `descend`.
    """

    def __init__(self, context: RunningContext, walk: Walk, pruning: Hashable = None) -> None:
        self._context = context
        self._walk = walk
        self._key = "stretches", walk.root, walk.include_ignored, pruning, context.absolute_root
        self._changes: dict[int, Any] = {}
        self._listings: dict[tuple[str, Hashable], dict[str, str]] = {}
        #: In order. Other threads may have the same list, so it is replaced and never changed.
        self._kept: list[Stretch] = []
        self._is_full = False
        self._mark: Any = None

    def __iter__(self) -> Iterator[Stretch]:
        walk, position = self._walk, self._walk.after
        kept = None if walk.is_remote else self._context.recall(self._key)
        if kept is None or (kept is False and position):
            # Most programs search a tree once, and should not pay for remembering it.
            if not position:
                self._context.remember(self._key, False, 0)
            for entries, last in walk.batches(position):
                yield Stretch(entries, position, position := last)
            return
        self._kept, self._mark = kept or [], walk.scanner.changed_since(None).mark
        while position != END and walk.stopped_at is None:
            if position > walk.after and time.monotonic() > self._context.deadline:
                walk.stopped_at = position
                return
            known = self._current_at(position)
            for stretch in [known] if known else self._walk_from(position):
                walk.met_ignored |= bool(stretch.ignores_in)
                position = stretch.last
                yield stretch

    def _current_at(self, position: str) -> Stretch | None:
        """Return the remembered stretch that has what follows `position`, if it is current."""
        index = bisect_right(self._kept, position, key=attrgetter("last"))
        if index == len(self._kept) or (stretch := self._kept[index]).after > position:
            return None
        if (mark := stretch.mark) is None:
            return stretch if self._has_same_sources(stretch) else None
        if id(mark) not in self._changes:
            self._changes[id(mark)] = mark, self._walk.scanner.changed_since(mark)
        now, changed = self._changes[id(mark)][1]
        if len(changed) > _MOST_CHANGES or any(map(stretch.is_touched_by, changed)):
            return None
        stretch.mark = now
        return stretch

    def _has_same_sources(self, stretch: Stretch) -> bool:
        stamper, before = stretch.source_stamps
        if (stamps := stamper(time.time())) == before:
            return True
        # Saving one file changes the stamp of a directory that many stretches may be below.
        for path, stamp, old in zip(stretch.sources, stamps, before, strict=True):
            if stamp != old and not (stamp and self._has_same_children(stretch, path, stamp)):
                return False
        stretch.source_stamps = stamper, stamps
        return True

    def _has_same_children(self, stretch: Stretch, directory: str, stamp: Hashable) -> bool:
        """Whether `directory` has the entries that `stretch` has from it, and the same rules."""
        walk = self._walk
        if directory in stretch.ignores_in:
            return False
        if (listed := self._listings.get((directory, stamp))) is None:
            try:
                entries = self._context.fs.list_contents(directory, details=False)
                listed = self._listings[directory, stamp] = {e.sort_key: e.kind for e in entries}
            except VFSError:
                return False
        rules = paths.join(directory, GITIGNORE)
        if not walk.include_ignored and (listed.get(rules) == "file") != (rules in stretch.sources):
            return False
        if not paths.is_within(directory, walk.root):
            return True
        now = {key: kind for key, kind in listed.items() if stretch.after < key <= stretch.last}
        children = (entry for entry in stretch.entries if paths.parent(entry.path) == directory)
        return now == {entry.sort_key: entry.kind for entry in children}

    def _walk_from(self, position: str) -> Iterator[Stretch]:
        """List and remember stretches, until one reaches a remembered stretch that is current."""
        walk, started = self._walk, time.time()
        for entries, last in walk.batches(position):
            # Ending where the next one begins keeps stretches from overlapping.
            starts = (each.after for each in self._kept if position < each.after <= last)
            joint = next(filter(self._current_at, starts), None)
            if joint is not None:
                entries, last = [entry for entry in entries if entry.sort_key <= joint], joint
            stretch = Stretch(entries, position, last)
            ignored = (key.rstrip("/") for key in walk.ignored if key <= last)
            stretch.ignores_in = frozenset(map(paths.parent, ignored))
            self._keep(stretch, started)
            yield stretch
            if joint is not None:
                return
            position = last

    def _keep(self, stretch: Stretch, listed_at: float) -> None:
        walk = self._walk
        if self._is_full and stretch.after >= self._kept[-1].last:
            return
        kept = [e for e in self._kept if e.last <= stretch.after or e.after >= stretch.last]
        count = sum(len(each.entries) + len(each.sources) for each in kept)
        if count < _MOST_ENTRIES and not (walk.unreadable or walk.oversized_ignore_file):
            above = paths.all_ancestors([paths.join(walk.root, "x"), stretch.after + "x"])
            inside = (entry.path for entry in stretch.entries if entry.kind == "directory")
            directories = {"", *above, *inside}
            ignore_files = {paths.join(directory, GITIGNORE) for directory in directories}
            sources = dict.fromkeys(directories | (ignore_files & walk.ignore_files))
            stamper = walk.scanner.stamps(sources)
            if stamper and None not in (stamps := stamper(listed_at)):
                stretch.sources, stretch.source_stamps = sources, (stamper, stamps)
                stretch.mark = self._mark
                kept = sorted([*kept, stretch], key=attrgetter("last"))
                count += len(stretch.entries) + len(sources)
        self._kept, self._is_full = kept, count >= _MOST_ENTRIES
        self._context.remember(self._key, kept, count * _BYTES_PER_ENTRY)
