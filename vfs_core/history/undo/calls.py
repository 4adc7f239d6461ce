"""What `Filesystem` calls to list records, undo them and check them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import groupby, islice

from vfs_core import paths
from vfs_core._support.collector import fewer_collections
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import find_unless_behind_link
from vfs_core.errors import ConfigError, ConflictError, CorruptError, IncompleteError, NotFoundError
from vfs_core.history import migration
from vfs_core.history.undo import parts, planner, records
from vfs_core.history.undo.held import narrowed
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.lifecycle import joined
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.objects import SavedObjects
from vfs_core.history.undo.records import Record, UndoRecord
from vfs_core.operations.apply import restore
from vfs_core.operations.edits import Node
from vfs_core.operations.files import readers
from vfs_core.operations.landing import ApplyOptions
from vfs_core.views.tree import Tree


@fewer_collections()
def undo_records(
    tree: Tree,
    log: UndoLog,
    joining: Journal | None,
    names: Sequence[str],
    within: Sequence[str] | None,
    *,
    force: bool,
    merge: bool,
    actor: str | None,
) -> str:
    found = in_effect(log, [_finished(tree, log, each) for each in named(log, names)], joining)
    taken: dict[str, list[str] | None] = dict.fromkeys(record.id for record in found)
    if within is None:
        for record in found:
            record.require_visible(tree.hidden)
    if within is not None or any(record.left for record in found):
        found, taken = _narrowed(tree, found, within)
    first, group = found[0].header, _group_of(found)
    label = f"undo: {first.label}"[:200] if len(found) == 1 else f"undo: {len(found)} records"
    reversal = planner.plan(tree.files, log, found, force=force, merge=merge)
    if reversal.conflicts and not force:
        mergeable = not merge and not planner.plan(tree.files, log, found, merge=True).conflicts
        reason = "changed since it was recorded"
        raise ConflictError(reason, paths=reversal.conflicts, mergeable=mergeable)
    if reversal.blocked:
        raise ConflictError("something else is in the way", paths=reversal.blocked)
    with joined(tree, log, joining, label, actor=actor, group=group) as (tracked, journal):
        journal.quota_exempt = True
        restore(tracked, reversal.edits, ApplyOptions(workers=readers(log.state)))
        for name, tags in taken.items():
            earlier = journal.undoes.get(name, [])
            journal.undoes[name] = None if tags is None or earlier is None else earlier + tags
    if reversal.conflicts:
        cause = "it was moved, appended to or cut short without a copy, and has since been replaced"
        causes = dict.fromkeys(reversal.conflicts, cause)
        raise IncompleteError("all else was undone", causes=causes, result=journal.id)
    return journal.id


def named(log: UndoLog, names: Sequence[str]) -> list[Record]:
    """Read the records with these ids, and return them oldest first."""

    def read(name: str) -> Record:
        return _usable(log.read(name) if records.is_id(name) else None, name)

    oldest_first = sorted({name.strip().lower() for name in names}, reverse=True)
    return list(in_parallel(read, oldest_first, readers(log.state)))


def _usable(record: Record | None, name: str) -> Record:
    if record is None or record.outcome == "put back" or record.is_expired:
        raise NotFoundError(f"there is no undo record {name[:50]!r}; it may have expired")
    if record.outcome == "open":
        raise ConflictError("that recording is still running")
    return record


def _finished(tree: Tree, log: UndoLog, record: Record) -> Record:
    if record.outcome != "interrupted":
        return record
    record.require_visible(tree.hidden)
    return _usable(log.fenced(record), record.id)


def _group_of(found: Sequence[Record]) -> str | None:
    groups = {record.header.group for record in found}
    return groups.pop() if len(groups) == 1 else None


def in_effect(log: UndoLog, found: list[Record], joining: Journal | None = None) -> list[Record]:
    """Return `found`, with each record that is partly undone cut down to what is left of it.

    One that is wholly undone stays whole, so that it can be undone again. An undo that is among
    `found` does not count, since it is about to be reversed as well.
    """
    if all(
        len(record.edits) < 2 and not any(e.moved_from for e in record.edits) for record in found
    ):
        return found
    tally = parts.Tally()
    if joining is not None:
        with joining.lock:
            tally.marked(joining.record("done"))
    # A run that version 0.1.0 began has gone on under another group.
    is_old = migration.is_record_id(found[0].id)
    for record in log.newer(found, None if is_old else _group_of(found)):
        tally.marked(record)
    return [tally.marked(record._replace(undoes=())) for record in found]


def _narrowed(
    tree: Tree, found: Sequence[Record], within: Sequence[str] | None
) -> tuple[list[Record], dict[str, list[str] | None]]:
    """Return the records with only the edits to reverse, and the tags of those in each."""
    left = [part for record in found for part in parts.parts_left(record)]
    if within is not None:
        # Hidden paths stay as they are, and no answer tells whether a record has changed one.
        left = [part for part in left if records.visible([part.whole], tree.hidden)]
        recorded = {path for part in left for path in records.touched(part.edit)}
        recorded |= paths.all_ancestors(recorded) | ({""} if recorded else set())
        if missing := [path for path in within if path not in recorded]:
            raise NotFoundError("there is no change to undo at this path", path=missing[0])
        left = [_in_full(tree, part) for part in parts.chosen(left, set(within))]
        if others := parts.unasked(left, set(within)):
            reason = "those paths cannot be undone without this other file, so name it too"
            raise ConfigError(reason, path=others[0])
    by_record = {name: [*some] for name, some in groupby(left, lambda part: part.record_id)}
    kept = [record for record in found if within is None or record.id in by_record]
    return (
        [r._replace(edits=parts.edits_of(by_record.get(r.id, ()))) for r in kept],
        {r.id: [part.tag for part in by_record.get(r.id, ())] for r in kept},
    )


def _in_full(tree: Tree, part: parts.Part) -> parts.Part:
    """A move records only a directory's mode. One that is made anew needs its ACL and owner."""
    if part.edit is part.whole or part.edit.before is None:
        return part
    entry = find_unless_behind_link(tree.files, part.whole.path)
    if entry is None or entry.kind != "directory":
        return part
    node = Node.in_full(tree.files, entry)._replace(entry=None)
    return part._replace(edit=part.edit._replace(before=narrowed(node, part.edit.before)))


def list_undo_records(
    tree: Tree, log: UndoLog, limit: int | None, group: str | None, interrupted: bool
) -> list[UndoRecord]:
    found = log.interrupted(group) if interrupted else log.current(group, limit or 1000)
    pairs = ((each, each.summary(tree.hidden)) for each in found)
    # Skip a record that changed only hidden paths, since its label is likely to name them.
    shown = (seen for record, seen in pairs if seen.paths or not record.edits)
    return list(islice(shown, limit))


def verify_records(log: UndoLog) -> None:
    for record in in_parallel(log.read_listed, log.stored(), readers(log.state)):
        if record is None or record.outcome not in ("done", "interrupted") or record.is_expired:
            continue
        try:
            verify_record(log, record)
        except CorruptError:
            # It is not damage if the record expired, or was erased or purged, during the check.
            if not record.is_expired and log.read(record.id) == record:
                raise


def verify_record(log: UndoLog, record: Record) -> None:
    objects = SavedObjects(log, record)
    for node in objects.nodes():
        deque(objects.of(node), maxlen=0)
