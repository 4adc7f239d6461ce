"""The entries that a plan is about, as a tree in memory in which a rename is one step."""

from __future__ import annotations

from collections.abc import Iterator

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.operations import spelling
from vfs_core.operations.edits import Node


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
    """Finds spots by path. Names are compared as `store` compares them."""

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
