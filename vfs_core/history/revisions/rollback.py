"""Rolling back: commit the live tree, restore a revision, and commit the result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core.adapter import PLAIN_WRITE, Content, WriteOptions, find
from vfs_core.errors import NotFoundError, UnsupportedError, VFSError
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import snapshot as snapshots
from vfs_core.history.revisions.committing import commit, commit_snapshot, left_out_by
from vfs_core.history.revisions.packs import Objects
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.snapshot import Snapshot
from vfs_core.history.revisions.trees import Difference, Node, differences
from vfs_core.operations.apply import Step, Wanted, restore, whole_if_small
from vfs_core.operations.files import readers
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.stack import Stack


def rollback(stack: Stack, revision: Revision | str, path: str) -> Revision:
    stack.writable_history()
    log = logs.load(stack)
    target = log.resolve(revision)
    if path:
        _require_restorable(stack, Objects(stack, log), target, path)
    name = target.revision.id
    _, live = commit_snapshot(stack, f"Before rollback to {name}", None, exactly=True)
    objects = Objects(stack, logs.load(stack))
    objects.unsaved_trees = live.trees
    planned = _plan(stack, objects, live, target, path)
    try:
        _land(stack, objects, planned, live, quota_exempt=False)
    except BaseException:
        # The old and the wanted tree are both revisions, so nothing is lost if this fails too.
        with suppress(VFSError):
            _put_back(stack, planned, live)
        raise
    return commit(stack, f"Roll back {path + ' ' if path else ''}to {name}", None)


def _require_restorable(stack: Stack, objects: Objects, target: Recorded, path: str) -> None:
    stack.require_visible(path)
    if stack.protected.mentions(path):
        admit(stack.files, [Intent(path, None, "directory")])
    node = _node_at(objects, target.root, path)
    found = find(stack.files, path) if node is None else None
    is_directory = (node or found or target.root).kind == "directory"
    if target.left_out.plus(stack.excluded).matches(path, is_directory):
        raise UnsupportedError("this path is left out of the revision", path=path)
    if node is None and found is None:
        raise NotFoundError("in neither the revision nor the live tree", path=path)


def _node_at(objects: Objects, root: Node, path: str) -> Node | None:
    node: Node | None = root
    for name in path.split("/"):
        node = objects.children(node).get(name) if node and node.kind == "directory" else None
    return node


def _plan(
    stack: Stack, objects: Objects, live: Snapshot, target: Recorded, within: str
) -> list[Difference]:
    untouchable = left_out_by(stack).plus(target.left_out, stack.protected)
    is_in_target = not within or _node_at(objects, target.root, within) is not None
    planned = []
    for each in differences(
        objects.children, live.root, target.root, within, untouchable.for_walk()
    ):
        if not paths.is_within(each.path, within):
            # Restore a missing parent with its mode, which may be what kept the path private.
            is_needed = each.old is None and is_in_target
        else:
            # Include empty directories, which on S3 would vanish with their last file.
            is_needed = each.is_change or (each.new is not None and not each.new.size)
        if is_needed:
            planned.append(each)
    return planned


def _land(
    stack: Stack,
    objects: Objects,
    planned: Sequence[Difference],
    live: Snapshot,
    quota_exempt: bool,
) -> None:
    steps = [
        Step(path, old and live.entry(path), new and _wanted(objects, new))
        for path, old, new in planned
    ]
    restore(stack.files, steps, quota_exempt=quota_exempt, workers=readers(stack.history()))


def _wanted(objects: Objects, node: Node) -> Wanted:
    def load() -> tuple[Content, WriteOptions]:
        return whole_if_small(node.size, objects.blocks(node)), PLAIN_WRITE

    if node.kind == "symlink":
        return Wanted("symlink", target=objects.link_target(node))
    return Wanted(node.kind, node.size if node.kind == "file" else 0, node.mode, load)


def _put_back(stack: Stack, planned: Sequence[Difference], before: Snapshot) -> None:
    """Reverse a failed rollback, except on paths that someone else has changed since."""
    log = logs.load(stack)
    now = snapshots.take(stack, log)
    objects = Objects(stack, log)
    objects.unsaved_trees = {**before.trees, **now.trees}
    left = {each.path: each for each in planned}

    def is_ours(path: str, found: Node | None) -> bool:
        if path not in left:
            return False
        _, old, wanted = left[path]
        if found is None:
            # A link, or a path that changes kind, is removed before it is made again.
            return wanted is None or old is None or not old.kind == wanted.kind == "file"
        if wanted is None:
            return False
        return found.kind == wanted.kind and (
            found.kind == "directory" or found.digest == wanted.digest
        )

    found = differences(objects.children, now.root, before.root, "", lambda *_: False)
    reverse = [each for each in found if each.is_change and is_ours(each.path, each.old)]
    _land(stack, objects, reverse, now, quota_exempt=True)
