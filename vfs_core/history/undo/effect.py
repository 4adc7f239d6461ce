"""The net effect of some undo records: what their paths held before them, and after."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, BinaryIO, NamedTuple, NoReturn

from vfs_core import paths
from vfs_core._support.readers import open_blocks
from vfs_core.adapter import Adapter
from vfs_core.entries import Attributes, Change, Entry
from vfs_core.errors import (
    AccessDeniedError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
)
from vfs_core.history.undo import calls, planner, records
from vfs_core.history.undo.held import (
    Held,
    Merger,
    Overlap,
    Step,
    holds,
    is_directory,
    is_same,
    node_of,
)
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.planner import Holdings
from vfs_core.history.undo.records import Record
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, Node, describe
from vfs_core.views.tree import Tree

_BLOCK = 16 * 2**20


class Net(NamedTuple):
    before: Holdings
    after: Holdings
    changes: list[Change]
    moves: dict[str, str]
    mixed: tuple[str, ...]


def effect_of(tree: Tree, log: UndoLog, names: Sequence[str]) -> Net:
    found = calls.in_effect(log, calls.named(log, names))
    own = [r._replace(edits=records.visible(r.left or r.edits, tree.hidden)) for r in found]
    steps = _in_landing_order(tree.files, planner.steps_of(tree.files, log, own))
    replay = _Replay()
    for step in steps:
        replay.step(step)
    if lacking := replay.lacking():
        lacking_steps = [step for step in steps if step.edit.path in lacking]
        live = planner.observe(tree.files, lacking_steps)
        if lacking := replay.fill_from(live):
            live |= _without_later_records(tree, log, found, lacking)
            replay.settle_for(live, replay.fill_from(live))
    before, after = replay.before, replay.after
    ends = ((old, new) for new, old in replay.origins.items() if old != new)
    moves = {old: new for old, new in ends if before[old] and after[new]}
    edits = _net_edits(before, after, {new: old for old, new in moves.items()})
    mixed = (path for path in replay.mixed if before[path] or after[path])
    return Net(before, after, describe(edits), moves, tuple(sorted(mixed)))


def _in_landing_order(store: Adapter, steps: list[Step]) -> list[Step]:
    """Recordings that ran at once may have written to a file in another order than they began."""
    places: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        for path in records.touched(step.edit):
            places.setdefault(path, []).append(number)
    ordered = list(steps)
    for path, numbers in places.items():
        some = [steps[number] for number in numbers]
        following = {step.edit.before and step.edit.before.content: step for step in some}
        starts = following.keys() - {step.edit.after and step.edit.after.content for step in some}
        if len(starts) != 1 or any(step.edit.moved_from or step.edit.appended for step in some):
            continue
        chain, content = [], starts.pop()
        while (link := following.pop(content, None)) is not None:
            chain.append(link)
            content = link.edit.after and link.edit.after.content
        if len(chain) < len(some) or all(map(operator.is_, chain, some)):
            continue
        # Someone else's edit in between can also make a chain, if the file ends as it began.
        last = some[-1]
        if chain[-1] is last or not holds(planner.observe(store, some)[path], last.edit.after):
            for number, step in zip(numbers, chain, strict=True):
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
        if held and edit.appended and not edit.saved:
            self.after[path] = _with_append(held, step)
            self._appends.setdefault(path, []).append(step)
        else:
            self.after[path] = Held.left_by(step)
            self._appends.pop(path, None)
        if edit.after is None:
            self.origins.pop(path, None)

    def _meet(self, path: str, found: Held | None) -> None:
        """Compare what an edit found at `path` with what the earlier edits left there."""
        if path not in self.before:
            self.before[path] = self.after[path] = found
            self.origins |= {path: path} if found else {}
            return
        self._supply(path, found)
        expected = self.after[path]
        # A move or an append may know only the size. Our own version of the file then goes on.
        is_unseen = found and _is_file(found) and _is_file(expected) and not found.node.content
        if is_unseen or holds(expected, node_of(found)):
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
        """Give the file at `path` the bytes that no record has, if `found` can tell them."""
        held, origin = self.after[path], self.origins.get(path, path)
        if not (held and found and _is_file(held) and _is_file(found) and found.chunks):
            return False
        if held.chunks is not None:
            return False
        appends = self._appends.get(path, [])
        if held.node.content or (not appends and held.node.size == found.node.size):
            start = found if holds(found, held.node) else None
            appends = []
        else:
            start = _before_appends(found, appends) if appends else None
        if start is None:
            return False
        first = self.before[origin]
        if first and _is_file(first) and first.chunks is None:
            self.before[origin] = start.but(start.node._replace(attributes=first.node.attributes))
        whole = reduce(_with_append, appends, start)
        self.after[path] = whole.but(whole.node._replace(attributes=held.node.attributes))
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
        """For each file whose bytes are lost, show the file that is at its path now."""
        for path in lacking:
            now, origin = others.get(path), self.origins.get(path, path)
            if now is None or now.node.kind != "file":
                continue
            if self.before[origin] is self.after[path]:  # It was only moved.
                self.before[origin] = now
            else:
                self.mixed.add(path)
            self.after[path] = now


def _rename(by_path: dict[str, Any], old: str, new: str) -> None:
    by_path.pop(new, None)
    if old in by_path:
        by_path[new] = by_path.pop(old)


def _is_file(held: Held | None) -> bool:
    return held is not None and held.node.kind == "file"


def _with_append(held: Held, step: Step) -> Held:
    if (part := step.edit.appended) is None:
        return held
    if step.edit.is_cut:
        return held.cut(max(held.node.size - part.size, 0))
    return held.extended(Held.saved(part, step))


def _before_appends(now: Held, appends: Sequence[Step]) -> Held | None:
    """Return what the file `now` held before `appends`, if it still shows where they went."""
    first = appends[0].edit
    if first.is_cut and first.after and first.appended and now.node.size >= first.after.size:
        return now.cut(first.after.size).extended(Held.saved(first.appended, appends[0]))
    added = [step.edit.appended for step in appends if step.edit.appended]
    # Others may have appended too, or they may have changed the length of what is above.
    for start in (
        first.before.size if first.before else 0,
        now.node.size - sum(n.size for n in added),
    ):
        fits = 0 <= start <= now.node.size - added[0].size
        if fits and now.chunks and content_id(now.chunks(start, added[0].size)) == added[0].content:
            return now.cut(start)
    return None


def _without_later_records(
    tree: Tree, log: UndoLog, found: Sequence[Record], lacking: set[str]
) -> Holdings:
    """Return what `lacking` would hold if every later record were undone."""
    later = [
        record._replace(edits=records.visible(record.edits, tree.hidden))
        for record in log.newer(found[-1:])
    ]
    wanted = planner.with_moves(lacking, (edit for record in later for edit in record.edits))
    oldest_first = (r._replace(edits=[e for e in r.edits if e.path in wanted]) for r in later[::-1])
    held = planner.plan(tree.files, log, oldest_first, force=True).held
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


class Excerpt(Adapter):
    """A store of only some paths, and the directories above them."""

    def __init__(self, live: Adapter, holdings: Holdings) -> None:
        present = {path: held for path, held in holdings.items() if held}
        above = {"", *paths.all_ancestors(present)}
        self._held = dict.fromkeys(above, Held(Node("directory"), None)) | present
        self._children: dict[str, list[str]] = {}
        for path in self._held.keys() - {""}:
            self._children.setdefault(paths.parent(path), []).append(path)
        shared = (name for name in ("modes", "visibility") if live.supports(name))
        self.capabilities = frozenset({"links", *shared})  # type: ignore[arg-type]

    def _at(self, path: str, *, follow: bool = False) -> Held:
        for each in (path, *paths.ancestors(path))[not follow :]:
            if each in self._held and self._held[each].node.kind == "symlink":
                raise self.link_met(each)
        if path not in self._held:
            raise NotFoundError(path=path)
        return self._held[path]

    def stat(self, path: str) -> Entry:
        node = self._at(path).node
        size = 0 if node.kind == "directory" else node.size
        mode, _, content_type, _, extras = node.attributes
        version = node.content.hex()
        return Entry(path, node.kind, size, None, version, mode, content_type, extras or ())

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        return self._at(entry.path).node.attributes

    def list(self, path: str) -> Iterable[Entry]:
        if self._at(path, follow=True).node.kind != "directory":
            raise NotDirectoryError(path=path)
        return [self.stat(child) for child in self._children.get(path, ())]

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        held = self._at(path, follow=True)
        if held.node.kind == "directory":
            raise IsDirectoryError(path=path)
        if (chunks := held.chunks) is None:
            raise NotFoundError("the history has no copy of these bytes", path=path)
        size = held.node.size

        def block(number: int) -> bytes:
            return b"".join(chunks(number * _BLOCK, min(_BLOCK, size - number * _BLOCK)))

        return self.stat(path), open_blocks(size, _BLOCK, block)

    def read_link(self, path: str) -> str:
        if (node := self._at(path).node).kind != "symlink":
            raise InvalidPathError("not a symbolic link", path=path)
        return paths.decode(node.content)

    def _refused(self, path: str, *arguments: object) -> NoReturn:
        raise AccessDeniedError("the past cannot be changed", path=path)

    write = delete = make_directory = remove_directory = _refused  # type: ignore[assignment]
