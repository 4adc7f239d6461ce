"""Recording the live tree, or some paths in it, as a revision."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import find_unless_behind_link
from vfs_core.errors import (
    ConflictError,
    IncompleteError,
    LimitError,
    NotFoundError,
    RevisionNotFoundError,
    UnsupportedError,
)
from vfs_core.history import clock
from vfs_core.history.revisions import snapshot as snapshots
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision
from vfs_core.history.revisions.snapshot import Snapshot
from vfs_core.history.revisions.store import PackWriter, RevisionStore, StoredObjects
from vfs_core.history.revisions.trees import Editor, content_in, differences, node_at
from vfs_core.operations import links
from vfs_core.operations.edits import Node
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.tree import Tree, rules_for

WHOLE_TREE = ("",)


class Note(NamedTuple):
    """What a revision says about itself."""

    message: str
    author: str | None


def commit(tree: Tree, store: RevisionStore, note: Note, within: Sequence[str] | None) -> Revision:
    tops = WHOLE_TREE if within is None else _tops(tree, within)
    recorded, snapshot = commit_snapshot(tree, store, note, tops, must_exist=True)
    if snapshot.missed:
        reason = "the revision leaves out what could not be read"
        raise IncompleteError(reason, causes=snapshot.missed, result=recorded.revision)
    return recorded.revision


def _tops(tree: Tree, within: Sequence[str]) -> Sequence[str]:
    """Return the paths that `within` leads to, without those that are inside others."""
    if "" in within:
        return WHOLE_TREE
    located = set()
    for asked in within:
        tree.require_visible(asked)
        path, entry = asked, None
        if tree.files.supports("links", asked) or tree.excluded.mentions(asked):
            path, entry = links.locate(tree.files, asked, follow_last=False)
        if entry is not None and tree.excluded.matches(path, entry.kind == "directory"):
            raise UnsupportedError("revisions leave this path out", path=asked)
        located.add(path)
    return outermost(located)


def outermost(listed: Iterable[str]) -> list[str]:
    unique = set(listed)
    return sorted(path for path in unique if unique.isdisjoint(paths.ancestors(path)))


def commit_snapshot(
    tree: Tree,
    store: RevisionStore,
    note: Note,
    tops: Sequence[str],
    *,
    must_exist: bool = False,
    exactly: bool = False,
    log: Log | None = None,
) -> tuple[Recorded, Snapshot]:
    """Commit what is at and below `tops`, and return the revision and the snapshot that was taken.

    If nothing has changed, the newest revision is reused. With `exactly`, it is not reused if it
    leaves out more than this tree does, since it cannot show that such a path was absent.
    """
    for _ in attempts(CONTENTION_SECONDS):
        log = log or store.load()
        writer = PackWriter(store.state, log, log.epoch)
        try:
            snapshot = snapshots.take(tree, log, writer, tops, with_entries=exactly)
            objects = StoredObjects(store, log)
            objects.unsaved.update(snapshot.directories)
            if must_exist:
                _require_known(tree, objects, log.newest(), snapshot, tops)
        except BaseException:
            writer.abandon()
            raise
        draft = _Draft(tree, snapshot, tops)
        if recorded := publish(store, log, writer, note, draft.over, snapshot, exactly=exactly):
            return recorded, snapshot
        log = None
    raise ConflictError("the history kept being pruned while this commit ran")


def _require_known(
    tree: Tree, objects: StoredObjects, newest: Recorded | None, live: Snapshot, tops: Sequence[str]
) -> None:
    for top in tops:
        roots = (live.root, newest and newest.root)
        if top not in live.missed and not any(node_at(objects.children, e, top) for e in roots):
            if find_unless_behind_link(tree.files, top) is None:
                raise NotFoundError("in neither the live tree nor the newest revision", path=top)


class Proposal(NamedTuple):
    """The tree of a revision that is about to be published."""

    root: Node
    left_out: Rules
    #: The paths that are not to be compared with the revision before it.
    unseen: Rules


class _Draft(NamedTuple):
    tree: Tree
    snapshot: Snapshot
    tops: Sequence[str]

    def over(self, objects: StoredObjects, newest: Recorded | None) -> Proposal:
        """Put the snapshot's paths into the tree of `newest`."""
        tree, live, tops = self
        unseen = tree.left_out.plus(rules_for(live.missed))
        if "" in tops or newest is None:
            return Proposal(live.root, unseen, unseen)
        wanted: dict[str, Node | None] = {}
        for top in tops:
            wanted[top] = node = node_at(objects.children, live.root, top)
            for parent in paths.ancestors(top):
                above = node_at(objects.children, live.root, parent)
                if above is not None:
                    wanted[parent] = above._replace(content=b"")
                elif node is None and not _has_more_than(objects, newest.root, parent, wanted):
                    wanted[parent] = None  # It went with its last file.
        root = Editor(objects.children, objects.unsaved).with_nodes(newest.root, wanted)
        return Proposal(root, _left_out(newest.left_out, unseen, wanted, tops, live.missed), unseen)


def _has_more_than(
    objects: StoredObjects, root: Node, directory: str, wanted: Mapping[str, Node | None]
) -> bool:
    node = node_at(objects.children, root, directory)
    if node is None or node.kind != "directory":
        return node is not None
    return any(wanted.get(f"{directory}/{name}", node) for name in objects.children(node))


def _left_out(
    theirs: Rules,
    mine: Rules,
    wanted: Mapping[str, Node | None],
    tops: Sequence[str],
    missed: Mapping[str, str],
) -> Rules:
    """Return the rules of a revision that has `mine` within `tops`, and `theirs` elsewhere."""
    directories = [top for top in tops if (node := wanted[top]) and node.kind == "directory"]
    kept = NO_RULES
    for rule in theirs:
        if rule not in mine:
            matched = [
                top for top in tops if top in directories or Rules([rule]).matches(top, False)
            ]
            rule = rule._replace(outside=tuple(sorted({*rule.outside, *matched})))
        kept = kept.plus(Rules([rule]))
    own = Rules(rule for rule in mine if rule not in theirs)
    inside = (own.scoped(directory).mounted(directory, ()) for directory in directories)
    return kept.plus(*inside, rules_for(missed))


def publish(
    store: RevisionStore,
    log: Log,
    writer: PackWriter,
    note: Note,
    propose: Callable[[StoredObjects, Recorded | None], Proposal],
    snapshot: Snapshot | None = None,
    *,
    exactly: bool = False,
) -> Recorded | None:
    """Add the tree from `propose` to the log. Return `None` if a prune or erasure came between."""
    start, name = log, os.urandom(ID_LENGTH // 2).hex()
    hints = snapshot.hints if snapshot else {}
    for _ in attempts(CONTENTION_SECONDS):
        newest, objects = log.newest(), StoredObjects(store, log)
        objects.unsaved.update(snapshot.directories if snapshot else {})
        try:
            root, left_out, unseen = propose(objects, newest)
            if newest is not None and not (exactly and set(newest.left_out) - set(left_out)):
                found = differences(objects.children, newest.root, root, "", unseen.for_walk())
                if not any(is_change for _, is_change in found):
                    writer.abandon()
                    _remember(store, log, hints)
                    return newest
        except RevisionNotFoundError:
            return None
        earlier = clock.from_datetime(newest.revision.timestamp) if newest else 0
        timestamp = clock.to_datetime(clock.after(earlier))
        recorded = Recorded(
            Revision(name, newest and newest.revision.id, *note, timestamp), root, left_out
        )
        try:
            writer.add_directories(root, objects.unsaved)
            writer.flush()
            log = store.extend(log, Additions(recorded.encode(), writer.places, hints))
        except LimitError:
            writer.abandon()
            raise
        if any(log.matching(name)):
            store.remember_directories({d: objects.unsaved[d] for d in writer.directories})
            return recorded
        if not log.continues(start) or log.number == start.number:
            # Keep the packs: the revision may have landed and been pruned while later ones still
            # use them. If not, they belong to a past epoch and the next prune removes them.
            return None
    raise ConflictError("other commits kept getting in first")


def _remember(store: RevisionStore, log: Log, hints: Mapping[str, str]) -> None:
    """Save new stamps of unchanged files, so that the next commit need not read them again."""
    rows = {path: hint.rpartition("\n")[2] for path, hint in hints.items()}
    stored = {
        path: hints[path]
        for path, row in rows.items()
        if row[0] != "f" or log.for_reuse().place_of(content_in(row))
    }
    if any(rows[path][0] == "f" for path in stored):
        with suppress(LimitError):
            store.extend(log, Additions(hints=stored))
