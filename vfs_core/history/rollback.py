"""Rolling back: commit what is there, restore a revision as a recording, and commit the result."""

from __future__ import annotations

from functools import partial
from itertools import islice

from vfs_core import paths
from vfs_core._support.changes import outermost
from vfs_core.adapter import Adapter, Content, ScanOptions, find, scan_readable
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import IncompleteError, NotFoundError, UnsupportedError, VFSError
from vfs_core.history.history import History
from vfs_core.history.revisions.committing import log_of_database
from vfs_core.history.revisions.naming import RevisionName, resolve
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.snapshot import are_few
from vfs_core.history.revisions.timeline import Contents, Live, Note
from vfs_core.history.revisions.trees import differences, node_at
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.lifecycle import joined
from vfs_core.operations import steady
from vfs_core.operations.apply import restore
from vfs_core.operations.edits import Edit, Node, Source, restoring
from vfs_core.operations.files import readers
from vfs_core.operations.landing import ApplyOptions
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.tree import Tree, rules_for


def roll_back(
    tree: Tree,
    history: History,
    joining: Journal | None,
    revision: RevisionName,
    path: str,
    author: str | None,
) -> Revision:
    timeline = history.timeline()
    tree, target = timeline.covering(tree), resolve(timeline, revision)
    within = [path]
    if path:
        _require_restorable(tree, timeline.contents, target, path)
        within += _log_to_restore(tree, timeline.contents, target, path)
    name = target.revision.id
    before = Note(f"Before rollback to {name}", author)
    result, live = timeline.record(tree, before, within, back_to=target)
    objects = timeline.contents
    left_out = {
        each: cause
        for each, cause in live.missed.items()
        if not target.left_out.matches(each, True)
    }
    edits = [edit for top in within for edit in _plan(tree, objects, live, target, top, left_out)]
    if edits:
        wanted = {edit.path: edit.after for edit in edits if edit.after and edit.after.source}
        restored: dict[str, Node | None] = {edit.path: None for edit in edits}

        def note_written(entry: Entry) -> None:
            if entry.path in wanted:
                restored[entry.path] = wanted[entry.path]._replace(entry=entry)

        options = ApplyOptions(
            workers=readers(history.state), on_written=note_written, left_out=left_out
        )
        with joined(tree, history.undo, joining, f"rollback to {name}", actor=author) as (
            tracked,
            _,
        ):
            restore(tracked, edits, options)
        changed = (e.path for e in edits if any(paths.is_within(e.path, p) for p in within))
        tops = sorted(outermost(changed))
        if not tops or tree.files.supports("remote") or not are_few(tree, live.root, len(tops)):
            tops = within
        after = Note(f"Roll back {path + ' ' if path else ''}to {name}", author)
        result, _ = timeline.record(tree, after, tops, restored=restored)
    if left_out:
        reason = "all else was rolled back"
        raise IncompleteError(reason, causes=left_out, result=result.revision)
    return result.revision


def _require_restorable(tree: Tree, objects: Contents, target: Recorded, path: str) -> None:
    tree.require_visible(path)
    if tree.protected.mentions(path):
        admit(tree.files, [Intent(path, None, "directory")])
    node = node_at(objects.children, target.root, path)
    found = find(tree.files, path) if node is None else None
    is_directory = (node or found or target.root).kind == "directory"
    if target.left_out.plus(tree.excluded).matches(path, is_directory):
        raise UnsupportedError("this path is left out of the revision", path=path)
    if node is None and found is None:
        raise NotFoundError("in neither the revision nor the live tree", path=path)


def _log_to_restore(tree: Tree, objects: Contents, target: Recorded, path: str) -> list[str]:
    """Return the path of a write-ahead log that has to be rolled back together with `path`."""
    node, wal = (node_at(objects.children, target.root, path + end) for end in ("", "-wal"))
    if node and wal and node.kind == "file":
        start = next(objects.chunks(node.content, node.size))
        return [path + "-wal"] if start.startswith(steady.DATABASE_MAGIC) else []
    # On a remote store, no program has the database open, and asking would cost requests.
    return [] if tree.files.supports("remote", path) else log_of_database(tree, path)


def _plan(
    tree: Tree,
    objects: Contents,
    live: Live,
    target: Recorded,
    within: str,
    left_out: dict[str, str],
) -> list[Edit]:
    untouchable = tree.left_out.plus(target.left_out, tree.protected, rules_for(live.missed))
    is_in_target = node_at(objects.children, target.root, within) is not None
    found = differences(objects.children, target.root, live.root, within, untouchable.for_walk())
    edits = []
    for (path, wanted, now, *_), is_change in found:
        if not paths.is_within(path, within):
            # Restore a missing parent with its mode, which may be what kept the path private.
            is_needed = now is None and is_in_target
        else:
            # Include empty directories, which on S3 would vanish with their last file.
            is_emptied = (
                wanted and now and wanted.kind == "directory" and now.size > wanted.size == 0
            )
            is_needed = is_change or bool(is_emptied)
        # A database that stays as it is would be corrupted by another log, or by having none.
        database = steady.database_of(path) if is_needed else None
        if database and untouchable.matches(database, False):
            is_needed = not steady.is_database(tree.files, database)
        entry, ignored = live.entry(path), live.ignored.get(path)
        if is_needed and any(node and node.kind == "other" for node in (now, wanted)):
            left_out[path] = "a submodule stays as it is"
        elif is_needed and ignored and wanted and {ignored, wanted.kind} != {"directory"}:
            left_out[path] = "something that git ignores is in the way"
        elif is_needed and entry is not None and entry.kind == "other":
            left_out[path] = "a socket, a FIFO or a device is in the way"
        elif is_needed and wanted and _cannot_be_emptied(tree, objects, live, target, path, wanted):
            left_out[path] = "a directory is in the way, and holds what revisions leave out"
        elif is_needed:
            there = now._replace(entry=entry, size=entry.size) if now and entry else None
            edits.append(
                Edit(path, there, wanted and _restored(tree.files, objects, wanted, there))
            )
    return edits


def _cannot_be_emptied(
    tree: Tree, objects: Contents, live: Live, target: Recorded, path: str, wanted: Node
) -> bool:
    """Whether `wanted` is to replace a directory that holds more than a rollback may remove."""
    now = None if wanted.kind == "directory" else node_at(objects.children, live.root, path)
    if now is None or now.kind != "directory":
        return False
    kept = tree.hidden.plus(target.left_out)
    found = differences(objects.children, live.root, None, path, kept.for_walk())
    known = sum(edit.path.startswith(path + "/") for edit, _ in found)
    closed: list[VFSError] = []
    entries = scan_readable(tree.files, path, ScanOptions(details=False), closed.append)
    return len(list(islice(entries, known + 1))) > known or bool(closed)


def _restored(store: Adapter, objects: Contents, node: Node, over: Node | None) -> Node:
    node = restoring(node, over, partial(objects.chunks, node.content, node.size))
    if node.source is None or over is None or over.entry is None or over.kind != "file":
        return node
    has_acls = store.supports("visibility", over.entry.path)
    if store.supports("modes", over.entry.path) or not (has_acls or node.attributes.extras is None):
        return node
    return node._replace(source=Source(partial(_with_acl_of, store, over.entry, node.source)))


def _with_acl_of(store: Adapter, replaced: Entry, source: Source) -> tuple[Content, Attributes]:
    """Load a file for a store where the ACL costs a request, and so is in no revision."""
    content, attributes = source.load()
    now = store.attributes(replaced)
    # A revision in format 1 knows no headers, so those that are there stay.
    extras = now.extras if attributes.extras is None else attributes.extras
    grants = [each for each in now.extras or () if each[0] == "own:grants"]
    return content, attributes._replace(
        content_type=now.content_type if attributes.extras is None else attributes.content_type,
        visibility=now.visibility,
        extras=None if extras is None else tuple(sorted({*extras, *grants})),
    )
