"""Making the renames of a plan, in an order in which none is blocked by another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping

from vfs_core import paths
from vfs_core.adapter import Adapter, ScanOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError
from vfs_core.operations import copies, files, spelling
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.landing import ApplyOptions, land

_NAMES_ONLY = ScanOptions(details=False, everything=True)


def rename(store: Adapter, src: str, dst: str, options: ApplyOptions) -> None:
    """Move `src` to the free path `dst`, by copying it if the store cannot rename."""
    if store.move(src, dst, False):
        return
    if spelling.is_respelling(store, src, dst):
        # A copy would land on the original, and then be deleted with it.
        rename(store, src, parked := _spare_name_beside(src), options)
        src = parked
    contents = copies.with_everything_below(store, store.stat(src))
    edits = copies.plan_copy(store, contents, store, dst, None, False, "move")
    options = options._replace(whole_directories=True, workers=files.readers(store))
    land(store, sorted(edits, key=lambda edit: edit.path), options)


def _spare_name_beside(path: str) -> str:
    # In the same directory, so that it is no easier to reach meanwhile.
    return paths.join(paths.parent(path), f"moving-{os.urandom(6).hex()}")


def _removing(path: str, spot: Spot) -> Edit:
    if spot.is_directory:
        return Edit.removing(Entry(path, "directory"))
    return Edit(path, spot.node, None)


class Renames:
    """Makes the renames in `edits`, which are in path order, and works out what is then left.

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
        # The whole plan has been admitted.
        self._options = ApplyOptions(
            whole_directories=True, quota_exempt=True, left_out=options.left_out
        )
        self._edits = {edit.path: edit for edit in edits}
        self._respelled = respelled
        self._outline = Outline(store)
        #: By the path at which each was at first.
        self._spots = {"": self._outline.root}
        for path, edit in self._edits.items():
            if edit.before is not None and path not in respelled:
                self._add(path, edit.before)
        #: What is yet to be renamed, by its goal.
        self._waiting: dict[str, Spot] = {}
        #: What has been, with its path.
        self._arrived: dict[Spot, str] = {}

    def _add(self, path: str, node: Node | None) -> Spot:
        above = paths.parent(path)
        parent = self._spots.get(above) or self._add(above, None)
        self._spots[path] = spot = Spot(path, node).attach(parent, paths.name_of(path))
        return spot

    def run(self) -> list[Edit]:
        self._choose_goals()
        # What is to be deleted goes before its directory does, while its version is still known.
        carried = [spot for spot in self._spots.values() if self._is_doomed_cargo(spot)]
        self._remove(carried)
        for goal in sorted(self._waiting):
            if (spot := self._waiting.get(goal)) and self._has_been_carried(spot, goal):
                self._note_arrival(spot, goal)
                continue
            for spot in reversed(self._chain_from(goal)):
                self._bring(spot)
        for new, old in self._respelled.items():
            twin = self._spots.get(old)
            if twin and twin not in self._arrived and twin is self._outline.find(new):
                self._remove(twin.walk())
        located = dict(self._located())
        self._remove(spot for path, spot in located.items() if self._is_stray(spot, path))
        remaining = (self._left(edit, located.get(path)) for path, edit in self._edits.items())
        return list(filter(None, remaining))

    # Choosing what to rename.

    def _choose_goals(self) -> None:
        goals = {edit.moved_from: path for path, edit in self._edits.items() if edit.moved_from}
        directories = {src: dst for src, dst in goals.items() if self._spots[src].is_directory}
        holders = {dst: self._outline.find(dst) for dst in directories.values()}
        taken = [spot.home for spot in holders.values() if spot and spot.is_directory]
        occupied = self._occupied({*directories, *taken}, goals)
        for src, dst in directories.items():
            holder = holders[dst]
            is_held = src in occupied or (holder is not None and holder.home in occupied)
            if is_held and holder is not self._spots[src]:
                del goals[src]
        arrivals = set(goals.values())
        for new, old in self._respelled.items():
            had, wanted = self._edits[old].before, self._edits[new].after
            is_free = old not in goals and new not in arrivals
            if is_free and had and wanted and had.kind == wanted.kind:
                goals[old] = new
        for src, dst in goals.items():
            self._waiting[dst] = self._spots[src]
            self._spots[src].goal = dst

    def _occupied(self, directories: set[str], goals: Mapping[str, str]) -> set[str]:
        """Return a set that has those of `directories` in which something is to stay."""

        def leaves(path: str) -> bool:
            edit = self._edits.get(path)
            if edit is None or edit.before is None:
                return False
            is_replaced = edit.after is None or edit.after.kind != edit.before.kind
            return is_replaced or path in goals or edit.moved_from is not None

        tops = (path for path in directories if directories.isdisjoint(paths.ancestors(path)))
        listed = (entry.path for top in tops for entry in self._store.scan(top, _NAMES_ONLY))
        return paths.all_ancestors(path for path in listed if not leaves(path))

    def _is_doomed_cargo(self, spot: Spot) -> bool:
        if spot.goal or spot.is_directory:
            return False
        return any(self._spots[each].goal for each in paths.ancestors(spot.home))

    # Renaming.

    def _chain_from(self, goal: str) -> list[Spot]:
        """Return what is bound for `goal`, then what is in its way and can leave, and so on."""
        chain: dict[Spot, None] = {}
        spot = self._waiting.get(goal)
        while spot and spot.goal and spot not in chain:
            if not self._waiting.keys().isdisjoint(paths.ancestors(spot.goal)):
                break
            chain[spot] = None
            spot = self._outline.find(spot.goal)
        return list(chain)

    def _bring(self, spot: Spot) -> None:
        goal = spot.goal or ""
        parent = self._outline.root
        for path in top_down(paths.parent(goal)):
            parent = self._directory_at(parent, path)
        if (holder := self._outline.child(parent, goal)) not in (None, spot):
            self._evict(holder or spot)
        if spot.parent is not parent or spot.name != paths.name_of(goal):
            self._rename(spot, parent, goal)
        self._note_arrival(spot, goal)

    def _has_been_carried(self, spot: Spot, goal: str) -> bool:
        directory = self._arrived.get(spot.parent) if spot.parent else None
        return directory is not None and paths.join(directory, spot.name) == goal

    def _note_arrival(self, spot: Spot, goal: str) -> None:
        spot.goal = None
        del self._waiting[goal]
        self._arrived[spot] = goal

    def _directory_at(self, parent: Spot, path: str) -> Spot:
        """Return the directory that belongs at `path`, after making it if need be."""
        if (spot := self._outline.child(parent, path)) is not None:
            belongs = spot in self._arrived or (spot.home == path and not spot.goal)
            if spot.is_directory and (belongs or spot.node is None):
                return spot
            self._evict(spot)
        wanted = edit.after if (edit := self._edits.get(path)) else None
        # If it has nothing to be given, the rename can make it.
        if wanted is not None and wanted.mode is not None:
            writable = wanted.but(mode=wanted.mode | 0o700)
            land(self._store, [Edit(path, None, writable)], self._options)
        made = Node.of(Entry(path, "directory"))
        return Spot(path, made).attach(parent, paths.name_of(path))

    def _evict(self, spot: Spot) -> None:
        """Free the name of `spot`. If some of it is still needed, give it a spare name."""
        contents = list(spot.walk())
        if not any(each.goal for each in contents):
            self._remove(contents)
            return
        self._remove(each for each in contents if not each.goal and not each.is_directory)
        self._rename(spot, spot.parent or self._outline.root, _spare_name_beside(spot.path))

    def _rename(self, spot: Spot, parent: Spot, dst: str) -> None:
        src = spot.path
        try:
            rename(self._store, src, dst, self._options)
        except NotFoundError:
            is_emptied = spot.is_directory and self._store.supports("implicit_directories", src)
            if not is_emptied:
                raise ConflictError("deleted by someone else", path=src) from None
        spot.attach(parent, paths.name_of(dst))

    def _remove(self, spots: Iterable[Spot]) -> None:
        doomed = {spot.path: spot for spot in spots}
        if arrived := [path for path, spot in doomed.items() if spot in self._arrived]:
            raise ConflictError("something else is in the way", paths=arrived)
        edits = [_removing(path, doomed[path]) for path in sorted(doomed)]
        if edits:
            land(self._store, edits, self._options)
        for spot in doomed.values():
            spot.detach()

    # What is left.

    def _located(self) -> Iterator[tuple[str, Spot]]:
        return ((self._arrived.get(spot) or spot.path, spot) for spot in self._outline.root.walk())

    def _is_stray(self, spot: Spot, path: str) -> bool:
        """Whether `spot` is a directory that was only carried along, or moved out of the way."""
        return spot.node is not None and spot.home != path and spot not in self._arrived

    def _left(self, edit: Edit, spot: Spot | None) -> Edit | None:
        path, wanted = edit.path, edit.after
        if spot is None or spot.parent is None or spot.node is None:
            return wanted and Edit(path, None, wanted)
        if spot not in self._arrived:
            # Making a directory that a rename has filled would leave a marker that no undo removes.
            is_filled = bool(spot.children and wanted and wanted.kind == "directory")
            if is_filled and not edit.before and self._store.supports("implicit_directories", path):
                return None
            return edit._replace(before=spot.node, moved_from=None)
        if wanted is None:
            return None
        if spot.home == edit.moved_from and wanted.entry is not None:
            # An empty directory has to be made where it would otherwise vanish.
            is_empty = spot.is_directory and not spot.children
            may_vanish = is_empty and self._store.supports("implicit_directories", path)
            if not may_vanish and (wanted.kind != "file" or wanted.size == spot.node.size):
                return None
        # A rename may have changed the version.
        return Edit(path, Node.or_none(find(self._store, path)), wanted)


class Spot:
    """One entry, wherever it is now. It has no `node` if it is only a parent of planned paths."""

    __slots__ = ("children", "goal", "home", "name", "node", "parent")

    def __init__(self, home: str, node: Node | None) -> None:
        #: Where the planner saw it.
        self.home = home
        self.node = node
        #: Where it has yet to be moved to.
        self.goal: str | None = None
        self.name = ""
        self.parent: Spot | None = None
        #: By folded name.
        self.children: dict[str, list[Spot]] = {}

    @property
    def path(self) -> str:
        names, spot = [], self
        while spot.parent is not None:
            names.append(spot.name)
            spot = spot.parent
        return "/".join(reversed(names))

    @property
    def is_directory(self) -> bool:
        return self.node is None or self.node.kind == "directory"

    def walk(self) -> Iterator[Spot]:
        """Yield this and all that is in it."""
        waiting = [self]
        while waiting:
            yield (spot := waiting.pop())
            for alike in spot.children.values():
                waiting += alike

    def detach(self) -> None:
        if self.parent is not None:
            siblings, key = self.parent.children, spelling.folded(self.name)
            siblings[key].remove(self)
            if not siblings[key]:
                del siblings[key]
            self.parent = None

    def attach(self, parent: Spot, name: str) -> Spot:
        self.detach()
        self.parent, self.name = parent, name
        parent.children.setdefault(spelling.folded(name), []).append(self)
        return self


class Outline:
    """The entries that a plan is about, as a tree in memory in which a rename is one step.

    Names are compared as `store` compares them.
    """

    def __init__(self, store: Adapter) -> None:
        self._store = store
        self.root = Spot("", None)

    def child(self, parent: Spot, path: str) -> Spot | None:
        """Return what holds the name of `path` in `parent`, which is at its parent's path."""
        name = paths.name_of(path)
        alike = parent.children.get(spelling.folded(name), ())
        for spot in alike:
            if spot.name == name:
                return spot
        for spot in alike:
            if self._store.is_same_name(paths.join(paths.parent(path), spot.name), path):
                return spot
        return None

    def find(self, path: str) -> Spot | None:
        spot: Spot | None = self.root
        for each in top_down(path):
            spot = spot and self.child(spot, each)
        return spot


def top_down(path: str) -> list[str]:
    """Return the directories above `path`, outermost first, and then `path`."""
    return [path, *paths.ancestors(path)][::-1] if path else []
