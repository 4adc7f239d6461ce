"""The net effect of some undo records: what their paths held before them, and after."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vfs_core.entries import Change
from vfs_core.history.undo import records, reversing, undoing
from vfs_core.history.undo.held import Held, Step, holds, is_directory, node_of
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.merging import Merger, Overlap, is_same
from vfs_core.history.undo.records import Record
from vfs_core.history.undo.reversing import Holdings
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, describe
from vfs_core.views.tree import Tree


class Net(NamedTuple):
    before: Holdings
    after: Holdings
    changes: list[Change]
    moves: dict[str, str]
    mixed: tuple[str, ...]


def effect_of(tree: Tree, log: UndoLog, names: Sequence[str]) -> Net:
    found = undoing.in_effect(log, undoing.named(log, names))
    own = [r._replace(edits=records.visible(r.left or r.edits, tree.hidden)) for r in found]
    steps = _in_landing_order(reversing.steps_of(tree.files, log, own))
    replay = _Replay()
    for step in steps:
        replay.step(step)
    if lacking := replay.lacking():
        lacking_steps = [step for step in steps if step.edit.path in lacking]
        live = reversing.observe(tree.files, lacking_steps)
        if lacking := replay.fill_from(live):
            live |= _without_later_records(tree, log, found, lacking)
            replay.settle_for(live, replay.fill_from(live))
    before, after = replay.before, replay.after
    moves = {old: new for new, old in replay.origins.items() if old != new and after[new]}
    edits = _net_edits(before, after, {new: old for old, new in moves.items()})
    mixed = (path for path in replay.mixed if before[path] or after[path])
    return Net(before, after, describe(edits), moves, tuple(sorted(mixed)))


def _in_landing_order(steps: list[Step]) -> list[Step]:
    """Recordings that ran at once may have written to a file in another order than they began."""
    places: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        for path in records.touched(step.edit):
            places.setdefault(path, []).append(number)
    ordered = list(steps)
    for numbers in places.values():
        some = [steps[number] for number in numbers]
        following = {step.edit.before and step.edit.before.content: step for step in some}
        starts = following.keys() - {step.edit.after and step.edit.after.content for step in some}
        if len(starts) != 1 or any(step.edit.moved_from or step.edit.appended for step in some):
            continue
        chain, content = [], starts.pop()
        while (link := following.pop(content, None)) is not None:
            chain.append(link)
            content = link.edit.after and link.edit.after.content
        for number, step in zip(numbers, chain, strict=True) if len(chain) == len(some) else ():
            ordered[number] = step
    return ordered


class _Replay:
    """One pass forwards through recorded edits."""

    def __init__(self) -> None:
        self.before: Holdings = {}
        self.after: Holdings = {}
        #: For each path of `after`, the path in `before` of the same file.
        self.origins: dict[str, str] = {}
        #: Paths whose difference also holds someone else's changes.
        self.mixed: set[str] = set()
        self._merger = Merger()
        #: For a file that has only been appended to since it was last known whole, those steps.
        self._appends: dict[str, list[Step]] = {}

    def step(self, step: Step) -> None:
        edit, path = step.edit, step.edit.path
        if edit.moved_from is not None:
            self._meet(edit.moved_from, Held.left_by(step))
            self._meet(path, None)
            self.after[path], self.after[edit.moved_from] = self.after[edit.moved_from], None
            _rename(self.origins, edit.moved_from, path)
            _rename(self._appends, edit.moved_from, path)
            return
        self._meet(path, edit.before and Held.saved(edit.before, step))
        held = self.after[path]
        if held and edit.appended and edit.after and not edit.saved:
            tail = Held.saved(edit.appended, step)
            self.after[path] = held.cut(edit.after.size) if edit.is_cut else held.extended(tail)
            self._appends.setdefault(path, []).append(step)
        else:
            self.after[path] = Held.left_by(step)
            self._appends.pop(path, None)
        if edit.after is None:
            self.origins.pop(path, None)

    def _meet(self, path: str, found: Held | None) -> None:
        """Take note of what an edit found at `path`."""
        if path not in self.before:
            self.before[path] = self.after[path] = found
            self.origins |= {path: path} if found else {}
            return
        expected = self.after[path]
        if self._supply(path, found) or _may_be_same(expected, found):
            return
        self.after[path] = found
        if is_directory(node_of(expected)) or is_directory(node_of(found)):
            return  # On S3, directories come and go without an edit.
        # Someone else has changed it between two edits. With their change on both sides, the
        # difference is still only ours.
        origin = self.origins.get(path, path)
        try:
            self.before[origin] = self._merger.merged(expected, found, self.before[origin])
        except Overlap:
            self.mixed.add(path)
        else:
            if found and self.before[origin]:
                self.origins.setdefault(path, origin)

    def _supply(self, path: str, found: Held | None) -> bool:
        """Take the bytes of `found` if it is the file at `path`, of which there is no copy."""
        held = self.after[path]
        if not (held and found and found.chunks and held.node.kind == "file") or held.chunks:
            return False
        appends = self._appends.get(path, [])
        if appends and found.node.kind == "file" and found.node.size >= held.node.size:
            found = found.cut(held.node.size)  # Others may have gone on appending.
        if not holds(found, held.node) or not all(_shows(found, step) for step in appends):
            return False
        self.after[path] = found.but(found.node._replace(attributes=held.node.attributes))
        first = self.before[origin := self.origins.get(path, path)]
        if first and first.node.kind == "file" and first.chunks is None:
            self.before[origin] = _without(found, appends)
        self._appends.pop(path, None)
        return True

    def lacking(self) -> set[str]:
        """Return the paths of the files in `after` whose bytes no record has."""
        files = ((p, held) for p, held in self.after.items() if held and held.node.kind == "file")
        return {path for path, held in files if held.chunks is None}

    def fill_from(self, others: Holdings) -> set[str]:
        """Take the lacking bytes from `others`, and return the paths that still lack them."""
        return {path for path in self.lacking() if not self._supply(path, others.get(path))}

    def settle_for(self, others: Holdings, lacking: Iterable[str]) -> None:
        """Show what is there now, for want of anything better."""
        for path in lacking:
            now, origin = others.get(path), self.origins.get(path, path)
            if now is None or now.node.kind != "file":
                continue
            if self.before[origin] is self.after[path]:  # It was only moved.
                self.before[origin] = now
            else:
                self.mixed.add(path)
            self.after[path] = now


def _may_be_same(one: Held | None, other: Held | None) -> bool:
    """Without a hash on both sides, files go by their size."""
    return holds(one, node_of(other)) or holds(other, node_of(one))


def _rename(by_path: dict[str, Any], old: str, new: str) -> None:
    by_path.pop(new, None)
    if old in by_path:
        by_path[new] = by_path.pop(old)


def _shows(held: Held, step: Step) -> bool:
    """Whether `held` has the bytes that `step` appended, as far as it still reaches them."""
    _, before, after, _, appended, *_ = step.edit
    if step.edit.is_cut or not (before and after and appended) or after.size > held.node.size:
        return True
    return bool(
        held.chunks and content_id(held.chunks(before.size, appended.size)) == appended.content
    )


def _without(held: Held, appends: Sequence[Step]) -> Held:
    for step in reversed(appends):
        _, before, _, _, appended, *_ = step.edit
        if before and appended:
            is_cut = step.edit.is_cut
            held = held.extended(Held.saved(appended, step)) if is_cut else held.cut(before.size)
    return held


def _without_later_records(
    tree: Tree, log: UndoLog, found: Sequence[Record], lacking: set[str]
) -> Holdings:
    """Return what `lacking` would hold if every later record were undone."""
    later = [
        record._replace(edits=records.visible(record.edits, tree.hidden))
        for record in log.newer(found[-1:])
    ]
    wanted = reversing.with_moves(lacking, (edit for record in later for edit in record.edits))
    oldest_first = (r._replace(edits=[e for e in r.edits if e.path in wanted]) for r in later[::-1])
    held = reversing.plan(tree.files, log, oldest_first, force=True).held
    return {path: each for path, each in held.items() if each is None or each.chunks}


def _net_edits(before: Holdings, after: Holdings, origins: Mapping[str, str]) -> Iterator[Edit]:
    sources = set(origins.values())
    for path in before:
        old, new, origin = before[path], after[path], origins.get(path)
        is_intact = origin is not None and _is_unchanged(before[origin], new)
        if is_intact or path in sources or not _is_unchanged(old, new):
            yield Edit(path, node_of(old), node_of(new), origin if is_intact else None)


def _is_unchanged(old: Held | None, new: Held | None) -> bool:
    if old is None or new is None or old is new:
        return old is new
    one, other = old.node.attributes, new.node.attributes
    has_same_mode = one.mode == other.mode or None in (one.mode, other.mode)
    return has_same_mode and one.visibility == other.visibility and is_same(old, new)
