"""Planning the edits that reverse recorded ones.

It walks back through the records, and keeps track of what each path would hold at each point: a file
that is in the tree now, perhaps elsewhere or longer, or one that a record has saved.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, LinkMet, find, find_unless_behind_link
from vfs_core.entries import ACCESS_EXTRAS, Attributes
from vfs_core.errors import ABSENT
from vfs_core.history import migration
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.records import Record, touched
from vfs_core.history.undo.saved import SavedObjects
from vfs_core.operations import files, spelling
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, restoring


class Reversal(NamedTuple):
    edits: list[Edit]
    #: Paths that no longer hold what the records left. They have no edit.
    conflicts: list[str]
    #: The `conflicts` that do not hold their content from before the first change either, so that
    #: someone else may have built on a recorded change.
    overtaken: list[str]


class _Step(NamedTuple):
    edit: Edit
    objects: SavedObjects


class _Held:
    """What a path holds at one point. Its bytes are the first `node.size` of those from `chunks`."""

    def __init__(self, node: Node, chunks: Callable[[int, int], Iterable[bytes]] | None) -> None:
        self.node = node
        #: Takes an offset and a length. `None` if the bytes are nowhere to be had.
        self.chunks = chunks
        self._ids = {migration.is_plain_hash(node.content): node.content}

    @classmethod
    def saved(cls, node: Node, step: _Step) -> _Held:
        def chunks(offset: int, length: int) -> Iterator[bytes]:
            # It reads to the end, since that is where a record in format 1 is checked.
            for chunk in step.objects.of(node):
                yield chunk[offset : offset + length]
                length -= max(min(len(chunk) - offset, length), 0)
                offset = max(offset - len(chunk), 0)

        return cls(node._replace(entry=None), chunks if step.edit.saved else None)

    def but(self, node: Node) -> _Held:
        held = _Held(node, self.chunks)
        held._ids = self._ids if node.size == self.node.size else {}
        return held

    def content(self, in_format_1: bool = False) -> bytes:
        if not self._ids.get(in_format_1) and self.chunks is not None:
            hashed = migration.plain_hash if in_format_1 else content_id
            self._ids[in_format_1] = hashed(self.chunks(0, self.node.size))
        return self._ids.get(in_format_1, b"")


def _node(held: _Held | None) -> Node | None:
    return None if held is None else held.node


def _holds(held: _Held | None, node: Node | None) -> bool:
    """Whether `held` is `node`, by kind and content. A file that was not hashed goes by its size."""
    if held is None or node is None or held.node.kind != node.kind:
        return held is None and node is None
    if node.kind != "file":
        return node.kind != "symlink" or held.node.content == node.content
    in_format_1 = migration.is_plain_hash(node.content)
    if held.node.size != node.size and not in_format_1:
        return False
    return not node.content or held.content(in_format_1) == node.content


def plan(
    store: Adapter,
    log: UndoLog,
    oldest_first: Iterable[Record],
    *,
    force: bool = False,
    putting_back: bool = False,
) -> Reversal:
    """Plan how to reverse records.

    `force` overwrites conflicts, as far as the bytes are to be had. When `putting_back`, a moved
    file goes back even if it has been written to since.
    """
    steps: list[_Step] = []
    for record in oldest_first:
        objects = SavedObjects(log, record)
        steps += (_Step(edit, objects) for edit in record.edits)
    live = _observe(store, steps)
    implicit = _implicit_directories(store, steps, live)
    live |= dict.fromkeys(implicit)
    walk = partial(_Walk, steps, live, putting_back)
    done = walk()
    if done.conflicts:
        # Records that ran at the same time may have landed in another order than they began in.
        done = walk(reordered=done.conflicts)
    reordered = done.reordered
    if done.conflicts and force:
        done = walk(reordered=reordered, forced=_with_moves(done.conflicts, steps))
    conflicts, left_alone = set(done.conflicts), set[str]()
    while done.conflicts - left_alone:
        conflicts |= done.conflicts
        left_alone = _with_moves(conflicts, steps)
        done = walk(reordered=reordered, forced=done.forced, left_alone=left_alone)
    first = {path: edit for edit, _ in reversed(steps) for path in touched(edit)}
    overtaken = (path for path in conflicts if not _holds(live[path], _before(first[path], path)))
    edits = [
        edit._replace(before=implicit[edit.path]) if edit.path in implicit else edit
        for edit in _edits(store, live, done.held)
    ]
    return Reversal([*edits, *_lost_parents(store, edits)], sorted(conflicts), sorted(overtaken))


def _before(edit: Edit, path: str) -> Node | None:
    return edit.after if path == edit.moved_from else edit.before


def _is_directory(node: Node | None) -> bool:
    return node is not None and node.kind == "directory"


def _observe(store: Adapter, steps: Sequence[_Step]) -> dict[str, _Held | None]:
    last = {path: edit for edit, _ in steps for path in touched(edit)}
    # A file that was only moved, without a copy, is not looked at any closer than that.
    changed = {e.path for e, _ in steps if e.saved or e.moved_from is None}
    misspelled = spelling.misspelled(store, last)
    whole: dict[str, bytes] = {}

    def chunks(path: str, size: int, offset: int, length: int) -> Iterable[bytes]:
        if size > SMALL_FILE:
            return files.stream(*store.open(path), offset=offset, length=length)
        # One log may have thousands of appends to check, so the last file that was read is kept.
        if (data := whole.get(path)) is None:
            whole.clear()
            whole[path] = data = store.read(path)[1]
        return [data[offset : offset + length]]

    def look(path: str) -> _Held | None:
        try:
            if path in misspelled or (entry := find_unless_behind_link(store, path)) is None:
                return None
            if entry.kind != "file":
                return _Held(Node.in_full(store, entry), None)
            after, content = last[path].after, b""
            if after and after.content and entry.size == after.size:
                entry, reader = store.open(path)
                content = content_id(files.stream(entry, reader))
            node = Node.in_full(store, entry) if content or path in changed else Node.of(entry)
            return _Held(node._replace(content=content), partial(chunks, path, entry.size))
        except (*ABSENT, LinkMet):
            return None

    return dict(zip(last, in_parallel(look, last, files.readers(store)), strict=True))


def _implicit_directories(
    store: Adapter, steps: Sequence[_Step], live: dict[str, _Held | None]
) -> dict[str, Node | None]:
    """Return the directories that no record made, and that vanish with the files below them."""
    recorded = {p for edit, _ in steps if any(map(_is_directory, edit[1:3])) for p in touched(edit)}
    return {
        path: _node(live[path])
        for path in paths.all_ancestors(live).intersection(live) - recorded
        if _is_directory(_node(live[path])) and store.supports("implicit_directories", path)
    }


def _with_moves(chosen: Iterable[str], steps: Sequence[_Step]) -> set[str]:
    """Return `chosen`, and every path that a file was moved to or from on its way to one."""
    partners: dict[str, list[str]] = {}
    for edit, _ in steps:
        if edit.moved_from is not None and not _is_directory(edit.after):
            partners.setdefault(edit.path, []).append(edit.moved_from)
            partners.setdefault(edit.moved_from, []).append(edit.path)
    found = set(waiting := list(chosen))
    while waiting:
        waiting += (new := set(partners.get(waiting.pop(), ())) - found)
        found |= new
    return found


class _Walk:
    """One pass back through `steps`. Afterwards `held` is what each path is to hold."""

    def __init__(
        self,
        steps: Sequence[_Step],
        live: dict[str, _Held | None],
        putting_back: bool,
        reordered: Container[str] = (),
        forced: Container[str] = (),
        left_alone: Container[str] = (),
    ) -> None:
        self.held = dict(live)
        self.reordered, self.forced = reordered, forced
        self.conflicts: set[str] = set()
        self._putting_back = putting_back
        put_off: dict[str, list[_Step]] = {}
        doubted: set[str] = set()
        explained: set[str] = set()
        for step in reversed(steps):
            edit = step.edit
            if edit.path in left_alone or edit.moved_from in left_alone:
                continue
            if self._step_back(step):
                explained.update(touched(edit))
                self._retry(put_off.get(edit.path, []))
            elif edit.path in forced:
                self._force_back(step)
            elif edit.path in reordered and edit.moved_from is None:
                put_off.setdefault(edit.path, []).append(step)
            elif not edit.uncertain:
                is_taken = edit.moved_from and _holds(self.held[edit.path], edit.after)
                self.conflicts.add(edit.moved_from if is_taken and edit.moved_from else edit.path)
            elif all(_holds(self.held[path], _before(edit, path)) for path in touched(edit)):
                explained.update(touched(edit))
            elif edit.moved_from is None or self.held[edit.path] or not self.held[edit.moved_from]:
                doubted.add(edit.path)
        for path, waiting in put_off.items():
            is_back = path in explained or any(_holds(live[path], e.before) for e, _ in waiting)
            if not is_back or not all(edit.uncertain for edit, _ in waiting):
                self.conflicts.add(path)
            self._limit_access(path, steps)
        self.conflicts |= doubted - explained
        self.conflicts.update(
            path
            for path, held in self.held.items()
            if held is not None and held.node.kind == "file" and held.chunks is None
        )

    def _retry(self, waiting: list[_Step]) -> None:
        while (step := next((each for each in waiting if self._step_back(each)), None)) is not None:
            waiting.remove(step)

    def _limit_access(self, path: str, steps: Sequence[_Step]) -> None:
        """The order was inferred, so never grant more access than the path first had."""
        first = next(_before(edit, path) for edit, _ in steps if path in touched(edit))
        held = self.held[path]
        if held and first and first.kind == held.node.kind and held.node.entry is None:
            self.held[path] = held.but(_narrowed(held.node, first))

    def _step_back(self, step: _Step) -> bool:
        """Reverse one edit, if its paths hold what it left."""
        edit, held = step.edit, self.held[step.edit.path]
        now = _node(held)
        if all(each is None or _is_directory(each) for each in (now, edit.before, edit.after)):
            # Undoing a directory loses no data, whatever others have done, so it never conflicts.
            if edit.moved_from is None:
                self._restore(step)
            elif self.held[edit.moved_from] is None:
                self.held[edit.moved_from] = held or _Held(edit.after or Node("directory"), None)
            if edit.moved_from is not None:
                self.held[edit.path] = None
            return True
        if edit.moved_from is not None:
            return self._move_back(step, edit.moved_from, held)
        if edit.appended is not None:
            return self._cut_back(step, edit.appended, held)
        if is_there := _holds(held, edit.after):
            self._restore(step)
        return is_there

    def _restore(self, step: _Step) -> None:
        (path, before, after, *_), held = step.edit, self.held[step.edit.path]
        if before and held and held.node.kind == before.kind and _access_differs(held.node, after):
            # Someone has changed who can read it. Keep their restriction, and never make the old
            # bytes more readable than they were.
            before = _narrowed(before, held.node)
        self.held[path] = before and _Held.saved(before, step)

    def _move_back(self, step: _Step, source: str, held: _Held | None) -> bool:
        edit, at_source = step.edit, self.held[source]
        if held is None or edit.after is None or held.node.kind != edit.after.kind:
            return False
        if not _holds(held, edit.after) and not (self._putting_back and at_source is None):
            return False
        if at_source is not None:
            # The file was copied and its original not yet deleted, if the two are the same.
            is_copy = _holds(at_source, edit.after) and at_source.content() == held.content()
            if not (edit.uncertain and is_copy):
                return False
        elif edit.saved and _access_differs(held.node, edit.after) and _holds(held, edit.after):
            self.held[source] = _Held.saved(_narrowed(edit.after, held.node), step)
        else:
            self.held[source] = held
        self.held[edit.path] = None
        return True

    def _cut_back(self, step: _Step, appended: Node, held: _Held | None) -> bool:
        edit = step.edit
        if held is None or edit.before is None or held.node.kind != "file":
            return False
        added = held.node.size - edit.before.size
        if added != appended.size and not (edit.uncertain and 0 < added < appended.size):
            return False
        if edit.saved and added == appended.size and not _holds(held, edit.after):
            return False
        if not self._has_appended(step, appended, held, added) and held.chunks is not None:
            return False
        if edit.saved and (held.chunks is None or _access_differs(held.node, edit.after)):
            self._restore(step)
        else:
            self.held[edit.path] = held.but(held.node._replace(size=edit.before.size, content=b""))
        return True

    def _has_appended(self, step: _Step, appended: Node, held: _Held, count: int) -> bool:
        """Whether the first `count` appended bytes are where the edit put them."""
        if held.chunks is None or step.edit.before is None:
            return False
        found = held.chunks(step.edit.before.size, count)
        if count == appended.size:
            return content_id(found) == appended.content
        return b"".join(step.objects.of(appended)).startswith(b"".join(found))

    def _force_back(self, step: _Step) -> None:
        edit, held = step.edit, self.held[step.edit.path]
        if edit.moved_from is not None and edit.after is not None:
            is_alike = held is not None and held.node.kind == edit.after.kind
            if edit.saved or not is_alike:
                node = _narrowed(edit.after, held.node) if held and is_alike else edit.after
                held = _Held.saved(node, step)
            self.held[edit.moved_from], self.held[edit.path] = held, None
        elif edit.saved or not (edit.appended and edit.before and held):
            self._restore(step)
        elif held.node.size >= edit.before.size + edit.appended.size and self._has_appended(
            step, edit.appended, held, edit.appended.size
        ):
            self.held[edit.path] = held.but(held.node._replace(size=edit.before.size, content=b""))
        else:
            self._restore(step)


def _access(attributes: Attributes) -> dict[str, str]:
    """Return the extras that say who can read an entry, besides its owner."""
    return {n: v for n, v in attributes.extras or () if n in ACCESS_EXTRAS and n != "owner"}


def _access_differs(now: Node, left: Node | None) -> bool:
    if left is None:
        return True
    mine, theirs = now.attributes, left.attributes
    if mine.visibility != theirs.visibility or theirs.mode not in (None, mine.mode):
        return True
    return None not in (mine.extras, theirs.extras) and _access(mine) != _access(theirs)


def _narrowed(node: Node, other: Node) -> Node:
    """Return `node`, readable only by those who can read `other` too."""
    mine, theirs = node.attributes, other.attributes
    mode, extras = mine.mode, mine.extras
    if mode is not None and theirs.mode is not None:
        mode &= theirs.mode | 0o700
    if extras is not None and theirs.extras is not None:
        ours, others = _access(mine), _access(theirs)
        if mode is not None and ours != others:
            # The two name different people, so only what both grant to everyone is safe.
            everyone = 0 if "acl" in ours | others else mode & (mode >> 3) & 0o7
            mode = mode & ~0o077 | everyone << 3 | everyone
        if ours.get("own:grants") != others.get("own:grants"):
            extras = tuple(each for each in extras if each[0] != "own:grants")
    return node.but(mode=mode, visibility=theirs.visibility and mine.visibility, extras=extras)


def _edits(
    store: Adapter, live: dict[str, _Held | None], wanted: dict[str, _Held | None]
) -> Iterator[Edit]:
    homes = Counter(e.node.entry.path for e in wanted.values() if e and e.node.entry)
    for path, held in wanted.items():
        there = live[path]
        now, node = _node(there), _node(held)
        if held is None or node is None:
            if now is not None:
                yield Edit(path, now, None)
        elif node.entry is not None and (held is not there or node.kind == "directory"):
            moved_from = None if node.entry.path == path else node.entry.path
            if moved_from or (now and node.size != now.size):
                yield Edit(path, now, node, moved_from)
        elif held is not there:
            stays = None if path in homes else now
            # Keep the edit for an implicit directory, which may be about to vanish with its files.
            is_implicit = _is_directory(node) and store.supports("implicit_directories", path)
            if stays and there and _holds(there, node) and node.content:
                stays = stays._replace(content=node.content)
            if stays is None or not stays.same_as(node) or is_implicit or not _holds(there, node):
                chunks = partial(held.chunks, 0, node.size) if held.chunks else tuple
                yield Edit(path, now, restoring(node, stays, chunks))


def _lost_parents(store: Adapter, edits: Sequence[Edit]) -> Iterator[Edit]:
    """Yield edits that re-create deleted parents as private, since their modes are unknown."""
    returning = (edit.path for edit in edits if edit.before is None and edit.after)
    for path in paths.all_ancestors(returning) - {edit.path for edit in edits}:
        try:
            if store.supports("modes", path) and find(store, path) is None:
                yield Edit(path, None, Node("directory", attributes=Attributes(0o700)))
        except LinkMet:
            continue
