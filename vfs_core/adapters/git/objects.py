"""Git's trees and commits, read from and written to any object database."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from io import BytesIO
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core.adapters.git import names
from vfs_core.entries import Entry, Kind
from vfs_core.errors import StorageError

FILE, PROGRAM, LINK, DIRECTORY, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o40000, 0o160000
_KINDS: dict[int, Kind] = {LINK: "symlink", DIRECTORY: "directory", SUBMODULE: "other"}
_PERMISSIONS = {FILE: 0o644, PROGRAM: 0o755, LINK: 0o777, DIRECTORY: 0o755, SUBMODULE: 0o755}
_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]*)\0(.{20})", re.DOTALL)
_PERSON = re.compile(rb"(.*?) ?<(.*?)> ?([0-9]{0,11})")
_ENTRIES_CACHED = 200_000

ObjectKind: TypeAlias = Literal["blob", "tree", "commit"]


def object_id(kind: ObjectKind, size: int, chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha1(b"%s %d\0" % (kind.encode(), size), usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


class Item(NamedTuple):
    """What a name in a tree holds: one of git's five modes, and an object's id."""

    mode: int
    oid: bytes

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.mode, "file")

    @property
    def permissions(self) -> int:
        return _PERMISSIONS[self.mode]

    def entry(self, path: str, size: int, mtime: float | None) -> Entry:
        # A directory's id would reveal whether a hidden path in it has changed.
        version = "" if self.mode == DIRECTORY else f"{self.mode:o}-{self.oid.hex()}"
        kind = self.kind
        return Entry(path, kind, size if kind == "file" else 0, mtime, version, self.permissions)

    @classmethod
    def in_version(cls, version: str) -> Item | None:
        """Return the item that `entry` made this version from, if it did."""
        found = re.fullmatch("([0-7]{6})-([0-9a-f]{40})", version)
        return found and cls(int(found[1], 8), bytes.fromhex(found[2]))


EMPTY = Item(DIRECTORY, object_id("tree", 0, ()))


def leaf(item: Item | None) -> Item | None:
    """Return `item` unless it is a directory. Git tracks only the other kinds."""
    return None if item is None or item.mode == DIRECTORY else item


def file_mode(permissions: int) -> int:
    return PROGRAM if permissions & 0o100 else FILE


class Commit(NamedTuple):
    oid: bytes
    root: Item
    #: The first parent.
    parent: bytes | None
    author: str
    #: The committer's time, in seconds since the epoch.
    time: int
    message: str


class NewObject(NamedTuple):
    """An object whose content is read only when it is stored."""

    oid: bytes
    kind: ObjectKind
    size: int
    open: Callable[[], BinaryIO]


class _Tree(NamedTuple):
    #: The entries without unsafe names, and all of them.
    shown: dict[str, Item]
    every: dict[str, Item]
    data: bytes


_NO_TREE = _Tree({}, {}, b"")


class Objects(ABC):
    """An object database. Objects never change, so what has been parsed is kept."""

    def __init__(self) -> None:
        self._trees: dict[bytes, _Tree] = {}
        self._commits: dict[bytes, Commit] = {}
        self._cached = 0

    @abstractmethod
    def has(self, oid: bytes) -> bool: ...

    @abstractmethod
    def read(self, oid: bytes) -> bytes: ...

    @abstractmethod
    def open(self, oid: bytes) -> BinaryIO: ...

    @abstractmethod
    def size(self, oid: bytes) -> int: ...

    @abstractmethod
    def add(self, objects: Iterable[NewObject]) -> None: ...

    def write(self, kind: ObjectKind, data: bytes) -> bytes:
        oid = object_id(kind, len(data), [data])
        self.add([NewObject(oid, kind, len(data), partial(BytesIO, data))])
        return oid

    def children(self, directory: Item | None) -> Mapping[str, Item]:
        """Return what is in `directory`, without unsafe names. Any other item holds nothing."""
        return self._tree(directory).shown

    def _tree(self, directory: Item | None) -> _Tree:
        if directory is None or directory.mode != DIRECTORY or directory == EMPTY:
            return _NO_TREE
        if (known := self._trees.get(oid := directory.oid)) is None:
            found = _TREE_ENTRY.findall(data := self.read(oid))
            every = {paths.decode(name): Item(_known(int(m, 8)), id) for m, name, id in found}
            known = self._keep(oid, data, every, {n for n in every if not names.is_safe(n)})
        return known

    def _keep(self, oid: bytes, data: bytes, every: dict[str, Item], unsafe: set[str]) -> _Tree:
        self._make_room(len(every))
        shown = {name: every[name] for name in every if name not in unsafe} if unsafe else every
        self._trees[oid] = tree = _Tree(shown, every, data)
        return tree

    def _make_room(self, entries: int) -> None:
        self._cached += entries
        if self._cached > _ENTRIES_CACHED:
            self._trees, self._commits, self._cached = {}, {}, entries

    def item_at(self, root: Item | None, path: str) -> Item | None:
        item = root
        for name in path.split("/") if path else ():
            item = self.children(item).get(name)
        return item

    def commit(self, oid: bytes) -> Commit:
        if (known := self._commits.get(oid)) is None:
            self._make_room(5)
            known = self._commits[oid] = _parsed_commit(oid, self.read(oid))
        return known

    def edited(
        self, root: Item, changes: Mapping[str, Item | None], clashes: list[str] | None = None
    ) -> Item:
        """Write the tree that is `root` with `changes`. A directory goes with its last file.

        `None` removes a leaf, and `EMPTY` makes sure of a directory. If a change can be made only
        by dropping something else, its path is added to `clashes`.
        """
        inside: dict[str, dict[str, Item | None]] = {"": {}}
        for directory in paths.all_ancestors(changes):
            inside[directory] = {}
        for path, item in changes.items():
            inside[paths.parent(path)][paths.name_of(path)] = item
        clashes = [] if clashes is None else clashes
        for directory in sorted(inside, key=len, reverse=True):
            old = self.item_at(root, directory)
            shown, before, _ = tree = self._tree(old)
            every = dict(before)
            for name, item in inside[directory].items():
                if item is None:
                    every.pop(name, None)
                    continue
                path, there = paths.join(directory, name), every.get(name)
                if there is not None and there.mode == DIRECTORY and path not in inside:
                    if item == EMPTY:
                        continue
                    clashes.append(path)
                every[name] = item
            wanted = changes.get(directory)
            if directory and leaf(wanted):
                clashes += [directory] if every else []
                continue
            if directory and not every:
                kept = wanted if directory in changes else leaf(old)
                inside[paths.parent(directory)][paths.name_of(directory)] = kept
                continue
            if leaf(old) and directory not in changes:
                clashes.append(directory)
            data = _patched(tree, every, inside[directory]) or _encoded_tree(every)
            new = Item(DIRECTORY, self.write("tree", data))
            self._keep(new.oid, data, every, set() if shown is before else {*before} - {*shown})
            inside[paths.parent(directory)][paths.name_of(directory)] = new
        return new

    def write_commit(
        self, root: Item, parents: Iterable[bytes], author: str, committer: str, message: str
    ) -> Commit:
        """`author` and `committer` are as git stores them: a name, an address and a time."""
        lines = [f"tree {root.oid.hex()}", *(f"parent {each.hex()}" for each in parents)]
        lines += f"author {author}", f"committer {committer}", "", message
        if message and not message.endswith("\n"):
            lines.append("")
        data = "\n".join(lines).encode("utf-8", "replace")
        oid = self.write("commit", data)
        self._make_room(5)
        self._commits[oid] = made = _parsed_commit(oid, data)
        return made


class Layer(Objects):
    """The objects of `base`, and new ones that `base` does not get. `made` holds those."""

    def __init__(self, base: Objects) -> None:
        super().__init__()
        self._base = base
        self.made: dict[bytes, NewObject] = {}

    def add(self, objects: Iterable[NewObject]) -> None:
        self.made.update((each.oid, each) for each in objects)

    def hand_down(self) -> None:
        """Add what was made to `base`, which then need not read and parse it again."""
        base = self._base
        base.add(self.made.values())
        base._make_room(self._cached)
        base._trees.update(self._trees)
        base._commits.update(self._commits)

    def _own(self, oid: bytes) -> NewObject | None:
        return self.made.get(oid)

    def has(self, oid: bytes) -> bool:
        return bool(self._own(oid)) or self._base.has(oid)

    def read(self, oid: bytes) -> bytes:
        if (own := self._own(oid)) is None:
            return self._base.read(oid)
        with own.open() as reader:
            return reader.read()

    def open(self, oid: bytes) -> BinaryIO:
        return own.open() if (own := self._own(oid)) else self._base.open(oid)

    def size(self, oid: bytes) -> int:
        return own.size if (own := self._own(oid)) else self._base.size(oid)

    def _tree(self, directory: Item | None) -> _Tree:
        is_own = directory and (directory.oid in self._trees or self._own(directory.oid))
        return super()._tree(directory) if is_own else self._base._tree(directory)

    def commit(self, oid: bytes) -> Commit:
        return super().commit(oid) if self._own(oid) else self._base.commit(oid)


def _known(mode: int) -> int:
    """Old versions of git stored other permissions, which git now reads as one of its two."""
    kind = mode & 0o170000
    return kind if kind in _KINDS else file_mode(mode)


def _patched(tree: _Tree, items: Mapping[str, Item], changed: Collection[str]) -> bytes | None:
    """Return the bytes of `tree` with one id replaced, if that is all that makes it `items`."""
    if len(changed) != 1:
        return None
    [name] = changed
    old, new = tree.every.get(name), items.get(name)
    if old is None or new is None or old.mode != new.mode:
        return None
    start = b"%o %s\0" % (old.mode, paths.encode(name))
    is_unique = tree.data.count(start + old.oid) == tree.data.count(old.oid) == 1
    return tree.data.replace(start + old.oid, start + new.oid) if is_unique else None


def _encoded_tree(items: Mapping[str, Item]) -> bytes:
    named = [(paths.encode(name), mode, oid) for name, (mode, oid) in items.items()]
    named.sort(key=lambda each: each[0] + b"/" if each[1] == DIRECTORY else each[0])
    return b"".join([b"%o %s\0%s" % (mode, name, oid) for name, mode, oid in named])


def _parsed_commit(oid: bytes, data: bytes) -> Commit:
    head, _, message = data.partition(b"\n\n")
    fields = dict(line.partition(b" ")[::2] for line in reversed(head.split(b"\n")))

    def text(raw: bytes) -> str:
        try:
            return raw.decode(fields.get(b"encoding", b"utf-8").decode(), "replace")
        except (LookupError, ValueError):
            return raw.decode("utf-8", "replace")

    author, committer = (_PERSON.match(fields.get(n, b"")) for n in (b"author", b"committer"))
    name, address = (author[1], author[2]) if author else (b"", b"")
    try:
        root = Item(DIRECTORY, bytes.fromhex(fields[b"tree"].decode()))
        parent = bytes.fromhex(fields.get(b"parent", b"").decode()) or None
    except (KeyError, ValueError):
        raise StorageError(f"the commit {oid.hex()} is damaged") from None
    person = text(b"%s <%s>" % (name, address) if address else name)
    time = int((committer and committer[3]) or 0)
    return Commit(oid, root, parent, person, time, text(message).removesuffix("\n"))
