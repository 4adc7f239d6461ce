"""Stored directories: their encoding, the differences between two, and edited copies of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import TypeAlias

from vfs_core import paths
from vfs_core.history import nodes
from vfs_core.history.frames import damaged, parsing, require
from vfs_core.history.objects.contents import directory_digest
from vfs_core.operations.edits import Edit, Node

MAX_ENTRIES = 5_000_000

#: The rows of a directory by name. A row is parsed only when it is needed.
Rows: TypeAlias = dict[str, str]
#: A directory in any revision store. Each value is a row, or a function that returns the node.
#: Two values are equal if their nodes are.
Listing: TypeAlias = Mapping[str, str | Callable[[], Node]]
#: A function that returns a stored directory's listing.
Children: TypeAlias = Callable[[Node], Listing]
Skip: TypeAlias = Callable[[str, bool], bool]


def encode(rows: Rows) -> bytes:
    return paths.encode("".join([f"{name}\0{row}\0" for name, row in rows.items()]))


def in_listing_order(rows: Rows) -> Rows:
    return {name: rows[name] for name in sorted(rows, key=lambda n: n + "/" * (rows[n][0] == "d"))}


def pairs_in(data: bytes) -> Iterable[tuple[str, str]]:
    fields = paths.decode(data).split("\0")[:-1]
    return zip(fields[::2], fields[1::2], strict=True)


def checked(pairs: Iterable[tuple[str, str]]) -> Rows:
    """Return the rows of a directory that has been read. Reject unsafe names."""
    rows: Rows = {}
    for name, row in pairs:
        require(name not in ("", ".", "..") and "/" not in name and name not in rows)
        require(not paths.is_reserved(name))
        rows[name] = row
    return rows


def count(rows: Rows) -> int:
    """Return the number of entries anywhere below a directory."""
    below = [int(row.split(" ", 2)[1]) for row in rows.values() if row[0] == "d"]
    require(min(below, default=0) >= 0)
    return len(rows) + sum(below)


def node_in(row: str | Callable[[], Node] | None) -> Node | None:
    if not isinstance(row, str):
        return None if row is None else row()
    with parsing("a directory"):
        node = nodes.decode(row)
        require(node.kind == "symlink" or (node.kind != "other" and len(node.content) == 32))
    return node


def content_in(row: str) -> bytes:
    """Return the `content` of a row's node, without parsing the rest."""
    try:
        return bytes.fromhex(row.split(" ", 3)[2])
    except (ValueError, IndexError):
        raise damaged("a directory", "is malformed") from None


def rows_of(children: Children, node: Node | None) -> Listing:
    return children(node) if node is not None and node.kind == "directory" else {}


def node_at(children: Children, root: Node | None, path: str) -> Node | None:
    node = root
    for name in path.split("/") if path else ():
        node = node_in(rows_of(children, node).get(name))
    return node


class Finder(dict[str, Node | None]):
    """`node_at` by path, for many paths of one tree. Each parent is looked up only once."""

    def __init__(self, children: Children, root: Node | None) -> None:
        super().__init__({"": root})
        self._children = children

    def __missing__(self, path: str) -> Node | None:
        for each in reversed([path, *takewhile(lambda up: up not in self, paths.ancestors(path))]):
            parent, _, name = each.rpartition("/")
            self[each] = node_in(rows_of(self._children, self[parent]).get(name))
        return self[path]


def child_path(directory: str, name: str) -> str:
    path = paths.join(directory, name)
    if len(path) > paths.MAX_PATH_BYTES:
        raise damaged("a directory", "holds a path that is too long")
    return path


def differences(
    children: Children, old: Node | None, new: Node | None, within: str, skip: Skip
) -> Iterator[tuple[Edit, bool]]:
    """Yield an edit for each path at, below or above `within` whose rows differ, parents first.

    With each comes whether the path itself changed, and not just its time or what is in it. Only
    directories that differ are read. `skip(path, is_directory)` leaves out a path and its contents.
    """
    renamed = _new_owners(old, new)
    waiting = [("", old, new)]
    while waiting:
        directory, old, new = waiting.pop()
        before, after = rows_of(children, old), rows_of(children, new)
        if paths.is_within(directory, within):
            names = [*before, *(name for name in after if name not in before)]
        else:
            names = [paths.relative(within, directory).partition("/")[0]]
        for name in names:
            if before.get(name) == after.get(name):
                continue
            old, new = node_in(before.get(name)), node_in(after.get(name))
            path = child_path(directory, name)
            kinds = {node.kind == "directory" for node in (old, new) if node}
            if any(skip(path, is_directory) for is_directory in kinds):
                continue
            yield Edit(path, old, new), not (old and new and old.same_as(new, renamed))
            if True in kinds and not (old and new and old.content == new.content):
                waiting.append((path, old, new))


def differing(children: Children, old: Node | None, new: Node) -> Iterator[str]:
    """Yield the outermost paths whose rows differ in more than what a directory holds."""
    waiting = [("", old, new)] if old is None or old.content != new.content else []
    while waiting:
        directory, old, new = waiting.pop()
        before, after = rows_of(children, old), rows_of(children, new)
        for name in {name for name, _ in before.items() ^ after.items()}:
            was, now = node_in(before.get(name)), node_in(after.get(name))
            is_directory = was and now and was.kind == now.kind == "directory"
            if is_directory and was and now and was.attributes == now.attributes:
                waiting.append((child_path(directory, name), was, now))
            else:
                yield child_path(directory, name)


def _new_owners(old: Node | None, new: Node | None) -> dict[object, object]:
    """Map the old root's owner and group to the new one's, as after the folder has been copied."""
    before, after = (dict((root and root.attributes.extras) or ()) for root in (old, new))
    shared = before.keys() & after.keys() & {"owner", "group"}
    return {(name, before[name]): (name, after[name]) for name in shared}


class Editor:
    """Makes edited copies of stored trees. `made` has the new directories, by digest."""

    def __init__(self, children: Callable[[Node], Rows], made: dict[bytes, Rows]) -> None:
        self._children = children
        self.made = made

    def directory(self, like: Node, rows: Rows) -> Node:
        rows = in_listing_order(rows)
        self.made[digest := directory_digest(encode(rows))] = rows
        return Node("directory", count(rows), digest, like.attributes)

    def with_nodes(self, root: Node, wanted: Mapping[str, Node | None]) -> Node:
        """Return `root` with these nodes at these paths, whose parents it or `wanted` must have.

        A directory without a digest keeps the contents of the directory that is there.
        """
        by_directory: dict[str, dict[str, Node | None]] = {"": {}}
        for path, node in wanted.items():
            by_directory.setdefault(paths.parent(path), {})[paths.name_of(path)] = node
            if node is not None and node.kind == "directory" and not node.content:
                by_directory.setdefault(path, {})
        for directory in paths.all_ancestors(wanted):
            by_directory.setdefault(directory, {})
        found = Finder(self._children, root)
        for directory in sorted(by_directory, key=len, reverse=True):
            old = found[directory]
            like = wanted.get(directory, old)
            if like is None or like.kind != "directory":
                continue
            kept = like if like.content else old
            rows = dict(self._children(kept)) if kept and kept.kind == "directory" else {}
            for name, node in by_directory[directory].items():
                if node is None:
                    rows.pop(name, None)
                else:
                    rows[name] = nodes.encode(node)
            edited = self.directory(like, rows)
            by_directory[paths.parent(directory)][paths.name_of(directory)] = edited
        return edited
