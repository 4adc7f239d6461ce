"""`GitTimeline`: the commits of a branch, by first parent, as a `Timeline`."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, BinaryIO

from vfs_core import paths
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import find_unless_behind_link
from vfs_core.adapters.git.objects import DIRECTORY, EMPTY, LINK, Commit, Item, Layer, Objects, leaf
from vfs_core.adapters.git.repository import is_ref_name
from vfs_core.adapters.git.staging import BLOCK_SIZE
from vfs_core.entries import Attributes, Entry, Kind
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.history.git.sources import IGNORE_FILE_BYTES, Drafted, Pending, Source, Work
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.timeline import Contents, Live, Note, Timeline
from vfs_core.history.revisions.trees import Listing
from vfs_core.operations.edits import Node
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.patterns import IgnoreRules
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.tree import Tree

_CHANGED_IN_THE_BRANCH = (
    "a commit has changed it since it was staged; roll it back to HEAD, which keeps both versions"
)


class _Contents:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects

    def children(self, directory: Node) -> Listing:
        return _Listing(self.objects.children(Item(DIRECTORY, directory.content)), self)

    def chunks(self, content: bytes, size: int) -> Iterator[bytes]:
        with self.open(content, size) as reader:
            yield reader.read(BLOCK_SIZE)
            yield from iter(partial(reader.read, BLOCK_SIZE), b"")

    def open(self, content: bytes, size: int) -> BinaryIO:
        return self.objects.open(content)


@dataclass(slots=True)
class _Row:
    """A node that is made only when it is called, since a file's size costs a read."""

    item: Item
    contents: _Contents

    def __call__(self) -> Node:
        item, objects = self.item, self.contents.objects
        content = objects.read(item.oid) if item.mode == LINK else item.oid
        size = objects.size(item.oid) if item.kind == "file" else 0
        return Node(item.kind, size, content, Attributes(item.permissions))


class _Listing(Mapping[str, Callable[[], Node]]):
    def __init__(self, items: Mapping[str, Item], contents: _Contents) -> None:
        self._items = items
        self._contents = contents

    def __getitem__(self, name: str) -> Callable[[], Node]:
        return _Row(self._items[name], self._contents)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class GitTimeline(Timeline):
    """In a scope, it has the commits that changed the scope's directory, and only that part."""

    def __init__(self, source: Source, scope: str, excluded: Rules) -> None:
        self._source = source
        self._scope = scope
        self._excluded = excluded
        self._objects = self._source.objects
        self._contents = _Contents(self._objects)
        self._tags: Mapping[str, bytes] = {}
        self.reload()

    def __reduce__(self) -> tuple[Any, ...]:
        return GitTimeline, (self._source, self._scope, self._excluded)

    @property
    def contents(self) -> Contents:
        return self._contents

    def covering(self, tree: Tree) -> Tree:
        # As in git, exclusions bind only the files that are not tracked yet. `_Ignoring` has them.
        return tree._replace(excluded=NO_RULES)

    # Reading.

    def reload(self, newest: int | None = None) -> None:
        self._tip = self._source.tip()

    def revisions(self, start: Recorded | None = None) -> Iterator[Recorded]:
        oid, is_first = bytes.fromhex(start.revision.id) if start else self._tip, True
        while oid is not None:
            commit, is_own = self._last_change(oid)
            if is_own or is_first:
                yield self._recorded(commit, is_own)
            oid, is_first = commit.parent, False

    def _last_change(self, start: bytes) -> tuple[Commit, bool]:
        """Return the last commit up to `start` that changed the scope, or else the first of all."""
        commit = self._objects.commit(start)
        if not self._scope:
            return commit, True
        known, root = self._source.last_changes, self._root_of(commit)
        while (found := known.get((self._scope, commit.oid))) is None:
            parent = self._objects.commit(commit.parent) if commit.parent else None
            if (is_own := self._root_of(parent) != root) or parent is None:
                found = commit, is_own
                break
            commit = parent
        if len(known) > 10_000:
            known.clear()
        known[self._scope, start] = found
        return found

    def _root_of(self, commit: Commit | None) -> Item:
        return _scope_in(self._objects, commit.root if commit else EMPTY, self._scope)

    def _recorded(self, commit: Commit, is_own: bool) -> Recorded:
        # A commit that does not concern the scope only stands for its being empty.
        note = (commit.message, commit.author or None) if is_own else ("", None)
        parent, moment = (
            commit.parent and commit.parent.hex(),
            datetime.fromtimestamp(commit.time, UTC),
        )
        root = _Row(self._root_of(commit), self._contents)()
        return Recorded(Revision(commit.oid.hex(), parent or None, *note, moment), root, NO_RULES)

    def named(self, name: str) -> Recorded | None:
        oid = self._source.find(name)
        return None if oid is None else self._recorded(*self._last_change(oid))

    # Tags.

    def tags(self) -> dict[str, str]:
        self._tags = self._source.tags()
        return {name: self._last_change(oid)[0].oid.hex() for name, oid in self._tags.items()}

    def set_tag(self, name: str, revision: Revision | None) -> None:
        if self._scope:
            raise AccessDeniedError("tags belong to the whole repository, not to a scope")
        if revision and (not is_ref_name(name) or re.fullmatch("[0-9a-fA-F]{40}", name)):
            raise ConfigError(f"git does not allow the tag name {name[:50]!r}")
        self._source.set_tag(name, self._tags.get(name), revision and bytes.fromhex(revision.id))

    # Committing.

    def look(self, tree: Tree, path: str) -> Live:
        with self._source.work(tree, self._scope, [path], to_commit=False) as work:
            chosen, _ = self._choose(tree, work, [path])
            changes = [each for each in chosen if leaf(each.item) != leaf(each.committed)]
            return self._live(tree, work.tip, changes, keep_directories=False)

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
        if "\0" in note.message:
            raise ConfigError("a commit's message cannot hold a NUL character")
        exactly = back_to is not None
        for _ in attempts(CONTENTION_SECONDS):
            with self._source.work(tree, self._scope, tops, to_commit=True) as work:
                chosen, ignored = self._choose(tree, work, tops, restored, back_to)
                if must_exist:
                    self._require_known(tree, work, tops, ignored)
                changes = [each for each in chosen if leaf(each.item) != leaf(each.committed)]
                self._require_no_conflict(tree, changes, tops if exactly else ())
                if (commit := self._commit(work.tip, changes, note)) is None:
                    continue
                self._tip = commit.oid
                directories = [each for each in chosen if exactly and each.item == EMPTY]
                live = self._live(tree, commit, directories, keep_directories=True)
            return self._recorded(*self._last_change(commit.oid)), live._replace(ignored=ignored)
        raise ConflictError("other commits kept getting in first")

    def _choose(
        self,
        tree: Tree,
        work: Work,
        tops: Sequence[str],
        restored: Container[str] | None = None,
        back_to: Recorded | None = None,
    ) -> tuple[list[Pending], dict[str, Kind]]:
        """Return what this view can see and commit, and what is ignored."""
        others = self._source.branch.repository.ignore_files
        read = partial(self._source.ignore_file, tree, self._scope)
        ignoring = [_Ignoring(self._excluded, read, others)]
        if back_to is not None:
            # Or undoing a rollback that took away a `.gitignore` would commit what it kept out.
            root = self._objects.commit(bytes.fromhex(back_to.revision.id)).root
            ignoring.append(_Ignoring(NO_RULES, partial(self._ignore_file_in, root), others))
        chosen, ignored, named = [], {}, set(tops)
        for each in work.pending:
            if not each.path.startswith(self._scope and self._scope + "/"):
                continue
            path = paths.relative(each.path, self._scope)
            # Of what is above `tops`, only a directory that has replaced a file is needed.
            if each.item != EMPTY and named.isdisjoint(("", path, *paths.ancestors(path))):
                continue
            kinds = {item.mode == DIRECTORY for item in (each.item, leaf(each.committed)) if item}
            if tree.hidden.mentions(path) and any(tree.hidden.matches(path, k) for k in kinds):
                continue
            is_tracked = (
                each.base or leaf(each.committed) or (each.committed and each.item == EMPTY)
            )
            if restored is not None:
                # Not what was ignored until the rollback took away a `.gitignore`.
                chosen += [each] if path in restored else []
            elif not is_tracked and any(says(each.path, each.item == EMPTY) for says in ignoring):
                ignored[path] = (each.item or EMPTY).kind
            else:
                chosen.append(each)
        return chosen, ignored

    def _ignore_file_in(self, root: Item, path: str) -> bytes:
        item = self._objects.item_at(root, path)
        if item is None or item.kind != "file":
            return b""
        return self._objects.open(item.oid).read(IGNORE_FILE_BYTES)

    def _require_known(
        self, tree: Tree, work: Work, tops: Sequence[str], ignored: Container[str]
    ) -> None:
        root, staged = self._root_of(work.tip), {each.path for each in work.pending}
        for top in tops:
            if top in ignored:
                raise UnsupportedError(
                    "git ignores this, or history_exclude leaves it out", path=top
                )
            if not self._objects.item_at(root, top) and paths.join(self._scope, top) not in staged:
                raise NotFoundError("in neither the live tree nor the newest revision", path=top)

    def _require_no_conflict(
        self, tree: Tree, changes: list[Pending], rolled_back: Sequence[str]
    ) -> None:
        overtaken = (each.path for each in changes if each.base != leaf(each.committed))
        found = [paths.relative(path, self._scope) for path in overtaken]
        # A rollback replaces both versions, so it only has to keep the staged one in a commit.
        named = set(rolled_back)
        found = [
            path
            for path in found
            if named.isdisjoint(("", path, *paths.ancestors(path)))
            or tree.protected.matches(path, False)
        ]
        if found:
            raise ConflictError(_CHANGED_IN_THE_BRANCH, paths=sorted(found))

    def _commit(self, tip: Commit | None, changes: list[Pending], note: Note) -> Commit | None:
        """Return the commit that has `changes`, or `None` if the branch has moved on."""
        if tip is not None and not changes:
            return tip
        source, objects, before = self._source, self._objects, tip.root if tip else EMPTY
        trial = Layer(objects)
        clashes: list[str] = []
        root = trial.edited(before, {each.path: leaf(each.item) for each in changes}, clashes)
        if clashes:
            # Above a scope, it is the scope's own root that is in the way.
            shown = {paths.relative(path, self._scope) for path in clashes}
            reason = "committing it would drop other files that the branch has there; move it away"
            raise ConflictError(reason, paths=sorted(shown))
        people = source.branch.repository.signatures(note.author)
        commit = trial.write_commit(root, [tip.oid] if tip else [], *people, note.message)
        trial.add(blob for each in changes for blob in each.blob)
        trial.hand_down()
        return commit if source.advance(tip and tip.oid, commit.oid) else None

    def _live(
        self, tree: Tree, tip: Commit | None, changes: list[Pending], *, keep_directories: bool
    ) -> Live:
        objects, root = self._objects, tip.root if tip else EMPTY
        if changes:
            self._contents.objects = objects = scratch = Layer(objects)
            for each in changes:
                if each.item is not None and each.item.mode == LINK:
                    scratch.write("blob", each.open().read())
                else:
                    scratch.add(each.blob)  # Only for its size.
            wanted = {e.path: e.item if keep_directories else leaf(e.item) for e in changes}
            root = scratch.edited(root, wanted)
        root = _scope_in(objects, root, self._scope)

        def entry(path: str) -> Entry | None:
            if isinstance(self._source, Drafted):  # A draft has versions of its own.
                return find_unless_behind_link(tree.files, path)
            item = objects.item_at(root, path)
            return item and item.entry(path, _Row(item, self._contents)().size, None)

        return Live(_Row(root, self._contents)(), entry)


def _scope_in(objects: Objects, root: Item, scope: str) -> Item:
    item = objects.item_at(root, scope)
    return item if item is not None and item.mode == DIRECTORY else EMPTY


class _Ignoring:
    """A call says whether `history_exclude` or git's ignore files keep out an untracked path.

    `read` returns a `.gitignore`, and `read_others` the files that are outside the tree.
    """

    def __init__(
        self, excluded: Rules, read: Callable[[str], bytes], read_others: Callable[[], list[bytes]]
    ) -> None:
        self._excluded = excluded.for_walk()
        self._read, self._read_others = read, read_others
        self._rules_in = cache(self._find_rules)
        self._is_in_ignored = cache(lambda path: bool(path) and self(path, True))

    def __call__(self, path: str, is_directory: bool) -> bool:
        if self._is_in_ignored(paths.parent(path)) or self._excluded(path, is_directory):
            return True
        for directory, lines in self._rules_in(paths.parent(path)):
            if (
                verdict := lines.verdict(paths.relative(path, directory), is_directory)
            ) is not None:
                return verdict
        return False

    def _find_rules(self, directory: str) -> list[tuple[str, IgnoreRules]]:
        """Return the rules that apply in `directory`, strongest first, and where each is from."""
        if directory:
            outer = self._rules_in(paths.parent(directory))
        else:
            outer = [("", lines) for each in self._read_others() if (lines := _lines(each))]
        own = _lines(self._read(paths.join(directory, ".gitignore")))
        return [(directory, own), *outer] if own else outer


def _lines(data: bytes) -> IgnoreRules | None:
    lines = (line.removesuffix("\r") for line in paths.decode(data).split("\n"))
    return IgnoreRules(e for e in lines if len(e) <= paths.MAX_PATH_BYTES) if data else None
