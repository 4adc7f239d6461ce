"""`Branch`: the live tree, which is the branch's newest commit with the staged changes on top."""

from __future__ import annotations

import hashlib
import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from vfs_core import paths
from vfs_core._support.readers import open_blocks
from vfs_core.adapters.git.names import BRANCHES
from vfs_core.adapters.git.objects import DIRECTORY, EMPTY, Commit, Item, leaf
from vfs_core.adapters.git.staging import BLOCK_SIZE, Row, Staging
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, StorageError

if TYPE_CHECKING:
    from vfs_core.adapters.git.repository import Repository

_FEW_ROWS = 500


class Branch:
    """A branch by its `name`. Or, if `name` is empty, the one commit `fixed`.

    Attributes:
        home: The folder for all that the library keeps about it, inside git's directory.
    """

    def __init__(self, repository: Repository, name: str, fixed: bytes | None = None) -> None:
        self.repository = repository
        self.name = name
        self.ref = BRANCHES + name
        self._fixed = fixed
        self._is_born = False
        self.home = Path(repository.folder, "vfs", hashlib.sha256(name.encode()).hexdigest()[:32])
        self.staging = Staging(self.home / "staged")

    def tip(self) -> bytes | None:
        """Return the newest commit, or `None` if there has never been one."""
        was_born = self._is_born  # Read first, since another thread may make the first commit.
        oid = self._fixed or self.repository.target(self.ref)
        if oid is None and was_born:
            # Not `NotFoundError`, which a mirror would take for a tree that has been emptied.
            raise StorageError("the branch has been deleted; its staged changes are kept")
        if oid is not None:
            self._is_born = True
        return oid

    def swap(self, ref: str, old: bytes | None, new: bytes | None) -> bool:
        """As `Repository.swap`, for any ref."""
        with self.staging.writing():
            return self.repository.swap(ref, old, new, self.staging.home / "locking")

    def open(self, place: Place) -> BinaryIO:
        """Return a reader of the file or link at `place`. Call it in the same transaction."""
        item, row = place.item, place.row
        assert item is not None
        if row is None or row.item != item:
            return self.repository.open(item.oid)
        if row.size <= BLOCK_SIZE:
            return io.BytesIO(self.staging.block(row.path, 0))
        committed: list[BinaryIO] = []

        def block(number: int) -> bytes:
            if not committed:
                with self.staging.reading():
                    now = self.staging.at([row.path]).get(row.path)
                    if now is not None and now.item is not None and now.item.oid == item.oid:
                        return self.staging.block(row.path, number)
                if not self.repository.has(item.oid):
                    raise ConflictError(path=row.path)
                committed.append(self.repository.open(item.oid))
            committed[0].seek(number * BLOCK_SIZE)
            return committed[0].read(BLOCK_SIZE)

        return open_blocks(row.size, BLOCK_SIZE, block)


class Place(NamedTuple):
    """One path, in the staged rows and in the branch. `item` is what the two together show."""

    path: str
    row: Row | None
    committed: Item | None
    item: Item | None

    @property
    def is_changed(self) -> bool:
        """Whether a commit would add, change or remove a file or link here."""
        row = self.row
        # The row of a deleted directory says nothing about a file that the branch has gained.
        if row is None or (row.item is None and row.base is None):
            return False
        return leaf(row.item) != leaf(self.committed)

    @property
    def base(self) -> Item | None:
        """The file or link that a change here replaces, as far as its writer could know."""
        return self.row.base if self.row and self.is_changed else leaf(self.committed)


class LiveTree:
    """The live tree of `branch`, for the length of one transaction on its staged changes."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._staging = branch.staging
        self._objects = branch.repository
        self._rows_in: Callable[[str], list[Row]] = self._staging.directly_in
        #: The parents that `way_to` has passed, which the files of a batch share.
        self._passed: dict[str, Place] = {}

    @cached_property
    def tip(self) -> Commit | None:
        """Read it after the first rows: a commit moves the branch before it drops them."""
        oid = self._branch.tip()
        return None if oid is None else self._objects.commit(oid)

    def way_to(self, path: str) -> list[Place]:
        """Return the places from the root down to `path`."""
        way = [*reversed([*paths.ancestors(path)]), path] if path else []
        rows = self._staging.at([each for each in way if each not in self._passed] or [""])
        root = self.tip.root if self.tip else EMPTY
        places = [Place("", None, root, root)]
        for each in way:
            if (place := self._passed.get(each)) is None:
                committed = self._objects.children(places[-1].committed).get(paths.name_of(each))
                place = self._place(each, rows.get(each), committed)
                if each != path:
                    self._passed[each] = place
            places.append(place)
        return places

    def inside(self, directory: Place) -> Iterator[Place]:
        """Yield what is directly in `directory`."""
        rows = {paths.name_of(row.path): row for row in self._rows_in(directory.path)}
        committed = self._objects.children(directory.committed)
        prefix = directory.path and directory.path + "/"
        for name in [*committed, *(name for name in rows if name not in committed)]:
            if (place := self._place(prefix + name, rows.get(name), committed.get(name))).item:
                yield place

    def detach(self, directory: str) -> bool:
        """Load the rows below `directory` if they are few. `inside` then needs no transaction."""
        if len(rows := self._staging.below(directory, _FEW_ROWS)) == _FEW_ROWS:
            return False
        by_parent: dict[str, list[Row]] = {}
        for row in rows:
            by_parent.setdefault(paths.parent(row.path), []).append(row)
        self._rows_in = lambda directory: by_parent.get(directory, [])
        return True

    def lister(self, top: Place) -> Callable[[str], Iterator[Entry]]:
        """Return a function that lists `top`, and once each, the directories that it has shown."""
        shown = {top.path: top}

        def listing(path: str) -> Iterator[Entry]:
            for place in self.inside(shown.pop(path)):
                if (entry := self.entry(place)).kind == "directory":
                    shown[place.path] = place
                yield entry

        return listing

    def staged(self, tops: Sequence[str]) -> list[Place]:
        """Return each place that has a row, and is at, below or above one of `tops`."""
        rows = {row.path: row for top in tops for row in self._staging.below(top)}
        for path in paths.all_ancestors(tops).union(tops):
            rows.update(self._staging.at([path]))
        root, item_at = self.tip and self.tip.root, self._objects.item_at
        return [Place(path, row, item_at(root, path), row.item) for path, row in rows.items()]

    def _place(self, path: str, row: Row | None, committed: Item | None) -> Place:
        if row is None or row.item is not None:
            return Place(path, row, committed, committed if row is None else row.item)
        place = Place(path, row, committed, committed)
        if committed is None or committed.mode != DIRECTORY:
            is_gone = row.base is not None
        else:
            # A deleted directory comes back if someone has since committed a new file in it.
            is_gone = row.emptied == committed.oid or not any(self.inside(place))
        return place._replace(item=None) if is_gone else place

    def entry(self, place: Place) -> Entry:
        item, row = place.item, place.row
        assert item is not None
        if row is not None and row.item is not None:
            return item.entry(place.path, row.size, row.mtime)
        size = self._objects.size(item.oid) if item.kind == "file" else 0
        return item.entry(place.path, size, self.tip and self.tip.time)

    def stage(
        self, way: Sequence[Place], item: Item | None, size: int = 0, blocks: Iterable[bytes] = ()
    ) -> Place:
        """Put `item` at the end of `way`, with its parents. `EMPTY` stands for a directory."""
        *above, place = way[1:]
        now = time.time()
        for index, parent in enumerate(above):
            if parent.row is None or parent.row.item != EMPTY:
                above[index] = parent._replace(row=Row(parent.path, EMPTY, 0, now, parent.base))
        row = Row(place.path, item, size, now, place.base)
        if item is None and place.committed and place.item and place.item.mode == DIRECTORY:
            row = row._replace(emptied=place.committed.oid)
        staged = Place(place.path, row, place.committed, item)
        self._passed.pop(place.path, None)
        if is_needed := self._is_needed(staged):
            self._staging.put(row, blocks)
        else:
            self._staging.drop(place.path)
        for parent, before in zip(reversed(above), way[-2:0:-1], strict=True):
            if not (is_needed := is_needed or self._is_needed(parent)):
                self._staging.drop(parent.path)
            elif parent.row is not None and parent.row is not before.row:
                self._staging.put(parent.row)
            else:
                continue
            self._passed.pop(parent.path, None)
        return staged

    def tidy(self, places: Iterable[Place]) -> None:
        """Drop the rows of `places` that the branch has caught up with."""
        root = self.tip and self.tip.root
        for old in sorted(places, key=lambda place: len(place.path), reverse=True):
            place = old._replace(committed=self._objects.item_at(root, old.path))
            if not self._is_needed(place):
                self._staging.drop(place.path)
            elif place.row is not None and place.row.base and not place.is_changed:
                self._staging.put(place.row._replace(base=None))

    def _is_needed(self, place: Place) -> bool:
        """Whether the live tree would be different without the row of `place`."""
        row, committed = place.row, place.committed
        if row is None or place.is_changed:
            return row is not None
        if committed is None or committed.mode != DIRECTORY:
            return row.item == EMPTY
        return row.emptied == committed.oid or self._staging.has_any_in(place.path)
