"""Where commits come from and go to: the repository itself, or a draft on top of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from io import BytesIO
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter, LinkMet, find, find_unless_behind_link
from vfs_core.adapters.git.branch import Branch, LiveTree, Place
from vfs_core.adapters.git.names import TAGS
from vfs_core.adapters.git.objects import (
    EMPTY,
    LINK,
    Commit,
    Item,
    Layer,
    NewObject,
    Objects,
    file_mode,
    leaf,
    object_id,
)
from vfs_core.adapters.git.staging import BLOCK_SIZE
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, AccessDeniedError, AlreadyExistsError, IsDirectoryError
from vfs_core.history import storage
from vfs_core.operations import files
from vfs_core.views.tree import Tree

IGNORE_FILE_BYTES = 2**20


class Pending(NamedTuple):
    """A live path that is not as it is in the newest commit. `path` is from the repository's root.

    Attributes:
        item: The file or link that is there, `EMPTY` for a directory, or `None`.
        committed: What the commit has there.
        base: The file or link that the commit had there when the path was changed.
    """

    path: str
    item: Item | None
    committed: Item | None
    base: Item | None
    size: int
    open: Callable[[], BinaryIO]

    @property
    def blob(self) -> list[NewObject]:
        """The content that a commit of this path needs, if any."""
        item = leaf(self.item)
        return [NewObject(item.oid, "blob", self.size, self.open)] if item else []


class Work(NamedTuple):
    """The newest commit, and how some paths differ from it."""

    tip: Commit | None
    pending: list[Pending]


class Source(ABC):
    def __init__(self, branch: Branch, objects: Objects) -> None:
        self.branch = branch
        self.objects = objects
        #: For a scope and a commit, what `GitTimeline` found to have last changed that scope.
        self.last_changes: dict[tuple[str, bytes], tuple[Commit, bool]] = {}

    @abstractmethod
    def tip(self) -> bytes | None: ...

    @abstractmethod
    def find(self, name: str) -> bytes | None:
        """Return the commit with this SHA, prefix or ref name."""

    @abstractmethod
    def tags(self) -> Mapping[str, bytes]:
        """Return the commit of each tag."""

    @abstractmethod
    def set_tag(self, name: str, old: bytes | None, new: bytes | None) -> None:
        """Set the tag if it still names the commit `old`."""

    @abstractmethod
    def work(
        self, tree: Tree, scope: str, tops: Sequence[str], *, to_commit: bool
    ) -> AbstractContextManager[Work]:
        """Find what differs at, below and above `tops`, which are paths within `scope`.

        The caller must leave out what `tree` hides. With `to_commit`, no one else stages or commits
        until the block ends.
        """

    @abstractmethod
    def ignore_file(self, tree: Tree, scope: str, path: str) -> bytes:
        """Return the live content of a `.gitignore`, which `tree` need not be able to see."""

    @abstractmethod
    def advance(self, old: bytes | None, new: bytes) -> bool:
        """Move the branch, if it is still at `old`."""


class Staged(Source):
    """The repository, with the changes that are staged for its branch."""

    def __init__(self, branch: Branch) -> None:
        super().__init__(branch, branch.repository)
        self._repository = branch.repository

    def tip(self) -> bytes | None:
        return self.branch.tip()

    def find(self, name: str) -> bytes | None:
        return self._repository.find(name)

    def tags(self) -> Mapping[str, bytes]:
        repository = self._repository
        peeled = ((ref, repository.peeled(repository.target(ref))) for ref in repository.refs(TAGS))
        return {ref.removeprefix(TAGS): commit for ref, commit in peeled if commit}

    def set_tag(self, name: str, old: bytes | None, new: bytes | None) -> None:
        repository, ref = self._repository, TAGS + name
        if (stored := repository.target(ref)) is None:
            repository.require_room_for(ref)
        elif repository.peeled(stored) is None:
            raise AlreadyExistsError(f"the tag {name!r} names something that is not a commit")
        if repository.peeled(stored) == old:
            self.branch.swap(ref, stored, new)

    @contextmanager
    def work(
        self, tree: Tree, scope: str, tops: Sequence[str], *, to_commit: bool
    ) -> Iterator[Work]:
        branch = self.branch
        with branch.staging.writing() if to_commit else branch.staging.reading():
            live = LiveTree(branch)
            places = live.staged([paths.join(scope, top) for top in tops])
            differing = (each for each in places if each.is_changed or each.item == EMPTY)
            yield Work(live.tip, [self._pending(each) for each in differing])
            if to_commit:
                LiveTree(branch).tidy(places)

    def _pending(self, place: Place) -> Pending:
        size, opened = place.row.size if place.row else 0, partial(self.branch.open, place)
        return Pending(place.path, place.item, place.committed, place.base, size, opened)

    def ignore_file(self, tree: Tree, scope: str, path: str) -> bytes:
        with self.branch.staging.reading():
            live = LiveTree(self.branch)
            is_staged = self.branch.staging.at([path])
            if not (is_staged or self.objects.item_at(live.tip and live.tip.root, path)):
                return b""
            place = live.way_to(path)[-1]
            is_file = place.item is not None and place.item.kind == "file"
            return self.branch.open(place).read(IGNORE_FILE_BYTES) if is_file else b""

    def advance(self, old: bytes | None, new: bytes) -> bool:
        return self.branch.swap(self.branch.ref, old, new)


class _DraftObjects(Layer):
    """New objects are kept as files in `state`, since a draft's files can change after a commit."""

    def __init__(self, base: Objects, state: Adapter) -> None:
        super().__init__(base)
        self._state = state

    def add(self, objects: Iterable[NewObject]) -> None:
        for each in objects:
            if not self.has(each.oid):
                with each.open() as reader:
                    chunks = iter(partial(reader.read, BLOCK_SIZE), b"")
                    self._state.write(_file_of(each.oid), chunks)

    def _own(self, oid: bytes) -> NewObject | None:
        entry = None if self._base.has(oid) else find(self._state, _file_of(oid))
        if entry is None:
            return None
        return NewObject(oid, "blob", entry.size, partial(_open, self._state, entry))


def _file_of(oid: bytes) -> str:
    return f"git/objects/{oid.hex()}"


class Drafted(Source):
    """A draft's commits and tags. They are kept in the draft's `state`, and discarded with it."""

    _HEAD, _TAGS = "git/head", "git/tags"

    def __init__(self, base: Source, state: Adapter) -> None:
        super().__init__(base.branch, _DraftObjects(base.objects, state))
        self._base = base
        self._state = state
        self._lock = Lock()

    def tip(self) -> bytes | None:
        own = storage.read_if_there(self._state, self._HEAD)
        return own[1] if own else self._base.tip()

    def find(self, name: str) -> bytes | None:
        if name in (own := self._own_tags()):
            return own[name] or None
        commits = (each.name for each in storage.files_in(self._state, "git/commits"))
        made = [each for each in commits if len(name) >= 4 and each.startswith(name.lower())]
        return bytes.fromhex(made[0]) if len(made) == 1 else self._base.find(name)

    def _own_tags(self) -> dict[str, bytes]:
        listed = storage.files_in(self._state, self._TAGS)
        return {unquote(each.name): self._state.read(each.path)[1] for each in listed}

    def tags(self) -> Mapping[str, bytes]:
        every = {**self._base.tags(), **self._own_tags()}
        return {name: every[name] for name in sorted(every) if every[name]}

    def set_tag(self, name: str, old: bytes | None, new: bytes | None) -> None:
        self._state.write(f"{self._TAGS}/{quote(name, safe='')}", new or b"")

    @contextmanager
    def work(
        self, tree: Tree, scope: str, tops: Sequence[str], *, to_commit: bool
    ) -> Iterator[Work]:
        with self._lock:
            tip = self.objects.commit(oid) if (oid := self.tip()) else None
            yield Work(tip, list(self._compared(tree, scope, tops, tip and tip.root)))

    def _compared(
        self, tree: Tree, scope: str, tops: Sequence[str], root: Item | None
    ) -> Iterator[Pending]:
        """Compare a listing with the commit, since only the draft knows what it has changed."""
        store, objects = tree.files, self.objects
        live: dict[str, Entry] = {}
        known: dict[str, Item | None] = {}
        for path in sorted(paths.all_ancestors(tops).union(tops)):
            waiting = [(path, objects.item_at(root, paths.join(scope, path)))]
            if entry := find_unless_behind_link(store, path):
                live[path] = entry
            if path in tops:
                for directory, item in waiting:
                    inner = objects.children(item).items()
                    waiting += ((paths.join(directory, name), child) for name, child in inner)
                if entry is not None and entry.kind == "directory":
                    live.update((each.path, each) for each in store.scan(path))
            known.update(waiting)
        for path in known.keys() | live.keys():
            entry, committed = live.get(path), known.get(path)
            item = None if entry is None else _item_of(store, entry)
            if path and (item == EMPTY or item != leaf(committed)):
                size, opened = entry.size if entry else 0, partial(_open, store, entry)
                yield Pending(
                    paths.join(scope, path), item, committed, leaf(committed), size, opened
                )

    def ignore_file(self, tree: Tree, scope: str, path: str) -> bytes:
        if paths.is_within(path, scope):
            try:
                return tree.files.read(paths.relative(path, scope), 0, IGNORE_FILE_BYTES)[1]
            except (*ABSENT, IsDirectoryError, LinkMet):
                return b""
            except AccessDeniedError:
                pass
        return self._base.ignore_file(tree, scope, path)

    def advance(self, old: bytes | None, new: bytes) -> bool:
        self._state.write(f"git/commits/{new.hex()}", b"")
        self._state.write(self._HEAD, new)
        return True


def _open(store: Adapter, entry: Entry | None) -> BinaryIO:
    assert entry is not None
    if entry.kind == "symlink":
        return BytesIO(paths.encode(store.read_link(entry.path)))
    return store.open(entry.path)[1]


def _item_of(store: Adapter, entry: Entry) -> Item:
    if entry.kind == "directory":
        return EMPTY
    known = Item.in_version(entry.version)
    if known is not None and entry.kind != "file":
        return known
    if entry.kind == "symlink":
        target = _open(store, entry).read()
        return Item(LINK, object_id("blob", len(target), [target]))
    if known is None:
        entry, reader = store.open(entry.path)
        known = Item(0, object_id("blob", entry.size, files.stream(entry, reader)))
    return Item(file_mode(entry.mode or 0), known.oid)
