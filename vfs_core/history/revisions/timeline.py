"""`Timeline`: what a revision store implements.

Naming a revision, `diff`, `at`, `list_revisions`, `rollback` and hiding are written on top of it.
`LogTimeline` is the library's own store, and a git repository supplies another.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol

if TYPE_CHECKING:
    from vfs_core.entries import Entry, Kind
    from vfs_core.history.revisions.records import Recorded, Revision
    from vfs_core.history.revisions.trees import Listing
    from vfs_core.operations.edits import Node
    from vfs_core.views.tree import Tree


class Note(NamedTuple):
    """What a revision says about itself."""

    message: str
    author: str | None


class Contents(Protocol):
    """Reads the directories and files that nodes refer to."""

    def children(self, directory: Node) -> Listing: ...
    def chunks(self, content: bytes, size: int) -> Iterator[bytes]: ...
    def open(self, content: bytes, size: int) -> BinaryIO: ...


class Live(NamedTuple):
    """Some paths of the live tree, in the form of a revision."""

    root: Node
    #: Returns the entry that a path had, so that a change can be made conditional on it.
    entry: Callable[[str], Entry | None]
    #: Why each path that could not be read was left out.
    missed: Mapping[str, str] = {}
    #: Those of `missed` that kept changing.
    busy: Collection[str] = ()
    #: The kind of each path that is there, but that git ignores.
    ignored: Mapping[str, Kind] = {}


class Timeline(ABC):
    """The revisions and tags of one tree. It is made for one call, and may remember what it read.

    Attributes:
        concurrency: How many files are worth reading at once.
    """

    concurrency = 1

    @property
    @abstractmethod
    def contents(self) -> Contents:
        """The contents of the revisions, and the directories of the last `Live` tree."""

    @abstractmethod
    def reload(self, newest: int | None = None) -> None:
        """Catch up with other writers. With `newest`, only that many revisions will be read."""

    @abstractmethod
    def revisions(self, start: Recorded | None = None) -> Iterator[Recorded]:
        """Yield `start`, by default the newest revision, and then those before it."""

    @abstractmethod
    def named(self, name: str) -> Recorded | None:
        """Return the revision with this tag, id or prefix of an id."""

    @abstractmethod
    def tags(self) -> dict[str, str]:
        """Return the id that each tag names, in sorted order."""

    @abstractmethod
    def set_tag(self, name: str, revision: Revision | None) -> None:
        """Try to set or delete a tag. Do nothing if it has changed since `tags` returned it."""

    @abstractmethod
    def look(self, tree: Tree, path: str) -> Live:
        """Describe what is at and below `path` now, and store nothing."""

    @abstractmethod
    def record(
        self,
        tree: Tree,
        note: Note,
        tops: Sequence[str],
        *,
        must_exist: bool = False,
        back_to: Recorded | None = None,
        restored: Mapping[str, Node | None] | None = None,
    ) -> tuple[Recorded, Live]:
        """Commit what is at and below `tops`. If nothing has changed, reuse the newest revision.

        Args:
            must_exist: Raise if one of `tops` is in neither the tree nor the newest revision.
            back_to: The revision that the paths are about to be rolled back to. That needs all
                of `Live`.
            restored: The paths that a rollback has just changed, with each file that it wrote.
        """

    def newest(self) -> Recorded | None:
        return next(self.revisions(), None)

    def with_ids(self, ids: Iterable[str]) -> dict[str, Revision]:
        """Return the revisions that have these ids, by id."""
        return {each: found.revision for each in ids if (found := self.named(each))}

    def covering(self, tree: Tree) -> Tree:
        """Return `tree`, with the exclusions that hold for all of these revisions."""
        return tree
