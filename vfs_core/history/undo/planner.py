"""Planning the edits that reverse recorded ones.

It walks back through the records, and keeps track of what each path would hold at each point: a
file that is in the tree now, perhaps elsewhere or longer, or one that a record has saved.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, LinkMet, ScanOptions, find, find_unless_behind_link
from vfs_core.entries import Attributes, Entry
from vfs_core.errors import ABSENT
from vfs_core.history.undo.held import Held, Merger, Step, before_at, holds, is_directory, node_of
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.objects import SavedObjects
from vfs_core.history.undo.records import Record, touched
from vfs_core.history.undo.walk import Walk
from vfs_core.operations import files, spelling
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, restoring

Holdings = dict[str, Held | None]


class Reversal(NamedTuple):
    edits: list[Edit]
    #: Paths that no longer hold what the records left. They have no edit.
    conflicts: list[str]
    #: The `conflicts` that do not hold their content from before the first change either, so that
    #: someone else may have built on a recorded change.
    overtaken: list[str]
    #: The `conflicts` that something else is in the way of, such as a directory with new files.
    blocked: list[str]
    #: What each recorded path is to hold.
    held: Holdings


def plan(
    store: Adapter,
    log: UndoLog,
    oldest_first: Iterable[Record],
    *,
    force: bool = False,
    merge: bool = False,
    putting_back: bool = False,
) -> Reversal:
    """Plan how to reverse records.

    `merge` keeps later changes to other lines of a text file. `force` overwrites the conflicts that
    remain, as far as the bytes are to be had. When `putting_back`, a moved file goes back even if
    it has been written to since.
    """
    steps = steps_of(store, log, oldest_first)
    recorded = [step.edit for step in steps]
    live = observe(store, steps)
    implicit = _implicit_directories(store, steps, live)
    present = dict(live)
    live |= dict.fromkeys(implicit)
    walk = partial(Walk, steps, live, putting_back, partial(_is_implicit, store))
    done = walk()
    if out_of_order := done.conflicts:
        # Records that ran at the same time may have landed in another order than they began in.
        done = walk(reordered=out_of_order)
    walk = partial(walk, reordered=out_of_order)
    if merge and done.conflicts:
        in_order = with_moves(done.conflicts, recorded)
        walk = partial(walk, reordered=out_of_order - in_order, merger=Merger())
        done = walk()
    forced: set[str] = set()
    while force and (more := with_moves(done.conflicts, recorded) - forced):
        forced |= more
        done = walk(forced=forced)
    conflicts, blocked = set[str](), set[str]()
    while True:
        blocked.update(_blocked(store, present, done.held))
        if done.conflicts | blocked <= conflicts:
            break
        conflicts |= done.conflicts | blocked
        done = walk(forced=forced, left_alone=with_moves(conflicts, recorded))
    first = {path: edit for edit, _ in reversed(steps) for path in touched(edit)}
    overtaken = (path for path in conflicts if not holds(live[path], before_at(first[path], path)))
    edits = [
        edit._replace(before=implicit[edit.path]) if edit.path in implicit else edit
        for edit in _edits(store, live, done.held)
    ]
    edits += [*_lost_parents(store, edits), *_emptied_directories(store, edits)]
    return Reversal(edits, sorted(conflicts), sorted(overtaken), sorted(blocked), done.held)


def steps_of(store: Adapter, log: UndoLog, oldest_first: Iterable[Record]) -> list[Step]:
    steps: list[Step] = []
    for record in oldest_first:
        objects = SavedObjects(log, record)
        steps += (Step(edit, objects) for edit in record.edits)
    recorded = spelling.spelled_alike(store, [step.edit for step in steps])
    return [Step(edit, step.objects) for edit, step in zip(recorded, steps, strict=True)]


def observe(store: Adapter, steps: Sequence[Step]) -> Holdings:
    """Return what each path of `steps` holds now."""
    last = {path: edit for edit, _ in steps for path in touched(edit)}
    # A file that was only moved, without a copy, is not looked at any closer than that.
    edits = [step.edit for step in steps]
    changed = with_moves((e.path for e in edits if e.saved or e.moved_from is None), edits)
    misspelled = spelling.misspelled(store, last)
    find_entry = files.finder(store)
    whole: dict[str, bytes] = {}

    def chunks(path: str, size: int, offset: int, length: int) -> Iterable[bytes]:
        if size > SMALL_FILE:
            return files.stream(*store.open(path), offset=offset, length=length)
        # One log may have thousands of appends to check, so the last file that was read is kept.
        if (data := whole.get(path)) is None:
            whole.clear()
            whole[path] = data = store.read(path)[1]
        return [data[offset : offset + length]]

    def look(path: str) -> Held | None:
        try:
            if path in misspelled or (entry := find_entry(path)) is None:
                return None
            if entry.kind != "file":
                return Held(Node.in_full(store, entry), None)
            after, content = last[path].after, b""
            if after and after.content and entry.size == after.size:
                entry, reader = store.open(path)
                content = content_id(files.stream(entry, reader))
            node = Node.in_full(store, entry) if content or path in changed else Node.of(entry)
            return Held(node._replace(content=content), partial(chunks, path, entry.size))
        except (*ABSENT, LinkMet):
            return None

    return dict(zip(last, in_parallel(look, last, files.readers(store)), strict=True))


def _is_implicit(store: Adapter, path: str) -> bool:
    """Whether a directory at `path` can appear without an edit, here or in a draft's base."""
    is_bucket = store.supports("remote", path) and not store.supports("modes", path)
    return is_bucket or store.supports("implicit_directories", path)


def _implicit_directories(
    store: Adapter, steps: Sequence[Step], live: Holdings
) -> dict[str, Node | None]:
    """Return the directories that no record made, and that vanish with the files below them."""
    recorded = {p for edit, _ in steps if any(map(is_directory, edit[1:3])) for p in touched(edit)}
    return {
        path: node_of(live[path])
        for path in paths.all_ancestors(live).intersection(live) - recorded
        if is_directory(node_of(live[path])) and _is_implicit(store, path)
    }


def with_moves(chosen: Iterable[str], edits: Iterable[Edit]) -> set[str]:
    """Return `chosen`, and every path that a file was moved to or from on its way to one."""
    partners: dict[str, list[str]] = {}
    for edit in edits:
        if edit.moved_from is not None and not is_directory(edit.after):
            partners.setdefault(edit.path, []).append(edit.moved_from)
            partners.setdefault(edit.moved_from, []).append(edit.path)
    found = set(waiting := list(chosen))
    while waiting:
        waiting += (new := set(partners.get(waiting.pop(), ())) - found)
        found |= new
    return found


def _blocked(store: Adapter, live: Holdings, wanted: Holdings) -> Iterator[str]:
    """Yield the paths that cannot be given what is `wanted`, as something else is in the way."""
    returning = [path for path, held in wanted.items() if held and held is not live[path]]
    leaves = {path for path, held in wanted.items() if held and not is_directory(held.node)}

    # A file is above it.
    parents = paths.all_ancestors(returning)
    unknown = list(paths.all_ancestors(p for p in returning if not live[p]) - wanted.keys())
    found = in_parallel(partial(find_unless_behind_link, store), unknown, files.readers(store))
    closed = {entry.path for entry in found if entry and entry.kind != "directory"}
    closed.update(parent for parent, _ in spelling.matches(store, parents, leaves))
    if closed:
        yield from (path for path in returning if not closed.isdisjoint(paths.ancestors(path)))

    # A directory is in its place, and cannot be emptied.
    directories = (path for path, held in live.items() if is_directory(node_of(held)))
    for directory, path in spelling.matches(store, directories, leaves):
        inside = store.scan(directory, ScanOptions(details=False, everything=True))
        if any(_stays(store, entry, wanted) for entry in inside):
            yield path

    # Its name is taken under another spelling.
    needed = parents.union(path for path, held in wanted.items() if held)
    for pair in spelling.respellings(store, sorted(needed)):
        yield from (path for path in pair if wanted.get(path))


def _stays(store: Adapter, entry: Entry, wanted: Holdings) -> bool:
    if entry.path in wanted:
        return wanted[entry.path] is not None
    return entry.kind != "directory" or not _is_implicit(store, entry.path)


def _edits(store: Adapter, live: Holdings, wanted: Holdings) -> Iterator[Edit]:
    homes = {held.node.entry.path for held in wanted.values() if held and held.node.entry}
    for path, held in wanted.items():
        there, now = live[path], node_of(live[path])
        if held is None:
            if now is not None:
                yield Edit(path, now, None)
        elif held.node.entry is None:
            # What is there now counts as replaced only if it is not moved away first.
            if edit := _restoring(store, path, held, None if path in homes else there):
                yield edit._replace(before=now)
        elif held.kept < held.node.size:
            yield _extending(store, path, now, held, held.node.entry)
        elif held.node.entry.path != path:
            yield Edit(path, now, held.node, held.node.entry.path)
        elif now and held.node.size != now.size:
            yield Edit(path, now, held.node)


def _extending(store: Adapter, path: str, now: Node | None, held: Held, entry: Entry) -> Edit:
    """Return the edit that gives the file `entry` back the end that was cut off it."""
    node, kept = held.node, held.kept
    tail = partial(held.chunks or (lambda offset, length: ()), kept, node.size - kept)

    def chunks() -> Iterator[bytes]:
        # By now, the file has been renamed to `path`.
        yield from files.stream(*store.open(path), length=kept)
        yield from tail()

    wanted = restoring(node.but(modified_ns=None)._replace(entry=None), None, chunks)
    if entry.path != path:
        return Edit(path, now, wanted, entry.path)
    added = restoring(Node("file", node.size - kept), None, tail)
    return Edit(path, now, wanted, appended=added if kept == entry.size else None)


def _restoring(store: Adapter, path: str, held: Held, replaced: Held | None) -> Edit | None:
    """Return the edit that brings back the saved `held`, unless `replaced` is the same."""
    node, over, added = held.node, node_of(replaced), None
    chunks = held.chunks or (lambda offset, length: ())
    if over and holds(replaced, node):
        over = over._replace(content=node.content or over.content)
        # Keep the edit for an implicit directory, which may be about to vanish with its files.
        is_implicit = is_directory(node) and store.supports("implicit_directories", path)
        if over.same_as(node) and not is_implicit:
            return None
    elif over and _was_cut(held, over) and not store.supports("remote", path):
        # In place, so that a program that has the file open keeps it.
        size = node.size - over.size
        added = restoring(Node("file", size), None, partial(chunks, over.size, size))
    wanted = restoring(node, over, partial(chunks, 0, node.size))
    return Edit(path, None, wanted, appended=added)


def _was_cut(held: Held, now: Node) -> bool:
    """Whether the file `now` is `held`, but for a short part at its end."""
    if not (now.size and now.content and 0 < held.node.size - now.size <= SMALL_FILE):
        return False
    return now._replace(content=held.node.content).same_as(held.node) and held.starts_with(now)


def _lost_parents(store: Adapter, edits: Sequence[Edit]) -> Iterator[Edit]:
    """Yield edits that re-create deleted parents as private, since their modes are unknown."""
    returning = (edit.path for edit in edits if edit.before is None and edit.after)
    for path in paths.all_ancestors(returning) - {edit.path for edit in edits}:
        try:
            if store.supports("modes", path) and find(store, path) is None:
                yield Edit(path, None, Node("directory", attributes=Attributes(0o700)))
        except LinkMet:
            continue


def _emptied_directories(store: Adapter, edits: Sequence[Edit]) -> Iterator[Edit]:
    """Yield edits that remove the implicit directories in one that a file is to replace."""
    planned = {edit.path for edit in edits}
    for path, before, after, *_ in edits:
        if is_directory(before) and after and not is_directory(after) and _is_implicit(store, path):
            for entry in store.scan(path, ScanOptions(details=False)):
                if entry.kind == "directory" and entry.path not in planned:
                    yield Edit.removing(entry)
