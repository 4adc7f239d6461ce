"""Snapshots of a watched tree, which look only at what has changed since a stored one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.changes import Mark, outermost
from vfs_core.errors import CorruptError, RevisionNotFoundError
from vfs_core.history.objects.contents import ObjectWriter
from vfs_core.history.revisions import snapshot
from vfs_core.history.revisions.log import Log
from vfs_core.history.revisions.snapshot import NOTHING_WRITTEN, Earlier, Snapshot
from vfs_core.history.revisions.store import RevisionStore, StoredObjects
from vfs_core.history.revisions.trees import differing
from vfs_core.operations.edits import Node
from vfs_core.views.tree import Tree

#: Views that hide different paths each have a baseline of their own.
_MOST_VIEWS = 16


class _Baseline(NamedTuple):
    """At `mark`, the live tree was `root` but for the `doubtful` paths. `log` stores all of it."""

    mark: Mark
    root: Node
    doubtful: frozenset[str]
    log: Log


def take(
    tree: Tree,
    store: RevisionStore,
    log: Log,
    writer: ObjectWriter | None = None,
    top: str = "",
    *,
    back_to: Node | None = None,
    written: Mapping[str, Node] = NOTHING_WRITTEN,
) -> Snapshot:
    """As `snapshot.take` of `top`, but trust the tracker about the paths that it does not report.

    It can miss a write. So look also at each path that another commit has changed since, and at
    each that a rollback to the root `back_to` would change.
    """

    def look(within: Sequence[str], over: Earlier | None = None) -> Snapshot:
        with_entries = back_to is not None
        return snapshot.take(tree, log, writer, within, over, with_entries, written)

    mark, newest = tree.files.changed_since(None).mark, log.newest()
    base: _Baseline | None = mark and store.cache.baselines.get((mark.view, tree.excluded))
    if base is not None and log.for_reuse().continues(base.log):
        mark, changed = tree.files.changed_since(base.mark)
        children = StoredObjects(store, log).children
        # If the baseline has been pruned meanwhile, or is damaged, a scan needs none of it.
        with suppress(RevisionNotFoundError, CorruptError):
            later = newest.root if newest and newest != base.log.newest() else None
            others = filter(None, (back_to, later))
            disputed = (path for root in others for path in differing(children, base.root, root))
            suspects = outermost([*changed, *base.doubtful, *disputed])
            inside = [path for path in suspects if paths.is_within(path, top)]
            is_whole = any(paths.is_within(top, path) for path in suspects)
            is_quick = not is_whole and snapshot.are_few(tree, base.root, len(inside))
            # Listed by itself, a directory above a mount seems empty if it cannot be read.
            if is_quick and all(len(tree.files.addresses(path)) < 2 for path in inside):
                live = look(inside, Earlier(base.root, children))
                return live._replace(mark=None if top else mark)
    live = look([top])._replace(mark=None if top else mark)
    if writer is None and newest:
        remember(tree, store, log, live, newest.root)
    return live


def remember(tree: Tree, store: RevisionStore, log: Log, live: Snapshot, stored: Node) -> None:
    """Start the next snapshot from `stored`, a root in `log` that is much like that of `live`."""
    if live.mark is None or not log.for_reuse().segments:
        return
    objects, baselines = StoredObjects(store, log), store.cache.baselines
    objects.unsaved = live.directories
    with suppress(RevisionNotFoundError, CorruptError):
        doubtful = frozenset([*differing(objects.children, stored, live.root), *live.missed])
        if len(baselines) >= _MOST_VIEWS:
            baselines.clear()
        baselines[live.mark.view, tree.excluded] = _Baseline(live.mark, stored, doubtful, log)
