"""Finding what has been done in a checkout's folder, and what of that is to stay there."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import cache, cached_property

from vfs_core import paths
from vfs_core.adapter import Adapter, ScanOptions, scan_readable
from vfs_core.checkout.moved import moved_among
from vfs_core.checkout.sides import Side
from vfs_core.entries import Entry, kind_of
from vfs_core.errors import VFSError
from vfs_core.operations import links
from vfs_core.patterns import MAX_COMPILE_COST, VERSION_CONTROL, IgnoreRules, parse_ignore_file
from vfs_core.stack import DEFAULT_EXCLUDED
from vfs_core.views.rules import Rules

IGNORE_FILE = ".gitignore"
_LARGEST_IGNORE_FILE = 2**20
#: A program that could write here could plant a hook for the owner's next `git commit` to run.
_NEVER_LANDS = Rules.of(VERSION_CONTROL, folded=True)
#: A tool rewrites these as a whole, so landing only the files that were there before breaks them.
_GENERATED = Rules.of(DEFAULT_EXCLUDED, folded=False)


def unapplied(folder: Side, source: Side, hidden: Rules, ignored: bool) -> dict[str, Entry | None]:
    """Return the folder's entry, or `None`, for each path whose change would land.

    With `ignored`, that includes git-ignored and generated files.
    """
    started = time.time()
    is_barred = hidden.plus(_NEVER_LANDS).for_walk()
    is_generated = (Rules() if ignored else _GENERATED).for_walk()
    ignores, new_links = _GitIgnores(folder.store), _Links(folder, source)

    def stays(path: str, is_directory: bool) -> bool:
        if is_barred(path, is_directory) or is_generated(path, is_directory):
            return True
        was = folder.seen.get(path)
        is_new = was is None or (is_directory and was.kind != "directory")
        return is_new and not ignored and ignores.matches(path, is_directory)

    present: dict[str, Entry] = {}
    #: What was not looked at or into, and so is not known to have changed.
    skipped: set[str] = set()
    occupied: set[str] = set()
    closed: set[str] = set()
    staying: list[Entry] = []
    options = ScanOptions(descend=lambda path: path not in skipped and path not in closed)
    for entry in scan_readable(folder.store, "", options, lambda e: skipped.add(e.path or "")):
        path, kind = entry.path, entry.kind
        if kind == "other" or (kind == "symlink" and not new_links.can_land(entry)):
            occupied.add(paths.parent(path))
            staying.append(entry)
        elif stays(path, kind == "directory"):
            occupied.add(paths.parent(path))
            staying.append(entry)
            if (was := folder.seen.get(path)) is None or was.kind == kind:
                skipped.add(path)
            elif kind == "directory":
                closed.add(path)  # It took a file's place, so that file has been deleted.
        else:
            present[path] = entry
    changed: dict[str, Entry | None] = {}
    filled: set[str] = set()
    for path, entry in reversed(present.items()):
        by_mode = entry.mode != folder.seen.get(path, entry).mode
        if not folder.has_changed(path, entry, by_mode=by_mode and _has_modes(source, path)):
            continue
        was = folder.seen.get(path)
        is_new_directory = entry.kind == "directory" != kind_of(was)
        # A new directory that holds only what stays, as `.pytest_cache` does, stays too.
        if is_new_directory and path in occupied and path not in filled:
            occupied.add(paths.parent(path))
            if was is not None:
                changed[path] = None
            continue
        changed[path] = entry
        filled.add(paths.parent(path))
    changed.update(dict.fromkeys(_deleted(folder, source, present, skipped)))
    folder.staying = staying
    if all(changed.values()):
        folder.whole_at = started
    # A deletion that is half of a move must not land alone: the file would go with the folder.
    for old, moved in list(moved_among(folder, source, changed, is_generated)):
        is_link = moved.kind == "symlink"
        if is_barred(moved.path, False) or (is_link and not new_links.can_land(moved)):
            del changed[old]
            _bring_back(old, folder, source)
            continue
        changed[moved.path] = moved
        for above in paths.ancestors(moved.path):
            if not changed.get(above) and kind_of(folder.seen.get(above)) != "directory":
                changed[above] = folder.store.stat(above)
    return dict(sorted(changed.items()))


def _bring_back(path: str, folder: Side, source: Side) -> None:
    """Count a deletion as no change, and have the next refresh undo it."""
    folder.forget(path)
    source.forget(path)


def _has_modes(source: Side, path: str) -> bool:
    return source.store.supports("modes", path)


class _Links:
    """Tells which of the folder's links may land."""

    def __init__(self, folder: Side, source: Side) -> None:
        self._folder, self._source = folder, source

    def can_land(self, link: Entry) -> bool:
        folder, store, path = self._folder, self._source.store, link.path
        target = folder.content_of(link)
        if target is None or target == folder.contents.get(path):
            return True
        if not store.supports("links", path):
            return False
        # The links on its way may be new too, so it is followed on both sides.
        text = paths.decode(target)
        if text == link.name:
            return True  # A link to itself leads nowhere.
        if all(links.leads_inside(store, path, text, side) for side in (store, folder.store)):
            return True
        # One that led out before, and has been moved but not up or down, is no new way out.
        return any(
            not links.leads_inside(store, old, text)
            for old in self._known.get(_likeness(link, target), ())
        )

    @cached_property
    def _known(self) -> dict[object, list[str]]:
        known: dict[object, list[str]] = {}
        for path, entry in self._folder.seen.items():
            if entry.kind == "symlink":
                known.setdefault(_likeness(entry, self._folder.contents[path]), []).append(path)
        return known


def _likeness(link: Entry, target: bytes) -> object:
    return link.name, target, target.startswith(b"/") or link.path.count("/")


def _deleted(folder: Side, source: Side, present: dict[str, Entry], skipped: set[str]) -> list[str]:
    @cache
    def is_in_skipped(directory: str) -> bool:
        return not skipped.isdisjoint((directory, *paths.ancestors(directory)))

    deleted = []
    for path in folder.seen.keys() - present.keys() - skipped:
        if is_in_skipped(paths.parent(path)):
            continue
        if _NEVER_LANDS.matches(path, folder.seen[path].kind == "directory"):
            _bring_back(path, folder, source)
        else:
            deleted.append(path)
    return deleted


class _GitIgnores:
    """The `.gitignore` files of a tree. Each is read when a path below it is first asked about."""

    def __init__(self, store: Adapter) -> None:
        self._store = store
        self._room = MAX_COMPILE_COST
        self._files: dict[str, IgnoreRules] = {}
        self._directories = {"": False}

    def matches(self, path: str, is_directory: bool) -> bool:
        above = [*paths.ancestors(path), ""]
        for depth in reversed(range(len(above) - 1)):
            if (directory := above[depth]) not in self._directories:
                self._directories[directory] = self._verdict(directory, True, above[depth + 1 :])
            if self._directories[directory]:
                return True
        return self._verdict(path, is_directory, above)

    def _verdict(self, path: str, is_directory: bool, nearest_first: list[str]) -> bool:
        for directory in nearest_first:
            verdict = self._rules_in(directory).verdict(
                paths.relative(path, directory), is_directory
            )
            if verdict is not None:
                return verdict
        return False

    def _rules_in(self, directory: str) -> IgnoreRules:
        if directory not in self._files:
            data = b""
            with suppress(VFSError):
                data = self._store.read(
                    paths.join(directory, IGNORE_FILE), 0, _LARGEST_IGNORE_FILE
                )[1]
            rules, self._room, _ = parse_ignore_file(paths.decode(data), self._room)
            self._files[directory] = rules
        return self._files[directory]
