"""Making the renames of a plan, in an order in which none is blocked by another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from vfs_core import paths
from vfs_core.adapter import Adapter, ScanOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError
from vfs_core.operations import copies, files, spelling
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.landing import ApplyOptions, land


def _move_by_copying(
    store: Adapter, contents: Sequence[Entry], dst: str, found: Entry | None, options: ApplyOptions
) -> None:
    """Move `contents`, a tree and all that is in it, to `dst`, which now holds `found`."""
    edits = copies.plan_copy(store, contents, store, dst, found, found is not None, "move")
    options = options._replace(whole_directories=True, workers=files.readers(store))
    land(store, sorted(edits, key=lambda edit: edit.path), options)


def rename(store: Adapter, src: str, dst: str, found: Entry | None, options: ApplyOptions) -> None:
    """Move `src` to `dst`, which now holds `found`, by copying it if the store cannot rename."""
    if store.move(src, dst, found is not None):
        return
    if spelling.is_respelling(store, src, dst):
        # A copy would land on the original, and then be deleted with it.
        rename(store, src, parked := _spare_name(paths.parent(src)), None, options)
        src = parked
    _move_by_copying(
        store, copies.with_everything_below(store, store.stat(src)), dst, found, options
    )


def _spare_name(directory: str) -> str:
    return paths.join(directory, f"moving-{os.urandom(6).hex()}")


class Renames:
    """Makes the renames in `edits`, and works out the edits that are then left.

    A directory is renamed whole if the plan accounts for all that is in it. Otherwise its entries
    are renamed one by one. `respelled` maps a new path to the old one that the store takes it for.
    """

    def __init__(
        self,
        store: Adapter,
        edits: Iterable[Edit],
        respelled: Mapping[str, str],
        options: ApplyOptions,
    ) -> None:
        self._store = store
        self._options = ApplyOptions(quota_exempt=True, left_out=options.left_out)
        self._on_written = options.on_written
        self._respelled = respelled
        self._edits = {edit.path: edit for edit in edits}
        #: What the planned paths hold at this point.
        self._live = {
            path: edit.before
            for path, edit in self._edits.items()
            if edit.before is not None and path not in respelled
        }
        #: The renames still to make, from the path that each source has at this point.
        self._waiting = {e.moved_from: e.path for e in self._edits.values() if e.moved_from}
        taken = set(self._waiting.values())
        for new, old in respelled.items():
            if old not in self._waiting and new not in taken:
                self._waiting[old] = new
        self._arrivals = set(self._waiting.values())
        self._done: set[str] = set()

    def run(self) -> list[Edit]:
        while self._waiting:
            count = len(self._waiting)
            for dst, src in sorted((dst, src) for src, dst in self._waiting.items()):
                if self._waiting.get(src) == dst:
                    self._try(src, dst)
            if len(self._waiting) == count:
                self._park()
        return [edit for path in sorted({*self._edits, *self._live}) if (edit := self._left(path))]

    def _below(self, path: str) -> list[str]:
        """Return the planned paths that hold something at or below `path`."""
        if (node := self._live.get(path)) is None or node.kind != "directory":
            return [] if node is None else [path]
        return [each for each in self._live if paths.is_within(each, path)]

    def _blockers(self, src: str, dst: str) -> list[str]:
        above = (self._live.get(each) and each for each in paths.ancestors(dst))
        files_above = [each for each in above if each and self._live[each].kind != "directory"]
        twin = self._respelled.get(dst)
        return [
            *files_above,
            *self._below(dst),
            *(self._below(twin) if twin and twin != src else ()),
        ]

    def _try(self, src: str, dst: str) -> None:
        node, there = self._live[src], self._live.get(dst)
        is_respelling = self._respelled.get(dst) == src
        if node.kind == "directory" and not is_respelling and not self._can_go_whole(src, dst):
            del self._waiting[src]
            self._arrivals.discard(dst)
            return
        blockers = self._blockers(src, dst)
        if not (
            self._waiting.keys().isdisjoint(blockers)
            and self._arrivals.isdisjoint(paths.ancestors(dst))
        ):
            return
        replaced = there.entry if there and there.kind == node.kind == "file" else None
        if replaced is not None:
            if (now := find(self._store, dst)) is None or now.version != replaced.version:
                raise ConflictError(path=dst)
            blockers.remove(dst)
        self._clear_the_way(blockers, dst)
        self._rename(src, dst, replaced)

    def _can_go_whole(self, src: str, dst: str) -> bool:
        there = self._live.get(dst)
        if paths.is_within(dst, src) or paths.is_within(src, dst):
            return False
        if there is not None and there.kind == "directory":
            return False
        # What is to stay where it is has no edit, or one that keeps its entry.
        listed = self._store.scan(src, ScanOptions(details=False, everything=True))
        return all(self._leaves(entry.path) for entry in listed)

    def _leaves(self, path: str) -> bool:
        edit = self._edits.get(path)
        if path not in self._live or path in self._done:
            return False
        return path in self._waiting or edit is None or edit.after is None

    def _clear_the_way(self, blockers: Sequence[str], dst: str) -> None:
        """Remove `blockers`, and make the planned parents of `dst` with their own attributes."""
        edits = {path: Edit(path, self._live.pop(path), None) for path in blockers}
        parents = [
            (path, planned.after)
            for path in paths.ancestors(dst)
            if path not in self._live and (planned := self._edits.get(path)) and planned.after
        ]
        for path, node in parents:
            if node.mode is None:
                del self._edits[path]  # It has nothing to be given, so the rename can make it.
                continue
            writable = node.but(mode=node.mode | 0o700)
            edits[path] = Edit(path, edits[path].before if path in edits else None, writable)
            self._live[path] = Node.of(Entry(path, "directory"))
        if edits:
            options = self._options._replace(whole_directories=True)
            land(self._store, [edits[path] for path in sorted(edits)], options)

    def _rename(self, src: str, dst: str, replaced: Entry | None) -> None:
        try:
            rename(self._store, src, dst, replaced, self._options)
        except NotFoundError:
            raise ConflictError("deleted by someone else", path=src) from None
        carried = {path: self._live[path] for path in self._below(src)}
        goals = {path: self._waiting.pop(path, None) for path in carried}
        for path in carried:
            del self._live[path]
        for path, node in carried.items():
            new = paths.rebase(path, src, dst)
            self._live[new] = node
            if goals[path] == new:
                self._arrivals.discard(new)
                self._done.add(new)
            elif (goal := goals[path]) is not None:
                self._waiting[new] = goal
        if self._on_written is not None and carried[src].kind != "directory":
            self._on_written(self._store.stat(dst))

    def _park(self) -> None:
        """Break a circle of renames, by giving one source a spare name."""
        src = next(
            blocker
            for dst, src in sorted((dst, src) for src, dst in self._waiting.items())
            for blocker in self._blockers(src, dst)
            if blocker in self._waiting
        )
        # The spare name must be outside every directory that the plan changes.
        planned = [each for each in (src, *paths.ancestors(src)) if each in self._edits] or [src]
        self._rename(src, _spare_name(paths.parent(planned[-1])), None)

    def _left(self, path: str) -> Edit | None:
        edit, node = self._edits.get(path), self._live.get(path)
        wanted = edit and edit.after
        if node is None and wanted is None:
            return None
        if edit is not None and node is edit.before and path not in self._done:
            return edit._replace(moved_from=None)
        has_arrived = node and wanted and path in self._done and edit and edit.moved_from
        if has_arrived and node and wanted and wanted.source is None:
            is_whole = node.kind != "file" or node.size == wanted.size
            if is_whole and (node.kind != "directory" or node.mode == wanted.mode):
                return None
        # A rename may have changed the version.
        entry = node and find(self._store, path)
        return Edit(path, Node.or_none(entry), wanted)
